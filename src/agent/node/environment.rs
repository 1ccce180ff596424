//! A task's variables, and the expansion of `$(VAR)`.

use std::{collections::BTreeMap, os::unix::ffi::OsStrExt, path::Path};

use bytes::Bytes;

use super::{
    files::{VAULT_CA, VAULT_TOKEN},
    start::PAYLOAD,
    store::Assignment,
};
use crate::{
    agent::devices::Held,
    api::{
        CPU, Contents, EnvSource, FieldPath, KeyRef, MEMORY, MissingSource, NodeFacts, ResourceField, ResourceFieldRef,
        SourceKind, Task,
    },
    protocol::{VaultAccess, VaultToken},
};

/// The kernel's limit on one variable or argument. It also ends a chain of references that doubles at each step.
const MAX_VALUE_BYTES: usize = 128 << 10;

pub type Variables = BTreeMap<String, Bytes>;

/// None of these names a value, which may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum EnvError {
    #[error(transparent)]
    Missing(#[from] MissingSource),
    #[error("{0} is longer than 128 KiB or holds a NUL byte; pass it in a file")]
    Unfit(String),
}

/// The node, as the task sees it.
pub struct Surroundings<'a> {
    pub node: &'a str,
    pub facts: &'a NodeFacts,
    pub devices: &'a Held,
    pub data_dir: &'a Path,
    pub inputs_dir: &'a Path,
    pub token: Option<(VaultAccess, VaultToken)>,
}

/// Replaces `$(NAME)` if there is such a variable, and `$$` with `$`. Gives `None` for what no process could be given.
fn expand(text: &str, variables: &Variables) -> Option<Bytes> {
    let (mut rest, mut result) = (text, Vec::new());
    while let Some((before, after)) = rest.split_once('$')
        && result.len() < MAX_VALUE_BYTES
    {
        result.extend(before.bytes());
        let reference = after.strip_prefix('(').and_then(|inner| inner.split_once(')'));
        rest = reference.map_or(after.trim_prefix('$'), |(_, tail)| tail);
        match reference.map(|(name, _)| (name, variables.get(name))) {
            Some((_, Some(value))) => result.extend(value),
            Some((name, None)) => result.extend(format!("$({name})").bytes()),
            None => result.push(b'$'),
        }
    }
    result.extend(rest.bytes());
    Some(result.into()).filter(fits)
}

fn fits(value: &Bytes) -> bool {
    value.len() < MAX_VALUE_BYTES && !value.contains(&0)
}

pub fn expand_all<'a>(
    words: impl IntoIterator<Item = &'a String>,
    variables: &Variables,
) -> Result<Vec<Bytes>, EnvError> {
    words.into_iter().map(|word| expand(word, variables).ok_or_else(|| EnvError::Unfit("an argument".into()))).collect()
}

fn amount(field: &ResourceFieldRef, task: &Task, node: &NodeFacts) -> u64 {
    let (list, name) = match field.resource {
        ResourceField::CpuLimit => (&task.resources.limits, CPU),
        ResourceField::MemoryLimit => (&task.resources.limits, MEMORY),
        ResourceField::CpuRequest => (&task.resources.requests, CPU),
        ResourceField::MemoryRequest => (&task.resources.requests, MEMORY),
    };
    let amount = list.get(name).copied().or_else(|| node.capacity.to_list().remove(name)).unwrap_or_default();
    amount.millis().div_ceil(field.divisor.map(|unit| unit.millis()).filter(|&unit| unit > 0).unwrap_or(1000))
}

fn variable_name(prefix: &str, name: &str) -> String {
    format!("WINDLASS_{prefix}{}", name.to_uppercase().replace('-', "_"))
}

impl Assignment {
    fn contents(&self, kind: SourceKind) -> &Contents {
        match kind {
            SourceKind::ConfigMap => &self.config.sources.config_maps,
            SourceKind::Secret => &self.secrets.0,
        }
    }

    /// Gives `None` if it is missing and optional.
    pub fn object(&self, kind: SourceKind, name: &str, optional: bool) -> Result<Option<&Variables>, MissingSource> {
        match self.contents(kind).get(name) {
            None if !optional => Err(MissingSource { kind, name: name.into(), key: None }),
            object => Ok(object),
        }
    }

    pub fn value(&self, kind: SourceKind, to: &KeyRef) -> Result<Option<Bytes>, MissingSource> {
        match self.object(kind, &to.name, to.optional)?.and_then(|object| object.get(&to.key)) {
            None if !to.optional => Err(MissingSource { kind, name: to.name.clone(), key: Some(to.key.clone()) }),
            value => Ok(value.cloned()),
        }
    }

    fn standard_variables(&self, around: &Surroundings) -> Variables {
        let texts = [
            ("JOB", self.key.name.clone()),
            ("NAMESPACE", self.key.namespace.clone()),
            ("INSTANCE", self.id.instance.to_string()),
            ("RUN", self.id.run.to_string()),
            ("REVISION", self.revision.to_string()),
            ("NODE", around.node.into()),
            ("NODE_IP", around.facts.address.to_string()),
        ];
        let texts = texts.into_iter().map(|(name, value)| (variable_name("", name), value));
        let devices =
            around.devices.iter().flat_map(|(kind, names)| names.iter().map(move |name| format!("{kind}={name}")));
        let devices = Some(devices.collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty());
        let texts = texts.chain(devices.map(|list| (variable_name("", "DEVICES"), list)));
        let ports = self.named_ports().map(|(name, port)| (variable_name("PORT_", name), port.to_string()));
        let parameters =
            self.config.parameters.iter().map(|(name, value)| (variable_name("PARAM_", name), value.clone()));
        let mut texts: Vec<_> = texts.chain(ports).chain(parameters).collect();
        let mut paths = vec![("WINDLASS_DATA_DIR", around.data_dir.to_owned())];
        paths.extend(self.config.payload.as_ref().map(|_| ("WINDLASS_PAYLOAD_FILE", around.inputs_dir.join(PAYLOAD))));
        if let Some((access, token)) = around.token.clone() {
            texts.extend([("VAULT_ADDR".into(), access.address), ("VAULT_TOKEN".into(), token.value.0)]);
            paths.push(("VAULT_TOKEN_FILE", around.inputs_dir.join(VAULT_TOKEN)));
            paths.extend(access.ca.map(|_| ("VAULT_CACERT", around.inputs_dir.join(VAULT_CA))));
        }
        let paths =
            paths.iter().map(|(name, path)| ((*name).into(), Bytes::copy_from_slice(path.as_os_str().as_bytes())));
        texts.into_iter().map(|(name, value)| (name, value.into())).chain(paths).collect()
    }

    fn source(&self, source: &EnvSource, task: &Task, around: &Surroundings) -> Result<Option<Bytes>, MissingSource> {
        let field = source.field_ref.as_ref().map(|field| match field.field_path {
            FieldPath::Name => self.name(),
            FieldPath::Namespace => self.key.namespace.clone(),
            FieldPath::NodeName => around.node.into(),
            FieldPath::HostIp | FieldPath::PodIp => around.facts.address.to_string(),
        });
        let amount = source.resource_field_ref.as_ref().map(|field| amount(field, task, around.facts).to_string());
        source.key().map_or(Ok(field.or(amount).map(Bytes::from)), |(kind, to)| self.value(kind, to))
    }

    /// The `WINDLASS_` and `VAULT_` variables, then `envFrom`, then `env`. A later one replaces an earlier one.
    pub fn variables(&self, task: &Task, around: &Surroundings) -> Result<Variables, EnvError> {
        let mut variables = self.standard_variables(around);
        for from in &task.env_from {
            for (kind, to) in [(SourceKind::ConfigMap, &from.config_map_ref), (SourceKind::Secret, &from.secret_ref)] {
                let Some(to) = to else { continue };
                let values = self.object(kind, &to.name, to.optional)?.into_iter().flatten();
                variables.extend(values.map(|(key, value)| (format!("{}{key}", from.prefix), value.clone())));
            }
        }
        for var in &task.env {
            let value = match &var.value_from {
                Some(source) => self.source(source, task, around)?,
                None => Some(expand(&var.value, &variables).ok_or_else(|| EnvError::Unfit(var.name.clone()))?),
            };
            variables.extend(value.map(|value| (var.name.clone(), value)));
        }
        match variables.iter().find(|(_, value)| !fits(value)) {
            Some((name, _)) => Err(EnvError::Unfit(name.clone())),
            None => Ok(variables),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_expand_as_in_a_pod() {
        let variables = Variables::from([("A".into(), "1".into()), ("B".into(), "$(A)".into())]);
        for (text, expected) in [
            ("$(A)-$(A)", "1-1"),
            ("$(B)", "$(A)"),
            ("$(NONE) $(a $$ b)", "$(NONE) $(a $$ b)"),
            ("$$(A) $$$(A) $$", "$(A) $1 $"),
            ("$A ${A} $(A $", "$A ${A} $(A $"),
        ] {
            assert_eq!(expand(text, &variables).unwrap(), expected);
        }
    }

    #[test]
    fn a_value_too_long_for_a_process_is_refused() {
        let variables = Variables::from([("A".into(), vec![b'a'; 100_000].into())]);
        assert_eq!(expand(&"$(A)".repeat(30_000), &variables), None);
    }
}
