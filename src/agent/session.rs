//! The agent's connection to the servers: join, dial, heartbeats, orders in and reports out.

use std::{io, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::DuplexStream,
    sync::{Notify, Semaphore, mpsc, oneshot},
    time::{Instant, sleep, sleep_until},
};

use super::{
    Error, Settings,
    ledger::{Distrust, Ledger, Position},
    memory::Memory,
};
use crate::{
    api::{AllocId, NodeFacts, Report},
    protocol::{
        AgentMessage, Call, Hello, Inventory, Launch, MAX_TOKEN_REQUESTS, News, Refusal, ServerMessage, TokenAnswer,
        TokenRequest, Tunnels, VERSION, Welcome, Wire,
    },
    tls::{self, ClientStream, NodeIdentity, within},
};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// For a welcome or a receipt, each of which waits for a write to the log.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Simulated nodes take turns, so that their handshakes do not all run out of time together.
static HANDSHAKES: Semaphore = Semaphore::const_new(128);

pub type TokenCall = (TokenRequest, oneshot::Sender<TokenAnswer>);

/// Carries out orders: a real node or a simulated one.
pub trait Workloads {
    /// None of these runs is held yet.
    fn start(&mut self, launch: Launch);
    /// Sees every launch, also a repeated one, whose Secrets may have changed.
    fn refresh(&mut self, launch: &Launch);
    /// It has not ended. The order may come again.
    fn stop(&mut self, id: AllocId);
    /// The servers have recorded its end.
    fn forget(&mut self, id: AllocId);
    /// What runs, and the ends that the ledger has forgotten.
    fn inventory(&self) -> Inventory {
        Inventory::default()
    }
    fn hear(&mut self, _: News) {}
    /// A session begins. It passes on the calls that arrive here, and drops those that it leaves unanswered.
    fn token_calls(&mut self) -> Option<mpsc::Receiver<TokenCall>> {
        None
    }
    /// Someone wants a task's log, to run a command beside it, or the tasks' usage. It returns at once.
    fn answer(&mut self, call: Call, stream: DuplexStream);
}

/// The ledger, shared between the session and whatever has news for it.
#[derive(Clone)]
pub struct Reporter(Arc<(Mutex<Ledger>, Notify)>);

impl Reporter {
    pub fn new(position: Position) -> Self {
        Self(Arc::new((Mutex::new(Ledger::new(position)), Notify::new())))
    }

    pub fn ledger(&self) -> parking_lot::MutexGuard<'_, Ledger> {
        self.0.0.lock()
    }

    pub fn report(&self, reports: impl IntoIterator<Item = Report>) {
        let mut ledger = self.ledger();
        reports.into_iter().for_each(|report| ledger.update(report));
        self.0.1.notify_one();
    }
}

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
enum Break {
    #[error(transparent)]
    Fatal(#[from] Error),
    #[error(transparent)]
    Network(#[from] io::Error),
    #[error(transparent)]
    Tls(tls::Error),
    #[error(transparent)]
    Unavailable(Refusal),
    #[error("ignoring this server: {0}")]
    Distrusted(#[from] Distrust),
    #[error("the server sent a message out of turn")]
    OutOfTurn,
}

impl From<Refusal> for Break {
    fn from(refusal: Refusal) -> Self {
        if matches!(refusal, Refusal::Unavailable(_)) {
            Self::Unavailable(refusal)
        } else {
            Self::Fatal(refusal.into())
        }
    }
}

pub struct Session<'a> {
    pub settings: &'a Settings,
    pub name: String,
    pub identity: NodeIdentity,
    pub facts: NodeFacts,
    pub memory: &'a Memory,
    pub reporter: Reporter,
}

impl Session<'_> {
    /// Returns only when the servers refuse this agent for good.
    pub async fn run(&self, workloads: &mut impl Workloads) -> Error {
        let renewals = async {
            self.identity.keep_renewed(|| self.settings.servers.clone()).await;
            std::future::pending().await
        };
        tokio::select! {
            fault = self.stay_connected(workloads) => fault,
            never = renewals => never,
        }
    }

    async fn stay_connected(&self, workloads: &mut impl Workloads) -> Error {
        let mut servers = self.settings.servers.clone();
        let (mut pause, mut complaints) = (FIRST_PAUSE, Vec::new());
        let mut last_tried = String::new();
        loop {
            fastrand::shuffle(&mut servers);
            // It may hang, and the wait for it would cost the node its heartbeats.
            servers.sort_by_key(|address| *address == last_tried);
            for address in servers.clone() {
                last_tried.clone_from(&address);
                let cause = match Box::pin(self.open(&address)).await {
                    Err(cause) => cause,
                    Ok((wire, welcome)) => {
                        tracing::info!(node = self.name, server = address, "connected");
                        // Behind a load balancer, the servers' own addresses are out of reach or not meant to be used.
                        if welcome.servers.contains(&address) {
                            servers = [&self.settings.servers[..], &welcome.servers].concat();
                            servers.sort();
                            servers.dedup();
                        }
                        let began = Instant::now();
                        let Err(cause) = self.serve(wire, &welcome, workloads).await;
                        if began.elapsed() > LONGEST_PAUSE {
                            (pause, complaints) = (FIRST_PAUSE, Vec::new());
                        }
                        cause
                    }
                };
                if let Break::Fatal(fault) = cause {
                    return fault;
                }
                let complaint = (address, std::mem::discriminant(&cause));
                if !complaints.contains(&complaint) {
                    tracing::warn!(node = self.name, server = complaint.0, "{cause}; trying again");
                    complaints.push(complaint);
                }
            }
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = pause.mul_f64(1.5).min(LONGEST_PAUSE);
        }
    }

    async fn join(&self, address: &str) -> Result<(), Break> {
        let Some(source) = &self.settings.token else {
            let expired = self.identity.certificate().map(|own| tls::Error::Expired(own.name));
            return Err(Error::from(expired.unwrap_or(tls::Error::NotJoined)).into());
        };
        let joined = self.identity.join(address, &source.read()?, &self.name).await;
        joined.map_err(|cause| if cause.is_transient() { Break::Tls(cause) } else { Break::Fatal(cause.into()) })
    }

    async fn open(&self, address: &str) -> Result<(Wire<ClientStream>, Welcome), Break> {
        let _turn = HANDSHAKES.acquire().await;
        if self.identity.needs_join() {
            self.join(address).await?;
        }
        let mut wire = self.identity.dial(address).await.map_err(Break::Tls)?;
        let (incarnation, previous_incarnation) = self.memory.incarnations();
        let seen = self.reporter.ledger().position().seen;
        let hello = Hello { version: VERSION, incarnation, previous_incarnation, facts: self.facts.clone(), seen };
        within(ANSWER_TIMEOUT, wire.send(&AgentMessage::Hello(Box::new(hello)))).await?;
        match within(ANSWER_TIMEOUT, wire.receive()).await? {
            ServerMessage::Welcome(welcome) => {
                self.reporter.ledger().welcome(&welcome)?;
                Ok((wire, welcome))
            }
            ServerMessage::Refused(refusal) => Err(refusal.into()),
            ServerMessage::Orders(_)
            | ServerMessage::News(_)
            | ServerMessage::Tokens(_)
            | ServerMessage::Tunnel(_)
            | ServerMessage::Alive { .. }
            | ServerMessage::Recorded(_) => Err(Break::OutOfTurn),
        }
    }

    async fn serve(
        &self,
        mut wire: Wire<ClientStream>,
        welcome: &Welcome,
        workloads: &mut impl Workloads,
    ) -> Result<!, Break> {
        if welcome.wants_inventory {
            let Inventory { running, mut reports } = workloads.inventory();
            reports.extend(self.reporter.ledger().reports());
            for message in running.into_iter().map(AgentMessage::Running).chain([AgentMessage::Inventory(reports)]) {
                within(ANSWER_TIMEOUT, wire.send(&message)).await?;
            }
        }
        let third_of = |ttl_millis: u64| Duration::from_millis((ttl_millis / 3).clamp(10, 3_600_000));
        let mut interval = third_of(welcome.ttl_millis);
        let next_beat = sleep_until(Instant::now() + interval);
        tokio::pin!(next_beat);
        let (tunnels, mut packets) = Tunnels::new();
        let (mut answered, mut has_orders, mut reported_at) = (true, false, None);
        let (mut token_calls, mut calls) = (workloads.token_calls(), Vec::new());
        let mut callers: Vec<oneshot::Sender<_>> = Vec::new();
        loop {
            let batch = {
                let mut ledger = self.reporter.ledger();
                self.memory.advance(ledger.position());
                if has_orders { ledger.next_batch() } else { None }
            };
            if let Some(batch) = batch {
                within(ANSWER_TIMEOUT, wire.send(&AgentMessage::Reports(batch))).await?;
                reported_at = Some(Instant::now());
            }
            // When the heartbeat is due and answers wait too, the heartbeat goes first unless it would give up on them.
            let beat_first = answered && next_beat.deadline() <= Instant::now();
            let message = tokio::select! {
                biased;
                message = wire.receive(), if !beat_first => message?,
                () = &mut next_beat => {
                    if !answered || reported_at.is_some_and(|time| time.elapsed() > ANSWER_TIMEOUT) {
                        return Err(io::Error::new(io::ErrorKind::TimedOut, "the server stopped answering").into());
                    }
                    within(interval, wire.send(&AgentMessage::Heartbeat)).await?;
                    answered = false;
                    next_beat.as_mut().reset(Instant::now() + interval);
                    continue;
                }
                () = self.reporter.0.1.notified() => continue,
                Some(1..) = async { Some(token_calls.as_mut()?.recv_many(&mut calls, MAX_TOKEN_REQUESTS).await) }, if callers.is_empty() => {
                    let requests;
                    (requests, callers) = calls.drain(..).unzip();
                    within(ANSWER_TIMEOUT, wire.send(&AgentMessage::Tokens(requests))).await?;
                    continue;
                }
                Some(packet) = packets.recv() => {
                    within(ANSWER_TIMEOUT, wire.send(&AgentMessage::Tunnel(packet))).await?;
                    continue;
                }
            };
            answered = true;
            match message {
                ServerMessage::Orders(orders) => {
                    orders.start.iter().for_each(|launch| workloads.refresh(launch));
                    let todo = self.reporter.ledger().obey(orders);
                    todo.stop.into_iter().for_each(|id| workloads.stop(id));
                    todo.start.into_iter().for_each(|launch| workloads.start(launch));
                    has_orders = true;
                }
                ServerMessage::News(news) => workloads.hear(news),
                ServerMessage::Tokens(answers) => {
                    callers.drain(..).zip(answers).for_each(|(caller, answer)| _ = caller.send(answer))
                }
                ServerMessage::Recorded(stamp) => {
                    let ended = self.reporter.ledger().recorded(stamp);
                    ended.into_iter().for_each(|id| workloads.forget(id));
                    reported_at = None;
                }
                ServerMessage::Alive { ttl_millis } => {
                    interval = third_of(ttl_millis);
                    let sooner = next_beat.deadline().min(Instant::now() + interval);
                    next_beat.as_mut().reset(sooner);
                }
                ServerMessage::Tunnel(packet) => {
                    if let Some((call, stream)) = tunnels.take_in(packet) {
                        workloads.answer(call, stream);
                    }
                }
                ServerMessage::Refused(refusal) => return Err(refusal.into()),
                ServerMessage::Welcome(_) => return Err(Break::OutOfTurn),
            }
        }
    }
}
