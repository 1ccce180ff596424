use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Origin;
use crate::{
    api::{
        AllocId, JobId, Labels, NAME_LABEL, NodeFacts, NodePhase, NodeSpec, Offer, Protocol, RESTRICTED_LABEL_PREFIX,
        Resources, Taint, is_default, stable_hash,
    },
    state::Time,
};

/// Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

/// One connection of an agent. Only a node's latest session counts, since a server that stood still may forward what it
/// heard in an earlier one at any time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId {
    pub node: NodeId,
    /// The index of its `RegisterNode`.
    pub began: u64,
}

/// Nodes of one class look the same to placement, their names and their room aside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClassId(pub u64);

/// Whether a label tells one node from all others, so that no class includes it.
pub fn is_unique_label(key: &str) -> bool {
    key == NAME_LABEL || key == "kubernetes.io/hostname"
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub machine: Arc<Machine>,
    /// Allocations that were given up as lost. Each is an order to stop, until the agent confirms it.
    pub abandoned: Vec<Slot>,
    /// The last index that changed `slots` or `abandoned`.
    pub load_modified: u64,
    pub session_began: u64,
    /// The allocations that hold room here, in order.
    #[serde(skip)]
    pub slots: Vec<Slot>,
    #[serde(skip)]
    pub usage: Usage,
}

/// An allocation, with the index of the last order about it. An allocation that is only reserved has had none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub id: AllocId,
    pub ordered: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub resources: Resources,
    pub ports: BTreeSet<(u16, Protocol)>,
}

impl Usage {
    pub fn add(&mut self, other: &Self) {
        self.resources.add(&other.resources);
        self.ports.extend(&other.ports);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.resources.subtract(&other.resources);
        for port in &other.ports {
            self.ports.remove(port);
        }
    }

    /// Accounts for a new allocation that starts once those that make up `credit` have ended.
    pub fn take_over(&mut self, mut credit: Self, new: &Self) {
        self.subtract(&credit);
        credit.cover(new);
        self.add(&credit);
    }

    /// Grows to hold `other` instead of, rather than beside, what it holds.
    pub fn cover(&mut self, other: &Self) {
        self.resources.cover(&other.resources);
        self.ports.extend(&other.ports);
    }
}

/// The part of a node that seldom changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    pub created: u64,
    pub modified: u64,
    /// The fingerprint of the agent's key, once one has joined.
    pub key: Option<String>,
    pub incarnation: Option<u64>,
    /// Incarnations that another replaced while the node was Down, the latest first. Until that one reports, it may
    /// be no more than an old `Hello` that came late, so each may take the node back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub displaced: Vec<u64>,
    /// Labels that its join token set.
    pub pinned_labels: Labels,
    pub facts: Option<NodeFacts>,
    /// Absent until the node is projected into Kubernetes.
    pub origin: Option<Origin>,
    pub operator_labels: Labels,
    pub spec: NodeSpec,
    pub phase: NodePhase,
    pub phase_since: Time,
    pub drain_began: Option<Time>,
    /// It has been Down for so long that its object is to be deleted. That revokes nothing.
    pub expired: bool,
    /// The epoch in which its agent last said all that it holds.
    #[serde(default)]
    pub inventory_epoch: u64,
    /// What placement sees, computed from the above.
    pub profile: Profile,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub offer: Offer,
    pub capacity: Resources,
    pub class: ClassId,
}

impl Machine {
    /// The labels that do not come from an operator.
    pub fn own_labels(&self) -> Labels {
        let mut labels = self.facts.as_ref().map_or_default(|facts| facts.labels.clone());
        labels.retain(|key, _| !key.starts_with(RESTRICTED_LABEL_PREFIX));
        labels.extend(self.pinned_labels.clone());
        labels.insert(NAME_LABEL.into(), self.name.clone());
        labels
    }

    pub(in crate::state) fn compute_profile(&mut self) {
        let mut labels = self.own_labels();
        labels.extend(self.operator_labels.clone());
        let facts = self.facts.as_ref();
        let taints: BTreeSet<_> = self.spec.taints.iter().chain(facts.iter().flat_map(|facts| &facts.taints)).collect();
        let offer = facts.map_or_default(|facts| facts.offer.clone());
        let shared: Vec<_> = labels.iter().filter(|(key, _)| !is_unique_label(key)).collect();
        let seen = rmp_serde::to_vec(&(shared, &taints, &offer)).expect("a profile is plain data");
        self.profile = Profile {
            class: ClassId(stable_hash(&seen)),
            taints: taints.into_iter().cloned().collect(),
            capacity: facts.map_or_default(|facts| facts.capacity.clone()),
            labels,
            offer,
        };
    }

    pub fn drain_deadline(&self) -> Option<Time> {
        Some(self.drain_began?.plus_seconds(self.spec.drain.as_ref()?.deadline_seconds))
    }

    /// Whether this node's silence would say something about the fleet. A drained one may well be switched off.
    pub fn is_expected(&self) -> bool {
        self.phase != NodePhase::Initializing && self.spec.drain.is_none()
    }
}

impl Node {
    pub fn name(&self) -> &str {
        &self.machine.name
    }

    pub fn session(&self) -> SessionId {
        SessionId { node: self.id, began: self.session_began }
    }

    pub fn profile(&self) -> &Profile {
        &self.machine.profile
    }

    pub fn slots_of(&self, job: JobId) -> &[Slot] {
        let rest = &self.slots[self.slots.partition_point(|slot| slot.id.job < job)..];
        &rest[..rest.iter().take_while(|slot| slot.id.job == job).count()]
    }

    pub fn has_job(&self, job: JobId) -> bool {
        !self.slots_of(job).is_empty()
    }

    /// The jobs that hold room here.
    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.slots.chunk_by(|a, b| a.id.job == b.id.job).map(|slots| slots[0].id.job)
    }
}

/// How many nodes should be heard from, and how many of those are Down.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attendance {
    pub expected: u32,
    pub silent: u32,
}

impl Attendance {
    /// So many are silent that the fault is more likely the network's than theirs.
    pub fn is_mass_silence(self) -> bool {
        self.expected >= 3 && self.silent * 2 > self.expected
    }

    pub(in crate::state) fn count(&mut self, machine: &Machine, sign: i32) {
        if machine.is_expected() {
            self.expected = self.expected.saturating_add_signed(sign);
            self.silent = self.silent.saturating_add_signed(if machine.phase == NodePhase::Down { sign } else { 0 });
        }
    }
}
