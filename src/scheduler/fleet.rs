//! The scheduler's own books: each node as the state has it, plus what plans in flight will put there.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    api::Resources,
    state::{Changes, ClassId, Node, NodeId, Shortage, State, Usage, is_open},
};

/// A core weighs as much as 4 GiB.
pub const BYTES_PER_MILLICORE: u64 = 4 << 20;

/// The scarcer of CPU and memory, in one unit. What fits into some room never measures more than that room.
pub fn measure(cpu_millis: u64, memory_bytes: u64) -> u64 {
    cpu_millis.min(memory_bytes / BYTES_PER_MILLICORE)
}

#[derive(Clone)]
pub struct View {
    pub node: Arc<Node>,
    /// Copies, so that a walk over the fleet need not visit each node's record.
    pub class: ClassId,
    pub capacity: Resources,
    pub used: Usage,
    /// Allocations that the plan being made has put here.
    pub planned: u32,
    /// Its key in its class's index, if it is open.
    indexed: Option<u64>,
    /// A plan has changed `used` since it was read from the state.
    assumed: bool,
}

impl View {
    pub fn free(&self) -> Resources {
        let mut free = self.capacity.clone();
        free.subtract(&self.used.resources);
        free
    }

    pub fn is_open(&self) -> bool {
        self.indexed.is_some()
    }

    pub fn room(&self) -> u64 {
        let (capacity, used) = (&self.capacity, &self.used.resources);
        measure(
            capacity.cpu_millis.saturating_sub(used.cpu_millis),
            capacity.memory_bytes.saturating_sub(used.memory_bytes),
        )
    }
}

#[derive(Clone, Default)]
pub struct Fleet {
    /// By node ID.
    views: Vec<Option<Box<View>>>,
    /// The open nodes of each class, fullest first.
    classes: BTreeMap<ClassId, BTreeSet<(u64, NodeId)>>,
    assumed: Vec<NodeId>,
    /// What all nodes hold in the state.
    pub load: Resources,
    /// Why each request was refused since the last refresh. Room has only shrunk since, so the answer stands.
    pub refused: BTreeMap<u64, Shortage>,
}

impl Fleet {
    pub fn refresh(&mut self, state: &State, changes: &Changes) {
        self.refused.clear();
        if changes.everything {
            *self = Self::default();
            return state.nodes.keys().for_each(|id| self.reload(state, *id));
        }
        std::mem::take(&mut self.assumed).into_iter().chain(changes.any_node()).for_each(|id| self.reload(state, id));
    }

    fn reload(&mut self, state: &State, id: NodeId) {
        let position = id.0 as usize;
        if self.views.len() <= position {
            self.views.resize(position + 1, None);
        }
        let node = state.nodes.get(&id);
        if self.get(id).zip(node).is_some_and(|(view, node)| !view.assumed && Arc::ptr_eq(&view.node, node)) {
            return;
        }
        self.unindex(id);
        self.views[position].iter().for_each(|old| self.load.subtract(&old.node.usage.resources));
        node.iter().for_each(|new| self.load.add(&new.usage.resources));
        self.views[position] = node.map(|node| {
            let (class, capacity, used) = (node.profile().class, node.profile().capacity.clone(), node.usage.clone());
            Box::new(View { node: node.clone(), class, capacity, used, planned: 0, indexed: None, assumed: false })
        });
        self.reindex(id);
    }

    fn unindex(&mut self, id: NodeId) {
        let Some(view) = self.views[id.0 as usize].as_mut() else { return };
        let class = view.class;
        if let Some((room, members)) = view.indexed.take().zip(self.classes.get_mut(&class))
            && members.remove(&(room, id))
            && members.is_empty()
        {
            self.classes.remove(&class);
        }
    }

    /// Files the node under its present room.
    pub fn reindex(&mut self, id: NodeId) {
        if self.get(id).is_none_or(|view| view.indexed == Some(view.room())) {
            return;
        }
        self.unindex(id);
        if let Some(view) = self.views[id.0 as usize].as_mut().filter(|view| is_open(&view.node, false).is_ok()) {
            view.indexed = Some(view.room());
            self.classes.entry(view.class).or_default().insert((view.room(), id));
        }
    }

    pub fn get(&self, id: NodeId) -> Option<&View> {
        self.views.get(id.0 as usize)?.as_deref()
    }

    /// The node stays where it is in the index until `reindex`.
    pub fn get_mut(&mut self, id: NodeId) -> Option<&mut View> {
        let view = self.views.get_mut(id.0 as usize)?.as_deref_mut()?;
        if !std::mem::replace(&mut view.assumed, true) {
            self.assumed.push(id);
        }
        Some(view)
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.views.iter().flatten().map(|view| &**view)
    }

    /// For each class, its open nodes that measure at least `room`, fullest first.
    pub fn classes_with(&self, room: u64) -> impl Iterator<Item = impl Iterator<Item = &View>> {
        self.classes.values().map(move |members| members.range((room, NodeId(0))..).filter_map(|(_, id)| self.get(*id)))
    }
}
