//! The loops that act on what has changed or fallen due.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{Leader, decide::Agenda, now};
use crate::{
    raft::{Pending, ProposeError},
    state::Command,
};

/// Alarms are by the wall clock, which may jump while the leader sleeps.
const LONGEST_SLEEP_MILLIS: u64 = 5000;
const AUDIT_PERIOD: Duration = Duration::from_hours(1);

impl Leader {
    pub(super) async fn tend(self: Arc<Self>) -> Result<!, ProposeError> {
        let mut agenda = Agenda::new(now());
        let mut feed = self.raft.subscribe();
        let mut nap = Duration::ZERO;
        loop {
            if let Ok((state, changes)) = timeout(nap, feed.next()).await {
                agenda.note(&state, &changes);
            }
            let mass_silence = self.liveness.lock().is_mass_silence();
            let commands = agenda.decide(&self.raft.state(), now(), mass_silence);
            let until_alarm = agenda.next_alarm().map_or(u64::MAX, |alarm| alarm.millis_since(now()));
            nap = Duration::from_millis(if commands.is_empty() { until_alarm.min(LONGEST_SLEEP_MILLIS) } else { 0 });
            let mut in_flight = Vec::new();
            for command in commands {
                in_flight.push(self.term.submit(command).await);
            }
            for submitted in in_flight {
                self.see_through(submitted).await?;
            }
        }
    }

    pub(super) async fn watch_heartbeats(self: Arc<Self>) -> Result<!, ProposeError> {
        loop {
            let command = self.liveness.lock().check(&self.raft.state(), self.uptime());
            if let Some(command) = command {
                self.see_through(self.term.submit(command).await).await?;
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Summaries are kept by `apply`, so a difference is a bug. It is repaired all the same.
    pub(super) async fn audit(self: Arc<Self>) -> Result<!, ProposeError> {
        loop {
            sleep(AUDIT_PERIOD).await;
            let state = self.raft.state();
            let find = move || state.jobs.values().find(|job| job.recount() != job.tally).map(|job| job.key.clone());
            if let Ok(Some(job)) = tokio::task::spawn_blocking(find).await {
                tracing::error!(%job, "a summary differs from a recount; repairing it");
                self.see_through(self.term.submit(Command::RecomputeSummaries {}).await).await?;
            }
        }
    }

    /// Fails only if the term is over. A command that is rejected or cannot be proposed is decided anew later.
    pub(super) async fn see_through(&self, submitted: Result<Pending, ProposeError>) -> Result<(), ProposeError> {
        match async { submitted?.await }.await {
            Ok(_) => Ok(()),
            Err(over @ (ProposeError::Ended | ProposeError::Timeout)) => Err(over),
            Err(cause) => {
                tracing::warn!(%cause, "cannot propose a command");
                sleep(Duration::from_secs(1)).await;
                Ok(())
            }
        }
    }
}
