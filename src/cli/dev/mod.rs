//! A whole cluster in one process, for trying things out.

mod display;
mod kubernetes;
mod reload;

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use tokio::{sync::watch, task::JoinSet};

use self::{display::Display, kubernetes::Trial};
use super::{
    connection::Namespaced,
    runtime::{LogFormat, on_all_cores, start_logging, termination},
};
use crate::{
    agent::{self, Ending, Settings, TokenSource},
    api::{Labels, Namespaces},
    manifest,
    server::{DEFAULT_HEARTBEAT_TTL, Extras, Intent, Options, Server},
    tls::Token,
};

#[derive(clap::Args)]
pub struct Args {
    /// Manifests, or directories of them; saving one starts a rollout
    #[arg(value_name = "PATH", required_unless_present = "kube")]
    paths: Vec<PathBuf>,
    /// Take jobs from the current kube context: install the CRDs, run the real controllers, and apply the files there
    #[arg(long, env = "WINDLASS_KUBE")]
    kube: bool,
    /// How many agents to run
    #[arg(long, env = "WINDLASS_NODES", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=64))]
    nodes: u32,
    /// Keep the state and the logs here [default: a temporary directory]
    #[arg(long, env = "WINDLASS_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Exit once every Service is Ready and every Batch job Complete; fail if one cannot be
    #[arg(long, env = "WINDLASS_WAIT", requires = "paths")]
    wait: bool,
    #[command(flatten)]
    scope: Namespaced,
    #[command(flatten)]
    vault: super::vault::Args,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // On a terminal, warnings would tear the table, which shows what they say.
    let is_drawn = std::io::IsTerminal::is_terminal(&std::io::stdout());
    start_logging(if is_drawn { tracing::Level::ERROR } else { tracing::Level::WARN }, LogFormat::Text);
    let temporary =
        args.data_dir.is_none().then(|| tempfile::Builder::new().prefix("windlass-dev-").tempdir()).transpose()?;
    let data_dir = args.data_dir.clone().or(temporary.as_ref().map(|dir| dir.path().into())).unwrap_or_default();
    on_all_cores(develop(args, &data_dir))
}

async fn develop(args: Args, data_dir: &Path) -> anyhow::Result<ExitCode> {
    let (ending, vault) = (termination()?, args.vault.open()?);
    let kube = if args.kube { Some(args.scope.open().await?) } else { None };
    let namespace = kube.as_ref().map(|kube| kube.name.clone()).or(args.scope.namespace).unwrap_or("default".into());
    let (saved, files) = watch::channel(Arc::new(manifest::read_strictly(&args.paths, &namespace)?));
    let reloading = reload::watch(args.paths, namespace.clone(), saved)?;
    let trial = match kube {
        Some(kube) => Some(Trial::prepare(kube.client).await?),
        None => None,
    };
    let options = Options {
        extras: Extras { vault, ..Extras::default() },
        data_dir: data_dir.join("server"),
        listen: SocketAddr::from((Ipv4Addr::LOCALHOST, 0)),
        advertise: None,
        peers: Vec::new(),
        heartbeat_ttl: DEFAULT_HEARTBEAT_TTL,
        intent: trial.as_ref().map_or_else(|| Intent::Files(files.clone(), args.nodes), Trial::intent),
    };
    let mut server = Server::start(options).await?;
    let kubeconfig = write_kubeconfig(&server, data_dir, &namespace)?;
    let (stop, stopping) = watch::channel(false);
    let mut agents = start_agents(&server, data_dir, args.nodes, stopping)?;

    let mut display = Display::new(data_dir, &kubeconfig, args.nodes, server.address, args.kube)?;
    let (raft, notices) = (server.raft.clone(), display.notices());
    let applying = async {
        match &trial {
            Some(trial) => {
                let mut feed = raft.subscribe();
                while feed.next().await.0.attendance.expected < args.nodes {}
                trial.keep_applied(files.clone()).await
            }
            None => std::future::pending().await,
        }
    };
    let outcome = tokio::select! {
        () = ending => Ok(ExitCode::SUCCESS),
        outcome = display.show(&raft, files.clone(), args.wait) => outcome,
        cause = applying => Err(cause),
        cause = reloading.run(notices) => Err(cause),
        failure = server.failure() => Err(failure.into()),
        Some(ended) = agents.join_next() => ended?.map(|()| ExitCode::FAILURE).context("an agent has stopped"),
    };
    drop(display);

    stop.send_replace(true);
    agents.join_all().await;
    // An agent that failed has left its tasks running.
    for number in 0..args.nodes {
        _ = agent::stop_tasks(&data_dir.join(node_name(number))).await;
    }
    server.shut_down().await;
    if let Some(trial) = trial {
        trial.clean_up(args.data_dir.is_none()).await?;
    }
    outcome
}

/// With it, the verbs that only look, and kubectl, reach this server.
fn write_kubeconfig(server: &Server, data_dir: &Path, namespace: &str) -> anyhow::Result<PathBuf> {
    let (path, lifetime) = (std::path::absolute(data_dir.join("kubeconfig"))?, Duration::from_hours(2160));
    let config = crate::tls::kubeconfig(&server.secrets, &server.address.to_string(), namespace, lifetime)?;
    let written = crate::tls::disk::replace(&path, |file| Ok(serde_json::to_writer_pretty(file, &config)?));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

fn node_name(number: u32) -> String {
    format!("dev-{number}")
}

fn start_agents(
    server: &Server,
    data_dir: &Path,
    nodes: u32,
    stopping: watch::Receiver<bool>,
) -> anyhow::Result<JoinSet<Result<(), agent::Error>>> {
    let token = Token::mint(&server.secrets, Duration::from_hours(1), None, Labels::new())?;
    let mut agents = JoinSet::new();
    for name in (0..nodes).map(node_name) {
        let settings = Settings {
            token: Some(TokenSource::Given(token.clone())),
            node_ip: Some(Ipv4Addr::LOCALHOST.into()),
            run_as_self: true,
            privileged_namespaces: Namespaces::all(),
            ..Settings::new(data_dir.join(&name), name, vec![server.address.to_string()])
        };
        let mut stopping = stopping.clone();
        agents.spawn(agent::run(settings, async move {
            _ = stopping.wait_for(|stop| *stop).await;
            Ending::StopTasks
        }));
    }
    Ok(agents)
}
