use std::time::Duration;

use kube::{Resource, ResourceExt};

use super::{
    BORN, Controllers, Error,
    jobs::born_of,
    kind::{self, status_of},
    queue::Turn,
};
use crate::{
    api::{Key, UpdatePhase, UpdateSpec, UpdateStatus},
    controller::status::{date_conditions, unreadable_update, update_status},
    leader::now,
    state::{Command, Time, Update},
};

/// Jobs and Updates come by different watches, so an Update may be seen before the Job that was applied before it.
const AWAIT_JOB_SECONDS: u32 = 5;

type Object = kind::Object<UpdateSpec, UpdateStatus>;

fn birthmark(update: &Update) -> String {
    format!("{}/{}", update.job.map_or_default(|job| job.to_string()), update.to_revision)
}

impl Controllers {
    pub(super) async fn reconcile_update(&self, Turn { key, .. }: Turn) -> Result<(), Error> {
        let (object, update) = (self.updates.get(&key), self.raft.state().updates.get(&key).cloned());
        let uid = object.as_ref().and_then(|object| object.uid());
        if let Some(update) = update
            .as_deref()
            .filter(|update| update.origin.as_ref().is_none_or(|origin| Some(&origin.uid) != uid.as_ref()))
            && self.update_without_object(&key, update, object.is_some()).await?
        {
            return Ok(());
        }
        let Some(object) = object.as_deref() else { return Ok(()) };
        if object
            .annotations()
            .get(BORN)
            .is_some_and(|mark| update.as_deref().is_none_or(|update| *mark != birthmark(update)))
        {
            // Its job is gone, or GC has taken it.
            return self.updates.delete(object).await;
        }
        // An Update runs once, even if the servers have lost their record of it.
        let has_run = update.is_none() && status_of(object).is_some_and(|status| status.phase.has_ended());
        let Some(origin) = self.updates.origin_of(object).filter(|_| !has_run) else { return Ok(()) };
        let mut spec = match &object.spec.0 {
            Ok(spec) => spec.clone(),
            Err(cause) => return self.write_update_status(object, unreadable_update(origin.generation, cause)).await,
        };
        if update.is_none() && self.is_ahead_of_its_job(&key.sibling(&spec.job), object) {
            self.updates.queue.mark_after(&key, Duration::from_millis(50));
            return Ok(());
        }
        if update.as_ref().is_none_or(|update| update.origin.as_deref() != Some(&origin)) {
            spec.abort |= object.metadata.deletion_timestamp.is_some();
            if self.propose(Command::RegisterUpdate { key: key.clone(), origin, spec: Box::new(spec) }).await?.is_err()
            {
                return Ok(());
            }
        }
        let state = self.raft.state();
        let Some(status) = state.updates.get(&key).map(|update| update_status(&state, update)) else { return Ok(()) };
        drop(state);
        self.write_update_status(object, status).await
    }

    /// Returns whether it has acted.
    async fn update_without_object(&self, key: &Key, update: &Update, name_is_taken: bool) -> Result<bool, Error> {
        let origin = update.origin.as_deref();
        let is_spent = origin.is_some() && update.end.is_some() && self.updates.needs_object(origin) && !name_is_taken;
        if let Some(origin) = origin
            && (is_spent && !update.automatic || self.updates.was_deleted(key, origin).await?)
        {
            return self
                .propose(Command::DeleteUpdate { key: key.clone(), created: update.created })
                .await
                .map(|_| true);
        }
        let job = update.job.and_then(|job| self.raft.state().jobs.get(&job).cloned());
        let job = job.filter(|job| !job.deleting && !self.jobs.needs_object(job.origin.as_deref()));
        let Some(job) = job.filter(|_| !name_is_taken && self.updates.needs_object(origin)) else { return Ok(false) };
        self.updates.create(key, born_of(&job, birthmark(update)), &update.spec).await.map(|()| true)
    }

    fn is_ahead_of_its_job(&self, job: &Key, update: &Object) -> bool {
        let registered = self.raft.state().job_named(job).and_then(|job| job.origin.clone());
        let cached = self.jobs.get(job).and_then(|job| self.jobs.origin_of(&job));
        let created = update.metadata.creation_timestamp.as_ref().map_or_default(|time| Time(time.0.as_millisecond()));
        let is_young = now().0.abs_diff(created.0) < u64::from(AWAIT_JOB_SECONDS) * 1000;
        // However old it is, it waits for a job that is known to be on its way in.
        (registered.is_none() && (is_young || cached.is_some() || !self.jobs.has_listed()))
            || (is_young && registered.as_deref() != cached.as_ref())
    }

    async fn write_update_status(&self, object: &Object, mut status: UpdateStatus) -> Result<(), Error> {
        let before = status_of(object).cloned().unwrap_or_default();
        date_conditions(&mut status.conditions, &before.conditions, now());
        let turned = status.phase != before.phase;
        if self
            .updates
            .write_status(object, &status, turned || status.observed_generation != before.observed_generation)
            .await?
            && turned
        {
            let is_warning =
                matches!(status.phase, UpdatePhase::RollingBack | UpdatePhase::RolledBack | UpdatePhase::Failed);
            let note = format!("{} of {} done. {}", status.done, status.total, status.message);
            self.events.note(
                object.object_ref(&self.updates.resource),
                is_warning,
                &format!("{:?}", status.phase),
                note.trim_end(),
            );
        }
        Ok(())
    }
}
