//! A job's instances, sorted into sets as they change, so that no reader has to scan them.

use std::{collections::BTreeMap, ops::Index};

use roaring::RoaringBitmap;

use super::{Contact, Instance, Mover, Phase, RunResult, Want};
use crate::api::Summary;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Set {
    /// Part of the job, whether it runs or not.
    Wanted,
    /// Stopped or suspended.
    Halted,
    // The summary's six.
    Queued,
    Starting,
    Running,
    Complete,
    Failed,
    Lost,
    /// It has an allocation that holds room.
    Live,
    /// It has an allocation that meets its goal.
    OnGoal,
    /// It has a ready allocation, of any revision.
    Ready,
    /// The allocation that meets its goal has been sent to a node in contact, and is not ready.
    Unready,
    /// It should run, and counts against an explicit budget.
    Unavailable,
    /// It has an allocation on a node that is Down.
    Unheard,
    /// One of its allocations was given up as lost.
    Bereft,
    /// It needs a place, and has never had one.
    Unplaced,
    /// It needs a place, and has had one.
    Displaced,
    /// It has crashed since its goal was set.
    Crashed,
    /// Its allocation's agent has named a trouble, and it is not ready.
    Troubled,
    /// It is being moved, with no surge.
    Disrupting,
    Surging,
    /// A drain is moving it.
    Draining,
    /// Its surge has outlasted the update that began it. The old allocation stays until the new one is done.
    Stranded,
    /// It runs on a node that it must leave.
    Leaving,
    /// It has ended allocations that GC may take.
    History,
}

const SETS: usize = Set::History as usize + 1;

/// The sets that an instance is in, and the revision that it aims at.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::state) struct Standing {
    sets: u32,
    revision: Option<u32>,
}

impl Standing {
    pub fn of(instance: &Instance) -> Self {
        let wanted = instance.want != Want::Removed;
        let runs = instance.should_run();
        let current = instance.current();
        let ready = instance.ready_alloc().is_some();
        let needs_place = instance.needs_place();
        let mut sets = bucket(instance).map_or(0, |set| 1 << set as u32);
        let mut mark = |set: Set, holds: bool| sets |= u32::from(holds) << set as u32;
        mark(Set::Wanted, wanted);
        mark(Set::Halted, matches!(instance.want, Want::Stopped | Want::Suspended));
        mark(Set::Live, instance.live().next().is_some());
        mark(Set::OnGoal, current.is_some());
        mark(Set::Ready, ready);
        mark(
            Set::Unready,
            current.is_some_and(|alloc| alloc.is_sent() && alloc.contact == Contact::Heard && !alloc.is_ready()),
        );
        mark(Set::Unavailable, runs && !instance.is_available());
        mark(Set::Unheard, instance.is_unheard());
        mark(Set::Bereft, instance.allocs.iter().any(|alloc| alloc.phase == Phase::Lost));
        mark(Set::Unplaced, needs_place && instance.home.is_none());
        mark(Set::Displaced, needs_place && instance.home.is_some());
        mark(Set::Crashed, wanted && instance.crashes > 0);
        mark(
            Set::Troubled,
            runs && instance.allocs.last().is_some_and(|last| !last.is_ready() && last.cause().is_some()),
        );
        mark(Set::Disrupting, instance.mover.is_some() && !instance.surge);
        mark(Set::Surging, instance.mover.is_some() && instance.surge);
        mark(Set::Draining, instance.mover == Some(Mover::Drain));
        mark(Set::Stranded, instance.mover.is_none() && instance.surge);
        mark(Set::Leaving, instance.allocs.iter().any(|alloc| alloc.is_active() && alloc.leaving));
        mark(Set::History, instance.allocs.iter().rev().skip(usize::from(wanted)).any(|alloc| !alloc.is_live()));
        Self { sets, revision: wanted.then_some(instance.revision) }
    }

    pub fn is_in(self, set: Set) -> bool {
        self.sets & 1 << set as u32 != 0
    }
}

/// Where the summary counts an instance.
fn bucket(instance: &Instance) -> Option<Set> {
    match (instance.want, instance.result) {
        (Want::Removed, _) => return None,
        (_, Some(RunResult::Complete)) => return Some(Set::Complete),
        (_, Some(RunResult::Failed)) => return Some(Set::Failed),
        (Want::Stopped | Want::Suspended, None) => return None,
        (Want::Run, None) => {}
    }
    let active = instance.ready_alloc().or_else(|| instance.allocs.iter().rev().find(|alloc| alloc.is_active()));
    let given_up = instance.allocs.last().is_some_and(|last| last.phase == Phase::Lost);
    Some(match active.map(|alloc| (alloc.contact, alloc.phase)) {
        Some((Contact::Silent | Contact::Overdue, _)) => Set::Lost,
        Some((_, Phase::Running | Phase::Ready)) => Set::Running,
        Some((_, Phase::BackingOff)) => Set::Failed,
        Some(_) => Set::Starting,
        None if given_up || instance.is_unheard() => Set::Lost,
        None => Set::Queued,
    })
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    sets: [RoaringBitmap; SETS],
    by_revision: BTreeMap<u32, RoaringBitmap>,
}

impl Index<Set> for Tally {
    type Output = RoaringBitmap;

    fn index(&self, set: Set) -> &RoaringBitmap {
        &self.sets[set as usize]
    }
}

impl Tally {
    pub fn count(&self, set: Set) -> u32 {
        self[set].len() as u32
    }

    pub fn summary(&self) -> Summary {
        Summary {
            queued: self.count(Set::Queued),
            starting: self.count(Set::Starting),
            running: self.count(Set::Running),
            complete: self.count(Set::Complete),
            failed: self.count(Set::Failed),
            lost: self.count(Set::Lost),
        }
    }

    /// The wanted instances by the revision that they aim at.
    pub fn goals(&self) -> &BTreeMap<u32, RoaringBitmap> {
        &self.by_revision
    }

    pub fn needs_places(&self) -> u32 {
        self.count(Set::Unplaced) + self.count(Set::Displaced)
    }

    pub(in crate::state) fn record(&mut self, number: u32, before: Standing, after: Standing) {
        let mut differing = before.sets ^ after.sets;
        while differing != 0 {
            let set = differing.trailing_zeros();
            differing &= differing - 1;
            let members = &mut self.sets[set as usize];
            if after.sets & 1 << set != 0 {
                members.insert(number)
            } else {
                members.remove(number)
            };
        }
        if before.revision != after.revision {
            if let Some(revision) = before.revision
                && let Some(members) = self.by_revision.get_mut(&revision)
                && members.remove(number)
                && members.is_empty()
            {
                self.by_revision.remove(&revision);
            }
            if let Some(revision) = after.revision {
                self.by_revision.entry(revision).or_default().insert(number);
            }
        }
    }
}
