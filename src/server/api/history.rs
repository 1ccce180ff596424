//! The snapshots that a further page or a watch can start from. Only those that a caller has been told of are kept, so
//! a read API that nobody uses costs no memory.

use std::{collections::VecDeque, fmt, sync::Arc, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::reply::Failure;
use crate::{server::Error, state::State};

/// Since its last use.
const KEPT_FOR: Duration = Duration::from_mins(2);
const MAX_STATES: usize = 32;
const MAX_PINS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub epoch: u64,
    pub index: u64,
}

impl Version {
    pub fn of(state: &State) -> Self {
        Self { epoch: state.epoch, index: state.index }
    }

    /// A version with a position, which is from the middle of a change, has expired as soon as it is given out.
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let numbers: Result<Vec<u64>, _> = text.split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[epoch, index]) => Ok(Self { epoch, index }),
            Ok([_, _, _]) => Err(expired(text)),
            _ => Err(Failure::bad(format!("{text:?} is not a resourceVersion of this API"))),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.epoch, self.index)
    }
}

fn expired(version: impl fmt::Display) -> Failure {
    Failure::new(StatusCode::GONE, format!("too old resource version: {version} is no longer kept; list again"))
}

struct Pin {
    version: Version,
    /// If `state` is later than `version`: the request to which the two look the same.
    only_for: Option<String>,
    state: Arc<State>,
    used: Instant,
}

/// The least recently used comes first.
#[derive(Default)]
pub struct History(Mutex<VecDeque<Pin>>);

impl History {
    pub fn keep(&self, state: &Arc<State>) {
        self.keep_as(Version::of(state), None, state);
    }

    pub fn keep_as(&self, version: Version, only_for: Option<&str>, state: &Arc<State>) {
        let mut pins = self.0.lock();
        pins.retain(|pin| (pin.version, pin.only_for.as_deref()) != (version, only_for));
        pins.push_back(Pin { version, only_for: only_for.map(Into::into), state: state.clone(), used: Instant::now() });
        let mut states = std::collections::BTreeSet::new();
        let fitting = pins.iter().rev().take(MAX_PINS).take_while(|pin| {
            states.insert(pin.state.index);
            states.len() <= MAX_STATES
        });
        let surplus = pins.len() - fitting.count();
        let dropped: Vec<_> = pins.drain(..surplus).collect();
        // Freeing a state can take long, so the lock goes first.
        drop(pins);
        drop(dropped);
    }

    pub fn find(&self, version: Version, request: Option<&str>, present: Arc<State>) -> Result<Arc<State>, Failure> {
        if Version::of(&present) == version {
            return Ok(present);
        }
        let serves =
            |pin: &&Pin| pin.version == version && (pin.only_for.is_none() || pin.only_for.as_deref() == request);
        self.0.lock().iter().rev().find(serves).map(|pin| pin.state.clone()).ok_or_else(|| expired(version))
    }

    pub async fn expire(&self) -> Error {
        loop {
            tokio::time::sleep(KEPT_FOR / 4).await;
            let mut pins = self.0.lock();
            let stale = pins.partition_point(|pin| pin.used.elapsed() > KEPT_FOR);
            let dropped: Vec<_> = pins.drain(..stale).collect();
            drop(pins);
            drop(dropped);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[allow(clippy::field_reassign_with_default, reason = "a State has private fields")]
    fn only_the_last_used_states_are_kept() {
        let at = |index| {
            let mut state = State::default();
            state.index = index;
            Arc::new(state)
        };
        let history = History::default();
        let find =
            |index, request| history.find(Version { epoch: 0, index }, request, at(999)).map(|state| state.index);
        (1..=MAX_STATES as u64).chain([1, 100]).for_each(|index| history.keep(&at(index)));
        assert_eq!([1, 2, 3, 999].map(|index| find(index, None).ok()), [Some(1), None, Some(3), Some(999)]);
        history.keep_as(Version { epoch: 0, index: 2 }, Some("a"), &at(100));
        assert_eq!([Some("a"), Some("b"), None].map(|request| find(2, request).ok()), [Some(100), None, None]);
        assert_eq!(find(2, None).unwrap_err().status()["code"], 410);
    }
}
