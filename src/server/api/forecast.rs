//! Runs the real scheduler and update runner on a clone of the state, with agents that do at once as they are told.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use roaring::RoaringBitmap;

use crate::{
    api::{
        Affected, AllocId, Forecast, JobId, JobSpec, Key, Report, RunState, Sources, UpdateSpec, format_ranges,
        holding, is_default,
    },
    controller::status::job_status,
    rollout::advance_update,
    scheduler::Scheduler,
    state::{Changes, Command, Contact, Instances, Job, Origin, Phase, Set, State, Time},
};

const MAX_RANGES: usize = 50;

struct DryRun {
    state: State,
    now: Time,
    scheduler: Scheduler,
    /// What the scheduler has not caught up with.
    unseen: Changes,
    /// The jobs of the plan, each with its instances as its agents last saw them.
    obeyed: BTreeMap<JobId, Option<Instances>>,
}

pub fn forecast(before: &State, jobs: Vec<(Key, JobSpec, Sources)>, now: Time, limit: Duration) -> Vec<Forecast> {
    let (began, scheduler) = (Instant::now(), Scheduler::new(before.index));
    let mut run =
        DryRun { state: before.clone(), now, scheduler, unseen: Changes::everything(), obeyed: BTreeMap::new() };
    let registered: Vec<_> =
        jobs.into_iter().map(|(key, spec, sources)| (key.clone(), run.register(key, spec, sources))).collect();
    let mut truncated = false;
    while !truncated && run.step() {
        truncated = began.elapsed() > limit;
    }
    let describe = |(key, outcome): (Key, Result<(), String>)| {
        let mut forecast = match (outcome, run.state.job_named(&key)) {
            (Ok(()), Some(job)) => compare(before.job_named(&key).map(|old| &**old), job, &run.state),
            (outcome, _) => Forecast { obstacle: outcome.err(), ..Forecast::default() },
        };
        (forecast.namespace, forecast.name, forecast.truncated) = (key.namespace, key.name, truncated);
        forecast
    };
    registered.into_iter().map(describe).collect()
}

impl DryRun {
    fn apply(&mut self, command: Command) -> Result<(), String> {
        let outcome = self.state.apply(self.state.index + 1, &command.to_entry(self.now), &mut self.unseen);
        outcome.map_err(|cause| cause.to_string())?.map_err(|cause| cause.to_string())
    }

    fn register(&mut self, key: Key, spec: JobSpec, sources: Sources) -> Result<(), String> {
        let held = self.state.job_named(&key);
        match held {
            Some(job) if job.deleting => return Err("it is being deleted; apply it once that is done".into()),
            Some(job) if spec.from.is_none() && job.spec.kind != spec.kind => {
                return Err("spec.type cannot change; delete the job and create it again".into());
            }
            _ => {}
        }
        let id = held.map_or_else(|| JobId::from_uid(&key.to_string()), |job| job.id);
        let origin = held.and_then(|job| job.origin.as_deref().cloned()).unwrap_or_default();
        self.apply(Command::RegisterJob { id, key, origin, spec: Box::new(spec), sources })?;
        self.obeyed.insert(id, None);
        Ok(())
    }

    /// Returns whether there is more to do.
    fn step(&mut self) -> bool {
        let (index, mut alarms) = (self.state.index, Vec::new());
        let mut jobs: Vec<_> = self.obeyed.keys().filter_map(|id| self.state.jobs.get(id)).collect();
        jobs.sort_by_key(|job| (std::cmp::Reverse(job.spec.priority), job.created));
        for id in jobs.into_iter().map(|job| job.id).collect::<Vec<_>>() {
            alarms.extend(self.roll(id));
            if self.state.evaluations.pending.contains_key(&id) {
                self.scheduler.refresh(&self.state, &std::mem::take(&mut self.unseen));
                let plans = vec![self.scheduler.plan(&self.state, id, self.now)];
                _ = self.apply(Command::ApplyPlans { plans });
            }
            self.obey(id);
        }
        if self.state.index > index {
            return true;
        }
        alarms.into_iter().filter(|at| *at > self.now).min().map(|next| self.now = next).is_some()
    }

    /// Takes one step of the job's update. Returns when to look again.
    fn roll(&mut self, id: JobId) -> Option<Time> {
        let job = self.state.jobs.get(&id)?;
        let (key, update) = (job.active_update.clone()?, self.state.active_update(job)?);
        if update.spec.paused || update.spec.promote < u32::MAX {
            let spec = Box::new(UpdateSpec { paused: false, promote: u32::MAX, ..UpdateSpec::clone(&update.spec) });
            let origin: Origin = update.origin.as_deref().cloned().unwrap_or_default();
            return self.apply(Command::RegisterUpdate { key, origin, spec }).ok().and(None);
        }
        let step = advance_update(&self.state, job, update, self.now);
        if !is_default(&step.progress) {
            _ = self.apply(Command::AdvanceUpdate { key, read_at: self.state.index, progress: step.progress });
        }
        // An update that waits for room would only run into its deadline, and hide why by rolling back.
        step.wake_at.filter(|_| !self.is_only_short(id))
    }

    fn is_only_short(&self, id: JobId) -> bool {
        let Some(job) = self.state.jobs.get(&id).filter(|_| self.state.evaluations.shortage(id).is_some()) else {
            return false;
        };
        let in_flight = self.state.active_update(job).into_iter().flat_map(|update| update.pass().in_flight.numbers());
        let in_flight: Vec<_> = in_flight.filter_map(|number| job.instances.get(number)).collect();
        !in_flight.is_empty() && in_flight.iter().all(|instance| instance.needs_place())
    }

    fn obey(&mut self, id: JobId) {
        let Some(job) = self.state.jobs.get(&id) else { return };
        let seen = self.obeyed.insert(id, Some(job.instances.clone())).flatten();
        let mut reports = BTreeMap::<_, Vec<_>>::new();
        for instance in Instances::differing(seen.as_ref(), Some(&job.instances)) {
            let allocs = job.instances.get(instance).into_iter().flat_map(|instance| &instance.allocs);
            for alloc in allocs.filter(|alloc| alloc.is_sent() && alloc.contact == Contact::Heard) {
                let state = match alloc.phase {
                    _ if alloc.stopping => RunState::Stopped,
                    Phase::Starting | Phase::Running => RunState::Ready,
                    _ => continue,
                };
                let report = Report::new(AllocId { job: id, instance, run: alloc.run }, state);
                reports
                    .entry(self.state.nodes[&alloc.node].session())
                    .or_default()
                    .push(Report { crashes: alloc.crashes, ..report });
            }
        }
        if !reports.is_empty() {
            _ = self.apply(Command::RecordReports { reports: reports.into_iter().collect() });
        }
    }
}

fn compare(old: Option<&Job>, new: &Job, state: &State) -> Forecast {
    let [mut start, mut restart, mut relocate, mut stop] = [(); 4].map(|()| RoaringBitmap::new());
    for number in Instances::differing(old.map(|old| &old.instances), Some(&new.instances)) {
        let active = |job: &Job| {
            let alloc = job.instances.get(number)?.allocs.iter().rev().find(|alloc| alloc.is_active())?;
            Some((alloc.run, alloc.node))
        };
        match (old.and_then(active), active(new)) {
            (None, Some(_)) => drop(start.insert(number)),
            (Some(_), None) => drop(stop.insert(number)),
            (Some(was), Some(is)) if was != is => {
                restart.insert(number);
                relocate.extend((was.1 != is.1).then_some(number));
            }
            _ => {}
        }
    }
    let unchanged = &new.tally[Set::Live] - (&start | &restart | &stop);
    let affected =
        |set: RoaringBitmap| Affected { count: set.len() as u32, instances: format_ranges(&set, MAX_RANGES) };
    let status = job_status(state, new);
    let no_room = state.evaluations.shortage(new.id).map(ToString::to_string);
    Forecast {
        from_revision: old.map(|old| old.target_revision),
        to_revision: new.spec_revision,
        start: affected(start),
        restart: affected(restart),
        relocate: affected(relocate),
        stop: affected(stop),
        unchanged: affected(unchanged),
        phase: status.phase,
        obstacle: holding(&status.conditions, "Stalled").map(|_| status.message.clone()).or(no_room),
        message: status.message,
        unplaced: status.unplaced,
        ..Forecast::default()
    }
}
