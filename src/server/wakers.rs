//! Wakes the session of each node that a write concerns, and no other.
//!
//! One plan can concern thousands. Woken at once, they would fill the runtime's queue, and every step of a heartbeat or
//! a controller would wait behind them all. So they take turns, and the nodes of small jobs go first.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet};

use super::Error;
use crate::{
    raft::Raft,
    state::{Changes, NodeId, Set, State},
};

/// Few enough that the runtime is through with them before it gives the next their turn.
const AT_ONCE: usize = 8;
/// A longer line moves slowly while more plans are to come, so that one message carries a node's part of many.
const CROWD: usize = 256;

#[derive(Default)]
pub struct Wakers(Mutex<HashMap<NodeId, Weak<Notify>>>);

impl Wakers {
    pub fn start(raft: &Raft, tasks: &mut JoinSet<Error>) -> Arc<Self> {
        let (wakers, mut feed) = (Arc::<Self>::default(), raft.subscribe());
        let (this, raft) = (wakers.clone(), raft.clone());
        tasks.spawn(async move {
            let mut line = Line::default();
            loop {
                let news = if line.order.is_empty() { Some(feed.next().await) } else { feed.try_next() };
                if let Some((state, changes)) = news {
                    if changes.everything {
                        line.extend(this.0.lock().keys().copied());
                    }
                    line.extend(changes.any_node());
                    if line.order.len() > AT_ONCE {
                        hosts_of_small_jobs(&state, &changes).for_each(|node| line.put_first(node));
                    }
                }
                std::iter::from_fn(|| line.pop()).take(AT_ONCE).for_each(|node| this.wake(node));
                match line.order.len() > CROWD && !raft.state().evaluations.pending.is_empty() {
                    true => tokio::time::sleep(Duration::from_millis(1)).await,
                    false => tokio::task::yield_now().await,
                }
            }
        });
        wakers
    }

    fn wake(&self, node: NodeId) {
        let mut sessions = self.0.lock();
        match sessions.get(&node).and_then(Weak::upgrade) {
            Some(waker) => waker.notify_one(),
            None => drop(sessions.remove(&node)),
        }
    }

    /// Takes the place of the node's earlier session on this server, which is woken to find that out.
    pub fn enlist(&self, node: NodeId) -> Arc<Notify> {
        let waker = Arc::<Notify>::default();
        if let Some(earlier) = self.0.lock().insert(node, Arc::downgrade(&waker)).and_then(|earlier| earlier.upgrade())
        {
            earlier.notify_one();
        }
        waker
    }

    pub fn count(&self) -> usize {
        self.0.lock().values().filter(|waker| waker.strong_count() > 0).count()
    }

    pub fn is_enlisted(waker: &Arc<Notify>) -> bool {
        Arc::weak_count(waker) > 0
    }
}

fn hosts_of_small_jobs<'a>(state: &'a State, changes: &'a Changes) -> impl Iterator<Item = NodeId> + 'a {
    let small = changes.jobs.iter().filter_map(|id| state.jobs.get(id)).filter(|job| job.is_small());
    let instances = small.flat_map(|job| job.tally[Set::Live].iter().filter_map(|number| job.instances.get(number)));
    let allocs = instances.flat_map(|instance| instance.live());
    allocs.map(|alloc| alloc.node).filter(|node| changes.loads.contains(*node))
}

/// The nodes that wait to be woken.
#[derive(Default)]
struct Line {
    /// One that was put first also keeps its old place.
    order: VecDeque<NodeId>,
    waiting: HashSet<NodeId>,
}

impl Line {
    fn extend(&mut self, nodes: impl Iterator<Item = NodeId>) {
        self.order.extend(nodes.filter(|node| self.waiting.insert(*node)));
    }

    fn put_first(&mut self, node: NodeId) {
        self.order.push_front(node);
    }

    fn pop(&mut self) -> Option<NodeId> {
        std::iter::from_fn(|| self.order.pop_front()).find(|node| self.waiting.remove(node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_is_woken_once_and_in_order_unless_it_is_put_first() {
        let mut line = Line::default();
        line.extend([1, 2, 3, 2, 4].into_iter().map(NodeId));
        line.put_first(NodeId(3));
        assert_eq!(line.pop(), Some(NodeId(3)));
        line.extend([1, 5].into_iter().map(NodeId));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| line.pop())), [1, 2, 4, 5].map(NodeId));
        assert!(line.order.is_empty());
    }
}
