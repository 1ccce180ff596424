use std::{collections::BTreeSet, ops::RangeInclusive};

use serde_json::{Value, json};

use super::{Differences, Filter, Listing, Place, changed_jobs, is_within, metadata};
use crate::{
    api::{
        Allocation, AllocationPhase, AllocationSpec, AllocationStatus, JOB_LABEL, Key, NODE_LABEL, Trouble,
        parse_allocation_name,
    },
    state::{Alloc, Changes, Contact, Instances, Job, Phase, State},
};

/// The only job, and the only instances, that the filter can match.
fn scope(filter: &Filter) -> (Option<&str>, RangeInclusive<u32>) {
    let named = filter.name().map(|name| parse_allocation_name(name).unwrap_or_default());
    let instance = named.map(|named| named.1).or_else(|| filter.field("spec.instance")?.parse().ok());
    (named.map(|named| named.0).or(filter.job()), instance.map_or(0..=u32::MAX, |only| only..=only))
}

pub fn list<'a>(state: &'a State, filter: &'a Filter, from: &Place) -> Listing<'a> {
    let (only_job, instances) = scope(filter);
    let node = filter.node().map(|name| state.node_named(name).map(|node| node.id));
    let jobs: Box<dyn Iterator<Item = _> + Send> = match filter.namespace().zip(only_job) {
        Some((namespace, name)) => Box::new(state.job_named(&Key::new(namespace, name)).into_iter()),
        None => Box::new(state.jobs_from(from.0.clone()).take_while(|job| is_within(filter, &job.key))),
    };
    let from = from.clone();
    Box::new(jobs.filter(move |job| only_job.is_none_or(|name| name == job.key.name)).flat_map(move |job| {
        let first = if *job.key == from.0 { (from.1, from.2) } else { (0, 0) };
        let numbers = u32::try_from(first.0).unwrap_or(u32::MAX).max(*instances.start())
            ..job.instances.len().min(instances.end().saturating_add(1));
        let runs = numbers.flat_map(|number| runs(Some(job), number).iter().map(move |alloc| (number, alloc)));
        runs.filter(move |(number, alloc)| {
            (u64::from(*number), alloc.run) >= first && node.is_none_or(|node| node == Some(alloc.node))
        })
        .map(|(number, alloc)| {
            ((Key::clone(&job.key), number.into(), alloc.run), json!(allocation(state, job, number, alloc)))
        })
    }))
}

pub fn compare<'a>(states: [&'a State; 2], changes: &Changes, filter: &'a Filter) -> Differences<'a> {
    let (only_job, instances) = scope(filter);
    let keys = changed_jobs(states, changes).into_iter();
    let keys = keys.filter(move |key| is_within(filter, key) && only_job.is_none_or(|name| name == key.name));
    Box::new(keys.flat_map(move |key| {
        let jobs = states.map(|state| state.job_named(&key).map(|job| &**job));
        let instances = instances.clone();
        let [was, is] = jobs.map(|job| job.map(|job| &job.instances));
        let numbers = Instances::differing(was, is).into_iter().filter(move |number| instances.contains(number));
        numbers.flat_map(move |number| {
            let both: BTreeSet<_> = jobs.iter().flat_map(|job| runs(*job, number)).map(|alloc| alloc.run).collect();
            both.into_iter().map(move |run| [0, 1].map(|side| object(states[side], jobs[side], number, run)))
        })
    }))
}

fn runs(job: Option<&Job>, number: u32) -> &[Alloc] {
    job.and_then(|job| job.instances.get(number)).map_or(&[], |instance| &instance.allocs)
}

fn object(state: &State, job: Option<&Job>, number: u32, run: u32) -> Option<Value> {
    let alloc = runs(job, number).iter().find(|alloc| alloc.run == run)?;
    Some(json!(allocation(state, job?, number, alloc)))
}

pub fn allocation(state: &State, job: &Job, instance: u32, alloc: &Alloc) -> Allocation {
    let (node, shape) = (state.nodes.get(&alloc.node), job.shape(alloc.revision, instance));
    let node_name = node.map_or_default(|node| node.name().to_owned());
    let (name, uid) =
        (format!("{}-{instance}-{}", job.key.name, alloc.run), format!("{}-{instance}-{}", job.id, alloc.run));
    let mut metadata = metadata(state, job.key.sibling(name), uid, alloc.modified, Some(alloc.placed_at));
    metadata.labels = Some([(JOB_LABEL.into(), job.key.name.clone()), (NODE_LABEL.into(), node_name.clone())].into());
    let ports = shape.iter().flat_map(|shape| &shape.ports).map(|port| port.name.clone());
    let spec = AllocationSpec {
        job: job.key.name.clone(),
        instance,
        run: alloc.run,
        revision: alloc.revision,
        node_name,
        tasks: shape.iter().flat_map(|shape| &shape.config.template.tasks).map(|task| task.name.clone()).collect(),
        requests: shape.map_or_default(|shape| shape.needs.resources.to_list()),
        ports: ports.zip(alloc.ports().iter().copied()).collect(),
    };
    let phase = phase(alloc);
    let (reason, message) = match (phase, alloc.cause()) {
        (AllocationPhase::Unknown, _) => ("NodeDown", "its node is Down".into()),
        (AllocationPhase::Lost, _) => ("NodeDown", "it was given up with its node".into()),
        (_, Some(cause)) => (cause.trouble.reason(), cause.to_string()),
        (_, None) => Default::default(),
    };
    let status = AllocationStatus {
        phase,
        ready: alloc.is_ready(),
        since: alloc.since.to_string(),
        crashes: alloc.crashes,
        address: node.and_then(|node| Some(node.machine.facts.as_ref()?.address.to_string())).unwrap_or_default(),
        reason: reason.into(),
        message,
        exit_code: match alloc.cause().map(|cause| &cause.trouble) {
            _ if phase == AllocationPhase::Succeeded => Some(0),
            Some(Trouble::Exited(code)) => Some(*code),
            _ => None,
        },
    };
    Allocation { metadata, spec, status: Some(status) }
}

fn phase(alloc: &Alloc) -> AllocationPhase {
    match alloc.phase {
        Phase::Succeeded => AllocationPhase::Succeeded,
        Phase::Failed => AllocationPhase::Failed,
        Phase::Stopped => AllocationPhase::Stopped,
        Phase::Lost => AllocationPhase::Lost,
        _ if alloc.contact != Contact::Heard => AllocationPhase::Unknown,
        _ if alloc.stopping => AllocationPhase::Stopping,
        Phase::Reserved => AllocationPhase::Reserved,
        Phase::Starting => AllocationPhase::Starting,
        Phase::Running => AllocationPhase::Running,
        Phase::Ready => AllocationPhase::Ready,
        Phase::BackingOff => AllocationPhase::BackingOff,
    }
}
