//! Connections to other servers, made when first needed and again after any failure.

use std::{
    collections::HashMap,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
};

use super::message::{Answer, Call, Failure, Request, Response};
use crate::{
    raft::{MemberId, store::Identity, timing},
    tls::{self, Dialer, Protocol},
};

/// Longer than a proposal's timeout, so that the handler can report that.
pub const FORWARD_TIMEOUT: Duration = timing::WRITE.saturating_add(timing::CONTROL);
const INSTALL_TIMEOUT: Duration = Duration::from_mins(10);

/// Each has its own connection, so that a heartbeat never queues behind bulk data.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    Control,
    Log,
    Snapshot,
    Forward,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    NotSent(String),
    #[error("the call was refused: {0}")]
    Refused(String),
    /// The other server may have acted on it.
    #[error("{0}")]
    Lost(String),
}

type Reply = oneshot::Sender<Result<Response, CallError>>;
type Link = mpsc::Sender<(Call, Reply)>;

/// Clones share their connections.
#[derive(Clone)]
pub struct Peers(Arc<Shared>);

struct Shared {
    identity: Arc<Identity>,
    dialer: Dialer,
    runtime: Handle,
    links: Mutex<HashMap<(String, Lane), Link>>,
    answered: Mutex<HashMap<MemberId, Instant>>,
}

impl Peers {
    /// Connections run on the present runtime, whichever makes the calls.
    pub fn new(identity: Arc<Identity>, dialer: Dialer) -> Self {
        let (links, answered) = Default::default();
        Self(Arc::new(Shared { identity, dialer, runtime: Handle::current(), links, answered }))
    }

    pub fn answered_within(&self, id: MemberId, limit: Duration) -> bool {
        self.0.answered.lock().get(&id).is_some_and(|at| at.elapsed() < limit)
    }

    pub async fn call(
        &self,
        address: &str,
        to: Option<MemberId>,
        lane: Lane,
        request: Request,
    ) -> Result<Response, CallError> {
        let limit = match (&request, lane) {
            (Request::InstallSnapshot(_), _) => INSTALL_TIMEOUT,
            (_, Lane::Control) => timing::CONTROL,
            (_, Lane::Log | Lane::Snapshot) => timing::WRITE,
            (_, Lane::Forward) => FORWARD_TIMEOUT + timing::CONTROL,
        };
        let call = Call { number: 0, cluster: self.0.identity.cluster(), epoch: self.0.identity.epoch(), to, request };
        let (calls, (reply, answer)) = (self.link(address, lane), oneshot::channel());
        let exchange = async {
            calls.send((call, reply)).await.map_err(|_| CallError::NotSent("the connection has closed".into()))?;
            answer.await.map_err(|_| CallError::Lost("the connection has closed".into()))?
        };
        let late = |_| CallError::Lost(format!("no answer within {limit:?}"));
        let response = tokio::time::timeout(limit, exchange).await.map_err(late)??;
        self.0.answered.lock().extend(to.map(|id| (id, Instant::now())));
        Ok(response)
    }

    fn link(&self, address: &str, lane: Lane) -> Link {
        let (mut links, key) = (self.0.links.lock(), (address.to_owned(), lane));
        if let Some(link) = links.get(&key).filter(|link| !link.is_closed()) {
            return link.clone();
        }
        links.retain(|_, link| !link.is_closed());
        let (link, queue) = mpsc::channel(256);
        self.0.runtime.spawn(run(self.0.dialer.clone(), address.to_owned(), queue));
        links.insert(key, link.clone());
        link
    }
}

async fn run(dialer: Dialer, address: String, mut queue: mpsc::Receiver<(Call, Reply)>) {
    let waiting = Mutex::new(HashMap::<u64, Reply>::new());
    let converse = async {
        let dial = async { dialer.dial(&address, Protocol::Peer).await.map_err(io::Error::other) };
        // Less than any call's timeout, so that callers learn that nothing was sent.
        let stream = tls::within(timing::CONTROL - timing::LEASE, dial).await?;
        let ((mut input, output), mut number) = (super::pulse::split(stream), 0);
        let send = output.drain(&mut queue, |(call, reply)| {
            (!reply.is_closed()).then(|| {
                number += 1;
                waiting.lock().insert(number, reply);
                Call { number, ..call }
            })
        });
        let receive = async {
            loop {
                let Answer { number, response } = input.receive().await?;
                if let Some(reply) = waiting.lock().remove(&number) {
                    let _ = reply.send(response.map_err(|failure| match failure {
                        Failure::Refused(cause) => CallError::Refused(cause),
                        Failure::Failed(cause) => CallError::Lost(cause),
                    }));
                }
            }
        };
        // A closed connection must be noticed before anything more is sent into it.
        tokio::select! { biased; result = receive => result, result = send => result }
    };
    let Err(cause) = converse.await else { return };
    queue.close();
    for (_, reply) in waiting.into_inner() {
        let _ = reply.send(Err(CallError::Lost(cause.to_string())));
    }
    while let Some((_, reply)) = queue.recv().await {
        let _ = reply.send(Err(CallError::NotSent(cause.to_string())));
    }
}
