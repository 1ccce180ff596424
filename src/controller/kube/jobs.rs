use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt, api::ObjectMeta};

use super::{
    BORN, Controllers, Error,
    finalizer::{has_finalizer, with_finalizer},
    kind::{self, status_of},
    queue::Turn,
};
use crate::{
    api::{API_VERSION, JOB_LABEL, JobId, JobPhase, JobSpec, JobStatus, Key, RunOf, SourceKind, holding},
    controller::{
        source_bytes, sources_of,
        status::{date_conditions, job_status, overrule},
    },
    leader::now,
    raft::ProposeError,
    state::{Command, Job, Origin, Rejection, Set, State, sources_digest},
};

/// A job's first status is held back for up to this long while the scheduler is about to change it.
const AWAIT_PLAN_MILLIS: u64 = 1000;
/// And for up to this long while other Jobs pour in.
const AWAIT_CALM_MILLIS: u64 = 10_000;

type Object = kind::Object<JobSpec, JobStatus>;

/// Why an object's present generation is not in the state.
pub(super) struct NotTaken {
    stalled: bool,
    reason: &'static str,
    message: String,
}

/// The metadata of an object that `job` has brought about. It inherits nothing, or GitOps tools would prune it.
pub(super) fn born_of(job: &Job, mark: String) -> ObjectMeta {
    let owner = |origin: &Origin| OwnerReference {
        api_version: API_VERSION.into(),
        kind: "Job".into(),
        name: job.key.name.clone(),
        uid: origin.uid.clone(),
        ..OwnerReference::default()
    };
    ObjectMeta {
        labels: Some([(JOB_LABEL.into(), job.key.name.clone())].into()),
        annotations: Some([(BORN.into(), mark)].into()),
        owner_references: job.origin.as_deref().map(|origin| vec![owner(origin)]),
        ..ObjectMeta::default()
    }
}

impl Controllers {
    pub(super) async fn reconcile_job(&self, Turn { key, at_leisure }: Turn) -> Result<(), Error> {
        let (object, job) = (self.jobs.get(&key), self.raft.state().job_named(&key).cloned());
        let is_same = |job: &Job| {
            object.as_ref().is_some_and(|object| match &job.origin {
                Some(origin) => object.metadata.uid.as_ref() == Some(&origin.uid),
                None => object.annotations().get(BORN) == Some(&job.id.to_string()),
            })
        };
        let own = job.as_deref().filter(|job| is_same(job));
        if let Some(job) = job.as_deref().filter(|_| own.is_none()) {
            self.job_without_object(job, object.is_some()).await?;
        }
        let Some(object) = object.as_deref() else { return Ok(()) };
        let is_leftover = job.is_none() && object.annotations().contains_key(BORN);
        let not_taken = match own {
            _ if object.metadata.deletion_timestamp.is_some() => return self.finalize_job(object, own).await,
            // A TTL or a history limit has ended it.
            Some(job) if job.deleting && job.origin.is_some() => return self.jobs.delete(object).await,
            None if is_leftover => return self.jobs.delete(object).await,
            _ => self.take_job(&key, object).await?,
        };
        drop(job);
        self.write_job_status(&key, object, not_taken).await?;

        // Last, since nobody waits for it: until then, a deletion is noticed by the object's absence.
        let object = self
            .jobs
            .get(&key)
            .filter(|object| !has_finalizer(&**object) && object.metadata.deletion_timestamp.is_none());
        match object.filter(|object| self.jobs.origin_of(object).is_some()) {
            Some(object) if at_leisure && !self.rush.is_on() => {
                self.jobs.patch_metadata(&object, with_finalizer(&*object, true)).await?
            }
            Some(_) => self.jobs.queue.mark_for_leisure(&key, Duration::ZERO),
            None => {}
        }
        Ok(())
    }

    async fn job_without_object(&self, job: &Job, name_is_taken: bool) -> Result<(), Error> {
        let origin = job.origin.as_deref();
        if let Some(origin) = origin.filter(|_| !job.deleting)
            && self.jobs.was_deleted(&job.key, origin).await?
        {
            _ = self.propose(Command::DeregisterJob { job: job.id }).await?;
        } else if job.deleting && job.tally[Set::Live].is_empty() {
            _ = self.propose(Command::PurgeJob { job: job.id }).await?;
        } else if !job.deleting && !name_is_taken && self.jobs.needs_object(origin) {
            let parent = job.launched_by.and_then(|parent| self.raft.state().jobs.get(&parent).cloned());
            // While its parent is an orphan, an owner reference would have Kubernetes delete it.
            if let Some(parent) = parent.filter(|parent| !self.jobs.needs_object(parent.origin.as_deref())) {
                let from = RunOf { job: parent.key.name.clone(), parameters: BTreeMap::new(), payload: None };
                let spec = JobSpec { from: Some(from), suspend: job.spec.suspend, ..JobSpec::default() };
                self.jobs.create(&job.key, born_of(&parent, job.id.to_string()), &spec).await?;
            }
        }
        Ok(())
    }

    async fn finalize_job(&self, object: &Object, job: Option<&Job>) -> Result<(), Error> {
        let key = Key::of(object);
        // A job that was being adopted, or had not been registered yet, runs nothing that this object answers for.
        if let Some((job, origin)) = job.and_then(|job| Some((job, job.origin.as_deref()?))) {
            let is_stopping = !job.tally[Set::Live].is_empty();
            if (!job.deleting || is_stopping) && self.jobs.deletion_counts(origin).await? {
                if job.deleting {
                    // Removing the CRD must not hang on a node that never returns.
                    self.jobs.queue.mark_after(&key, Duration::from_secs(5));
                    return self.write_job_status(&key, object, None).await;
                }
                return self.propose(Command::DeregisterJob { job: job.id }).await.map(drop);
            }
        }
        if has_finalizer(object) {
            self.term.linearize().await?;
            self.jobs.patch_metadata(object, with_finalizer(object, false)).await?;
        }
        Ok(())
    }

    pub(super) async fn take_job(&self, key: &Key, object: &Object) -> Result<Option<NotTaken>, Error> {
        let stalled = |message: String| Ok(Some(NotTaken { stalled: true, reason: "InvalidSpec", message }));
        let (spec, origin) = match (&object.spec.0, self.jobs.origin_of(object)) {
            (Ok(spec), Some(origin)) => (spec, origin),
            (Err(cause), _) => return stalled(cause.clone()),
            (Ok(_), None) => return Ok(None),
        };
        // Most turns are for a changed count, and hashing megabytes of Secrets for each would be most of their work.
        let version = self.sources.version();
        let is_held = self.raft.state().job_named(key).is_some_and(|job| job.origin.as_deref() == Some(&origin));
        if is_held && self.sources_compared.lock().get(key) == Some(&version) {
            return Ok(None);
        }
        let mut found = BTreeMap::new();
        for reference in spec.references() {
            found.insert(
                (reference.kind, reference.name),
                self.sources.get(reference.kind, &key.sibling(reference.name)).await?,
            );
        }
        let find = |kind, name: &str| found.get(&(kind, name)).cloned().flatten();
        if let Err(cause) = source_bytes(spec, find) {
            return stalled(cause.to_string());
        }
        let sources = sources_of(spec, &self.secrets, find);
        let held = self.raft.state().job_named(key).map(|job| (job.origin.clone(), job.sources_digest, job.deleting));
        let predecessor =
            |stalled, message: &str| Ok(Some(NotTaken { stalled, reason: "NameInUse", message: message.into() }));
        match held {
            Some((Some(held), digest, _)) if *held == origin && digest == sources_digest(&sources) => {
                self.sources_compared.lock().insert(key.clone(), version);
                return Ok(None);
            }
            Some((Some(held), _, true)) if held.uid != origin.uid => {
                return predecessor(false, "waiting for the deleted job of this name to stop");
            }
            _ => {}
        }
        // The ID that it had, so that after the loss of every server's disk its allocations are known again.
        let written = object.annotations().get(BORN).or(status_of(object).map(|status| &status.id));
        let id =
            written.and_then(|id| u64::from_str_radix(id, 16).ok()).map_or_else(|| JobId::from_uid(&origin.uid), JobId);
        match self.propose(Command::RegisterJob { id, key: key.clone(), origin, spec: Box::new(spec.clone()), sources }).await {
            Ok(Ok(())) => Ok(None),
            Ok(Err(Rejection::NameInUse)) => predecessor(true, "a job of this name and another type is still running; apply that one, and delete it"),
            Ok(Err(Rejection::Stale)) => stalled("the servers hold a later generation, as after a restore of etcd; apply the job's present manifest with a change".into()),
            Ok(Err(rejection)) => stalled(rejection.to_string()),
            Err(Error::Raft(cause @ (ProposeError::TooLarge(_) | ProposeError::Level { .. }))) => stalled(cause.to_string()),
            Err(cause) => Err(cause),
        }
    }

    async fn write_job_status(&self, key: &Key, object: &Object, not_taken: Option<NotTaken>) -> Result<(), Error> {
        let state = self.raft.state();
        let job = state
            .job_named(key)
            .filter(|job| job.origin.as_ref().map(|origin| &origin.uid) == object.metadata.uid.as_ref());
        let generation = object.metadata.generation.unwrap_or_default();
        let before = status_of(object).cloned().unwrap_or_default();
        let is_first = before.conditions.is_empty() && not_taken.is_none();
        if let Some(wait) = job.filter(|_| is_first).and_then(|job| self.first_status_waits(&state, job)) {
            self.jobs.queue.mark_after(key, wait);
            return Ok(());
        }
        let mut status = job.map_or_default(|job| job_status(&state, job));
        match not_taken {
            Some(NotTaken { stalled, reason, message }) => overrule(&mut status, generation, stalled, reason, &message),
            None if job.is_none() => return Ok(()),
            // Being deleted raises the generation and changes nothing else.
            None if status.phase == JobPhase::Terminating => status.observed_generation = generation,
            None => {}
        }
        if let Some(exposed) = job.and_then(|job| self.exposer.condition(job, &before.conditions)) {
            if status.message.is_empty() {
                status.message.clone_from(&exposed.message);
            }
            status.conditions.push(exposed);
        }
        drop(state);
        date_conditions(&mut status.conditions, &before.conditions, now());
        let reason = |status: &JobStatus| status.conditions.first().map_or_default(|ready| ready.reason.clone());
        let is_withdrawal = before.endpoints.iter().any(|endpoint| !status.endpoints.contains(endpoint));
        let turned = (reason(&status), &status.update) != (reason(&before), &before.update);
        let is_news = turned || is_withdrawal || status.observed_generation != before.observed_generation;
        if self.jobs.write_status(object, &status, is_news).await? && turned {
            let is_warning = holding(&status.conditions, "Stalled").is_some()
                || matches!(status.phase, JobPhase::Degraded | JobPhase::RollingBack)
                || status.unplaced.is_some();
            let summary = format!("{} at revision {}", status.progress, status.revision);
            let note = if status.message.is_empty() { &summary } else { &status.message };
            self.events.note(object.object_ref(&self.jobs.resource), is_warning, &reason(&status), note);
        }
        Ok(())
    }

    /// Before its plan, it would say only that the job is queued, and be out of date before it arrived.
    fn first_status_waits(&self, state: &State, job: &Job) -> Option<Duration> {
        let left_of =
            |millis| Some(job.created_at.plus_millis(millis).millis_since(now()).min(millis)).filter(|left| *left > 0);
        let for_plan = || left_of(AWAIT_PLAN_MILLIS).filter(|_| state.evaluations.pending.contains_key(&job.id));
        left_of(AWAIT_CALM_MILLIS).filter(|_| self.rush.hold(&job.key)).or_else(for_plan).map(Duration::from_millis)
    }

    pub(super) fn mark_readers(&self, kind: SourceKind, source: &Key) {
        let reads = |spec: &JobSpec| {
            spec.references().iter().any(|reference| reference.kind == kind && reference.name == source.name)
        };
        let readers = self
            .jobs
            .cache
            .keys_where(|key, job| key.namespace == source.namespace && job.spec.0.as_ref().is_ok_and(reads));
        readers.iter().for_each(|key| self.jobs.queue.mark(key));
    }
}
