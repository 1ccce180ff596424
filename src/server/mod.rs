//! Wires a server together: Raft, the port that agents and peers dial, and, while it leads, the leader's loops.

mod agent_token;
mod api;
mod api_service;
mod batch;
mod briefing;
mod directory;
mod health;
mod identity;
mod inventory;
mod leading;
mod listener;
mod metrics;
pub mod operator;
mod orders;
pub mod reads;
mod revocations;
mod session;
mod strangers;
mod switchboard;
mod wakers;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use tokio::task::JoinSet;

use self::{api::ReadApi, session::Sessions, wakers::Wakers};
pub use self::{
    api::parse_selector,
    identity::SECRETS_FILE,
    orders::{Cursor, stamp},
};
use crate::{
    controller::{self, files::Files},
    leader::Vault,
    raft::{self, Raft},
    tls::{self, Acceptor, Credentials, Secrets},
};

pub const DEFAULT_HEARTBEAT_TTL: Duration = Duration::from_secs(10);

pub struct Options {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    /// Where the other servers reach this one. By default, where it listens.
    pub advertise: Option<String>,
    pub peers: Vec<String>,
    /// The shortest time without a heartbeat after which a node is Down.
    pub heartbeat_ttl: Duration,
    pub intent: Intent,
    pub extras: Extras,
}

/// What only a lasting installation needs.
#[derive(Default)]
pub struct Extras {
    /// Where health and metrics are served, over plain HTTP.
    pub metrics_listen: Option<SocketAddr>,
    /// Host names and addresses for the certificate, for callers that check them.
    pub certificate_names: Vec<String>,
    /// A Secret in the server's namespace that is to hold a valid join token.
    pub token_secret: Option<String>,
    /// An APIService that is to hold the cluster's CA.
    pub api_service: Option<String>,
    pub vault: Option<Arc<Vault>>,
}

/// Where jobs come from.
#[derive(Clone)]
pub enum Intent {
    Kubernetes(Kubernetes),
    /// They are taken in once this many agents have joined.
    Files(Files, u32),
}

impl Intent {
    /// The names by which HTTP callers know a server. The API server's is that of a Service.
    fn hosts(&self) -> Vec<String> {
        match self {
            Self::Kubernetes(kubernetes) => vec![tls::SERVER_NAME.into(), format!("*.{}.svc", kubernetes.namespace)],
            Self::Files(..) => vec![tls::SERVER_NAME.into()],
        }
    }
}

#[derive(Clone)]
pub struct Kubernetes {
    pub client: kube::Client,
    /// The server's own namespace, which holds the cluster's Secret.
    pub namespace: String,
    /// The namespaces whose jobs it runs. With none, all.
    pub watched: Vec<String>,
    /// The addresses that `spec.expose` may publish.
    pub expose_ranges: Vec<ipnet::IpNet>,
    /// The cluster is a trial on one machine, so its founding is not recorded in Kubernetes.
    pub is_trial: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: std::io::Error },
    #[error("cannot create {}: {cause}", path.display())]
    DataDir { path: PathBuf, cause: std::io::Error },
    #[error("{} belongs to cluster {own}, but the Secret in namespace {namespace} is that of cluster {other}; check --namespace and the kube context", dir.display())]
    OtherCluster { dir: PathBuf, own: String, other: String, namespace: String },
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error(transparent)]
    Raft(#[from] Arc<raft::Error>),
    #[error(transparent)]
    Kubernetes(#[from] controller::kube::Error),
}

/// Dropping it stops it as a crash would.
pub struct Server {
    pub raft: Raft,
    pub secrets: Secrets,
    pub address: SocketAddr,
    tasks: JoinSet<Error>,
}

impl Server {
    pub async fn start(options: Options) -> Result<Self, Error> {
        let Options { data_dir, listen, advertise, peers, heartbeat_ttl, intent, extras } = options;
        tls::disk::create_dir(&data_dir).map_err(|cause| Error::DataDir { path: data_dir.clone(), cause })?;
        let (listener, address) = listener::bind(listen).map_err(|cause| Error::Listen { address: listen, cause })?;
        let (secrets, founders) = identity::establish(&data_dir, &intent).await?;
        let advertise = advertise.unwrap_or_else(|| address.to_string());
        let credentials =
            Credentials::server(&secrets, &advertise, &[intent.hosts(), extras.certificate_names].concat())?;
        let acceptor = Acceptor::new(&credentials)?;
        let config = raft::Config { data_dir: data_dir.clone(), advertise, peers, credentials, founders };
        let raft = Raft::start(config).await.map_err(Arc::new)?;

        let mut tasks = JoinSet::new();
        let min_ttl_millis = heartbeat_ttl.as_millis() as u64;
        let wakers = Wakers::start(&raft, &mut tasks);
        if let Some(address) = extras.metrics_listen {
            let (listener, _) = listener::bind(address).map_err(|cause| Error::Listen { address, cause })?;
            tasks.spawn(health::serve(listener, raft.clone(), metrics::registry(&raft, wakers.clone())));
        }
        if let Intent::Kubernetes(kubernetes) = &intent {
            if let Some(name) = extras.token_secret {
                tasks.spawn(agent_token::publish(kubernetes.clone(), name, secrets.clone()));
            }
            if let Some(name) = extras.api_service {
                tasks.spawn(api_service::keep_trusted(kubernetes.client.clone(), name, secrets.clone()));
            }
        }
        let sessions = Sessions::start(&raft, &secrets, &data_dir, min_ttl_millis, wakers, &mut tasks);
        let api = ReadApi::start(&raft, &secrets, &intent, sessions.switchboard.clone(), &mut tasks)?;
        if let Some(vault) = extras.vault.clone() {
            tasks.spawn(async move { match vault.keep_token_renewed().await {} });
        }
        tasks.spawn(leading::lead(raft.clone(), secrets.clone(), intent, data_dir, min_ttl_millis, extras.vault));
        tasks.spawn(listener::serve(listener, acceptor, raft.clone(), sessions, api));
        Ok(Self { raft, secrets, address, tasks })
    }

    /// Waits for something that the server cannot go on from.
    pub async fn failure(&mut self) -> Error {
        tokio::select! {
            cause = self.raft.stopped() => cause.into(),
            Some(ended) = self.tasks.join_next() => ended.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic())),
        }
    }

    /// Hands over leadership, and stops.
    pub async fn shut_down(mut self) {
        self.raft.shutdown().await;
        self.tasks.shutdown().await;
    }
}
