use std::{collections::BTreeMap, sync::Arc};

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::{Fault, Usage};
use crate::{
    api::{
        Config, Fingerprint, Invalid, JobSpec, Needs, Placement, Protocol, Ranges, RunOf, Sources, Template,
        encoded_len,
    },
    state::Time,
};

/// The most different configs that one job's overrides may produce.
const MAX_VARIANTS: usize = 256;
/// Of all of a revision's configs. Each has the whole template and the ConfigMaps that it reads, so overrides multiply both.
const MAX_REVISION_BYTES: usize = 64 << 20;

fn check_size(bytes: usize) -> Result<(), Invalid> {
    let cause = "each different instance has its own copy of the template and its ConfigMaps, and together they take \
                 more than 64 MiB; use fewer overrides, or an artifact for what is large";
    if bytes > MAX_REVISION_BYTES { Err(Invalid::new("spec.overrides", cause)) } else { Ok(()) }
}

pub type Revisions = BTreeMap<u32, Revision>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revision {
    pub created_at: Time,
    /// The index at which it was last seen to work. The good revision with the highest is the rollback's target.
    pub good_at: Option<u64>,
    /// It was pieced together from what nodes ran, after a recovery.
    #[serde(default)]
    pub adopted: bool,
    pub definition: Arc<Definition>,
}

/// What a revision runs and where. It is stored once, and its allocations refer to it by number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub base: Shape,
    /// The instances that overrides change. No two sets overlap.
    pub variants: Vec<(Ranges, Shape)>,
    pub placement: Placement,
}

/// A config, with what each placement and each order needs of it worked out once.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Arc<Config>", into = "Arc<Config>")]
pub struct Shape {
    pub config: Arc<Config>,
    pub fingerprint: Fingerprint,
    pub needs: Needs,
    pub ports: Vec<PortNeed>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PortNeed {
    pub name: String,
    pub protocol: Protocol,
    pub fixed: Option<u16>,
}

impl From<Arc<Config>> for Shape {
    fn from(config: Arc<Config>) -> Self {
        let ports = config.template.ports();
        let ports =
            ports.map(|port| PortNeed { name: port.name.clone(), protocol: port.protocol, fixed: port.host_port });
        Self { fingerprint: config.fingerprint(), needs: config.template.needs(), ports: ports.collect(), config }
    }
}

impl From<Shape> for Arc<Config> {
    fn from(shape: Shape) -> Self {
        shape.config
    }
}

impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.config, &other.config) || self.config == other.config
    }
}

impl Shape {
    fn new(template: Template, sources: &Sources) -> Result<Self, Fault> {
        let sources = sources.used_by(&template)?;
        Ok(Arc::new(Config { template, sources, parameters: BTreeMap::new(), payload: None }).into())
    }

    /// What one allocation with these port numbers takes from its node.
    pub fn usage(&self, ports: &[u16]) -> Usage {
        let ports = ports.iter().zip(&self.ports).map(|(number, need)| (*number, need.protocol));
        Usage { resources: self.needs.resources.clone(), ports: ports.collect() }
    }
}

/// Every different template of `spec`, merged, canonical and checked: the base, and those that overrides make.
pub fn merged_templates(spec: &JobSpec) -> Result<(Template, Vec<(Ranges, Template)>), Invalid> {
    let template = spec.template.as_ref().ok_or_else(|| Invalid::new("spec.template", "a job needs a template"))?;
    let mut parts: Vec<(RoaringBitmap, Template, usize)> = Vec::new();
    for (position, change) in spec.overrides.iter().enumerate() {
        let field = format!("spec.overrides[{position}]");
        let mut untouched = change.instances.0.clone();
        let mut changed = Vec::new();
        for (instances, merged, _) in &mut parts {
            let shared = &*instances & &untouched;
            if !shared.is_empty() {
                *instances -= &shared;
                untouched -= &shared;
                changed.push((shared, merged.clone()));
            }
        }
        changed.push((untouched, template.clone()));
        parts.retain(|(instances, ..)| !instances.is_empty());
        for (instances, mut merged) in changed {
            merged.apply_override(change).map_err(|cause| Invalid::new(&field, cause))?;
            if !instances.is_empty() {
                let bytes = encoded_len(&merged);
                parts.push((instances, merged, bytes));
                check_size(parts.iter().map(|(.., bytes)| bytes).sum())?;
            }
        }
        if parts.len() > MAX_VARIANTS {
            return Err(Invalid::new(field, format!("the overrides combine in more than {MAX_VARIANTS} ways")));
        }
    }
    let base = template.clone().canonical();
    base.check().map_err(|fault| fault.under("spec.template"))?;
    let mut variants = Vec::new();
    for (instances, merged, _) in parts {
        let merged = merged.canonical();
        let first = instances.min().unwrap_or_default();
        merged.check().map_err(|fault| fault.under(format_args!("spec.overrides[instance {first}]")))?;
        if merged != base {
            variants.push((Ranges(instances), merged));
        }
    }
    variants.sort_by_key(|(instances, _)| instances.0.min());
    Ok((base, variants))
}

impl Definition {
    pub fn resolve(spec: &JobSpec, sources: &Sources) -> Result<Self, Fault> {
        let (base, variants) = merged_templates(spec)?;
        let variants = variants.into_iter().map(|(instances, merged)| Ok((instances, Shape::new(merged, sources)?)));
        let definition = Self {
            base: Shape::new(base, sources)?,
            variants: variants.collect::<Result<_, Fault>>()?,
            placement: spec.placement.clone(),
        };
        check_size(definition.shapes().map(|shape| shape.fingerprint.bytes).sum())?;
        Ok(definition)
    }

    pub fn for_run(&self, run: &RunOf) -> Self {
        let with_inputs = |shape: &Shape| {
            let config =
                Config { parameters: run.parameters.clone(), payload: run.payload.clone(), ..(*shape.config).clone() };
            Shape::from(Arc::new(config))
        };
        Self {
            base: with_inputs(&self.base),
            variants: self.variants.iter().map(|(instances, shape)| (instances.clone(), with_inputs(shape))).collect(),
            placement: self.placement.clone(),
        }
    }

    pub fn shape(&self, instance: u32) -> &Shape {
        self.variants
            .iter()
            .find(|(instances, _)| instances.0.contains(instance))
            .map_or(&self.base, |(_, shape)| shape)
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        std::iter::once(&self.base).chain(self.variants.iter().map(|(_, shape)| shape))
    }

    /// Whether this is what `spec` spells out, whatever its ConfigMaps and Secrets hold now.
    pub fn is_written_as(&self, spec: &JobSpec) -> bool {
        merged_templates(spec).is_ok_and(|(base, variants)| {
            let own = self.variants.iter().map(|(instances, shape)| (instances, &shape.config.template));
            base == self.base.config.template
                && own.eq(variants.iter().map(|(instances, template)| (instances, template)))
                && spec.placement == self.placement
        })
    }
}
