//! The read API: Kubernetes' conventions over this server's copy of the state.
//!
//! The API server proxies `state.windlass.dev` to it. Operators call it directly, and then get Jobs, Updates and Nodes
//! from it too, so that one kind of client serves with and without Kubernetes.

mod access;
mod discovery;
mod forecast;
mod history;
mod kinds;
mod list;
mod nodes;
mod plans;
mod quota;
mod relay;
mod reply;
mod route;
mod selector;
mod tasks;
mod usage;
mod view;
mod watch;

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use tokio::{sync::Semaphore, task::JoinSet};
use tokio_util::sync::CancellationToken;

pub use self::selector::parse as parse_selector;
use self::{
    access::Access,
    history::History,
    quota::Quota,
    reply::{Answer, Failure},
    route::{Query, Route, Target},
};
use super::{
    Error, Intent,
    strangers::{STRANGERS_HEAD_BYTES, Stranger},
    switchboard::Switchboard,
};
use crate::{
    raft::Raft,
    state::NodeId,
    tls::{Credentials, Dialer, Secrets, ServerStream},
};

/// Longer than Go's clients keep an idle connection, so that they are the ones to close it.
const IDLE: Duration = Duration::from_secs(100);
/// The whole life of a connection from a caller that is not known.
const STRANGERS_STAY: Duration = Duration::from_secs(10);
const MAX_WATCHES: usize = 1024;

pub struct ReadApi {
    raft: Raft,
    secrets: Secrets,
    intent: Intent,
    switchboard: Arc<Switchboard>,
    access: Access,
    history: History,
    /// For passing a request on to another server.
    dialer: Dialer,
    watches: Arc<Semaphore>,
    /// By namespace. Watches of all namespaces count as one more.
    watchers: Quota<Option<String>>,
    /// Logs and commands, by node and namespace.
    streams: Quota<(NodeId, Option<String>)>,
    /// A dry run takes a core, so they take turns.
    planning: Arc<Semaphore>,
}

/// One request.
struct Call {
    request: http::Request<Incoming>,
    query: Query,
    /// Closes the caller's connection.
    hang_up: CancellationToken,
}

impl ReadApi {
    pub fn start(
        raft: &Raft,
        secrets: &Secrets,
        intent: &Intent,
        switchboard: Arc<Switchboard>,
        tasks: &mut JoinSet<Error>,
    ) -> Result<Arc<Self>, Error> {
        let api = Arc::new(Self {
            raft: raft.clone(),
            secrets: secrets.clone(),
            intent: intent.clone(),
            switchboard,
            planning: Arc::new(Semaphore::new(1)),
            access: Access::new(raft, secrets, intent)?,
            history: History::default(),
            dialer: Dialer::new(&Credentials::operator(secrets, "relay")?)?,
            watches: Arc::new(Semaphore::new(MAX_WATCHES)),
            watchers: Quota::default(),
            streams: Quota::default(),
        });
        let this = api.clone();
        tasks.spawn(async move { tokio::join!(this.access.follow_front_proxy(), this.history.expire()).1 });
        Ok(api)
    }

    /// `stranger` is given back as soon as the caller is known.
    pub async fn serve(self: Arc<Self>, stream: ServerStream, stranger: Stranger) {
        let chain: Arc<[_]> = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
        let stranger = self.access.identify(&chain).is_err().then_some(stranger);
        let hang_up = CancellationToken::new();
        let service = service_fn(|request: http::Request<Incoming>| {
            let (api, chain, hang_up) = (self.clone(), chain.clone(), hang_up.clone());
            async move {
                let call = Call { query: Query::of(request.uri()), request, hang_up };
                Ok::<_, !>(api.answer(call, &chain).await.unwrap_or_else(Failure::into_reply))
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE).keep_alive(stranger.is_none());
        if stranger.is_some() {
            builder.max_buf_size(STRANGERS_HEAD_BYTES);
        }
        tokio::select! {
            _ = builder.serve_connection(TokioIo::new(stream), service).with_upgrades() => {}
            () = hang_up.cancelled() => {}
            () = tokio::time::sleep(STRANGERS_STAY), if stranger.is_some() => {}
        }
    }

    async fn answer(self: Arc<Self>, call: Call, chain: &[CertificateDer<'static>]) -> Answer {
        let path = call.request.uri().path();
        // It is the same for everyone and must never fail: that would stall the deletion of every namespace.
        if let Some(document) = discovery::document(path) {
            return Ok(reply::json(StatusCode::OK, &document));
        }
        let caller = self.access.authenticate(chain, call.request.headers())?;
        let is_get = call.request.method() == Method::GET;
        match Route::of(path)? {
            Route::Nodes(rest) if is_get => {
                caller.must_be_operator()?;
                self.read_nodes(&rest, &call.query).await
            }
            Route::Usage(scrape) if is_get => self.read_usage(call, &caller, scrape).await,
            Route::Plans(namespace) if call.request.method() == Method::POST => {
                self.plan(call, &caller, namespace).await
            }
            Route::Objects(target) if target.subresource.is_some() => self.reach_task(call, &caller, target).await,
            Route::Objects(target) if is_get => {
                let verb = match (call.query.flag("watch")?, &target.name) {
                    (true, _) => "watch",
                    (false, Some(_)) => "get",
                    (false, None) => "list",
                };
                self.access.authorize(&caller, target.attributes(verb, &call.query)).await?;
                self.read(call, target, verb).await
            }
            _ => Err(Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "a Windlass server only shows this; change it through Kubernetes or, under `windlass dev`, in its file",
            )),
        }
    }

    /// The leader answers if it can be reached, so that a list, its pages and its watch meet the same history.
    async fn read(self: Arc<Self>, mut call: Call, target: Target, verb: &str) -> Answer {
        if let Some(reply) = self.ask_leader(&mut call).await {
            return Ok(reply);
        }
        // An empty list would say that nothing runs.
        if self.raft.state().index == 0 {
            return Err(Failure::unavailable("this server has no state yet, and reaches no leader; try again"));
        }
        match verb {
            "watch" => self.watch(&call, &target).await,
            "get" => self.get(&call, &target),
            _ => self.list(&call, &target),
        }
    }
}
