//! Which nodes a System job belongs on. The scheduler asks, and `apply` asks again.

use super::{Ask, Job, JobResult, Node, Set, State, is_open};

impl State {
    /// The revision at which a node should get an instance of a System job, if it should and has none.
    pub fn enrolment(&self, job: &Job, node: &Node) -> Option<u32> {
        let enrolled = job.homes.get(&node.id).is_some_and(|number| job.tally[Set::Wanted].contains(*number));
        let closed =
            job.ending.is_some_and(|ending| job.spec.from.is_some() || ending.how == JobResult::DeadlineExceeded);
        if enrolled || closed || !job.spec.kind.is_per_node() || is_open(node, false).is_err() {
            return None;
        }
        // A node that joins during a rollout runs what is known to work, and is then updated like any other.
        let update = self.active_update(job);
        let is_passed = |number: &u32| update.is_some_and(|update| update.pass().has_seen(*number));
        let settled = (!job.homes.get(&node.id).is_some_and(is_passed)).then_some(job.settled_revision);
        let suits =
            |revision: &u32| Ask::of(job, *revision, 0).is_some_and(|ask| ask.suits(node.profile(), false).is_ok());
        match update.and_then(|update| update.target()) {
            Some(target) => Some(target).filter(suits).map(|target| settled.filter(suits).unwrap_or(target)),
            None => settled.filter(suits),
        }
    }

    /// Whether a System job's instance belongs to a node that should no longer have one.
    pub fn is_misplaced(&self, job: &Job, number: u32) -> bool {
        let Some(instance) = job.instances.get(number).filter(|_| job.spec.kind.is_per_node()) else { return false };
        let (Some(ask), Some(node)) =
            (Ask::of(job, instance.revision, number), instance.home.and_then(|home| self.nodes.get(&home)))
        else {
            return true;
        };
        let idle = instance.needs_place() && instance.live().next().is_none();
        ask.suits(node.profile(), true).is_err() || idle && node.machine.spec.drain.is_some()
    }
}
