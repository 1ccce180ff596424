//! The one way in which an instance changes. Summaries and nodes' accounts follow from it, so they cannot drift.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Txn;
use crate::{
    api::{AllocId, JobId},
    state::{Alloc, Instance, Node, NodeId, Phase, Set, Slot, Standing, footprint},
};

/// What the ledger and the agent need to know of an allocation.
fn claim(alloc: &Alloc) -> (u32, bool, bool) {
    (alloc.run, alloc.phase == Phase::Reserved, alloc.stopping)
}

impl Txn<'_> {
    pub(super) fn edit(&mut self, id: JobId, number: u32, change: impl FnOnce(&mut Instance)) {
        let (index, now) = (self.state.index, self.state.now);
        let Some(job) = self.state.jobs.get_mut(&id).map(Arc::make_mut) else { return };
        let instance = job.instances.get_mut(number);
        let before = instance.clone();
        change(instance);
        instance.settle(now);
        if *instance == before {
            return;
        }
        for alloc in instance.allocs.iter_mut().filter(|alloc| !before.allocs.contains(alloc)) {
            alloc.modified = index;
        }
        if instance.allocs != before.allocs {
            self.state.indexes.allocations = index;
        }

        let (was, is) = (Standing::of(&before), Standing::of(instance));
        job.tally.record(number, was, is);
        if job.spec.kind.is_per_node() && before.home != instance.home {
            before.home.and_then(|old| job.homes.remove(&old));
            job.homes.extend(instance.home.map(|new| (new, number)));
        }
        job.modified = index;
        self.state.indexes.jobs = index;
        self.changes.jobs.insert(id);
        self.unsettled.insert(id);
        let waits = is.is_in(Set::Unplaced) || is.is_in(Set::Displaced);
        let waited = was.is_in(Set::Unplaced) || was.is_in(Set::Displaced);
        let asks_anew = waits && (!waited || before.revision != instance.revision || before.surge != instance.surge);
        let frees_turn = job.spec.parallelism.is_some() && was.is_in(Set::Live) && !is.is_in(Set::Live);
        if asks_anew || frees_turn {
            self.to_place.insert(id);
        }

        if before.live().map(claim).eq(instance.live().map(claim)) {
            return;
        }
        let mut nodes: SmallVec<NodeId, 4> = before.live().chain(instance.live()).map(|alloc| alloc.node).collect();
        nodes.sort_unstable();
        nodes.dedup();
        for node in nodes {
            let Some(node) = self.state.nodes.get_mut(&node).map(Arc::make_mut) else { continue };
            node.usage.subtract(&footprint(&job.revisions, number, &before, node.id));
            node.usage.add(&footprint(&job.revisions, number, instance, node.id));
            node.load_modified = index;
            self.changes.loads.insert(node.id);
            if update_slots(node, (id, number), &before, instance, index) {
                self.openings.insert(node.id);
            }
        }
    }
}

/// Returns whether an allocation has left the node.
fn update_slots(node: &mut Node, (job, number): (JobId, u32), before: &Instance, after: &Instance, index: u64) -> bool {
    let here = node.id;
    let id = |alloc: &Alloc| AllocId { job, instance: number, run: alloc.run };
    let mut freed = false;
    for gone in before.live().filter(|old| old.node == here && after.live().all(|new| new.run != old.run)) {
        if let Ok(position) = node.slots.binary_search_by_key(&id(gone), |slot| slot.id) {
            node.slots.remove(position);
        }
        if after.allocs.iter().any(|new| new.run == gone.run && new.phase == Phase::Lost) {
            node.abandoned.push(Slot { id: id(gone), ordered: index });
        }
        freed = true;
    }
    for alloc in after.live().filter(|new| new.node == here && before.live().all(|old| claim(old) != claim(new))) {
        let slot = Slot { id: id(alloc), ordered: if alloc.is_sent() { index } else { 0 } };
        match node.slots.binary_search_by_key(&slot.id, |slot| slot.id) {
            Ok(position) => node.slots[position] = slot,
            Err(position) => {
                // Each state's copy begins full, so doubling would double them all.
                if node.slots.len() == node.slots.capacity() {
                    node.slots.reserve_exact(4 + node.slots.len() / 16);
                }
                node.slots.insert(position, slot);
            }
        }
    }
    freed
}
