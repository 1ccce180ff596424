//! An update's life: made, queued, started, turned back, ended.

use std::sync::Arc;

use roaring::RoaringBitmap;

use super::Txn;
use crate::{
    api::{Action, JobId, Key, UpdatePhase, UpdateSpec},
    state::{AbortCause, Job, Mover, Origin, Outcome, Rejection, Rollback, Set, Update, UpdateEnd, UpdateFailure},
};

impl Txn<'_> {
    /// Makes the update `<job>-<revision>` for a template that has changed.
    pub(super) fn roll_out_spec(&mut self, id: JobId) -> Outcome {
        let job = self.job(id)?;
        let name = format!("{}-{}", job.key.name, job.spec_revision);
        let mut names = std::iter::once(name.clone()).chain((2..).map(|copy| format!("{name}.{copy}")));
        let key =
            names.find_map(|name| Some(job.key.sibling(name)).filter(|key| !self.state.updates.contains_key(key)));
        let spec = UpdateSpec { job: job.key.name.clone(), ..UpdateSpec::default() };
        self.add_update(key.ok_or(Rejection::NameInUse)?, None, spec)
    }

    pub(super) fn register_update(&mut self, key: Key, origin: Origin, spec: UpdateSpec) -> Outcome {
        let Some(held) = self.state.updates.get(&key) else { return self.add_update(key, Some(origin), spec) };
        origin.supersedes(held.origin.as_deref())?;
        let update = self.update_mut(&key)?;
        update.origin = Some(Arc::new(origin));
        let controls = Arc::make_mut(&mut update.spec);
        (controls.paused, controls.abort, controls.promote) = (spec.paused, spec.abort, spec.promote);
        if !spec.paused {
            update.rollback.iter_mut().for_each(|rollback| rollback.ignores_pause = false);
        }
        // Time spent paused is not time spent blocked.
        update.blocked_since = update.blocked_since.filter(|_| !spec.paused);
        if spec.abort { self.abort_update(&key, AbortCause::Requested) } else { Ok(()) }
    }

    pub(super) fn delete_update(&mut self, key: &Key, created: u64) -> Outcome {
        if self.state.updates.get(key).ok_or(Rejection::NotFound)?.created != created {
            return Err(Rejection::Stale);
        }
        self.abort_update(key, AbortCause::Requested)?;
        self.forget_update(key);
        Ok(())
    }

    pub(super) fn forget_update(&mut self, key: &Key) {
        self.changes.jobs.extend(self.state.updates.remove(key).and_then(|update| update.job));
        self.changes.updates.insert(key.clone());
        self.state.indexes.updates = self.state.index;
    }

    fn add_update(&mut self, key: Key, origin: Option<Origin>, spec: UpdateSpec) -> Outcome {
        let job = self.state.job_named(&key.sibling(&spec.job)).filter(|job| !job.deleting);
        let target =
            job.ok_or_else(|| UpdateFailure::NoSuchJob(spec.job.clone())).and_then(|job| target_of(job, &spec));
        let (id, active) = (job.map(|job| job.id), job.and_then(|job| job.active_update.clone()));
        let (takes_over, aborted) = (spec.action.changes_revision(), spec.abort);
        let update = Update {
            job: id,
            created: self.state.index,
            automatic: origin.is_none(),
            origin: origin.map(Arc::new),
            spec: Arc::new(spec),
            to_revision: *target.as_ref().unwrap_or(&0),
            failure: target.err(),
            ..Update::default()
        };
        self.state.updates.insert(key.clone(), Arc::new(update));
        let Some(id) = id.filter(|_| self.state.updates[&key].failure.is_none()) else {
            return self.end_update(&key, UpdatePhase::Failed, None);
        };
        if aborted {
            return self.abort_update(&key, AbortCause::Requested);
        }
        self.update_mut(&key)?;
        let queue = &mut self.job_mut(id)?.waiting_updates;
        queue.insert(if takes_over { 0 } else { queue.len() }, key.clone());
        match active {
            Some(active) if takes_over => self.abort_update(&active, AbortCause::Superseded(key.name)),
            Some(_) => Ok(()),
            None => self.start_next_update(id),
        }
    }

    fn start_next_update(&mut self, id: JobId) -> Outcome {
        let now = self.state.now;
        let job = self.job_mut(id)?;
        if job.waiting_updates.is_empty() {
            return self.conform(id);
        }
        let key = job.waiting_updates.remove(0);
        job.active_update = Some(key.clone());
        job.last_update = Some(key.clone());
        let (spec, from) = (job.spec.clone(), job.target_revision);
        let update = self.update_mut(&key)?;
        update.started_at = Some(now);
        let mut inherited = spec.update.clone();
        // The job's canary steps are for what is new. Nor is a user's way back undone by returning to what they fled.
        if update.spec.action != Action::Rollout {
            inherited.steps.clear();
            inherited.rollback_on_failure = false;
        }
        update.strategy = Arc::new(inherited.overridden(&update.spec.strategy));
        update.from_revision = from;
        match update.target() {
            Some(target) => {
                let job = self.job_mut(id)?;
                job.target_revision = target;
                job.last_rollout = Some(key);
                job.good_on_trial_until = None;
            }
            None => update.to_revision = from,
        }
        self.to_evaluate.insert(id);
        self.conform(id)
    }

    pub(super) fn abort_update(&mut self, key: &Key, cause: AbortCause) -> Outcome {
        self.end_update(key, UpdatePhase::Aborted, Some(cause))
    }

    /// Turns back to the last good revision if the strategy says so and there is one, and otherwise ends.
    pub(super) fn fail_update(&mut self, key: &Key, id: JobId, failure: UpdateFailure) -> Outcome {
        let good = self.job(id)?.good_revisions();
        let update = self.update_mut(key)?;
        update.failure.get_or_insert(failure);
        let may_turn = update.rollback.is_none() && update.target().is_some() && update.strategy.rollback_on_failure;
        let Some(&revision) = good.first().filter(|&&good| may_turn && good != update.to_revision) else {
            return self.end_update(key, UpdatePhase::Failed, None);
        };
        let in_flight = std::mem::take(&mut update.forward.in_flight);
        update.blocked_since = None;
        update.rollback = Some(Rollback { revision, pass: Default::default(), ignores_pause: update.spec.paused });
        let job = self.job_mut(id)?;
        job.target_revision = revision;
        job.settled_revision = revision;
        self.to_evaluate.insert(id);
        self.release(id, in_flight.numbers());
        Ok(())
    }

    pub(super) fn end_update(&mut self, key: &Key, phase: UpdatePhase, abort: Option<AbortCause>) -> Outcome {
        let (at, index) = (self.state.now, self.state.index);
        let update = self.state.updates.get(key).ok_or(Rejection::NotFound)?;
        if update.end.is_some() {
            return Ok(());
        }
        let job = update.job.and_then(|id| self.state.jobs.get(&id));
        let total = job.filter(|_| update.started_at.is_some()).map_or(0, |job| update.scope(job).len() as u32);
        let id = job.map(|job| job.id);
        let update = self.update_mut(key)?;
        update.end = Some(UpdateEnd { at, phase, total, abort });
        let in_flight = std::mem::take(&mut update.pass_mut().in_flight);
        let (target, proven, touched) = (update.target(), update.forward.proven, update.forward.touched.clone());
        let Some(id) = id else { return Ok(()) };

        let job = self.job_mut(id)?;
        job.waiting_updates.retain(|waiting| waiting != key);
        if job.active_update.take_if(|active| active == key).is_none() {
            return Ok(());
        }
        if let Some(target) = target {
            let had_good = !job.good_revisions().is_empty();
            if phase == UpdatePhase::Succeeded || !had_good {
                job.settled_revision = target;
            }
            // An update of instances that are all stopped has shown nothing about its revision.
            let changed_nothing = touched.is_disjoint(&job.tally[Set::Wanted]) && !job.tally[Set::Ready].is_empty();
            if phase == UpdatePhase::Succeeded && (proven || changed_nothing) {
                Arc::make_mut(&mut job.revisions).entry(target).and_modify(|revision| revision.good_at = Some(index));
            }
        }
        self.release(id, in_flight.numbers());
        self.start_next_update(id)
    }

    /// Hands back the budget of instances whose update will not see them through. A surge keeps its old allocation.
    pub(super) fn release(&mut self, id: JobId, numbers: impl IntoIterator<Item = u32>) {
        for number in numbers {
            self.edit(id, number, |instance| _ = instance.mover.take_if(|mover| *mover == Mover::Update));
        }
    }

    /// After a change of `replicas`, a rollout looks again at the instances between the two counts.
    pub(super) fn rescale_update(&mut self, id: JobId, old: u32) -> Outcome {
        let job = self.job(id)?;
        let new = job.spec.replicas;
        let rolling = self.state.active_update(job).filter(|update| update.target().is_some() && old != new);
        let (Some(update), Some(key)) = (rolling, job.active_update.clone()) else { return Ok(()) };
        // A pause may last for days. Scaling does not wait for it, and does not widen the canary either.
        let at_once = update.phase() == UpdatePhase::Paused;
        let mut between = RoaringBitmap::new();
        between.insert_range(old.min(new)..old.max(new));
        let pass = self.update_mut(&key)?.pass_mut();
        pass.done -= &between;
        pass.touched -= &between;
        let dropped = pass.in_flight.numbers() & &between;
        dropped.iter().for_each(|number| pass.in_flight.remove(number));
        self.release(id, dropped);
        let job = self.job(id)?;
        if at_once { self.add_or_remove(id, job.desired() ^ &job.tally[Set::Wanted]) } else { Ok(()) }
    }
}

/// The revision that a new update leads to, or why it cannot run.
fn target_of(job: &Job, spec: &UpdateSpec) -> Result<u32, UpdateFailure> {
    if job.spec.kind.runs_to_completion() {
        return Err(UpdateFailure::WrongKind);
    }
    if job.started_at.is_none() {
        return Err(UpdateFailure::NotStarted);
    }
    match (spec.action, spec.to_revision) {
        (Action::Rollout, _) => Ok(job.spec_revision),
        (Action::Rollback, Some(revision)) if job.revisions.contains_key(&revision) => Ok(revision),
        (Action::Rollback, Some(revision)) => Err(UpdateFailure::NoSuchRevision(revision)),
        (Action::Rollback, None) => {
            let earlier = job.good_revisions().into_iter().find(|good| *good != job.target_revision);
            earlier.ok_or(UpdateFailure::NoGoodRevision)
        }
        (Action::Restart | Action::Start | Action::Stop, _) => Ok(job.target_revision),
    }
}
