//! The kinds of the read API. Servers answer for them from their own state, so none is a CRD and etcd holds none.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ResourceList, is_default};

pub const STATE_GROUP: &str = "state.windlass.dev";
pub const NODE_LABEL: &str = "windlass.dev/node";

/// One run of one instance on one node.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "state.windlass.dev",
    version = "v1alpha1",
    kind = "Allocation",
    namespaced,
    status = "AllocationStatus",
    shortname = "alloc",
    selectable = ".spec.job",
    selectable = ".spec.instance",
    selectable = ".spec.revision",
    selectable = ".spec.nodeName",
    selectable = ".status.phase",
    selectable = ".status.ready",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Revision", type_ = "integer", json_path = ".spec.revision"),
    printcolumn(name = "Crashes", type_ = "integer", json_path = ".status.crashes"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.address", priority = "1"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message")
)]
#[serde(rename_all = "camelCase", default)]
pub struct AllocationSpec {
    pub job: String,
    pub instance: u32,
    pub run: u32,
    pub revision: u32,
    pub node_name: String,
    /// Without the init tasks.
    pub tasks: Vec<String>,
    #[schemars(with = "BTreeMap<String, String>")]
    pub requests: ResourceList,
    #[serde(skip_serializing_if = "is_default")]
    pub ports: BTreeMap<String, u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AllocationStatus {
    pub phase: AllocationPhase,
    pub ready: bool,
    /// When it entered its phase or, while `Stopping` or `Unknown`, the one before.
    pub since: String,
    pub crashes: u32,
    /// Its node's.
    pub address: String,
    /// Why it is not ready, or why it last crashed: one word, as in a Job's `problems`.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AllocationPhase {
    /// It holds room, and waits for its predecessor to end.
    #[default]
    Reserved,
    Starting,
    Running,
    Ready,
    BackingOff,
    Stopping,
    /// Its node is Down.
    Unknown,
    Succeeded,
    Failed,
    Stopped,
    Lost,
}

impl Allocation {
    pub fn phase(&self) -> AllocationPhase {
        self.status.as_ref().map_or_default(|status| status.phase)
    }
}

/// The job, the instance and the run.
pub fn parse_allocation_name(name: &str) -> Option<(&str, u32, u32)> {
    let (rest, run) = name.rsplit_once('-')?;
    let (job, instance) = rest.rsplit_once('-')?;
    Some((job, instance.parse().ok()?, run.parse().ok()?))
}

impl AllocationPhase {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Stopped | Self::Lost)
    }
}

/// One look of the scheduler at one job.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "state.windlass.dev",
    version = "v1alpha1",
    kind = "Evaluation",
    namespaced,
    status = "EvaluationStatus",
    shortname = "eval",
    selectable = ".spec.job",
    selectable = ".spec.trigger",
    selectable = ".status.phase",
    printcolumn(name = "Trigger", type_ = "string", json_path = ".spec.trigger"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Unplaced", type_ = "integer", json_path = ".status.unplaced"),
    printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority", priority = "1"),
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName", priority = "1"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message")
)]
#[serde(rename_all = "camelCase", default)]
pub struct EvaluationSpec {
    pub job: String,
    pub priority: u8,
    /// `JobChanged`, `InstancesWaiting`, `NodeChanged`, `RoomAppeared`, `BackOffEnded` or `Forced`.
    pub trigger: String,
    /// The node whose change caused it.
    #[serde(skip_serializing_if = "is_default")]
    pub node_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EvaluationStatus {
    /// `Pending`, `Blocked`, `Complete` or `Cancelled`.
    pub phase: String,
    /// Instances for which it found no room.
    pub unplaced: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(skip_serializing_if = "is_default")]
    pub blocked_since: Option<String>,
}
