//! The leader's decisions, as functions of the state and the time. Tests and simulations drive them with no sockets.

mod agenda;
mod broker;
mod jobs;
mod liveness;
mod nodes;

pub use agenda::{Agenda, Subject};
pub use broker::Broker;
pub use liveness::{Liveness, heartbeat_ttl};

use crate::state::{Command, KEEP_DOWN_SECONDS, KEEP_ENDED_SECONDS, State, Time};

/// What to propose about one subject, and when to look at it again if nothing changes before.
#[derive(Debug, Default)]
pub struct Decision {
    pub commands: Vec<Command>,
    pub wake_at: Option<Time>,
}

impl Decision {
    fn wake_by(&mut self, time: Option<Time>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }

    /// Whether `time` has come. If not, the subject is looked at again then.
    fn is_due(&mut self, time: Option<Time>, now: Time) -> bool {
        self.wake_by(time.filter(|time| *time > now));
        time.is_some_and(|time| time <= now)
    }
}

fn collect_garbage(state: &State, now: Time) -> Decision {
    let index_before = |seconds: u32| state.index_at(Time(now.0 - i64::from(seconds) * 1000));
    let (ended_by, down_by) = (index_before(KEEP_ENDED_SECONDS), index_before(KEEP_DOWN_SECONDS));
    let command = state.has_garbage(ended_by, down_by).then_some(Command::CollectGarbage { ended_by, down_by });
    Decision { commands: command.into_iter().collect(), wake_at: Some(now.plus_seconds(300)) }
}
