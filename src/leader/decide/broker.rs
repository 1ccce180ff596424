use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    api::{JobId, Key},
    state::{Changes, SMALL_JOB, State},
};

/// A large job lets small ones pass if it comes behind this many others.
const BACKLOG: usize = 32;

/// By priority, then by whether it lets others pass, then by how long the evaluation has waited, then by the job's age.
type Turn = (Reverse<u8>, bool, u64, u64, JobId);
/// A namespace's first turn, behind those of namespaces that were passed over more often.
type Head = (Reverse<u32>, Turn);

/// Hands out pending evaluations. The state merges duplicates, so there is one for each job at most.
///
/// A round lasts from one `settle` to the next. A namespace that waits through a whole round goes first in the next,
/// so no priority, size or number of another's jobs can stall it.
#[derive(Default)]
pub struct Broker {
    namespaces: BTreeMap<String, Waiting>,
    heads: BTreeSet<Head>,
    queued: BTreeMap<JobId, (Turn, Arc<Key>)>,
    /// Handed out, and not to be handed out again before `settle`.
    taken: BTreeSet<JobId>,
}

#[derive(Default)]
struct Waiting {
    turns: BTreeSet<Turn>,
    /// It has waited since the round began.
    is_unserved: bool,
    rounds_missed: u32,
}

impl Waiting {
    fn head(&self) -> Option<Head> {
        self.turns.first().map(|turn| (Reverse(self.rounds_missed), *turn))
    }
}

impl Broker {
    pub fn note(&mut self, state: &State, changes: &Changes) {
        if changes.everything {
            *self = Self::default();
            state.evaluations.pending.keys().for_each(|job| self.offer(state, *job));
        }
        changes.jobs.iter().for_each(|job| self.offer(state, *job));
    }

    /// The workers are through with what they took. What is still pending, because a worker failed or the job changed
    /// meanwhile, is delivered again.
    pub fn settle(&mut self, state: &State) {
        std::mem::take(&mut self.taken).into_iter().for_each(|job| self.offer(state, job));
        self.namespaces.retain(|_, waiting| {
            waiting.rounds_missed = if waiting.is_unserved { waiting.rounds_missed + 1 } else { 0 };
            waiting.is_unserved = true;
            !waiting.turns.is_empty()
        });
        self.heads = self.namespaces.values().filter_map(Waiting::head).collect();
    }

    pub fn take(&mut self) -> Option<JobId> {
        let (_, (.., job)) = *self.heads.first()?;
        let (turn, key) = self.queued.remove(&job)?;
        self.edit(&key, |waiting| {
            waiting.turns.remove(&turn);
            waiting.is_unserved = false;
        });
        self.taken.insert(job);
        Some(job)
    }

    pub fn len(&self) -> usize {
        self.queued.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }

    fn offer(&mut self, state: &State, id: JobId) {
        let earlier = self.queued.remove(&id);
        if let Some((turn, key)) = &earlier {
            self.edit(key, |waiting| _ = waiting.turns.remove(turn));
        }
        if let Some(pending) = state.evaluations.pending.get(&id).filter(|_| !self.taken.contains(&id))
            && let Some(job) = state.jobs.get(&id)
        {
            // A job keeps its place while it waits. One that has had its turn goes to the back.
            let yields = self.queued.len() >= BACKLOG && job.tally.needs_places() > SMALL_JOB;
            let (yields, since) =
                earlier.map_or((yields, pending.modified), |((_, yields, since, ..), _)| (yields, since));
            let turn = (Reverse(pending.priority), yields, since, pending.seniority, id);
            self.edit(&job.key, |waiting| _ = waiting.turns.insert(turn));
            self.queued.insert(id, (turn, job.key.clone()));
        }
    }

    fn edit(&mut self, job: &Key, change: impl FnOnce(&mut Waiting)) {
        let waiting = self.namespaces.entry(job.namespace.clone()).or_default();
        waiting.head().inspect(|head| _ = self.heads.remove(head));
        change(waiting);
        self.heads.extend(waiting.head());
    }
}
