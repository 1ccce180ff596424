use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Alloc, Contact, NodeId, Phase, Unwanted};
use crate::state::Time;

/// Ended allocations kept for each instance until GC takes them.
const KEPT_RUNS: usize = 3;

/// One numbered member of a job: its goal, and the allocations that pursue it. It outlives removal, so that its run
/// numbers go on. Snapshots store its fields by position: add new ones at the end, with a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub want: Want,
    /// The revision that it should run.
    pub revision: u32,
    /// The node of its last allocation. A System job's instance belongs to it.
    pub home: Option<NodeId>,
    /// Its next allocation should take over the last one's node, ports and data directory.
    pub in_place: bool,
    /// The present allocation stays until its successor is done.
    pub surge: bool,
    /// Who is changing it, and holds a share of the job's budget for that.
    pub mover: Option<Mover>,
    /// The last run number given out.
    pub runs: u32,
    /// Crashes since the goal was set.
    pub crashes: u32,
    /// Batch: failed runs. Service: moves after crash loops.
    pub retries: u32,
    /// The end of its back-off.
    pub not_before: Time,
    pub result: Option<RunResult>,
    /// Oldest first.
    pub allocs: SmallVec<Alloc, 1>,
    /// The last run that an update has judged done. If another run is not ready, that is no relapse.
    #[serde(default)]
    pub proven_run: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Want {
    Run,
    Stopped,
    /// Stopped with its whole job, and running again when that resumes.
    Suspended,
    #[default]
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mover {
    Update,
    Drain,
}

/// How a Batch instance ended for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunResult {
    Complete,
    Failed,
}

impl Instance {
    pub fn should_run(&self) -> bool {
        self.want == Want::Run && self.result.is_none()
    }

    pub fn live(&self) -> impl DoubleEndedIterator<Item = &Alloc> {
        self.allocs.iter().filter(|alloc| alloc.is_live())
    }

    pub fn meets_goal(&self, alloc: &Alloc) -> bool {
        alloc.is_active()
            && alloc.revision == self.revision
            && alloc.unwanted.is_none()
            && alloc.contact != Contact::Overdue
    }

    /// The allocation that meets the goal.
    pub fn current(&self) -> Option<&Alloc> {
        self.allocs.iter().rev().find(|alloc| self.meets_goal(alloc))
    }

    pub fn ready_alloc(&self) -> Option<&Alloc> {
        self.allocs.iter().rev().find(|alloc| alloc.is_ready())
    }

    /// When the allocation that meets the goal became ready, if it is.
    pub fn ready_since(&self) -> Option<Time> {
        self.current().filter(|alloc| alloc.is_ready()).map(|alloc| alloc.since)
    }

    /// When that will have been ready for long enough.
    pub fn soaked_at(&self, min_ready_seconds: u32) -> Option<Time> {
        self.ready_since().map(|since| since.plus_seconds(min_ready_seconds))
    }

    /// It serves, and nothing has been set in motion that would take it away.
    pub fn is_available(&self) -> bool {
        match self.surge {
            true => self.ready_alloc().is_some(),
            false => self.mover.is_none() && self.ready_since().is_some(),
        }
    }

    pub fn is_unheard(&self) -> bool {
        self.live().any(|alloc| alloc.contact != Contact::Heard)
    }

    pub fn was_lost_since(&self, time: Time) -> bool {
        self.allocs.iter().any(|alloc| alloc.phase == Phase::Lost && alloc.since > time)
    }

    /// Whether the scheduler has to find it a place, back-off aside.
    pub fn needs_place(&self) -> bool {
        self.should_run()
            && self.current().is_none()
            && self.live().all(|alloc| alloc.contact != Contact::Silent)
            && self.allocs.iter().filter(|alloc| alloc.is_sent()).count() <= 1
    }

    /// Whether a new allocation would start beside the present one instead of after it.
    pub fn would_surge(&self) -> bool {
        self.surge && self.ready_alloc().is_some()
    }

    /// It keeps failing at home, so any other node comes first.
    pub fn shuns_home(&self) -> bool {
        self.allocs.last().is_some_and(|last| {
            last.revision == self.revision && (last.phase == Phase::Failed || last.unwanted == Some(Unwanted::Failing))
        })
    }

    /// Starts over with a new goal.
    pub(in crate::state) fn aim(&mut self, want: Want, revision: u32) {
        self.want = want;
        self.revision = revision;
        self.crashes = 0;
        self.mover = None;
        self.surge = false;
        self.not_before = Time::default();
    }

    /// Draws the conclusions that need no decision: what must stop, what is lost, and what may now start.
    pub(in crate::state) fn settle(&mut self, now: Time) {
        if !self.should_run() {
            self.mover = None;
            self.surge = false;
            self.allocs.iter_mut().filter(|alloc| alloc.is_live()).for_each(|alloc| alloc.stopping = true);
        } else if let Some(surplus) = self.surplus() {
            self.allocs[surplus].stopping = true;
        }
        // A reservation goes with its node. On that node's return it would start beside a predecessor that was lost.
        self.allocs
            .retain(|alloc| alloc.phase != Phase::Reserved || !alloc.stopping && alloc.contact != Contact::Overdue);
        for alloc in &mut self.allocs {
            if alloc.is_live() && alloc.stopping && alloc.contact == Contact::Overdue {
                alloc.enter(Phase::Lost, now);
            }
        }
        if self.current().is_some() && !self.allocs.iter().any(Alloc::is_sent) {
            let reserved = self.allocs.iter_mut().filter(|alloc| alloc.phase == Phase::Reserved);
            reserved.for_each(|alloc| alloc.enter(Phase::Starting, now));
        }
        if self.allocs.iter().filter(|alloc| !alloc.is_live()).count() > KEPT_RUNS
            && let Some(oldest) = self.allocs.iter().position(|alloc| !alloc.is_live())
        {
            self.allocs.remove(oldest);
        }
    }

    /// Of the two allocations of a surge, the one that is no longer needed.
    fn surplus(&self) -> Option<usize> {
        let mut active = self.allocs.iter().enumerate().filter(|(_, alloc)| alloc.is_active());
        let ((old_at, old), (new_at, new)) = (active.next()?, active.next()?);
        if self.meets_goal(new) {
            (new.is_ready() && !self.surge || old.contact == Contact::Overdue).then_some(old_at)
        } else if !new.is_ready() || old.is_ready() {
            Some(new_at)
        } else if self.meets_goal(old) {
            // The surge was turned back, and only the new one serves.
            (!self.surge).then_some(new_at)
        } else {
            Some(old_at)
        }
    }
}
