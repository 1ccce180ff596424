//! Why instances have no place: a reason for each node, and the node that comes closest.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use super::{fleet::View, planner::Planner, ranking::sees_single_nodes};
use crate::{
    api::{Quantity, Resources, stable_hash},
    state::{Ask, ClassId, Instance, Misfit, Shape, Shortage, Usage},
};

/// A status has to stay small, however many different taints there are.
const MAX_REASONS: usize = 8;

#[derive(Default)]
pub struct Refusals {
    shortage: Option<Shortage>,
    reasons: BTreeMap<Misfit, u32>,
    /// The shortfall of the node that comes closest.
    least_gap: Option<u64>,
    /// The shape of the last refusal. Those of one shape come together, and rule out the same classes.
    last_shape: Option<*const Shape>,
}

impl Refusals {
    /// Notes that `count` instances, from `first` on, have no place.
    pub fn add(&mut self, planner: &Planner, ask: &Ask, first: u32, count: u32) {
        let Some(instance) = ask.job.instances.get(first) else { return };
        let is_new_shape = self.last_shape.replace(ask.shape) != Some(ask.shape);
        if let Some(shortage) = &mut self.shortage {
            shortage.instances += count;
            shortage.request = None;
            if is_new_shape {
                shortage.ineligible = &shortage.ineligible & &ineligible(planner, ask, instance);
            }
            // Each instance of a System job has a node of its own, and so a reason of its own.
            if ask.job.spec.kind.is_per_node() {
                self.explain(planner, ask, first, instance);
            }
            return;
        }
        let request = request(ask, instance);
        if let Some(known) = request.and_then(|request| planner.fleet.refused.get(&request)) {
            self.reasons = known.reasons.iter().cloned().collect();
            self.shortage = Some(Shortage { instances: count, ..known.clone() });
            return;
        }
        let ineligible = ineligible(planner, ask, instance);
        self.shortage = Some(Shortage { instances: count, ineligible, request, ..Shortage::default() });
        self.explain(planner, ask, first, instance);
    }

    fn explain(&mut self, planner: &Planner, ask: &Ask, number: u32, instance: &Instance) {
        let views: Vec<_> = match ask.job.pinned_node(instance, ask.shape).map(|node| planner.fleet.get(node)) {
            None => planner.fleet.views().collect(),
            Some(Some(pinned)) => vec![pinned],
            Some(None) => return *self.reasons.entry(Misfit::Deleted).or_default() += 1,
        };
        let need = &ask.shape.needs.resources;
        let (mut nearest, mut by_class, nothing) = (None, HashMap::new(), Usage::default());
        let sees_only_classes = instance.home.is_none() && !ask.placement.distinct_nodes && !sees_single_nodes(ask);
        for view in views {
            let in_full = || planner.check(ask, number, instance, view).err().unwrap_or(Misfit::NoFreePort);
            let quick = (sees_only_classes && view.is_open()).then(|| {
                let suits = by_class.entry(view.class).or_insert_with(|| ask.suits(view.node.profile(), false));
                suits.clone().and_then(|()| ask.has_room(&view.capacity, &view.used, &nothing))
            });
            let misfit = quick.and_then(Result::err).unwrap_or_else(in_full);
            debug_assert_eq!(misfit, in_full());
            if matches!(misfit, Misfit::Memory | Misfit::Cpu | Misfit::Device(_)) {
                let gap = shortfall(need, &view.free());
                if self.least_gap.is_none_or(|least| gap < least) {
                    (self.least_gap, nearest) = (Some(gap), Some(view));
                }
            }
            *self.reasons.entry(misfit).or_default() += 1;
        }
        if let Some((shortage, view)) = self.shortage.as_mut().zip(nearest) {
            shortage.nearest_miss = Some(describe_miss(view, need));
        }
    }

    pub fn into_shortage(self) -> Option<Shortage> {
        let mut reasons: Vec<_> = self.reasons.into_iter().collect();
        reasons.sort_by_key(|(misfit, nodes)| (*misfit == Misfit::Other, Reverse(*nodes)));
        if reasons.len() > MAX_REASONS {
            let others = reasons.drain(MAX_REASONS - 1..).map(|(_, nodes)| nodes).sum();
            reasons.push((Misfit::Other, others));
        }
        Some(Shortage { reasons, ..self.shortage? })
    }
}

/// The classes that cannot serve the instance, whatever room they get.
fn ineligible(planner: &Planner, ask: &Ask, instance: &Instance) -> BTreeSet<ClassId> {
    // Nodes of a class differ in a unique label, so such a job must wake for any of them.
    let classes = planner.fleet.classes_with(0).filter(|_| !sees_single_nodes(ask));
    let profiles = classes.filter_map(|mut members| Some(members.next()?.node.profile()));
    let unsuited = profiles.filter(|profile| ask.suits(profile, instance.home.is_some()).is_err());
    unsuited.map(|profile| profile.class).collect()
}

/// Equal for instances that fit in exactly the same places, whichever jobs they belong to.
fn request(ask: &Ask, instance: &Instance) -> Option<u64> {
    let (job, shape) = (ask.job, ask.shape);
    let is_plain = instance.home.is_none() && !job.is_gang() && !ask.placement.distinct_nodes;
    let decisive = (&job.key.namespace, job.spec.kind, job.spec.priority, ask.placement, &shape.needs, &shape.ports);
    is_plain.then(|| stable_hash(format!("{decisive:?}").as_bytes()))
}

/// The missing share of each resource, in thousandths, summed.
fn shortfall(need: &Resources, free: &Resources) -> u64 {
    let devices = need.devices.iter().map(|(name, count)| (*count, free.device(name)));
    let amounts = devices.chain([(need.cpu_millis, free.cpu_millis), (need.memory_bytes, free.memory_bytes)]);
    amounts.map(|(need, free)| (u128::from(need.saturating_sub(free)) * 1000 / u128::from(need.max(1))) as u64).sum()
}

fn describe_miss(view: &View, need: &Resources) -> String {
    let mut free = view.free();
    if free.memory_bytes < need.memory_bytes {
        // In whole mebibytes, so that it reads well.
        free.memory_bytes = free.memory_bytes >> 20 << 20;
    }
    let free = free.to_list();
    let lacking = need.to_list().into_iter().filter_map(|(name, need)| {
        let free = free.get(&name).copied().unwrap_or(Quantity::default());
        (free < need).then(|| format!("{free} of the {need} {name}"))
    });
    format!("{} has only {} that an instance needs", view.node.name(), lacking.collect::<Vec<_>>().join(" and "))
}
