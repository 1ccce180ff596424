//! The servers that agents talk to. Each applies the log at its own pace and gives orders from its own copy of the state.
//! The orders are the real `Cursor`'s; the steps around it follow `server::session`, without the waiting.

use std::collections::VecDeque;

use windlass::{
    api::Report,
    protocol::{ServerMessage, Stamp, Welcome},
    server::{Cursor, stamp},
    state::{Changes, Command, SessionId, State},
};

use crate::world::{World, snapshot_of};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Well,
    /// It serves its agents, and applies nothing.
    Lagging,
    /// It does nothing, and then goes on with what it had been sent.
    Frozen,
}

#[derive(Default)]
pub struct Server {
    pub state: State,
    pub health: Health,
}

impl Server {
    pub fn lag(&self, world: &World) -> usize {
        (world.state.index - self.state.index) as usize
    }

    pub fn apply(&mut self, world: &World, count: usize) -> Changes {
        let mut changes = Changes::default();
        for entry in &world.log[world.log.len() - self.lag(world)..][..count] {
            drop(self.state.apply(self.state.index + 1, entry, &mut changes).unwrap());
        }
        changes
    }

    pub fn check_against(&self, leader: &State) {
        assert!(snapshot_of(&self.state) == snapshot_of(leader), "a replica of the same log has another state");
    }
}

/// A request on its way to the leader, or the index that the leader answered with.
pub enum Errand {
    Register(Box<Command>),
    Registered(u64),
    Record(SessionId, Vec<Report>),
    Recorded(u64),
}

/// Like TCP, it keeps its messages in order, and may lose the last ones. Each end finds out on its own that it broke.
#[derive(Default)]
pub struct Connection {
    pub node: String,
    pub server: usize,
    pub up: VecDeque<Errand>,
    pub down: VecDeque<ServerMessage>,
    /// The server has hung up.
    pub is_closed: bool,
    pub session: Option<SessionId>,
    pub errand: Option<Errand>,
    cursor: Cursor,
    is_woken: bool,
}

impl Connection {
    pub fn new(node: &str, server: usize) -> Self {
        Self { node: node.into(), server, ..Self::default() }
    }

    pub fn note(&mut self, changes: &Changes) {
        let concerns = |session: SessionId| changes.any_node().any(|node| node == session.node);
        self.is_woken |= self.session.is_some_and(|session| changes.everything || concerns(session));
    }

    /// Whether the leader has yet to hear of something in it.
    pub fn has_news(&self) -> bool {
        matches!(self.errand, Some(Errand::Register(_) | Errand::Record(..))) || !self.is_closed && !self.up.is_empty()
    }

    /// The server's turn. Returns whether it did anything.
    pub fn serve(&mut self, state: &State) -> bool {
        let outcome = match self.errand {
            _ if self.is_closed => return false,
            Some(Errand::Registered(index)) if index <= state.index => self.welcome(state, index),
            Some(Errand::Recorded(index)) if index <= state.index => self.confirm(state, index),
            None if !self.up.is_empty() => self.up.pop_front().map(|request| self.errand = Some(request)),
            _ if self.is_woken => self.send_orders(state, false),
            _ => return false,
        };
        self.is_closed = outcome.is_none();
        true
    }

    fn welcome(&mut self, state: &State, began: u64) -> Option<()> {
        self.errand = None;
        self.session = Some(SessionId { node: state.node_named(&self.node)?.id, began });
        self.down.push_back(ServerMessage::Welcome(Welcome {
            cluster: "simulated".into(),
            stamp: stamp(state),
            ttl_millis: 0,
            servers: Vec::new(),
            wants_inventory: false,
        }));
        self.send_orders(state, true)
    }

    fn confirm(&mut self, state: &State, index: u64) -> Option<()> {
        self.errand = None;
        state.node_in(self.session?)?;
        self.down.push_back(ServerMessage::Recorded(Stamp { epoch: state.epoch, index }));
        Some(())
    }

    fn send_orders(&mut self, state: &State, even_if_none: bool) -> Option<()> {
        self.is_woken = false;
        let messages = self.cursor.advance(state, state.node_in(self.session?)?, |_, _, _| Default::default());
        if even_if_none || !messages[0].start.is_empty() || !messages[0].stop.is_empty() {
            self.down.extend(messages.into_iter().map(ServerMessage::Orders));
        }
        Some(())
    }
}
