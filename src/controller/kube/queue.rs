//! The dirty objects of one kind. Each is worked on by one worker at a time, however often it is marked.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::Error;
use crate::api::Key;

/// The least time between two turns at leisure.
const LEISURE_GAP: Duration = Duration::from_millis(10);
/// Longer than any backlog of status writes lasts.
const EDITS_HEAD_START: Duration = Duration::from_hours(1);
/// Also the longest that small jobs can keep a large one's status waiting.
const SMALL_JOBS_HEAD_START: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

pub struct Turn {
    pub key: Key,
    /// Nothing more pressing was waiting.
    pub at_leisure: bool,
}

const URGENT: usize = 0;
const LEISURE: usize = 1;

#[derive(Default)]
struct Entry {
    /// When it is due in each lane.
    due: [Option<Instant>; 2],
    working: bool,
    failures: u32,
}

#[derive(Default)]
struct Lanes {
    entries: HashMap<Key, Entry>,
    /// The entries that are due at some time and not being worked on.
    waiting: [BTreeSet<(Instant, Key)>; 2],
    last_leisure: Option<Instant>,
    /// The API server has asked for a pause, which holds for every object.
    paused_until: Option<Instant>,
}

#[derive(Default)]
pub struct Queue {
    lanes: Mutex<Lanes>,
    marked: Notify,
}

impl Queue {
    pub fn mark(&self, key: &Key) {
        self.mark_after(key, Duration::ZERO);
    }

    /// For a user's edit, which must not wait for thousands of statuses to be written.
    pub fn mark_first(&self, key: &Key) {
        self.mark_at(key, URGENT, Instant::now() - EDITS_HEAD_START);
    }

    /// For a small job, whose user expects an answer at once.
    pub fn mark_early(&self, key: &Key) {
        self.mark_at(key, URGENT, Instant::now() - SMALL_JOBS_HEAD_START);
    }

    pub fn mark_after(&self, key: &Key, delay: Duration) {
        self.mark_at(key, URGENT, Instant::now() + delay);
    }

    /// For a write that nobody waits for.
    pub fn mark_for_leisure(&self, key: &Key, delay: Duration) {
        self.mark_at(key, LEISURE, Instant::now() + delay);
    }

    fn mark_at(&self, key: &Key, lane: usize, due: Instant) {
        self.lanes.lock().insert(key, lane, due);
        self.marked.notify_one();
    }

    pub async fn work<F: Future<Output = Result<(), Error>>>(
        &self,
        kind: &str,
        workers: usize,
        reconcile: impl Fn(Turn) -> F,
    ) {
        let mut running = FuturesUnordered::new();
        loop {
            let mut next_due = None;
            while running.len() < workers {
                let taken = self.lanes.lock().take();
                match taken {
                    Ok(turn) => {
                        let (key, work) = (turn.key.clone(), reconcile(turn));
                        running.push(async { (key, work.await) });
                    }
                    Err(due) => {
                        next_due = due;
                        break;
                    }
                }
            }
            tokio::select! {
                Some((key, outcome)) = running.next() => self.lanes.lock().finish(kind, key, outcome),
                () = self.marked.notified() => {}
                () = tokio::time::sleep_until(next_due.unwrap_or_else(Instant::now)), if next_due.is_some() => {}
            }
            tokio::task::consume_budget().await;
        }
    }
}

impl Lanes {
    fn insert(&mut self, key: &Key, lane: usize, due: Instant) {
        // While the API server is down, a busy job must not turn each of its changes into a failed call.
        let is_served = |entry: &Entry| entry.due[lane].is_some_and(|earlier| earlier <= due || entry.failures > 1);
        if self.entries.get(key).is_some_and(is_served) {
            return;
        }
        let entry = self.entries.entry(key.clone()).or_default();
        if let Some(later) = entry.due[lane].replace(due) {
            self.waiting[lane].remove(&(later, key.clone()));
        }
        if !entry.working {
            self.waiting[lane].insert((due, key.clone()));
        }
    }

    /// The next turn, or when there may be one.
    fn take(&mut self) -> Result<Turn, Option<Instant>> {
        let now = Instant::now();
        if self.paused_until > Some(now) {
            return Err(self.paused_until);
        }
        let first = |lane: usize| self.waiting[lane].first().map(|(due, _)| *due);
        let dues = [
            first(URGENT),
            first(LEISURE).map(|due| self.last_leisure.map_or(due, |last| due.max(last + LEISURE_GAP))),
        ];
        let lane =
            dues.iter().position(|due| due.is_some_and(|due| due <= now)).ok_or(dues.into_iter().flatten().min())?;
        let (_, key) = self.waiting[lane].pop_first().ok_or(None)?;
        let entry = self.entries.entry(key.clone()).or_default();
        entry.working = true;
        entry.due[lane] = None;
        if let Some(due) = entry.due[1 - lane] {
            self.waiting[1 - lane].remove(&(due, key.clone()));
        }
        if lane == LEISURE {
            self.last_leisure = Some(now);
        }
        Ok(Turn { key, at_leisure: lane == LEISURE })
    }

    fn finish(&mut self, kind: &str, key: Key, outcome: Result<(), Error>) {
        let Some(mut entry) = self.entries.remove(&key) else { return };
        entry.working = false;
        entry.failures = if outcome.is_ok() { 0 } else { entry.failures + 1 };
        if let Err(cause) = outcome {
            self.paused_until = self.paused_until.max(cause.pause().map(|pause| Instant::now() + pause));
            // A conflict only means that the cache is a moment behind.
            if entry.failures == 3 || entry.failures == 1 && !matches!(cause.code(), Some(404 | 409)) {
                tracing::warn!(%cause, "cannot reconcile {kind} {}", key.to_string().trim_start_matches('/'));
            }
            entry.due[URGENT] =
                Some(Instant::now() + LONGEST_RETRY.min(Duration::from_millis(10 << entry.failures.min(10))));
        }
        for (lane, due) in entry.due.iter().enumerate() {
            self.waiting[lane].extend(due.map(|due| (due, key.clone())));
        }
        if entry.due.iter().any(Option::is_some) {
            self.entries.insert(key, entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_and_then_small_jobs_pass_the_backlog_and_keep_their_own_order() {
        let (queue, key) = (Queue::default(), |name| Key::new("", name));
        ["a", "b", "c"].into_iter().for_each(|name| queue.mark(&key(name)));
        queue.mark_early(&key("e"));
        ["c", "d"].into_iter().for_each(|name| queue.mark_first(&key(name)));
        let turns = std::iter::from_fn(|| queue.lanes.lock().take().ok());
        assert_eq!(turns.map(|turn| turn.key.name).collect::<Vec<_>>(), ["c", "d", "e", "a", "b"]);
    }
}
