use super::{conditions, counted};
use crate::{
    api::{MAX_LISTED, UpdatePhase, UpdateStatus, format_ranges},
    rollout::update_wait,
    state::{Pass, State, Update, UpdateFailure},
};

const MAX_RANGES: usize = 50;

pub fn update_status(state: &State, update: &Update) -> UpdateStatus {
    let generation = update.origin.as_ref().map_or(0, |origin| origin.generation);
    let (phase, pass, message) = (update.phase(), update.pass(), describe(state, update));
    let job = update.job.and_then(|id| state.jobs.get(&id));
    let passes = || std::iter::once(&update.forward).chain(update.rollback.iter().map(|rollback| &rollback.pass));
    let failed = &update.forward.failed | &pass.failed;
    UpdateStatus {
        observed_generation: generation,
        phase,
        from_revision: update.from_revision,
        to_revision: update.to_revision,
        rollback_revision: update.rollback.as_ref().map(|rollback| rollback.revision),
        total: update.end.as_ref().map(|end| end.total).or_else(|| Some(update.scope(job?).len() as u32)).unwrap_or(0),
        done: pass.done.len() as u32,
        failed: failed.len() as u32,
        in_flight: pass.in_flight.len() as u32,
        done_instances: format_ranges(&pass.done, MAX_RANGES),
        failed_instances: format_ranges(&failed, MAX_RANGES),
        in_flight_instances: format_ranges(pass.in_flight.numbers(), MAX_RANGES),
        failures: passes().flat_map(|pass| &pass.failures).take(MAX_LISTED).cloned().collect(),
        pauses_reached: update.pauses_before(update.step + u32::from(update.pause_began.is_some())),
        at_pause: update.end.is_none() && update.pause().is_some(),
        start_time: update.started_at.map(|time| time.to_string()),
        completion_time: update.end.as_ref().map(|end| end.at.to_string()),
        conditions: conditions_in(phase, generation, &message),
        message,
    }
}

pub fn unreadable_update(generation: i64, message: &str) -> UpdateStatus {
    let (phase, conditions) = (UpdatePhase::Failed, conditions_in(UpdatePhase::Failed, generation, message));
    UpdateStatus {
        observed_generation: generation,
        phase,
        message: message.into(),
        conditions,
        ..UpdateStatus::default()
    }
}

fn conditions_in(phase: UpdatePhase, generation: i64, message: &str) -> Vec<crate::api::Condition> {
    let succeeded = phase == UpdatePhase::Succeeded;
    let failed = phase.has_ended() && !succeeded;
    let holding = [
        ("Ready", succeeded),
        ("Reconciling", !phase.has_ended()),
        ("Stalled", failed),
        ("Complete", succeeded),
        ("Failed", failed),
    ];
    conditions(generation, &format!("{phase:?}"), message, &holding)
}

/// What the update waits for, or how it ended.
pub(super) fn describe(state: &State, update: &Update) -> String {
    let job = update.job.and_then(|id| state.jobs.get(&id));
    let cause = match &update.failure {
        Some(UpdateFailure::Instances) => failures(&update.forward),
        Some(other) => other.to_string(),
        None => String::new(),
    };
    let Some(end) = &update.end else {
        let Some(job) = job.filter(|_| update.started_at.is_some()) else {
            let active = job.and_then(|job| job.active_update.as_ref());
            return format!("waiting for {}", active.map_or("its turn", |key| &key.name));
        };
        let wait = update_wait(state, job, update, state.now)
            .map_or("beginning on the next instances".into(), |wait| wait.to_string());
        return match &update.rollback {
            Some(rollback) => format!("rolling back to revision {} because {cause}; {wait}", rollback.revision),
            None => wait,
        };
    };
    match (end.phase, &update.rollback, &end.abort) {
        (_, _, Some(abort)) => abort.to_string(),
        (UpdatePhase::Succeeded, ..) if update.forward.failed.is_empty() => String::new(),
        (UpdatePhase::Succeeded, ..) => {
            format!("succeeded within its failure limit, but {}", failures(&update.forward))
        }
        (UpdatePhase::RolledBack, Some(rollback), _) => {
            format!("rolled back to revision {} because {cause}", rollback.revision)
        }
        (_, Some(rollback), _) => {
            let second = if rollback.pass.failed.is_empty() {
                UpdateFailure::Blocked.to_string()
            } else {
                failures(&rollback.pass)
            };
            format!(
                "failed because {cause}; the rollback to revision {} failed too, because {second}",
                rollback.revision
            )
        }
        _ if update.target().is_some() && update.started_at.is_some() && update.strategy.rollback_on_failure => {
            format!("failed because {cause}; there is no good revision to return to")
        }
        _ => format!("failed because {cause}"),
    }
}

fn failures(pass: &Pass) -> String {
    let first = pass.failures.first().map(|first| format!(" (instance {}: {})", first.instance, first.message));
    format!("{} failed{}", counted(pass.failed.len() as u32, "instance"), first.unwrap_or_default())
}
