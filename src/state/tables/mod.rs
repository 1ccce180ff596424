//! The records that the state holds.

mod alloc;
mod evaluation;
mod flights;
mod instance;
mod instances;
mod job;
mod node;
mod revision;
mod tally;
mod time_table;
mod update;

pub use alloc::*;
pub use evaluation::*;
pub use flights::*;
pub use instance::*;
pub use instances::*;
pub use job::*;
pub use node::*;
pub use revision::*;
use serde::{Deserialize, Serialize};
pub use tally::*;
pub use time_table::*;
pub use update::*;

use crate::api::AllocId;

/// The last index that changed each table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableIndexes {
    pub nodes: u64,
    pub jobs: u64,
    pub allocations: u64,
    pub evaluations: u64,
    pub updates: u64,
    pub vault_accessors: u64,
}

/// The Kubernetes object that a record stands for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub uid: String,
    pub generation: i64,
    /// The UID of the object's CRD. If that has changed, the record is an orphan, and an object of its name adopts it.
    pub definition: String,
}

impl Origin {
    /// Whether a record that came from `held` takes what this object says.
    pub fn supersedes(&self, held: Option<&Self>) -> Result<(), super::Rejection> {
        match held {
            Some(held) if held.uid == self.uid && held.generation > self.generation => Err(super::Rejection::Stale),
            Some(held) if held.uid != self.uid && held.definition == self.definition => {
                Err(super::Rejection::NameInUse)
            }
            _ => Ok(()),
        }
    }
}

/// The handle by which a task's Vault token is revoked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VaultAccessor {
    pub alloc: AllocId,
    pub node: NodeId,
    pub task: String,
    pub created: u64,
}
