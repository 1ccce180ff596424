//! What follows for a job as a whole from its instances and from the jobs that it depends on.

use std::sync::Arc;

use super::Txn;
use crate::{
    api::{JobId, JobKind, Key, Sources},
    state::{Ending, Fault, Job, JobResult, Outcome, Rejection, RunResult, Set, Trigger, Want},
};

impl Txn<'_> {
    pub(super) fn settle_job(&mut self, id: JobId) {
        // A job that the same command purged has nothing left to settle.
        let _: Outcome = self.try_settle(id);
    }

    fn try_settle(&mut self, id: JobId) -> Outcome {
        let job = self.job(id)?;
        if job.deleting {
            if !job.tally[Set::Live].is_empty() {
                return Ok(());
            }
            let (projected, parent) = (job.origin.is_some(), job.launched_by.and_then(|id| self.state.jobs.get(&id)));
            if let Some(parent) = parent.map(|parent| parent.key.clone()) {
                self.unsettle_dependents(&parent);
            }
            return if projected { Ok(()) } else { self.purge_job(id) };
        }
        if job.started_at.is_none() {
            return self.start_if_free(id);
        }
        if job.spec.is_blueprint() {
            self.cancel_evaluations(id);
        } else if job.tally.needs_places() == 0 {
            self.unblock(id);
        }
        if self.job(id)?.spec.kind.runs_to_completion() {
            self.note_ending(id)?
        } else {
            self.note_if_good(id, false)?
        }
        let job = self.job(id)?;
        if job.ending.is_some() || job.tally[Set::Unavailable].is_empty() {
            let key = job.key.clone();
            self.unsettle_dependents(&key);
        }
        Ok(())
    }

    /// Has the jobs that wait for `key` look again.
    pub(super) fn unsettle_dependents(&mut self, key: &Key) {
        let waits = |job: &&Arc<Job>| job.started_at.is_none() && !job.deleting && !job.spec.is_blueprint();
        for waiting in self.state.dependents_of(key).filter(waits) {
            self.changes.jobs.insert(waiting.id);
            self.unsettled.insert(waiting.id);
        }
    }

    /// Every job of a cycle names it in its status, so all change when it forms or breaks.
    pub(super) fn note_cycle(&mut self, id: JobId) {
        let waits = |job: &&Arc<Job>| job.started_at.is_none() && !job.spec.after.is_empty();
        let job = self.state.jobs.get(&id).filter(waits);
        let job = job.filter(|job| self.state.dependents_of(&job.key).next().is_some());
        let cycle = job.and_then(|job| self.state.cycle_through(job));
        self.changes.jobs.extend(cycle.into_iter().flatten().map(|job| job.id));
    }

    fn start_if_free(&mut self, id: JobId) -> Outcome {
        let job = self.job(id)?;
        if let Some(Fault::MissingBlueprint(name)) = &job.fault {
            let usable = self.state.blueprint_for(job, name).is_some();
            return if usable { self.take_spec(id, (*job.spec).clone(), &Sources::default()) } else { Ok(()) };
        }
        if job.spec_revision == 0
            || job.fault.is_some()
            || job.spec.is_blueprint()
            || self.state.first_hindrance(job).is_some()
        {
            return Ok(());
        }
        let is_per_node = job.spec.kind.is_per_node();
        self.job_mut(id)?.started_at = Some(self.state.now);
        self.to_evaluate.insert(id);
        if is_per_node {
            // At once, or the jobs that follow it would take its empty list of instances for readiness.
            self.evaluate(id, Trigger::JobChanged, None);
        }
        self.conform(id)
    }

    fn note_ending(&mut self, id: JobId) -> Outcome {
        let job = self.job(id)?;
        let how = batch_result(job, self.state.evaluations.pending.contains_key(&id) || self.to_evaluate.contains(&id));
        if job.ending.is_some_and(|ending| ending.how == JobResult::DeadlineExceeded)
            || job.ending.map(|ending| ending.how) == how
        {
            return Ok(());
        }
        let (at, parent) = (self.state.now, job.launched_by);
        self.job_mut(id)?.ending = how.map(|how| Ending { at, how });
        // Its schedule may now have history to trim.
        self.changes.jobs.extend(parent);
        Ok(())
    }

    pub(super) fn expire_job(&mut self, id: JobId) -> Outcome {
        let at = self.state.now;
        if self.job(id)?.deadline().is_none_or(|deadline| at < deadline) {
            return Err(Rejection::Stale);
        }
        let job = self.job_mut(id)?;
        job.ending = Some(Ending { at, how: JobResult::DeadlineExceeded });
        let (parent, unfinished) = (job.launched_by, &job.tally[Set::Wanted] - &job.tally[Set::Complete]);
        for number in unfinished {
            self.edit(id, number, |instance| {
                instance.want = Want::Stopped;
                instance.result = Some(RunResult::Failed);
            });
        }
        self.changes.jobs.extend(parent);
        Ok(())
    }

    /// A revision that no update has proven is good once all its instances are ready. Those that have crashed must
    /// have stayed ready for a while, which is only worth looking into when it matters: before a rollout.
    pub(super) fn note_if_good(&mut self, id: JobId, before_rollout: bool) -> Outcome {
        let (job, now, index) = (self.job(id)?, self.state.now, self.state.index);
        let revision = job.settled_revision;
        let crashed = &job.tally[Set::Crashed];
        if job.active_update.is_some() {
            return Ok(());
        }
        let is_good = job.revisions.get(&revision).is_none_or(|one| one.good_at.is_some());
        let on_trial = job.good_on_trial_until.is_some_and(|until| now < until);
        let min_ready = job.spec.update.min_ready_seconds;
        let recovered = |number| {
            let since = job.instances.get(number).and_then(|instance| instance.ready_since());
            before_rollout && since.is_some_and(|since| since.plus_seconds(min_ready) <= now)
        };
        let (good_at, trial) = if is_good && on_trial && !crashed.is_empty() {
            (None, None)
        } else if !is_good
            && !job.tally[Set::Ready].is_empty()
            && job.is_ready_on(revision)
            && crashed.iter().all(recovered)
        {
            (Some(index), crashed.is_empty().then(|| now.plus_seconds(min_ready)))
        } else {
            return Ok(());
        };
        let job = self.job_mut(id)?;
        job.good_on_trial_until = trial;
        Arc::make_mut(&mut job.revisions).entry(revision).and_modify(|one| one.good_at = good_at);
        Ok(())
    }
}

fn batch_result(job: &Job, being_evaluated: bool) -> Option<JobResult> {
    let tally = &job.tally;
    let ended = tally.count(Set::Complete) + tally.count(Set::Failed);
    if job.spec.is_blueprint() || ended < tally.count(Set::Wanted) || !tally[Set::Live].is_empty() {
        return None;
    }
    match job.ending.map(|ending| ending.how) {
        // Nodes that leave afterwards take their instances along, and change nothing about how it went.
        Some(how) if job.spec.kind == JobKind::SystemBatch => Some(how),
        // Until its evaluation is through, it may have nodes that it does not know of.
        None if job.spec.kind == JobKind::SystemBatch && (ended == 0 || being_evaluated) => None,
        _ if tally[Set::Failed].is_empty() => Some(JobResult::Complete),
        _ => Some(JobResult::InstancesFailed),
    }
}
