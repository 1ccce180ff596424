use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Leader, decide::Broker, now};
use crate::{
    raft::ProposeError,
    scheduler::Scheduler,
    state::{Changes, Command},
};

/// Plans are gathered into a log entry until it has this many placements, or this many plans.
const ENTRY_PLACEMENTS: usize = 10_000;
const ENTRY_PLANS: usize = 512;
/// After this many entries the scheduler reads the state again, and so sees evaluations that have come since.
const ENTRIES_PER_ROUND: usize = 4;
/// On a busy machine it does so sooner.
const LONGEST_ROUND: Duration = Duration::from_millis(40);

impl Leader {
    /// Works in rounds. A round plans from one state, and makes each entry while the one before commits.
    pub(super) async fn schedule(self: Arc<Self>) -> Result<!, ProposeError> {
        let (mut broker, mut scheduler) = (Broker::default(), Scheduler::new(fastrand::u64(..)));
        let mut feed = self.raft.subscribe();
        // The scheduler's books are brought up to date only when it has work.
        let mut unseen = Changes::default();
        let mut news = feed.next().await;
        loop {
            let (state, changes) = news;
            broker.note(&state, &changes);
            broker.settle(&state);
            unseen.merge(&Changes {
                everything: changes.everything,
                nodes: changes.nodes,
                loads: changes.loads,
                ..Changes::default()
            });
            if broker.is_empty() {
                drop(state);
                news = feed.next().await;
                continue;
            }
            scheduler.refresh(&state, &std::mem::take(&mut unseen));
            let (began, mut in_flight) = (Instant::now(), Vec::new());
            while in_flight.len() < ENTRIES_PER_ROUND && !broker.is_empty() {
                let (mut plans, mut size) = (Vec::new(), 0);
                while size < ENTRY_PLACEMENTS
                    && plans.len() < ENTRY_PLANS
                    && let Some(job) = broker.take()
                {
                    let plan = scheduler.plan(&state, job, now());
                    size += plan.size();
                    plans.push(plan);
                    tokio::task::consume_budget().await;
                }
                in_flight.push(self.term.submit(Command::ApplyPlans { plans }).await);
                tokio::task::yield_now().await;
                if began.elapsed() > LONGEST_ROUND {
                    break;
                }
            }
            for submitted in in_flight {
                self.see_through(submitted).await?;
            }
            news = feed.try_next().unwrap_or((state, Changes::default()));
        }
    }
}
