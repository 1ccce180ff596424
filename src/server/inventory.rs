//! A node's first session in a new epoch begins with what it holds, since the servers may have lost track of it.
//!
//! What is adopted gets its Secrets, and may become what the job runs elsewhere. So a node's word is not enough: it
//! must show the seal with which the servers gave it that config.

use crate::{
    api::{Fingerprint, JobId, Report},
    leader::{Denied, Request, ask},
    protocol::{Running, Seal},
    raft::Raft,
    state::NodeId,
    tls::Secrets,
};

pub fn seal(secrets: &Secrets, node: &str, job: JobId, revision: u32, config: &Fingerprint) -> Seal {
    secrets.seal(&(node, job, revision, config.sha256))
}

pub async fn adopt(raft: &Raft, secrets: &Secrets, node: NodeId, name: &str, running: Running) -> Result<(), Denied> {
    let Running { seal: shown, config, mut holdings } = running;
    let Some((job, revision)) = holdings.first().map(|first| (first.id.job, first.revision)) else { return Ok(()) };
    // Compared by their keyed hashes, so that the time that it takes gives nothing away.
    if secrets.seal(&shown) != secrets.seal(&seal(secrets, name, job, revision, &config.fingerprint())) {
        tracing::warn!(node = name, %job, "ignoring a config that this node was never given");
        return Ok(());
    }
    holdings.retain(|holding| (holding.id.job, holding.revision) == (job, revision));
    if !raft.state().jobs.contains_key(&job) {
        let instances = holdings.len();
        tracing::warn!(node = name, %job, instances, "no Job has this ID; its instances are left running");
    }
    ask(raft, Request::Adopt { node, config, holdings }).await.map(drop)
}

/// Returns the index at which the state reflects the whole inventory.
pub async fn close(raft: &Raft, node: NodeId, reports: Vec<Report>) -> Result<u64, Denied> {
    Ok(ask(raft, Request::CloseInventory { node, reports }).await?.index)
}
