//! After a recovery: takes in every object, and what its status remembers, before any status is overwritten.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;

use super::{BORN, Controllers, Error, kind::status_of, nodes::split_labels};
use crate::{
    api::{Key, Labels, NodePhase},
    controller::status::recollection,
    leader::now,
    state::{Command, Stage},
};

/// Proposals that are in flight together share a write.
const AT_ONCE: usize = 32;

impl Controllers {
    /// Runs `work` once the recovery, if there is one, has come this far.
    pub(super) async fn after(&self, stage: Stage, work: impl Future<Output = ()>) {
        if self.raft.state().recovery.stage < stage {
            let mut feed = self.raft.subscribe();
            while feed.next().await.0.recovery.stage < stage {}
        }
        work.await
    }

    pub(super) async fn recall(&self) {
        while self.raft.state().recovery.stage == Stage::ReadingObjects {
            if self.jobs.is_readable()
                && self.nodes.is_readable()
                && let Err(cause) = self.recall_all().await
            {
                tracing::warn!(%cause, "recovering: cannot read the objects; trying again");
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        std::future::pending().await
    }

    async fn recall_all(&self) -> Result<(), Error> {
        for job in self.raft.state().jobs.values().cloned().collect::<Vec<_>>() {
            let uid = self.jobs.get(&job.key).and_then(|object| object.uid());
            if let Some(origin) = job.origin.as_deref().filter(|origin| Some(&origin.uid) != uid.as_ref())
                && self.jobs.watches(&job.key)
                && self.jobs.was_deleted(&job.key, origin).await?
            {
                _ = self.propose(Command::WriteOffJob { job: job.id }).await?;
            }
        }
        // A run is made of the job that it comes from, so that one goes first.
        for runs in [false, true] {
            let keys =
                self.jobs.cache.keys_where(|_, job| job.spec.0.as_ref().is_ok_and(|spec| spec.from.is_some() == runs));
            stream::iter(keys).map(Ok).try_for_each_concurrent(AT_ONCE, |key| self.recall_job(key)).await?;
        }
        let nodes = stream::iter(self.nodes.cache.keys_where(|_, _| true)).map(|key| self.recall_node(key));
        let nodes: Vec<_> = nodes.buffered(AT_ONCE).try_collect().await?;
        self.propose(Command::BeginRollCall { nodes: nodes.into_iter().flatten().collect() }).await.map(drop)
    }

    /// Also one that is being deleted: its tasks have to be known to be stopped.
    async fn recall_job(&self, key: Key) -> Result<(), Error> {
        let Some(object) = self.jobs.get(&key) else { return Ok(()) };
        self.take_job(&key, &object).await?;
        let job = self.raft.state().job_named(&key).cloned();
        let own = job.filter(|job| job.origin.as_ref().map(|origin| &origin.uid) == object.metadata.uid.as_ref());
        let Some(job) = own.map(|job| job.id) else { return Ok(()) };
        let status = status_of(&object).cloned().unwrap_or_default();
        let is_edited = object.metadata.generation != Some(status.observed_generation);
        let past = recollection(&status, is_edited, object.annotations().contains_key(BORN), now());
        self.propose(Command::RecallJob { job, past }).await.map(drop)
    }

    async fn recall_node(&self, key: Key) -> Result<Option<(String, Labels, bool)>, Error> {
        let Some(object) = self.nodes.get(&key) else { return Ok(None) };
        let (copied, labels) = split_labels(&object);
        let (name, origin, spec) = (key.name.clone(), self.nodes.origin_of(&object), object.spec.0.clone());
        _ = self.propose(Command::ConfigureNode { name, origin, labels, spec: spec.unwrap_or_default() }).await?;
        // A recovery that was itself cut short has left Initializing on a node that has had an agent.
        let phase = status_of(&object).map_or_default(|status| status.phase);
        let was_ready = phase == NodePhase::Ready || phase == NodePhase::Initializing && !copied.is_empty();
        Ok(Some((key.name, copied, was_ready)))
    }
}
