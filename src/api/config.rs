//! An instance's whole configuration: its merged template and the content that the template refers to.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::{KeyRef, Template, is_default};

/// Instances whose configs are equal are interchangeable: a rollout restarts only those whose config differs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// Canonical, with overrides merged.
    pub template: Template,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Sources,
    /// Passed as `WINDLASS_PARAM_<NAME>`, unexpanded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: BTreeMap<String, String>,
    /// Written to the file that `WINDLASS_PAYLOAD_FILE` names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload: Option<String>,
}

/// Of a config's encoding.
#[derive(Clone, Copy, Debug)]
pub struct Fingerprint {
    pub sha256: [u8; 32],
    pub bytes: usize,
}

impl Config {
    pub fn fingerprint(&self) -> Fingerprint {
        let encoded = rmp_serde::to_vec_named(self).expect("a config is plain data");
        let sha256 = digest(&SHA256, &encoded).as_ref().try_into().expect("SHA-256 gives 32 bytes");
        Fingerprint { sha256, bytes: encoded.len() }
    }
}

/// Values by object name and key.
pub type Contents = BTreeMap<String, BTreeMap<String, Bytes>>;

/// The ConfigMaps and Secrets of a revision. An optional one that was missing is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    #[serde(default, skip_serializing_if = "is_default")]
    pub config_maps: Contents,
    /// A keyed hash of each value, never the value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_hashes: Contents,
}

/// Secrets' real values, which travel from the leader's memory to the node that needs them and nowhere else.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SecretValues(pub Contents);

impl fmt::Debug for SecretValues {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum SourceKind {
    ConfigMap,
    Secret,
}

/// A template's use of a ConfigMap or Secret: of one key, or of all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reference<'a> {
    pub kind: SourceKind,
    pub name: &'a str,
    pub key: Option<&'a str>,
    pub optional: bool,
    /// What it holds is part of the revision.
    pub rolls_out: bool,
}

impl<'a> Reference<'a> {
    pub(super) fn new(kind: SourceKind, name: &'a str, key: Option<&'a str>, optional: bool) -> Self {
        Self { kind, name, key, optional, rolls_out: true }
    }

    pub(super) fn to_key((kind, to): (SourceKind, &'a KeyRef)) -> Self {
        Self::new(kind, &to.name, Some(&to.key), to.optional)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{kind:?} {name} {}", key.as_ref().map_or("does not exist".into(), |key| format!("has no key {key}")))]
pub struct MissingSource {
    pub kind: SourceKind,
    pub name: String,
    pub key: Option<String>,
}

/// The part of `contents` that `template` reads from objects of one kind.
pub fn contents_used(template: &Template, kind: SourceKind, contents: &Contents) -> Result<Contents, MissingSource> {
    select(&template.references(), kind, contents)
}

fn select(references: &[Reference], kind: SourceKind, contents: &Contents) -> Result<Contents, MissingSource> {
    let mut used = Contents::new();
    for reference in references.iter().filter(|reference| reference.kind == kind) {
        let object = contents.get(reference.name);
        match object.filter(|object| reference.key.is_none_or(|key| object.contains_key(key))) {
            Some(object) => {
                let values = object.iter().filter(|(key, _)| reference.key.is_none_or(|wanted| wanted == *key));
                let values = values.map(|(key, value)| (key.clone(), value.clone()));
                used.entry(reference.name.into()).or_default().extend(values);
            }
            None if reference.optional => {}
            None => {
                let key = object.and(reference.key).map(Into::into);
                return Err(MissingSource { kind, name: reference.name.into(), key });
            }
        }
    }
    Ok(used)
}

impl Sources {
    /// Keeps only what a change of is rolled out. What files read as they run must exist all the same.
    pub fn used_by(&self, template: &Template) -> Result<Self, MissingSource> {
        let (rolled_out, live): (Vec<_>, _) =
            template.content_references().into_iter().partition(|reference| reference.rolls_out);
        self.select(&live)?;
        self.select(&rolled_out)
    }

    fn select(&self, references: &[Reference]) -> Result<Self, MissingSource> {
        Ok(Self {
            config_maps: select(references, SourceKind::ConfigMap, &self.config_maps)?,
            secret_hashes: select(references, SourceKind::Secret, &self.secret_hashes)?,
        })
    }
}
