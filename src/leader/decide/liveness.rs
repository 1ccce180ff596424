//! Heartbeats, which live only in the leader's memory. Times here are from a clock that never jumps.

use std::collections::BTreeMap;

use crate::{
    api::NodePhase,
    state::{Attendance, Command, NodeId, State, Time},
};

/// Each node adds this much to the shortest TTL, which bounds the fleet's rate of heartbeats.
const MILLIS_PER_NODE: u64 = 5;
/// A longer gap between two checks means that the leader itself stood still.
const MAX_GAP_MILLIS: u64 = 3000;

/// From `min` to twice that, where `min` is `floor_millis` or grows with the fleet. Nodes get different TTLs, so that
/// their heartbeats spread out, and every server gives a node the same one.
pub fn heartbeat_ttl(state: &State, node: NodeId, floor_millis: u64) -> u64 {
    let min = floor_millis.max(state.nodes.len() as u64 * MILLIS_PER_NODE);
    min + fastrand::Rng::with_seed(node.0.into()).u64(..=min)
}

#[derive(Clone, Copy)]
struct Pulse {
    heard: Time,
    ttl_millis: u64,
    is_expected: bool,
}

pub struct Liveness {
    floor_millis: u64,
    pulses: BTreeMap<NodeId, Pulse>,
    /// The index of the table of nodes, while `pulses` has exactly its Ready ones.
    in_step_with: Option<u64>,
    last_check: Option<Time>,
    mass_silence: bool,
}

impl Liveness {
    pub fn new(floor_millis: u64) -> Self {
        Self { floor_millis, pulses: BTreeMap::new(), in_step_with: None, last_check: None, mass_silence: false }
    }

    /// Returns a command only if a node that was Down has come back.
    pub fn hear(&mut self, state: &State, nodes: &[NodeId], now: Time) -> Option<Command> {
        let mut ready = Vec::new();
        for node in nodes.iter().filter_map(|id| state.nodes.get(id)) {
            let ttl_millis = heartbeat_ttl(state, node.id, self.floor_millis);
            let pulse = Pulse { heard: now, ttl_millis, is_expected: node.machine.is_expected() };
            // The caller's state may be older than that of the last check.
            if self.pulses.insert(node.id, pulse).is_none_or(|earlier| earlier.is_expected != pulse.is_expected) {
                self.in_step_with = None;
            }
            ready.extend((node.machine.phase == NodePhase::Down).then_some(node.id));
        }
        (!ready.is_empty()).then(|| Command::SetNodeStatus { ready, down: Vec::new() })
    }

    /// Call it about once a second. Returns a command only if a node has missed its TTL.
    pub fn check(&mut self, state: &State, now: Time) -> Option<Command> {
        if self.last_check.replace(now).is_some_and(|last| now.millis_since(last) > MAX_GAP_MILLIS) {
            (self.pulses, self.in_step_with) = Default::default();
        }
        if self.in_step_with.replace(state.indexes.nodes) != Some(state.indexes.nodes) {
            self.follow_nodes(state, now);
        }
        let mut down = Vec::new();
        let mut attendance = state.attendance;
        for (&node, pulse) in &self.pulses {
            let silence = now.millis_since(pulse.heard);
            down.extend((silence > pulse.ttl_millis).then_some(node));
            // Agents beat three times in a TTL, and no TTL is more than twice another. So by the time the first node
            // of an outage is Down, all the others are late by this measure.
            attendance.silent += u32::from(pulse.is_expected && silence * 5 > pulse.ttl_millis * 2);
        }
        self.mass_silence = Attendance::is_mass_silence(attendance);
        (!down.is_empty()).then(|| Command::SetNodeStatus { ready: Vec::new(), down })
    }

    fn follow_nodes(&mut self, state: &State, now: Time) {
        // A node that comes back, by whatever way, is not judged by its silence from before.
        let earlier = std::mem::take(&mut self.pulses);
        let ready = state.nodes.values().filter(|node| node.machine.phase == NodePhase::Ready);
        let pulses = ready.map(|node| {
            // Heartbeats went to the previous leader. Without a fresh grace period, long enough to find this one,
            // every healthy node would look dead.
            let grace = || (now, heartbeat_ttl(state, node.id, self.floor_millis) + self.floor_millis);
            let (heard, ttl_millis) = earlier.get(&node.id).map_or_else(grace, |pulse| (pulse.heard, pulse.ttl_millis));
            (node.id, Pulse { heard, ttl_millis, is_expected: node.machine.is_expected() })
        });
        self.pulses = pulses.collect();
    }

    /// Whether, at the last check, most nodes were Down or late.
    pub fn is_mass_silence(&self) -> bool {
        self.mass_silence
    }
}
