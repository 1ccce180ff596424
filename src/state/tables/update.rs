use std::{collections::BTreeMap, sync::Arc};

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::{Flights, Job, Origin, Set};
use crate::{
    api::{Action, JobId, Pause, Problem, Strategy, UpdatePhase, UpdateSpec},
    state::Time,
};

/// One rollout, with every verdict so far, so that a new leader goes on where the last one stopped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Update {
    pub job: Option<JobId>,
    pub created: u64,
    pub modified: u64,
    /// Absent until an update that a template's change made is projected into Kubernetes.
    pub origin: Option<Arc<Origin>>,
    /// A template's change made it, not a user.
    pub automatic: bool,
    pub spec: Arc<UpdateSpec>,
    /// The job's strategy under the spec's, as they were at the start.
    pub strategy: Arc<Strategy>,
    pub from_revision: u32,
    pub to_revision: u32,
    pub started_at: Option<Time>,
    /// The position in the strategy's steps.
    pub step: u32,
    /// When the pause at that position was reached.
    pub pause_began: Option<Time>,
    /// Since when the job's budget has let nothing start while nothing was in flight.
    pub blocked_since: Option<Time>,
    pub forward: Pass,
    pub rollback: Option<Rollback>,
    /// Why it gave up on the way forward.
    pub failure: Option<UpdateFailure>,
    pub end: Option<UpdateEnd>,
}

/// One pass over the instances: forward, or back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pass {
    pub in_flight: Flights,
    pub done: RoaringBitmap,
    pub failed: RoaringBitmap,
    /// Those that this pass has started, restarted or stopped. They count towards canary steps, and are watched once done.
    pub touched: RoaringBitmap,
    /// One of those has been ready for long enough.
    pub proven: bool,
    /// How often each done instance has lost its readiness.
    pub relapses: BTreeMap<u32, u32>,
    /// The first few of `failed`, with causes.
    pub failures: Vec<Problem>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollback {
    pub revision: u32,
    pub pass: Pass,
    /// The update was already paused when it failed. Such a pause does not hold up the way back.
    pub ignores_pause: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum UpdateFailure {
    #[error("too many instances failed")]
    Instances,
    #[error("the job's disruption budget let no instance go before the deadline")]
    Blocked,
    #[error("job {0} does not exist")]
    NoSuchJob(String),
    #[error("only Service and System jobs take updates; to stop a Batch job, suspend or delete it")]
    WrongKind,
    #[error("the job has not started; its status says why")]
    NotStarted,
    #[error("revision {0} is not kept; the job's status.revisions lists those that are")]
    NoSuchRevision(u32),
    #[error("the job has no earlier good revision; name one in toRevision")]
    NoGoodRevision,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpdateEnd {
    pub at: Time,
    pub phase: UpdatePhase,
    /// How many instances it covered.
    pub total: u32,
    pub abort: Option<AbortCause>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum AbortCause {
    #[error("aborted on request")]
    Requested,
    #[error("{0} took over")]
    Superseded(String),
    #[error("the job was deleted")]
    JobDeleted,
}

impl Pass {
    pub fn has_seen(&self, number: u32) -> bool {
        self.done.contains(number) || self.failed.contains(number) || self.in_flight.numbers().contains(number)
    }
}

impl Update {
    pub fn pass(&self) -> &Pass {
        self.rollback.as_ref().map_or(&self.forward, |rollback| &rollback.pass)
    }

    pub(in crate::state) fn pass_mut(&mut self) -> &mut Pass {
        self.rollback.as_mut().map_or(&mut self.forward, |rollback| &mut rollback.pass)
    }

    /// The revision that the present pass leads to, for the actions that have one.
    pub fn target(&self) -> Option<u32> {
        let target = self.rollback.as_ref().map_or(self.to_revision, |rollback| rollback.revision);
        self.spec.action.changes_revision().then_some(target)
    }

    /// A user's pause holds it.
    pub fn is_held(&self) -> bool {
        self.spec.paused && !self.rollback.as_ref().is_some_and(|rollback| rollback.ignores_pause)
    }

    /// The pause of the strategy at which it stands.
    pub fn pause(&self) -> Option<&Pause> {
        self.pause_began.filter(|_| self.rollback.is_none())?;
        self.strategy.steps.get(self.step as usize)?.pause.as_ref()
    }

    /// How many of the strategy's pauses stand before position `step`.
    pub fn pauses_before(&self, step: u32) -> u32 {
        self.strategy.steps.iter().take(step as usize).filter(|step| step.pause.is_some()).count() as u32
    }

    pub fn phase(&self) -> UpdatePhase {
        match &self.end {
            Some(end) => end.phase,
            None if self.started_at.is_none() => UpdatePhase::Pending,
            None if self.is_held() || self.pause().is_some() => UpdatePhase::Paused,
            None if self.rollback.is_some() => UpdatePhase::RollingBack,
            None => UpdatePhase::RollingForward,
        }
    }

    /// How many instances may be in flight.
    pub fn window(&self, job: &Job) -> u32 {
        // A gang that is not running can only start whole.
        let idle_gang = job.is_gang() && job.tally[Set::Live].is_empty();
        let batch = self.strategy.batch_size;
        if batch.is_zero() || idle_gang { u32::MAX } else { batch.of(job.size()).max(1) }
    }

    /// Every instance that the present pass covers.
    pub fn scope(&self, job: &Job) -> RoaringBitmap {
        let (wanted, pass) = (&job.tally[Set::Wanted], self.pass());
        let mut scope = match (self.spec.action, &self.spec.instances) {
            (Action::Rollout | Action::Rollback, _) => job.desired() | wanted,
            (_, Some(chosen)) => &chosen.0 & wanted,
            (_, None) => wanted.clone(),
        };
        scope |= &pass.done;
        scope |= &pass.failed;
        scope |= pass.in_flight.numbers();
        scope
    }

    /// The instances that the present pass has yet to begin on.
    pub fn remaining(&self, job: &Job) -> RoaringBitmap {
        let pass = self.pass();
        let mut remaining = self.scope(job) - &pass.done - &pass.failed;
        // A number that was done can come back on another revision, as when a System job gives it to a new node.
        let astray = job.tally.goals().iter().filter(|(revision, _)| self.target().is_some_and(|to| to != **revision));
        astray.for_each(|(_, numbers)| remaining |= numbers & &pass.done);
        remaining - pass.in_flight.numbers()
    }
}
