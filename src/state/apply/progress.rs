//! The runner proposes; the window and the budget are enforced here.

use smallvec::SmallVec;

use super::Txn;
use crate::{
    api::{Action, Count, JobId, Key, MAX_LISTED, UpdatePhase},
    state::{Job, Mover, Outcome, Progress, Rejection, Set, Take, Turn, Unwanted, Verdict, Want},
};

/// Whether the job's budget lets a mover with this window and surge take away an instance that is available.
pub(super) fn gate_allows(job: &Job, take: Take, window: u32, max_surge: Count) -> bool {
    match take {
        Take::Record => false,
        Take::Move => job.budget_left(window) > 0,
        Take::Surge => job.tally.count(Set::Surging) < max_surge.of(job.size()),
    }
}

impl Txn<'_> {
    pub(super) fn advance_update(&mut self, key: &Key, read_at: u64, progress: Progress) -> Outcome {
        let update = self.state.updates.get(key).ok_or(Rejection::NotFound)?;
        let running = update.modified <= read_at && update.started_at.is_some() && update.end.is_none();
        let id = update.job.filter(|_| running).ok_or(Rejection::Stale)?;
        for (number, verdict) in progress.verdicts {
            self.record_verdict(key, id, number, verdict)?;
        }
        let window = self.state.updates[key].window(self.job(id)?);
        for (number, take) in progress.takes {
            if !self.take(key, id, number, take, window)? {
                return Ok(());
            }
        }
        let (now, update) = (self.state.now, &self.state.updates[key]);
        // The job may have gained an instance since the runner's read.
        if progress.turn == Some(Turn::Finish) && !update.remaining(self.job(id)?).is_empty() {
            return Ok(());
        }
        let update = self.update_mut(key)?;
        match progress.turn {
            None => {}
            Some(Turn::NextStep) => (update.step, update.pause_began) = (update.step + 1, None),
            Some(Turn::BeginPause) => update.pause_began = Some(now),
            Some(Turn::Blocked) => update.blocked_since = Some(now),
            Some(Turn::Fail(failure)) => return self.fail_update(key, id, failure),
            Some(Turn::Finish) => {
                let phase = match &update.rollback {
                    None => UpdatePhase::Succeeded,
                    Some(rollback) if rollback.pass.failed.is_empty() => UpdatePhase::RolledBack,
                    Some(_) => UpdatePhase::Failed,
                };
                return self.end_update(key, phase, None);
            }
        }
        Ok(())
    }

    fn record_verdict(&mut self, key: &Key, id: JobId, number: u32, verdict: Verdict) -> Outcome {
        let since = self.state.now;
        let Some(instance) = self.job(id)?.instances.get(number) else { return Ok(()) };
        let run = instance.current().map(|alloc| alloc.run);
        let (is_proven_run, crashes) = (run == Some(instance.proven_run), instance.crashes);
        let pass = self.update_mut(key)?.pass_mut();
        pass.in_flight.remove(number);
        pass.done.remove(number);
        match verdict {
            Verdict::Done => {
                pass.done.insert(number);
                if let Some(run) = run {
                    pass.proven = true;
                    self.edit(id, number, |instance| (instance.surge, instance.proven_run) = (false, run));
                }
            }
            Verdict::Excused => drop(pass.done.insert(number)),
            Verdict::Failed(problem) => {
                if pass.failed.insert(number) && pass.failures.len() < MAX_LISTED {
                    pass.failures.push(*problem);
                }
            }
            Verdict::Relapsed => {
                pass.in_flight.insert(number, since);
                // A run that replaces a lost or drained one is watched, but its start is not held against it.
                if is_proven_run || crashes > pass.relapses.get(&number).copied().unwrap_or(0) {
                    *pass.relapses.entry(number).or_default() += 1;
                }
                self.edit(id, number, |instance| instance.mover = Some(Mover::Update));
                return Ok(());
            }
        }
        self.release(id, [number]);
        Ok(())
    }

    /// Writes one instance's goal. Returns false if the window or the budget no longer allows it.
    fn take(&mut self, key: &Key, id: JobId, number: u32, take: Take, window: u32) -> Result<bool, Rejection> {
        let (job, update, since) = (self.job(id)?, &self.state.updates[key], self.state.now);
        let Some(change) = self.state.change_for(job, update, number) else { return Ok(false) };
        let allowed = match take {
            Take::Record => !change.needs_window,
            _ if update.pass().in_flight.len() >= window as usize => false,
            Take::Move if !change.disrupts => true,
            Take::Move | Take::Surge => change.disrupts && gate_allows(job, take, window, update.strategy.max_surge),
        };
        if !allowed {
            return Ok(false);
        }
        let allocs = job.instances.get(number).into_iter().flat_map(|instance| instance.live());
        let kept: SmallVec<u32, 2> = allocs
            .filter(|alloc| self.state.can_keep(job, number, alloc, change.revision))
            .map(|alloc| alloc.run)
            .collect();
        let (restarts, in_place) = (update.spec.action == Action::Restart, update.strategy.in_place);
        let may_surge = job.may_surge(change.revision, number);
        self.edit(id, number, |instance| {
            let drain = instance.mover.filter(|mover| *mover == Mover::Drain);
            // An earlier surge goes on, unless the budget has now paid for its old allocation.
            let surge = take == Take::Surge || instance.surge && may_surge && !change.disrupts;
            instance.in_place = in_place && instance.want != Want::Removed;
            instance.aim(change.want, change.revision);
            for alloc in instance.allocs.iter_mut().filter(|alloc| alloc.is_active()) {
                if restarts {
                    alloc.unwanted = Some(Unwanted::Restarted);
                } else if kept.contains(&alloc.run) {
                    alloc.revision = change.revision;
                }
            }
            instance.surge = surge;
            instance.mover = if take == Take::Record { drain } else { Some(Mover::Update) };
        });
        let update = self.update_mut(key)?;
        update.blocked_since = None;
        let pass = update.pass_mut();
        pass.done.remove(number);
        if change.is_felt() {
            pass.touched.insert(number);
        }
        match take {
            Take::Record => drop(pass.done.insert(number)),
            Take::Move | Take::Surge => pass.in_flight.insert(number, since),
        }
        Ok(true)
    }
}
