//! The three controllers. Each compares one object with the state, takes the object's intent in or projects the state
//! out, and writes its status. A change on either side only marks the object dirty.

mod cache;
pub mod cluster;
mod events;
mod expose;
mod finalizer;
mod jobs;
mod kind;
pub mod metrics;
mod nodes;
mod queue;
mod recall;
mod rush;
mod sources;
mod updates;
mod writer;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use cache::follow_one;
pub use finalizer::{FINALIZER, release_finalizers};
use futures::FutureExt;
use ipnet::IpNet;
use kube::Client;
use parking_lot::Mutex;

use self::{events::Events, expose::Exposer, kind::Kind, rush::Rush, sources::SourceCache};
use crate::{
    api::{self, JobSpec, JobStatus, Key, NodeSpec, NodeStatus, UpdateSpec, UpdateStatus},
    leader::ValueSource,
    raft::{ProposeError, Raft, Term},
    state::{Changes, Command, Outcome, Stage, State},
    tls::Secrets,
};

/// Marks an object that was born in Raft, so that it is never taken for a user's request.
pub const BORN: &str = "windlass.dev/made-for";
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Kubernetes: {}", explain(.0))]
    Kube(kube::Error),
    #[error("Kubernetes did not answer within {CALL_TIMEOUT:?}")]
    Timeout,
    #[error(transparent)]
    Raft(#[from] ProposeError),
    #[error(transparent)]
    Tls(#[from] crate::tls::Error),
}

/// Not as a source: the message already has the cause, and kube's own chain repeats it three times.
impl From<kube::Error> for Error {
    fn from(cause: kube::Error) -> Self {
        Self::Kube(cause)
    }
}

fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => std::iter::successors(Some(other as &dyn std::error::Error), |cause| cause.source())
            .last()
            .map_or_default(ToString::to_string),
    }
}

impl Error {
    /// The HTTP status of a refusal.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Kube(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }

    /// Whether the API server says that this very object does not exist. A 404 that names none comes from a proxy, or
    /// is about a kind that is not being served.
    pub fn is_absence_of(&self, name: &str) -> bool {
        let Self::Kube(kube::Error::Api(status)) = self else { return false };
        status.is_not_found() && status.details.as_ref().is_some_and(|details| details.name == name)
    }

    /// How long an overloaded API server asks to be left alone.
    fn pause(&self) -> Option<Duration> {
        let Self::Kube(kube::Error::Api(status)) = self else { return None };
        let asked = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        (status.code == 429).then(|| Duration::from_secs(asked.clamp(1, 60).into()))
    }
}

/// A call about the object `name`, which need not exist. kube's `get_opt` would take any 404 for its absence.
pub async fn find<T>(name: &str, request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>, Error> {
    call(request).await.map(Some).or_else(|cause| if cause.is_absence_of(name) { Ok(None) } else { Err(cause) })
}

/// Bounds a call to the API server, which kube does not.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(CALL_TIMEOUT, request).await.map_err(|_| Error::Timeout)??)
}

/// Lives for one term, so a new leader begins with a fresh list of everything.
pub struct Controllers {
    raft: Raft,
    term: Term,
    secrets: Secrets,
    jobs: Kind<JobSpec, JobStatus>,
    updates: Kind<UpdateSpec, UpdateStatus>,
    nodes: Kind<NodeSpec, NodeStatus>,
    sources: SourceCache,
    /// The version of `sources` at which each job's were last found to be the registered ones.
    sources_compared: Mutex<HashMap<Key, u64>>,
    rush: Rush,
    events: Events,
    exposer: Exposer,
}

impl Controllers {
    /// With no `namespaces`, all are watched. Only addresses in `ranges` are exposed.
    pub fn new(
        raft: Raft,
        term: Term,
        secrets: Secrets,
        client: &Client,
        namespaces: &[String],
        ranges: &[IpNet],
    ) -> Arc<Self> {
        Arc::new(Self {
            jobs: Kind::of::<api::Job>(client, &term, namespaces),
            updates: Kind::of::<api::Update>(client, &term, namespaces),
            nodes: Kind::of::<api::Node>(client, &term, &[]),
            sources: SourceCache::new(client, namespaces),
            sources_compared: Mutex::default(),
            rush: Rush::default(),
            events: Events::new(client),
            exposer: Exposer::new(client, &term, namespaces, ranges),
            raft,
            term,
            secrets,
        })
    }

    pub fn value_source(self: &Arc<Self>) -> ValueSource {
        let this = self.clone();
        Arc::new(move |kind, key| {
            let this = this.clone();
            async move { this.sources.get(kind, &key).await.map_err(|cause| cause.to_string()) }.boxed()
        })
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        let mut tasks = tokio::task::JoinSet::new();
        macro_rules! spawn {
            ($this:ident => $($work:expr),* $(,)?) => {$({
                let $this = self.clone();
                tasks.spawn(async move { $work.await });
            })*};
        }
        spawn!(this =>
            this.jobs.watch(|| this.rush.note_arrival()),
            this.updates.watch(|| {}),
            this.nodes.watch(|| {}),
            this.after(Stage::Over, this.jobs.work(16, || this.raft.state().jobs.values().map(|job| Key::clone(&job.key)).collect(), |turn| this.reconcile_job(turn))),
            this.after(Stage::Over, this.updates.work(8, || this.raft.state().updates.keys().cloned().collect(), |turn| this.reconcile_update(turn))),
            this.after(Stage::CallingNodes, this.nodes.work(8, || this.raft.state().nodes.values().map(|node| nodes::key(node.name())).collect(), |turn| this.reconcile_node(turn))),
            this.after(Stage::Over, this.expose()),
            this.recall(),
            this.sources.watch(|kind, key| this.mark_readers(kind, key)),
            this.sources.forget_unused(|| this.raft.state()),
            this.events.publish(),
            this.follow_state(),
            this.end_rushes(),
        );
        if let Some(Err(failure)) = tasks.join_next().await
            && failure.is_panic()
        {
            std::panic::resume_unwind(failure.into_panic());
        }
    }

    async fn follow_state(&self) {
        let mut feed = self.raft.subscribe();
        loop {
            let (state, changes) = feed.next().await;
            self.mark_changed(&state, changes);
        }
    }

    async fn end_rushes(&self) {
        loop {
            let (held, state) = (self.rush.end().await, self.raft.state());
            held.iter().for_each(|key| self.mark_job(key, state.job_named(key).is_none_or(|job| job.is_small())));
        }
    }

    fn mark_job(&self, key: &Key, is_small: bool) {
        if is_small { self.jobs.queue.mark_early(key) } else { self.jobs.queue.mark(key) }
    }

    fn mark_changed(&self, state: &State, changes: Changes) {
        self.exposer.mark_changed(state, &changes);
        for job in changes.jobs.iter().filter_map(|id| state.jobs.get(id)) {
            self.mark_job(&job.key, job.is_small());
            job.active_update.iter().chain(&job.waiting_updates).for_each(|key| self.updates.queue.mark(key));
        }
        for key in &changes.removed_jobs {
            self.sources_compared.lock().remove(key);
            self.jobs.queue.mark(key);
        }
        changes.updates.iter().for_each(|key| self.updates.queue.mark(key));
        changes.removed_nodes.iter().for_each(|name| self.nodes.queue.mark(&nodes::key(name)));
        // One large job changes every node's load. In a large fleet, those figures can wait and be written once.
        let patience = Duration::from_millis(100 + 5 * state.nodes.len() as u64);
        for node in changes.any_node().filter_map(|id| state.nodes.get(&id)) {
            match changes.nodes.contains(node.id) || node.machine.spec.drain.is_some() {
                true => self.nodes.queue.mark(&nodes::key(node.name())),
                false => self.nodes.queue.mark_for_leisure(&nodes::key(node.name()), patience),
            }
        }
    }

    async fn propose(&self, command: Command) -> Result<Outcome, Error> {
        Ok(self.term.propose(command).await?.outcome)
    }
}
