//! How well an instance would use a node.
//!
//! Filling the fullest node keeps large gaps whole. But a node that runs out of CPU strands its memory, and the other
//! way round. So a node is also better the closer its load would be to the fleet's own mix of the two. Where all work
//! has one shape, only fullness counts.

use super::fleet::{BYTES_PER_MILLICORE, Fleet, View};
use crate::api::Resources;

/// How many nodes of a class are weighed beyond the fullest.
pub const CHOICE: usize = 16;
/// What free room costs, beside the same amount of imbalance.
const ROOM_WEIGHT: f64 = 0.2;

pub struct Packing {
    need: (f64, f64),
    /// The fleet's CPU and memory in use, as shares of the larger.
    mix: (f64, f64),
}

fn amounts(resources: &Resources) -> (f64, f64) {
    (resources.cpu_millis as f64, resources.memory_bytes as f64 / BYTES_PER_MILLICORE as f64)
}

impl Packing {
    pub fn new(fleet: &Fleet, need: &Resources) -> Self {
        let (need, load) = (amounts(need), amounts(&fleet.load));
        let (cpu, memory) = (load.0 + need.0, load.1 + need.1);
        let larger = cpu.max(memory).max(f64::MIN_POSITIVE);
        Self { need, mix: (cpu / larger, memory / larger) }
    }

    /// Lower is better.
    pub fn cost(&self, view: &View) -> u64 {
        let (capacity, used) = (amounts(&view.capacity), amounts(&view.used.resources));
        let (cpu, memory) = (used.0 + self.need.0, used.1 + self.need.1);
        let imbalance = (cpu * self.mix.1 - memory * self.mix.0).abs();
        let room = (capacity.0 - cpu).min(capacity.1 - memory);
        // In thousandths, so that the smallest requests still make a difference.
        ((imbalance + room * ROOM_WEIGHT) * 1000.0) as u64
    }
}
