use super::{conditions, counted};
use crate::{
    api::{JobKind, NodePhase, NodeStatus},
    rollout::advance_drain,
    state::{Node, State},
};

pub fn node_status(state: &State, node: &Node) -> NodeStatus {
    let machine = &node.machine;
    let generation = machine.origin.as_ref().map_or(0, |origin| origin.generation);
    let (capacity, used) = (&machine.profile.capacity, &node.usage.resources);
    let drained = machine.spec.drain.is_some()
        && node.slots.is_empty()
        && (node.abandoned.is_empty() || machine.phase == NodePhase::Down);
    let (reason, message) = match machine.phase {
        NodePhase::Initializing => ("NotJoined", "waiting for its agent to join".into()),
        NodePhase::Down if state.attendance.is_mass_silence() => (
            "MassSilence",
            format!("no heartbeat since {}; nothing is replaced while most nodes are silent", machine.phase_since),
        ),
        NodePhase::Down => ("HeartbeatMissed", format!("no heartbeat since {}", machine.phase_since)),
        NodePhase::Ready if drained => ("Drained", "drained".into()),
        NodePhase::Ready if machine.spec.drain.is_some() => ("Draining", drain_progress(state, node)),
        NodePhase::Ready if machine.spec.unschedulable => ("Unschedulable", "unschedulable".into()),
        NodePhase::Ready if !node.abandoned.is_empty() => {
            ("Clearing", "stopping instances that were replaced while it was Down".into())
        }
        NodePhase::Ready => ("Heartbeating", String::new()),
    };
    let decimal = |amount: u64, unit: u64| (amount as f64 * 100.0 / unit as f64).round() / 100.0;
    NodeStatus {
        observed_generation: generation,
        phase: machine.phase,
        address: machine.facts.as_ref().map_or_default(|facts| facts.address.to_string()),
        agent_version: machine.facts.as_ref().map_or_default(|facts| facts.agent_version.clone()),
        capacity: capacity.to_list(),
        allocated: used.to_list(),
        allocations: node.slots.len() as u32,
        cpu: format!("{}/{}", decimal(used.cpu_millis, 1000), decimal(capacity.cpu_millis, 1000)),
        memory: format!("{}/{}Gi", decimal(used.memory_bytes, 1 << 30), decimal(capacity.memory_bytes, 1 << 30)),
        conditions: conditions(
            generation,
            reason,
            &message,
            &[("Ready", machine.phase == NodePhase::Ready), ("Drained", drained)],
        ),
        message,
    }
}

fn drain_progress(state: &State, node: &Node) -> String {
    let jobs = node.jobs().filter_map(|id| state.jobs.get(&id));
    let slowest = jobs.min_by_key(|job| (job.spec.kind == JobKind::System, job.spec.kind != JobKind::Service));
    let wait = slowest.map(|job| {
        let wait = match job.spec.kind {
            JobKind::Service => {
                advance_drain(state, job, state.now).wait.map_or("stopping".into(), |wait| wait.to_string())
            }
            JobKind::Batch | JobKind::SystemBatch => "waiting for it to finish".into(),
            JobKind::System => "stopping".into(),
        };
        format!("; {}: {wait}", job.key)
    });
    let deadline = node.machine.drain_deadline().unwrap_or_default();
    format!(
        "draining until {deadline}, {} left{}",
        counted(node.slots.len() as u32, "allocation"),
        wait.unwrap_or_default()
    )
}
