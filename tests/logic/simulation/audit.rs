//! The promises to users, checked around each command from the allocations and the specs. It counts for itself, and
//! reads none of the tallies by which `apply` enforces them.

use std::collections::{BTreeMap, BTreeSet};

use windlass::{
    api::{Action, AllocId, ConcurrencyPolicy, Count, JobId, Key, UpdatePhase},
    state::{Alloc, Command, Contact, Instance, Job, Mover, Phase, RunResult, State, Update, Verdict, Want},
};

use super::truth::Warrants;

/// Who took an instance away: an update (and whether on its way back), or a drain.
type Taker = Option<(Key, bool)>;

#[derive(Default)]
pub struct Audit {
    /// Instances that were taken away, and have neither come back nor been given up on.
    away: BTreeMap<(JobId, u32), Taker>,
    /// Instances that came back into an update's window by breaking, which no window can prevent.
    relapsed: BTreeSet<(Key, u32)>,
    /// Every run that a schedule has launched.
    launched: BTreeSet<JobId>,
    pub warrants: Warrants,
    pub has_seen_a_hold: bool,
}

/// It serves, and is not about to be stopped without a successor that does.
fn stands(instance: &Instance) -> bool {
    let mut ready = instance.live().filter(|alloc| alloc.is_ready());
    instance.should_run()
        && ready.any(|alloc| instance.surge || alloc.revision == instance.revision && alloc.unwanted.is_none())
}

fn window(batch: Count, job: &Job) -> usize {
    if batch.is_zero() { usize::MAX } else { batch.of(job.size()).max(1) as usize }
}

fn clears_a_node(command: &Command) -> bool {
    matches!(command, Command::DeregisterNode { .. } | Command::EmptyNode { .. } | Command::CollectGarbage { .. })
}

fn check_placements(earlier: &Job, job: &Job) -> Result<(), &'static str> {
    let instances = || job.instances.iter().map(|(_, instance)| instance);
    let runs = |job: &Job| job.instances.iter().map(|(_, instance)| instance.runs).sum::<u32>();
    let live = || instances().filter(|instance| instance.live().next().is_some()).count();
    match () {
        _ if runs(job) == runs(earlier) => Ok(()),
        _ if job.spec.placement.gang && instances().any(Instance::needs_place) => Err("a part of a gang was placed"),
        _ if job.spec.parallelism.is_some_and(|limit| live() > limit as usize) => Err("it exceeds its parallelism"),
        _ => Ok(()),
    }
}

impl Audit {
    pub fn check(&mut self, before: &State, command: &Command, after: &State) -> Result<(), String> {
        self.note_warrants(before, after);
        if before.recovery.is_under_way() {
            self.away.clear();
            self.warrants.stopped.extend(after.nodes.values().flat_map(|node| &node.abandoned).map(|slot| slot.id));
            return Ok(());
        }
        self.has_seen_a_hold |= after.evaluations.holders().next().is_some();
        for job in after.jobs.values() {
            let Some(earlier) = before.jobs.get(&job.id).filter(|_| job.modified == after.index) else { continue };
            let update = before.active_update(earlier).map(|update| &**update);
            let mut taken = Vec::new();
            for (number, was) in earlier.instances.iter() {
                let is = job.instances.get(number).unwrap();
                let step = Step { job, update, number, was, is, command };
                step.check().map_err(|what| format!("{} {number} {what}", job.key))?;
                // One that a drain has just moved is not available before `minReadySeconds`, so it costs nothing.
                let is_soaking = was.mover == Some(Mover::Drain) && !was.surge;
                taken.extend((stands(was) && !is_soaking && !stands(is) && is.should_run()).then_some(number));
            }
            self.forget_returned(after, job);
            self.check_budget(command, job, update, &taken).map_err(|what| format!("{}: {what}", job.key))?;
            check_placements(earlier, job).map_err(|what| format!("{}: {what}", job.key))?;
        }
        self.check_schedules(before, command, after)?;
        self.check_update(before, command, after)
    }

    fn note_warrants(&mut self, before: &State, after: &State) {
        let absent = Instance::default();
        for earlier in before.jobs.values() {
            let job = after.jobs.get(&earlier.id);
            for (number, was) in earlier.instances.iter().filter(|_| job.is_none_or(|job| job.modified == after.index))
            {
                let is = job.and_then(|job| job.instances.get(number)).unwrap_or(&absent);
                let id = |alloc: &Alloc| AllocId { job: earlier.id, instance: number, run: alloc.run };
                for old in was.live().filter(|old| old.is_sent()) {
                    let new = is.allocs.iter().find(|new| new.run == old.run);
                    self.warrants.stopped.extend(new.is_none_or(|new| new.stopping).then(|| id(old)));
                    self.warrants.given_up.extend(new.is_none_or(|new| new.phase == Phase::Lost).then(|| id(old)));
                }
                self.warrants.stopped.extend(is.live().filter(|new| new.stopping && new.run > was.runs).map(id));
                let surging = is.live().filter(|new| was.surge && new.run > was.runs && new.is_sent());
                self.warrants.surges.extend(surging.map(id));
            }
        }
    }

    /// One run for each launch time, and one at a time unless the policy allows more.
    fn check_schedules(&mut self, before: &State, command: &Command, after: &State) -> Result<(), &'static str> {
        let Some(job) = after.jobs.values().find(|job| job.spec.schedule.is_some()) else { return Ok(()) };
        let policy = job.spec.schedule.as_ref().unwrap().concurrency_policy;
        let is_live = |run: &Job| run.instances.iter().any(|(_, instance)| instance.live().next().is_some());
        let new = after.launched_by(job).find(|run| run.created == after.index);
        let is_due = before.jobs.get(&job.id).is_some_and(|earlier| {
            let is_busy = before.launched_by(earlier).any(|run| !run.deleting && (run.ending.is_none() || is_live(run)));
            let is_next = matches!(command, Command::Launch { job, due, .. } if *job == earlier.id && Some(*due) > earlier.last_launch);
            let is_barred = earlier.spec.suspend || earlier.deleting || is_busy && policy == ConcurrencyPolicy::Forbid;
is_next && !is_barred
        });
        match new {
            Some(run) if !self.launched.insert(run.id) => Err("a launch time has had two runs"),
            _ if new.is_some() != is_due => Err("a launch was lost, or was not due"),
            _ if policy != ConcurrencyPolicy::Allow
                && after.launched_by(job).filter(|run| is_live(run)).count() > 1 =>
            {
                Err("a schedule's runs overlap")
            }
            _ => Ok(()),
        }
    }

    fn forget_returned(&mut self, state: &State, job: &Job) {
        self.away.retain(|(id, number), taker| {
            let Some(instance) = job.instances.get(*number).filter(|_| *id == job.id) else { return true };
            let is_followed = |(key, back): &(Key, bool)| {
                let update = state.updates.get(key).filter(|update| update.rollback.is_some() == *back);
                update.is_some_and(|update| update.pass().in_flight.numbers().contains(*number))
            };
            // An update that takes an instance over from a drain also decides when to give up on it.
            let update = job.active_update.clone().zip(state.active_update(job));
            if let Some((key, update)) =
                update.filter(|(_, update)| update.pass().in_flight.numbers().contains(*number))
            {
                taker.get_or_insert((key, update.rollback.is_some()));
            }
            instance.should_run() && !stands(instance) && taker.as_ref().is_none_or(is_followed)
        });
    }

    fn check_budget(
        &mut self,
        command: &Command,
        job: &Job,
        update: Option<&Update>,
        taken: &[u32],
    ) -> Result<(), String> {
        let (taker, batch) = match (command, update) {
            _ if taken.is_empty() => return Ok(()),
            (Command::AdvanceUpdate { key, .. }, Some(update)) => {
                (Some((key.clone(), update.rollback.is_some())), update.strategy.batch_size)
            }
            (Command::AdvanceDrain { .. }, _) if job.spec.update.batch_size.is_zero() => (None, Count::Percent(10)),
            (Command::AdvanceDrain { .. }, _) => (None, job.spec.update.batch_size),
            // Crashes, lost nodes and a drain's deadline ask nobody.
            (Command::RecordReports { .. } | Command::SetNodeStatus { .. }, _) => return Ok(()),
            _ if clears_a_node(command) => return Ok(()),
            _ => return Err(format!("{taken:?} were taken away outside the budget")),
        };
        self.away.extend(taken.iter().map(|number| ((job.id, *number), taker.clone())));
        let (missing, budget) = match job.spec.disruption.max_unavailable {
            Some(limit) => {
                let missing = job.instances.iter().filter(|(_, one)| one.should_run() && !stands(one));
                (missing.count(), limit.of(job.size()) as usize)
            }
            None => (self.away.keys().filter(|(id, _)| *id == job.id).count(), window(batch, job)),
        };
        if missing > budget {
            Err(format!("taking {taken:?} leaves {missing} missing, of {budget} allowed"))
        } else {
            Ok(())
        }
    }

    fn check_update(&mut self, before: &State, command: &Command, after: &State) -> Result<(), String> {
        let Command::AdvanceUpdate { key, progress, .. } = command else { return Ok(()) };
        let Some((was, is)) = before.updates.get(key).zip(after.updates.get(key)) else { return Ok(()) };
        let Some(job) = is.job.and_then(|id| after.jobs.get(&id)) else { return Ok(()) };
        let relapsed = progress.verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Relapsed);
        self.relapsed.extend(relapsed.map(|(number, _)| (key.clone(), *number)));
        let flights = &is.pass().in_flight;
        let is_new = |number: &u32| !was.pass().in_flight.numbers().contains(*number);
        let has_begun =
            flights.numbers().iter().any(|number| is_new(&number) && !self.relapsed.contains(&(key.clone(), number)));
        let has_surged = |number: &u32| {
            let surge = |job: &Job| job.instances.get(*number).is_some_and(|instance| instance.surge);
            surge(job) && !before.jobs.get(&job.id).is_some_and(|earlier| surge(earlier))
        };
        let has_finished = was.end.is_none() && matches!(is.phase(), UpdatePhase::Succeeded | UpdatePhase::RolledBack);
        let mut kept = job
            .instances
            .iter()
            .filter(|(number, one)| one.want != Want::Removed && !is.pass().failed.contains(*number));
        let is_astray = |(_, instance): (u32, &Instance)| is.target().is_some_and(|target| instance.revision != target);
        let limit = is.strategy.max_failed_instances;
        match () {
            _ if has_finished && kept.any(is_astray) => Err(format!("{key} ended with instances on another revision")),
            _ if limit > 0 && is.phase() == UpdatePhase::Succeeded && is.forward.failed.len() >= limit.into() => {
                Err(format!("{key} succeeded at its failure limit"))
            }
            _ if flights.numbers().iter().filter(has_surged).count()
                > is.strategy.max_surge.of(job.size()) as usize =>
            {
                Err(format!("{key} began too many surges"))
            }
            _ if !has_begun => Ok(()),
            _ if was.is_held() => Err(format!("{key} began on an instance while paused")),
            _ if flights.len() > window(is.strategy.batch_size, job) => Err(format!("{key} has {flights:?} in flight")),
            _ => Ok(()),
        }
    }
}

/// What one command did to one instance.
struct Step<'a> {
    job: &'a Job,
    update: Option<&'a Update>,
    number: u32,
    was: &'a Instance,
    is: &'a Instance,
    command: &'a Command,
}

impl Step<'_> {
    fn check(&self) -> Result<(), &'static str> {
        let Self { job, was, is, .. } = self;
        let is_stopping = self.update.is_some_and(|update| {
            update.spec.action == Action::Stop
                && update.spec.instances.as_ref().is_none_or(|chosen| chosen.0.contains(self.number))
        });
        let is_ordered = match is.want {
            Want::Run => true,
            Want::Stopped => is_stopping || matches!(self.command, Command::ExpireJob { .. }),
            Want::Suspended => job.spec.suspend,
            Want::Removed => job.deleting || job.spec.kind.is_per_node() || self.number >= job.spec.replicas,
        };
        // After a recovery, a job whose Secret is missing has instances before it has a revision.
        let is_rolled = matches!(self.command, Command::AdvanceUpdate { .. }) || job.definition(was.revision).is_none();
        let in_contact = |alloc: &Alloc| alloc.is_sent() && alloc.contact == Contact::Heard;
        let mut dropped = was.live().filter(|old| in_contact(old) && is.live().all(|new| new.run != old.run));
        let is_told = matches!(self.command, Command::RecordReports { .. } | Command::DeregisterNode { .. });
        let is_reserved = |instance: &Instance| instance.live().any(|alloc| alloc.phase == Phase::Reserved);
        let is_needless = |old: &Alloc| {
            let new = is.allocs.iter().find(|new| new.run == old.run && new.stopping);
            let was_fine =
                |new: &Alloc| new.revision == is.revision && new.unwanted.is_none() && new.contact != Contact::Overdue;
            new.is_some_and(was_fine) && !was.live().any(|other| other.run != old.run && other.is_active())
        };
        let must_stay = is.should_run() && !clears_a_node(self.command);
        // A deleted node's number goes to another node.
        let is_same_work = was.home.is_some();
        Err(match () {
            _ if must_stay && was.live().filter(|old| old.is_active()).any(is_needless) => {
                "lost a run that met its goal"
            }
            _ if is.want != was.want && !is_ordered => "was stopped without an order",
            _ if is.revision != was.revision && was.want != Want::Removed && !is_rolled => "changed outside an update",
            _ if is.runs < was.runs => "went back in its run numbers",
            _ if is_same_work
                && was.result == Some(RunResult::Complete)
                && (is.result != was.result || is.runs > was.runs) =>
            {
                "had completed, and runs again"
            }
            _ if is.result.is_some() && is_reserved(is) => "has ended for good, and holds room",
            _ if !is_told && dropped.next().is_some() => "gave up room that a task may still use",
            _ => return Ok(()),
        })
    }
}
