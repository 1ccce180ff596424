//! One agent's connection: its registration, heartbeats and reports go to the leader, and its orders come from this
//! server's own copy of the state.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Fuse, FusedFuture},
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Error,
    batch::Batcher,
    briefing::Briefing,
    directory::Directory,
    inventory,
    orders::{Cursor, stamp},
    strangers::Stranger,
    switchboard::Switchboard,
    wakers::Wakers,
};
use crate::{
    api::{NodeFacts, Report, Trouble},
    leader::{Denied, Request, ask, decide::heartbeat_ttl},
    protocol::{
        AgentMessage, Hello, MAX_MESSAGE_BYTES, MAX_TOKEN_REQUESTS, NoGrant, Packet, Refusal, ServerMessage, Stamp,
        TokenAnswer, TokenRequest, VERSION, Welcome, Wire,
    },
    raft::Raft,
    state::{Node, NodeId, Rejection, SessionId, State, Time},
    tls::{Peer, Secrets, ServerStream, within},
};

/// For one message to be sent, and for this server to catch up with the leader.
const PATIENCE: Duration = Duration::from_secs(20);
const REPORTS_PER_WRITE: usize = 10_000;
/// Heartbeats are in no hurry, and waking up for each would be most of an idle server's work.
const BEAT_BATCHES_PER_TTL: u64 = 100;
const MAX_CAUSE_BYTES: usize = 512;
const MAX_FACTS_BYTES: usize = 64 << 10;
/// Until the node is registered, since its certificate may have been revoked.
const MAX_HELLO_BYTES: usize = 256 << 10;

pub struct Sessions {
    raft: Raft,
    secrets: Secrets,
    pub data_dir: PathBuf,
    min_ttl_millis: u64,
    wakers: Arc<Wakers>,
    directory: Arc<Directory>,
    pub switchboard: Arc<Switchboard>,
    heartbeats: Batcher<NodeId>,
    reports: Batcher<(SessionId, Vec<Report>)>,
}

#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error(transparent)]
    Broken(#[from] io::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

pub fn refusal(name: &str, denied: Denied) -> Refusal {
    match denied {
        Denied::Rejected(Rejection::NameInUse) => Refusal::NameTaken(name.into()),
        Denied::Rejected(Rejection::Revoked) => Refusal::Revoked(name.into()),
        Denied::Rejected(Rejection::Cloned) => Refusal::Cloned(name.into()),
        other => Refusal::Unavailable(other.to_string()),
    }
}

fn unavailable(cause: &str) -> Ending {
    Refusal::Unavailable(cause.into()).into()
}

impl Sessions {
    pub fn start(
        raft: &Raft,
        secrets: &Secrets,
        data_dir: &Path,
        min_ttl_millis: u64,
        wakers: Arc<Wakers>,
        tasks: &mut JoinSet<Error>,
    ) -> Arc<Self> {
        let asker = |raft: Raft| {
            move |request| {
                let raft = raft.clone();
                async move { ask(&raft, request).await.map(|response| response.index) }
            }
        };
        let (ask_heartbeats, ask_reports, own) = (asker(raft.clone()), asker(raft.clone()), raft.clone());
        let (heartbeats, send_heartbeats) =
            Batcher::new(usize::MAX, Duration::from_millis(min_ttl_millis / BEAT_BATCHES_PER_TTL), move |nodes| {
                ask_heartbeats(Request::Heartbeats(nodes))
            });
        let (reports, send_reports) = Batcher::new(REPORTS_PER_WRITE, Duration::ZERO, move |reports| {
            ask_reports(Request::Reports { seen: own.state().index, reports })
        });
        tasks.spawn(send_heartbeats.then(|()| std::future::pending()));
        tasks.spawn(send_reports.then(|()| std::future::pending()));
        Arc::new(Self {
            raft: raft.clone(),
            secrets: secrets.clone(),
            data_dir: data_dir.into(),
            min_ttl_millis,
            wakers,
            directory: Directory::start(raft, tasks),
            switchboard: Arc::default(),
            heartbeats,
            reports,
        })
    }

    pub async fn serve(&self, peer: Peer, stream: ServerStream, stranger: Stranger) {
        let mut session = Session {
            shared: self,
            wire: Wire::new(stream, MAX_HELLO_BYTES),
            peer,
            cursor: Cursor::default(),
            briefing: Briefing::default(),
            tokens_as_of: None,
        };
        let Err(ending) = session.run(stranger).await;
        match &ending {
            Ending::Broken(_) | Ending::Refused(Refusal::Unavailable(_)) => {
                tracing::debug!(node = session.peer.name, %ending, "a session ended")
            }
            Ending::Refused(_) => tracing::warn!(node = session.peer.name, %ending, "refused an agent"),
        }
        if let Ending::Refused(refusal) = ending {
            _ = session.send(ServerMessage::Refused(refusal)).await;
        }
    }

    /// An order must never come from a state that is older than what the agent has been told.
    async fn caught_up(&self, index: u64) -> Result<Arc<State>, Ending> {
        timeout(PATIENCE, self.raft.wait_for(index)).await.map_err(|_| unavailable("it lags behind the leader"))
    }
}

struct Session<'a> {
    shared: &'a Sessions,
    wire: Wire<ServerStream>,
    peer: Peer,
    cursor: Cursor,
    briefing: Briefing,
    /// When the node's phase had last changed, as its agent first asked about a token.
    tokens_as_of: Option<Time>,
}

/// What an agent has in flight with the leader.
type Asked<'a> = Fuse<BoxFuture<'a, Result<u64, Denied>>>;

impl<'a> Session<'a> {
    async fn run(&mut self, stranger: Stranger) -> Result<!, Ending> {
        let shared = self.shared;
        let (session @ SessionId { node, .. }, mut ttl_millis) = Box::pin(self.welcome(stranger)).await?;
        let waker = shared.wakers.enlist(node);
        self.send_orders(session, true).await?;
        let (mut beat, mut reports): (Asked<'a>, Asked<'a>) = (Fuse::terminated(), Fuse::terminated());
        let mut tokens: Fuse<BoxFuture<'a, Vec<TokenAnswer>>> = Fuse::terminated();
        let (tunnels, mut packets) = shared.switchboard.connect(node);
        let (mut heard, mut retry_at) = (Instant::now(), None);
        loop {
            let silence_ends = heard + Duration::from_millis(ttl_millis) + PATIENCE;
            retry_at =
                self.cursor.is_withholding().then(|| retry_at.unwrap_or(Instant::now() + Duration::from_secs(1)));
            let alarm = retry_at.unwrap_or(silence_ends);
            tokio::select! {
                () = waker.notified() => match Wakers::is_enlisted(&waker) {
                    true => self.send_orders(session, false).await?,
                    false => return Err(unavailable("the node has begun another session")),
                },
                message = self.wire.receive() => {
                    heard = Instant::now();
                    match message? {
                        AgentMessage::Heartbeat if beat.is_terminated() => beat = shared.heartbeats.submit(node, 1).boxed().fuse(),
                        AgentMessage::Heartbeat => {}
                        AgentMessage::Tunnel(packet) if !matches!(packet, Packet::Open(..)) => drop(tunnels.take_in(packet)),
                        AgentMessage::Reports(list) if reports.is_terminated() => {
                            self.cursor.repeat_failed_starts(&list);
                            reports = record(shared, session, list).boxed().fuse();
                        }
                        AgentMessage::Tokens(requests) if tokens.is_terminated() && requests.len() <= MAX_TOKEN_REQUESTS => {
                            let since = shared.raft.state().nodes.get(&node).map(|node| node.machine.phase_since);
                            self.tokens_as_of = self.tokens_as_of.or(since);
                            tokens = ask_for_tokens(shared, node, requests).boxed().fuse();
                        }
                        _ => return Err(io::Error::other("the agent spoke out of turn").into()),
                    }
                }
                Some(packet) = packets.recv() => self.send(ServerMessage::Tunnel(packet)).await?,
                Some(news) = self.briefing.next() => self.send(ServerMessage::News(news)).await?,
                answers = &mut tokens => self.send(ServerMessage::Tokens(answers)).await?,
                // Only an answer from the leader counts, so that an agent leaves a server that is cut off.
                answer = &mut beat => {
                    answer.map_err(|denied| refusal(&self.peer.name, denied))?;
                    ttl_millis = heartbeat_ttl(&shared.raft.state(), node, shared.min_ttl_millis);
                    self.send(ServerMessage::Alive { ttl_millis }).await?;
                }
                answer = &mut reports => {
                    let index = answer.map_err(|denied| refusal(&self.peer.name, denied))?;
                    let epoch = shared.caught_up(index).await.and_then(|state| node_in(&state, session).map(|_| state.epoch))?;
                    self.send(ServerMessage::Recorded(Stamp { epoch, index })).await?;
                }
                () = sleep_until(alarm) => match retry_at.take().is_some() && Instant::now() < silence_ends {
                    true => self.send_orders(session, false).await?,
                    false => return Err(io::Error::other("the agent has gone silent").into()),
                },
            }
        }
    }

    async fn welcome(&mut self, stranger: Stranger) -> Result<(SessionId, u64), Ending> {
        let shared = self.shared;
        let AgentMessage::Hello(hello) = within(PATIENCE, self.wire.receive()).await? else {
            return Err(io::Error::other("the agent did not begin with Hello").into());
        };
        let Hello { version, incarnation, previous_incarnation, facts, seen, .. } = *hello;
        if version > VERSION {
            return Err(Refusal::Version { agent: version, server: VERSION }.into());
        }
        check_facts(&facts)?;
        let (name, key) = (self.peer.name.clone(), self.peer.key.to_string());
        let request =
            Request::Register { name: name.clone(), key, incarnation, previous_incarnation, facts: Box::new(facts) };
        let registered = ask(&shared.raft, request).await.map_err(|denied| refusal(&name, denied))?;
        drop(stranger);
        self.wire.set_limit(MAX_MESSAGE_BYTES);
        let state = shared.caught_up(registered.index).await?;
        if stamp(&state) < seen {
            return Err(unavailable("its state is older than what this agent has seen"));
        }
        let node = state.node_named(&name).ok_or_else(|| unavailable("the node has just been removed"))?.id;
        let ttl_millis = heartbeat_ttl(&state, node, shared.min_ttl_millis);
        let servers = shared.raft.members().into_iter().map(|member| member.address).collect();
        let wants_inventory = state.lacks_inventory(&state.nodes[&node]);
        let welcome = Welcome {
            cluster: shared.secrets.cluster().into(),
            stamp: stamp(&state),
            ttl_millis,
            servers,
            wants_inventory,
        };
        drop(state);
        self.send(ServerMessage::Welcome(welcome)).await?;
        if wants_inventory {
            let mut reports = loop {
                match within(PATIENCE, self.wire.receive()).await? {
                    AgentMessage::Running(running) => {
                        let adopted = inventory::adopt(&shared.raft, &shared.secrets, node, &name, running).await;
                        adopted.map_err(|denied| refusal(&name, denied))?;
                    }
                    AgentMessage::Inventory(reports) => break reports,
                    _ => return Err(io::Error::other("the agent sent no inventory").into()),
                }
            };
            shorten_causes(&mut reports);
            let taken = inventory::close(&shared.raft, node, reports).await;
            shared.caught_up(taken.map_err(|denied| refusal(&name, denied))?).await?;
        }
        Ok((SessionId { node, began: registered.index }, ttl_millis))
    }

    async fn send_orders(&mut self, session: SessionId, mut even_if_none: bool) -> Result<(), Ending> {
        let mut messages = {
            let state = self.shared.raft.state();
            let node = node_in(&state, session)?;
            // In its next session the agent asks about each token again.
            if self.tokens_as_of.is_some_and(|since| since != node.machine.phase_since) {
                return Err(unavailable("the node was Down, which ends its Vault tokens"));
            }
            self.briefing.prune(node);
            self.cursor.advance(&state, node, |job, revision, config| {
                inventory::seal(&self.shared.secrets, &self.peer.name, job, revision, config)
            })
        };
        self.cursor.add_secrets(&self.shared.raft, &mut messages).await;
        for orders in messages {
            self.briefing.follow(&orders.start, &self.shared.raft, &self.shared.directory);
            if std::mem::take(&mut even_if_none) || !orders.start.is_empty() || !orders.stop.is_empty() {
                self.send(ServerMessage::Orders(orders)).await?;
            }
        }
        Ok(())
    }

    async fn send(&mut self, message: ServerMessage) -> io::Result<()> {
        within(PATIENCE, self.wire.send(&message)).await
    }
}

/// Whether the node was revoked, or replaced by a clone, is settled when it dials again.
fn node_in(state: &State, session: SessionId) -> Result<&Node, Ending> {
    state.node_in(session).ok_or_else(|| unavailable("the node was removed, or has begun another session"))
}

fn shorten_causes(reports: &mut [Report]) {
    let shorten = |text: &mut String| text.truncate(text.floor_char_boundary(MAX_CAUSE_BYTES));
    for cause in reports.iter_mut().filter_map(|report| report.cause.as_mut()) {
        shorten(&mut cause.task);
        if let Trouble::ProbeFailed(text)
        | Trouble::StartFailed(text)
        | Trouble::Waiting(text)
        | Trouble::Outdated(text) = &mut cause.trouble
        {
            shorten(text);
        }
    }
}

async fn record(shared: &Sessions, session: SessionId, mut reports: Vec<Report>) -> Result<u64, Denied> {
    shorten_causes(&mut reports);
    loop {
        let rest = reports.split_off(reports.len().min(REPORTS_PER_WRITE));
        let weight = reports.len();
        let index = shared.reports.submit((session, std::mem::replace(&mut reports, rest)), weight).await?;
        if reports.is_empty() {
            return Ok(index);
        }
    }
}

async fn ask_for_tokens(shared: &Sessions, node: NodeId, requests: Vec<TokenRequest>) -> Vec<TokenAnswer> {
    let count = requests.len();
    match ask(&shared.raft, Request::Tokens { node, requests }).await {
        Ok(response) => response.tokens,
        Err(denied) => vec![Err(NoGrant::Unavailable(denied.to_string())); count],
    }
}

fn check_facts(facts: &NodeFacts) -> Result<(), Refusal> {
    if rmp_serde::to_vec(facts).is_ok_and(|bytes| bytes.len() > MAX_FACTS_BYTES) {
        return Err(Refusal::Invalid(format!("its labels, taints and volumes take more than {MAX_FACTS_BYTES} bytes")));
    }
    let fault = facts.labels.iter().find_map(|(key, value)| match () {
        _ if key.starts_with(crate::api::RESTRICTED_LABEL_PREFIX) => {
            Some(format!("only an operator or a token may set the label {key}"))
        }
        _ if !crate::api::is_valid_label(key, value) => Some(format!("{key}={value} is not a valid Kubernetes label")),
        _ => None,
    });
    fault.map_or(Ok(()), |fault| Err(Refusal::Invalid(fault)))
}
