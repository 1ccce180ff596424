//! What must hold after every command. Tests run it after each step.

use std::collections::BTreeSet;

use super::{Attendance, Instance, Job, Mover, Node, Phase, Set, State};
use crate::api::ReplaceAfter;

impl State {
    /// Every invariant that does not hold.
    pub fn violations(&self) -> Vec<String> {
        let mut found = Vec::new();
        let mut loads = self.recount_loads();
        let mut attendance = Attendance::default();
        for node in self.nodes.values() {
            let (slots, usage) = loads.remove(&node.id).unwrap_or_default();
            let claims =
                |slots: &[super::Slot]| slots.iter().map(|slot| (slot.id, slot.ordered > 0)).collect::<Vec<_>>();
            let mut note =
                |holds: bool, what: &str| found.extend((!holds).then(|| format!("node {}: {what}", node.name())));
            note(usage == node.usage, "its usage differs from a recount");
            note(claims(&slots) == claims(&node.slots), "its allocations differ from a recount");
            note(!is_overcommitted(node), "it is overcommitted");
            note(!self.shares_a_port(node), "two instances share a port");
            note(self.node_named(node.name()).is_some_and(|named| named.id == node.id), "its name is not indexed");
            attendance.count(&node.machine, 1);
        }
        found.extend(loads.keys().map(|node| format!("allocations are live on {node:?}, which does not exist")));
        found
            .extend((attendance != self.attendance).then(|| "the count of silent nodes differs from a recount".into()));
        for job in self.jobs.values() {
            found.extend(self.job_violations(job).into_iter().map(|what| format!("job {}: {what}", job.key)));
        }
        let orphans = self.evaluations.pending.keys().chain(self.evaluations.blocked.keys());
        found.extend(
            orphans
                .filter(|job| !self.jobs.contains_key(*job))
                .map(|job| format!("job {job} is gone, not its evaluation")),
        );
        found
    }

    fn job_violations(&self, job: &Job) -> Vec<String> {
        let mut found = Vec::new();
        let mut note = |holds: bool, what: &str| found.extend((!holds).then(|| what.to_owned()));
        let evaluated =
            self.evaluations.pending.contains_key(&job.id) || self.evaluations.blocked.contains_key(&job.id);
        let may_wait = job.parallelism_left() == 0 || job.fault.is_some();
        note(job.tally == job.recount(), "its summary differs from a recount");
        note(self.job_named(&job.key).is_some_and(|named| named.id == job.id), "its name is not indexed");
        note(
            job.tally.needs_places() == 0 || evaluated || may_wait,
            "instances need a place, and no evaluation is open",
        );
        note(job.active_update.is_some() || job.waiting_updates.is_empty(), "updates wait behind none");
        let update = self.active_update(job);
        note(update.is_some() == job.active_update.is_some(), "its active update does not exist");
        note(update.is_none_or(|update| update.end.is_none()), "its active update has ended");
        let moved = (&job.tally[Set::Disrupting] | &job.tally[Set::Surging]).into_iter();
        let mut moved =
            moved.filter(|number| job.instances.get(*number).is_some_and(|one| one.mover == Some(Mover::Update)));
        note(
            moved.all(|number| update.is_some_and(|update| update.pass().in_flight.numbers().contains(number))),
            "budget is held for no update",
        );
        for (number, instance) in job.instances.iter() {
            found.extend(instance_violation(job, number, instance).map(|what| format!("instance {number} {what}")));
        }
        found
    }

    fn shares_a_port(&self, node: &Node) -> bool {
        let instances: BTreeSet<_> = node.slots.iter().map(|slot| (slot.id.job, slot.id.instance)).collect();
        let ports = instances.into_iter().filter_map(|(job, number)| {
            let job = self.jobs.get(&job)?;
            Some(super::footprint(&job.revisions, number, job.instances.get(number)?, node.id).ports.len())
        });
        ports.sum::<usize>() != node.usage.ports.len()
    }
}

fn is_overcommitted(node: &Node) -> bool {
    let mut covered = node.profile().capacity.clone();
    covered.cover(&node.usage.resources);
    covered != node.profile().capacity
}

fn instance_violation(job: &Job, number: u32, instance: &Instance) -> Option<&'static str> {
    let sent = instance.live().filter(|alloc| alloc.is_sent()).count();
    let at_most_once =
        job.spec.disruption.replace_after_seconds == Some(ReplaceAfter::Never) || job.spec.kind.runs_to_completion();
    Some(match () {
        _ if !instance.allocs.is_sorted_by(|a, b| a.run < b.run) => "has runs out of order",
        _ if instance.allocs.last().is_some_and(|last| last.run > instance.runs) => "has lost its run counter",
        _ if sent > 2 || sent > 1 && at_most_once => "runs more than once",
        _ if instance.live().filter(|alloc| alloc.phase == Phase::Reserved).count() > 1 => "has two reservations",
        _ if !instance.should_run() && instance.live().any(|alloc| !alloc.stopping) => "runs against its goal",
        _ if instance.live().any(|alloc| job.shape(alloc.revision, number).is_none()) => "runs a revision that is gone",
        _ => return None,
    })
}
