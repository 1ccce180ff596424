use std::{collections::BTreeMap, sync::Arc};

use imbl::OrdMap;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::{Contact, Definition, Instance, Instances, NodeId, Origin, Revisions, RunResult, Set, Shape, Tally, Want};
use crate::{
    api::{DEFAULT_BATCH_SIZE, Invalid, JobId, JobSpec, Key, MissingSource, ReplaceAfter, SourceKind},
    state::Time,
};

/// Jobs of up to this many instances may pass larger ones, which they cost little.
pub const SMALL_JOB: u32 = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub key: Arc<Key>,
    pub created: u64,
    pub modified: u64,
    pub created_at: Time,
    /// Absent for a launched run until it is projected into Kubernetes.
    pub origin: Option<Arc<Origin>>,
    /// The scheduled job that launched it.
    pub launched_by: Option<JobId>,
    /// For a run, completed from `blueprint`.
    pub spec: Arc<JobSpec>,
    /// For a run: the spec of the job that it came from, as that was then.
    pub blueprint: Option<Arc<JobSpec>>,
    /// Of the ConfigMaps and Secrets that were last registered with the spec.
    pub sources_digest: u64,
    /// Why the spec's template could not become a revision.
    pub fault: Option<Fault>,
    pub revisions: Arc<Revisions>,
    /// The revision of the spec's template; 0 before there is one.
    pub spec_revision: u32,
    /// The revision that the job runs or is moving to. After a rollback it is not the spec's.
    pub target_revision: u32,
    /// The revision of instances that are added outside an update.
    pub settled_revision: u32,
    /// A revision counts as good as soon as it is ready. Until this time, a crash takes that back.
    pub good_on_trial_until: Option<Time>,
    pub active_update: Option<Key>,
    /// Updates that wait for the active one, in order.
    pub waiting_updates: Vec<Key>,
    /// The last update that changed the revision, or tried to.
    pub last_rollout: Option<Key>,
    pub last_update: Option<Key>,
    /// When its dependencies were met, or it was last resumed.
    pub started_at: Option<Time>,
    /// An allocation has been placed.
    pub has_run: bool,
    pub ending: Option<Ending>,
    /// The launch table's entry: the last launch time dealt with, or at first the time of registration.
    pub last_launch: Option<Time>,
    /// Its instances are being stopped, and it is purged once its object is gone.
    pub deleting: bool,
    /// SystemBatch: how it ended on each machine that GC has forgotten, and when that was, by the machine's key.
    pub ended_on: Arc<BTreeMap<String, (RunResult, Time)>>,
    #[serde(skip)]
    pub instances: Instances,
    #[serde(skip)]
    pub tally: Tally,
    /// For System jobs: each node's instance.
    #[serde(skip)]
    pub homes: OrdMap<NodeId, u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    MissingSource(#[from] MissingSource),
    #[error("spec.from.job: job {0} does not exist, or has no valid template")]
    MissingBlueprint(String),
    #[error(
        "a Batch job's template and placement cannot change once it has started; delete the job and create it again"
    )]
    AlreadyRunning,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub at: Time,
    pub how: JobResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobResult {
    Complete,
    InstancesFailed,
    DeadlineExceeded,
}

impl Job {
    pub(in crate::state) fn new(id: JobId, key: Key, index: u64, now: Time) -> Self {
        Self {
            id,
            key: Arc::new(key),
            created: index,
            modified: index,
            created_at: now,
            origin: None,
            launched_by: None,
            spec: Arc::default(),
            blueprint: None,
            sources_digest: 0,
            fault: None,
            revisions: Arc::default(),
            spec_revision: 0,
            target_revision: 0,
            settled_revision: 0,
            good_on_trial_until: None,
            active_update: None,
            waiting_updates: Vec::new(),
            last_rollout: None,
            last_update: None,
            started_at: None,
            has_run: false,
            ending: None,
            last_launch: None,
            deleting: false,
            ended_on: Arc::default(),
            instances: Instances::default(),
            tally: Tally::default(),
            homes: OrdMap::new(),
        }
    }

    pub fn definition(&self, revision: u32) -> Option<&Definition> {
        self.revisions.get(&revision).map(|revision| &*revision.definition)
    }

    pub fn shape(&self, revision: u32, instance: u32) -> Option<&Shape> {
        Some(self.definition(revision)?.shape(instance))
    }

    /// The good revisions, the last to work first.
    pub fn good_revisions(&self) -> Vec<u32> {
        let mut good: Vec<_> =
            self.revisions.iter().filter_map(|(number, one)| Some((one.good_at?, *number))).collect();
        good.sort_unstable();
        good.into_iter().rev().map(|(_, number)| number).collect()
    }

    /// The jobs that it names in `after` and `from`.
    pub fn depends_on(&self) -> impl Iterator<Item = Key> {
        self.spec.after.iter().chain(self.spec.from.iter().map(|from| &from.job)).map(|name| self.key.sibling(name))
    }

    /// Whether it has, or is about to have, instances of its own.
    pub fn is_under_way(&self) -> bool {
        self.started_at.is_some() && !self.deleting && !self.spec.is_blueprint()
    }

    /// The instances that the job should have.
    pub fn desired(&self) -> RoaringBitmap {
        if self.spec.kind.is_per_node() {
            return self.tally[Set::Wanted].clone();
        }
        let mut desired = RoaringBitmap::new();
        desired.insert_range(0..self.size());
        desired
    }

    /// How many instances the job should have. Percentages are of this.
    pub fn size(&self) -> u32 {
        match () {
            _ if self.deleting || self.spec.is_blueprint() => 0,
            _ if self.spec.kind.is_per_node() => self.tally.count(Set::Wanted),
            _ => self.spec.replicas,
        }
    }

    /// One that is being deleted or scaled down is as large as what it still runs.
    pub fn is_small(&self) -> bool {
        self.size().max(self.tally.count(Set::Live)) <= SMALL_JOB
    }

    /// The goal of an instance that is meant to run.
    pub fn running_want(&self) -> Want {
        if self.spec.suspend { Want::Suspended } else { Want::Run }
    }

    /// Every instance that should run is ready on `revision`, and no other is left.
    pub fn is_ready_on(&self, revision: u32) -> bool {
        let tally = &self.tally;
        tally.goals().keys().all(|aim| *aim == revision)
            && tally.count(Set::Wanted) == self.size()
            && tally[Set::Unavailable].is_empty()
            && tally[Set::Ready].is_subset(&tally[Set::OnGoal])
    }

    /// When it should be replaced after its node has gone Down.
    pub fn replace_after(&self, shape: &Shape) -> ReplaceAfter {
        let default = if shape.needs.writes_claim { ReplaceAfter::Never } else { ReplaceAfter::Seconds(30) };
        self.spec.disruption.replace_after_seconds.unwrap_or(default)
    }

    /// The only node that an instance may run on, if there is one.
    pub fn pinned_node(&self, instance: &Instance, shape: &Shape) -> Option<NodeId> {
        let last = instance.allocs.last();
        let same_claim = |old: &Shape| old.needs.writes_claim && !old.needs.claims.is_disjoint(&shape.needs.claims);
        let has_written = || {
            let definition = last.and_then(|last| self.definition(last.revision));
            instance.runs > 0 && definition.is_none_or(|definition| definition.shapes().any(same_claim))
        };
        // Only a job that names a time has agreed to leave its data behind on a lost node.
        let is_released = || {
            last.is_some_and(|last| last.contact == Contact::Overdue)
                && self.replace_after(shape) != ReplaceAfter::Never
        };
        instance
            .home
            .filter(|_| self.spec.kind.is_per_node() || shape.needs.writes_claim && has_written() && !is_released())
    }

    /// Whether an allocation of `revision` can, and may, run beside the instance's present one.
    pub fn may_surge(&self, revision: u32, number: u32) -> bool {
        let Some(shape) = self.shape(revision, number) else { return false };
        let port_clash = self.spec.kind.is_per_node() && shape.ports.iter().any(|port| port.fixed.is_some());
        !port_clash && !shape.needs.writes_claim && self.replace_after(shape) != ReplaceAfter::Never
    }

    /// The Secret that `revision` needs and that does not exist, if any. It stalls that revision's starts.
    pub fn missing_secret(&self, revision: u32) -> Option<&MissingSource> {
        let Some(Fault::MissingSource(missing)) = &self.fault else { return None };
        let mut references = self.definition(revision)?.shapes().flat_map(|shape| shape.config.template.references());
        let needed = references.any(|used| {
            let same_key = missing.key.is_none() || missing.key.as_deref() == used.key;
            used.kind == SourceKind::Secret && used.name == missing.name && same_key && !used.optional
        });
        (missing.kind == SourceKind::Secret && needed).then_some(missing)
    }

    /// How many instances a drain may move at once.
    pub fn drain_slots(&self) -> u32 {
        self.drain_window().max(self.spec.disruption.max_unavailable.map_or(0, |limit| limit.of(self.size())))
    }

    /// A drain's budget if the job sets none.
    pub fn drain_window(&self) -> u32 {
        let batch = self.spec.update.batch_size;
        if batch.is_zero() { DEFAULT_BATCH_SIZE } else { batch }.of(self.size()).max(1)
    }

    /// The one gate for updates and drains: how many more available instances may be taken away. Without an explicit
    /// `maxUnavailable`, the budget is the mover's `window`, and only instances being moved count against it.
    pub fn budget_left(&self, window: u32) -> u32 {
        match self.spec.disruption.max_unavailable {
            Some(limit) => limit.of(self.size()).saturating_sub(self.tally.count(Set::Unavailable)),
            None => window.saturating_sub(self.tally.count(Set::Disrupting)),
        }
    }

    pub fn is_gang(&self) -> bool {
        self.definition(self.target_revision).is_some_and(|definition| definition.placement.gang)
    }

    /// Whether its schedule is in force.
    pub fn launches(&self) -> bool {
        self.last_launch.is_some() && !self.spec.suspend && !self.deleting && self.fault.is_none()
    }

    /// Batch: when it fails for taking too long.
    pub fn deadline(&self) -> Option<Time> {
        let runs = self.is_under_way() && self.ending.is_none() && !self.spec.suspend;
        Some(self.started_at.filter(|_| runs)?.plus_seconds(self.spec.active_deadline_seconds?))
    }

    /// Batch: how many more instances may start. One that holds room already, even on a lost node, has its turn.
    pub fn parallelism_left(&self) -> u32 {
        self.spec
            .parallelism
            .filter(|_| !self.is_gang())
            .map_or(u32::MAX, |limit| limit.saturating_sub(self.tally.count(Set::Live)))
    }
}
