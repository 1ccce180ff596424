//! One step of an update: judge what is in flight, fill the window, and move through the canary steps.

use super::{
    Step, Wait, verdicts,
    window::{self, Stop},
};
use crate::state::{Job, Progress, State, Take, Time, Turn, Update, UpdateFailure, Verdict};

pub fn advance_update(state: &State, job: &Job, update: &Update, now: Time) -> Step<Progress> {
    let mut runner = Runner { state, job, update, now, step: Step::default() };
    verdicts::judge(state, job, update, now, &mut runner.step);
    runner.step.progress.turn = runner.proceed();
    runner.step
}

/// What a running update waits for.
pub fn update_wait(state: &State, job: &Job, update: &Update, now: Time) -> Option<Wait> {
    match update.pass().in_flight.is_empty() || update.is_held() {
        true => advance_update(state, job, update, now).wait,
        false => Some(in_flight(state, job, update)),
    }
}

fn in_flight(state: &State, job: &Job, update: &Update) -> Wait {
    let flights = &update.pass().in_flight;
    let is_unready = |number| job.instances.get(number).is_none_or(|one| one.ready_since().is_none());
    let slowest = flights.oldest_first().find(|(_, number)| is_unready(*number));
    let slowest = slowest.map(|(_, number)| state.problem(job, number));
    Wait::Instances { count: flights.len() as u32, slowest, min_ready_seconds: update.strategy.min_ready_seconds }
}

struct Runner<'a> {
    state: &'a State,
    job: &'a Job,
    update: &'a Update,
    now: Time,
    step: Step<Progress>,
}

impl Runner<'_> {
    fn proceed(&mut self) -> Option<Turn> {
        let (update, pass) = (self.update, self.update.pass());
        let verdicts = &self.step.progress.verdicts;
        let failed = pass.failed.len() as usize
            + verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Failed(_))).count();
        let limit = update.strategy.max_failed_instances as usize;
        if update.rollback.is_none() && limit > 0 && failed >= limit {
            return Some(Turn::Fail(UpdateFailure::Instances));
        }
        // Only success frees budget in a way that can be foreseen. After anything else, look at the result first.
        if verdicts.iter().any(|(_, verdict)| *verdict != Verdict::Done) {
            return None;
        }
        if update.is_held() {
            self.step.wait = Some(Wait::Resume);
            return None;
        }
        let all_landed = pass.in_flight.len() == verdicts.len();
        let stage = update.strategy.steps.get(update.step as usize).filter(|_| update.rollback.is_none());
        if let Some(pause) = stage.and_then(|stage| stage.pause.as_ref()) {
            return self.pause(pause.seconds, all_landed);
        }
        let quota = stage
            .and_then(|stage| stage.instances)
            .map(|count| count.of(self.job.size()).saturating_sub(pass.touched.len() as u32));
        let stop = window::fill(self.state, self.job, update, quota, &mut self.step.progress);
        let is_idle = all_landed && self.step.progress.takes.iter().all(|(_, take)| *take == Take::Record);
        match stop {
            Stop::NoneLeft if is_idle && stage.is_none() => Some(Turn::Finish),
            Stop::NoneLeft | Stop::StageFull if is_idle => Some(Turn::NextStep),
            Stop::NoneLeft | Stop::StageFull | Stop::WindowFull => None,
            Stop::Budget => self.blocked(is_idle && self.step.progress == Progress::default()),
            Stop::Held(wait) => {
                self.step.wait = Some(wait);
                None
            }
        }
    }

    fn pause(&mut self, seconds: Option<u32>, all_landed: bool) -> Option<Turn> {
        let update = self.update;
        let until = update.pause_began.zip(seconds).map(|(began, seconds)| began.plus_seconds(seconds));
        let is_promoted = update.spec.promote > update.pauses_before(update.step);
        let changes_nothing = update.forward.touched.is_empty() && update.remaining(self.job).is_empty();
        if changes_nothing || is_promoted || until.is_some_and(|until| until <= self.now) {
            // A canary that has lost its readiness has to recover, or fail, first.
            return all_landed.then_some(Turn::NextStep);
        }
        until.into_iter().for_each(|until| self.step.wake_by(until));
        self.step.wait = Some(until.map_or(Wait::Promotion, |until| Wait::TimedPause { until }));
        update.pause_began.is_none().then_some(Turn::BeginPause)
    }

    fn blocked(&mut self, is_stuck: bool) -> Option<Turn> {
        self.step.wait = Some(Wait::budget(self.job));
        let deadline =
            self.update.blocked_since.map(|since| since.plus_seconds(self.update.strategy.instance_deadline_seconds));
        match deadline {
            _ if !is_stuck => None,
            None => Some(Turn::Blocked),
            Some(deadline) if deadline <= self.now => Some(Turn::Fail(UpdateFailure::Blocked)),
            Some(deadline) => {
                self.step.wake_by(deadline);
                None
            }
        }
    }
}
