//! Whether instances are done or have failed.

use roaring::RoaringBitmap;

use super::Step;
use crate::{
    api::Problem,
    state::{Job, Progress, Set, State, Time, Update, Verdict},
};

/// Holds even if crashes never fail an instance. Each relapse has a new deadline, so instances that take turns at
/// breaking would otherwise keep their update open for ever.
const MAX_RELAPSES: u32 = 10;

pub fn judge(state: &State, job: &Job, update: &Update, now: Time, step: &mut Step<Progress>) {
    let (pass, tally, judge) = (update.pass(), &job.tally, Judge { state, job, update, now });
    let mut eventful = judge.eventful();
    for (since, number) in pass.in_flight.oldest_first() {
        if judge.deadline(since) <= now {
            eventful.insert(number);
        } else if !eventful.contains(number) {
            step.wake_by(judge.deadline(since));
            break;
        }
    }
    debug_assert!((pass.in_flight.numbers() - &eventful).iter().all(|number| judge.only_awaits_its_deadline(number)));
    for number in eventful {
        match judge.verdict(number) {
            Some(Ok(verdict)) => step.progress.verdicts.push((number, verdict)),
            Some(Err(later)) => step.wake_by(later),
            None => {}
        }
    }

    // One that broke after it was done counts too. One that a drain is moving has not broken. One that is out of reach
    // would be excused again at once.
    let suspects = (&tally[Set::Crashed] | &tally[Set::Unready]) & &pass.touched & &pass.done;
    for (number, instance) in suspects.iter().filter_map(|number| Some((number, job.instances.get(number)?))) {
        if instance.should_run() && judge.is_too_often(instance.crashes) {
            step.progress.verdicts.push((number, judge.failure(number, String::new())));
        } else if tally[Set::Unready].contains(number) && instance.mover.is_none() && !instance.is_unheard() {
            step.progress.verdicts.push((number, Verdict::Relapsed));
        }
    }
}

struct Judge<'a> {
    state: &'a State,
    job: &'a Job,
    update: &'a Update,
    now: Time,
}

impl Judge<'_> {
    /// At least those in flight that may get a verdict before their deadline. No other is read.
    fn eventful(&self) -> RoaringBitmap {
        let (pass, tally) = (self.update.pass(), &self.job.tally);
        let flying = pass.in_flight.numbers();
        let mut eventful = flying & &tally[Set::OnGoal] & &tally[Set::Ready];
        eventful |= flying - &tally[Set::Live];
        for set in [Set::Crashed, Set::Unheard, Set::Bereft] {
            eventful |= flying & &tally[set];
        }
        eventful.extend(pass.relapses.keys().filter(|number| flying.contains(**number)));
        eventful
    }

    /// Of an instance in flight. The error is when it will have one, if nothing changes.
    fn verdict(&self, number: u32) -> Option<Result<Verdict, Time>> {
        let Self { state, job, update, now } = *self;
        let (pass, strategy) = (update.pass(), &update.strategy);
        let (instance, since) = (job.instances.get(number)?, pass.in_flight.since(number)?);
        let (relapses, deadline) = (pass.relapses.get(&number).copied().unwrap_or(0), self.deadline(since));
        let attempts = strategy.max_instance_attempts;
        let max_relapses = if attempts == 0 { MAX_RELAPSES } else { attempts };
        let done_at = match instance.should_run() {
            true => instance.soaked_at(strategy.min_ready_seconds),
            false => instance.live().next().is_none().then_some(now),
        };
        let is_cut_off = || state.waits_for_node(job, number) || instance.was_lost_since(since);
        Some(Ok(match done_at {
            _ if instance.should_run() && self.is_too_often(instance.crashes) => self.failure(number, String::new()),
            _ if instance.should_run() && relapses >= max_relapses => {
                self.failure(number, format!("lost its readiness {relapses} times: "))
            }
            Some(at) if at <= now => Verdict::Done,
            // One that still serves has yet to be replaced, and that must happen inside the window.
            None if is_cut_off() && (instance.ready_alloc().is_none() || deadline <= now) => Verdict::Excused,
            _ if deadline <= now => {
                self.failure(number, format!("not done after {}s: ", strategy.instance_deadline_seconds))
            }
            _ => return Some(Err(done_at.map_or(deadline, |at| at.min(deadline)))),
        }))
    }

    fn only_awaits_its_deadline(&self, number: u32) -> bool {
        self.verdict(number) == self.update.pass().in_flight.since(number).map(|since| Err(self.deadline(since)))
    }

    fn deadline(&self, since: Time) -> Time {
        since.plus_seconds(self.update.strategy.instance_deadline_seconds)
    }

    fn is_too_often(&self, crashes: u32) -> bool {
        (1..=crashes).contains(&self.update.strategy.max_instance_attempts)
    }

    fn failure(&self, number: u32, context: String) -> Verdict {
        let problem = self.state.problem(self.job, number);
        Verdict::Failed(Box::new(Problem { message: context + &problem.message, ..problem }))
    }
}
