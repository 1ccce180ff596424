//! Which node comes next. The order is: each spread key in turn, preference, fewest of the job's own, and packing.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
};

use super::{
    fleet::{Fleet, View, measure},
    packing::{CHOICE, Packing},
};
use crate::{
    api::{JobKind, Labels, TaintEffect},
    state::{Ask, NodeId, Profile, Set, Usage, is_unique_label},
};

/// Outweighs any sum of preferences.
const TAINT_PENALTY: i32 = 10_000;
/// The count with which the nodes that lack a spread key start, so that they come last.
const UNLABELLED: u32 = u32::MAX / 2;

/// Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    dislike: i32,
    own: u32,
    /// As it was before this plan, so that a Batch job fills a node before it goes on to the next.
    cost: u64,
    node: NodeId,
}

pub enum Attempt {
    Placed,
    /// It will take no more of these.
    Full,
    /// Not this instance, but perhaps the next.
    Skip,
}

/// One level for each spread key, then the nodes.
enum Tier {
    Nodes(BinaryHeap<Reverse<Rank>>),
    /// The heap has each child that is not empty: its domain's count when it was filed, its best node, its position.
    Domains {
        heap: BinaryHeap<Reverse<(u32, Rank, usize)>>,
        children: Vec<(usize, Tier)>,
    },
}

pub struct Ranking {
    root: Tier,
    /// The job's instances in each domain, across all keys.
    counts: Vec<u32>,
    shuns_own: bool,
}

#[derive(Default)]
struct Domains<'a> {
    numbers: BTreeMap<(usize, Option<&'a str>), usize>,
    counts: Vec<u32>,
}

impl<'a> Domains<'a> {
    fn path(&mut self, ask: &Ask, labels: &'a Labels) -> Vec<usize> {
        let values = ask.placement.spread.iter().map(|spread| labels.get(&spread.topology_key).map(String::as_str));
        let number = |(key, value): (usize, Option<&'a str>)| {
            *self.numbers.entry((key, value)).or_insert_with(|| {
                self.counts.push(if value.is_some() { 0 } else { UNLABELLED });
                self.counts.len() - 1
            })
        };
        values.enumerate().map(number).collect()
    }
}

/// Whether the placement tells apart the nodes of one class.
pub fn sees_single_nodes(ask: &Ask) -> bool {
    ask.placement.label_keys().any(|key| is_unique_label(key))
}

/// The job's instances that will stay on the node.
fn own_count(ask: &Ask, view: &View) -> u32 {
    let staying = &ask.job.tally[Set::OnGoal];
    let slots = if staying.is_empty() { &[] } else { view.node.slots_of(ask.job.id) };
    view.planned + slots.iter().filter(|slot| staying.contains(slot.id.instance)).count() as u32
}

/// At least the nodes that have instances of the job, found through the instances or the nodes, whichever are fewer.
fn hosts<'a>(fleet: &'a Fleet, ask: &Ask, has_planned: bool) -> Vec<&'a View> {
    let staying = &ask.job.tally[Set::OnGoal];
    if has_planned || fleet.views().nth(staying.len() as usize).is_none() {
        return fleet.views().collect();
    }
    let instances = staying.iter().filter_map(|number| ask.job.instances.get(number));
    let nodes: BTreeSet<_> = instances.flat_map(|instance| instance.live().map(|alloc| alloc.node)).collect();
    nodes.into_iter().filter_map(|node| fleet.get(node)).collect()
}

fn dislike(ask: &Ask, profile: &Profile) -> i32 {
    let tainted = profile
        .taints
        .iter()
        .any(|taint| taint.effect == TaintEffect::PreferNoSchedule && !ask.placement.tolerates(taint));
    i32::from(tainted) * TAINT_PENALTY - ask.placement.preference(&profile.labels)
}

impl Ranking {
    /// Ranks enough nodes for `wanted` instances: the best few of each class, not the whole fleet.
    pub fn new(fleet: &Fleet, ask: &Ask, wanted: usize, has_planned: bool, is_usable: impl Fn(&View) -> bool) -> Self {
        let shuns_own = ask.job.spec.kind == JobKind::Service || ask.placement.distinct_nodes;
        let one_by_one = sees_single_nodes(ask);
        let (need, nothing) = (&ask.shape.needs.resources, Usage::default());
        let packing = Packing::new(fleet, need);
        let mut domains = Domains::default();
        let mut groups: BTreeMap<Vec<usize>, Vec<Reverse<Rank>>> = BTreeMap::new();
        for class in fleet.classes_with(measure(need.cpu_millis, need.memory_bytes)) {
            let mut group = None;
            let mut enough = wanted + CHOICE;
            for view in class {
                if one_by_one || group.is_none() {
                    let profile = view.node.profile();
                    match ask.suits(profile, false) {
                        Ok(()) => {
                            group = Some((
                                dislike(ask, profile),
                                groups.entry(domains.path(ask, &profile.labels)).or_default(),
                            ))
                        }
                        Err(_) if one_by_one => continue,
                        Err(_) => break,
                    }
                }
                let fits = ask.has_room(&view.capacity, &view.used, &nothing).is_ok() && is_usable(view);
                let Some((dislike, ranks)) = group.as_mut().filter(|_| fits) else { continue };
                let own = if shuns_own { own_count(ask, view) } else { 0 };
                ranks.push(Reverse(Rank { dislike: *dislike, own, cost: packing.cost(view), node: view.node.id }));
                enough -= usize::from(own == 0 && !one_by_one);
                if enough == 0 {
                    break;
                }
            }
        }
        if !ask.placement.spread.is_empty() {
            for view in hosts(fleet, ask, has_planned) {
                let own = own_count(ask, view);
                let path = if own > 0 { domains.path(ask, &view.node.profile().labels) } else { Vec::new() };
                path.into_iter().for_each(|domain| domains.counts[domain] += own);
            }
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        Self { root: Tier::new(&mut groups, 0, &domains.counts), counts: domains.counts, shuns_own }
    }

    /// Offers nodes to `attempt`, best first, until one takes the instance.
    pub fn place(&mut self, mut attempt: impl FnMut(NodeId) -> Attempt) -> bool {
        self.root.place(&mut self.counts, self.shuns_own, &mut attempt)
    }
}

impl Tier {
    /// `groups` is sorted by path.
    fn new(groups: &mut [(Vec<usize>, Vec<Reverse<Rank>>)], depth: usize, counts: &[u32]) -> Self {
        if let [(path, ranks)] = groups
            && path.len() == depth
        {
            return Self::Nodes(std::mem::take(ranks).into());
        }
        let parts = groups.chunk_by_mut(|(a, _), (b, _)| a[depth] == b[depth]);
        let children: Vec<_> = parts.map(|part| (part[0].0[depth], Self::new(part, depth + 1, counts))).collect();
        let filed = children
            .iter()
            .enumerate()
            .filter_map(|(at, (domain, child))| Some(Reverse((counts[*domain], child.best()?, at))));
        Self::Domains { heap: filed.collect(), children }
    }

    fn best(&self) -> Option<Rank> {
        match self {
            Self::Nodes(heap) => heap.peek().map(|Reverse(rank)| *rank),
            Self::Domains { heap, .. } => heap.peek().map(|Reverse((_, rank, _))| *rank),
        }
    }

    fn place(&mut self, counts: &mut [u32], shuns_own: bool, attempt: &mut impl FnMut(NodeId) -> Attempt) -> bool {
        let mut placed = false;
        match self {
            Self::Nodes(heap) => {
                let mut skipped = Vec::new();
                while !placed && let Some(Reverse(rank)) = heap.pop() {
                    match attempt(rank.node) {
                        Attempt::Placed => {
                            heap.push(Reverse(Rank { own: rank.own + u32::from(shuns_own), ..rank }));
                            placed = true;
                        }
                        Attempt::Full => {}
                        Attempt::Skip => skipped.push(Reverse(rank)),
                    }
                }
                heap.extend(skipped);
            }
            Self::Domains { heap, children } => {
                let mut skipped = Vec::new();
                while !placed && let Some(Reverse((filed_count, rank, at))) = heap.pop() {
                    let (domain, child) = &mut children[at];
                    // Another branch has placed into this domain since it was filed.
                    if filed_count != counts[*domain] {
                        heap.push(Reverse((counts[*domain], rank, at)));
                        continue;
                    }
                    placed = child.place(counts, shuns_own, attempt);
                    counts[*domain] += u32::from(placed);
                    let refiled = child.best().map(|best| Reverse((counts[*domain], best, at)));
                    if placed { heap.extend(refiled) } else { skipped.extend(refiled) }
                }
                heap.extend(skipped);
            }
        }
        placed
    }
}
