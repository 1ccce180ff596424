//! The dashboard. It mirrors the three kinds, and gives a page in the browser as much of them as it shows.

mod assets;
mod gate;
mod mirror;
mod records;
mod tasks;
mod views;

use std::{net::Ipv4Addr, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use self::{gate::Gate, mirror::Mirror};
use super::{connection::Namespaced, print, runtime::termination};

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, env = "WINDLASS_UI_PORT")]
    port: Option<u16>,
    /// Show the jobs of every namespace
    #[arg(short = 'A', long, env = "WINDLASS_ALL_NAMESPACES")]
    all_namespaces: bool,
    #[command(flatten)]
    scope: Namespaced,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut ending = std::pin::pin!(termination()?);
    let namespace = args.scope.open().await?;
    let port = args.port.unwrap_or(0);
    let listener = (TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await)
        .with_context(|| format!("cannot listen on port {port}; leave --port out to get a free one"))?;
    let gate = Arc::new(Gate::new(Mirror::start(namespace.client, (!args.all_namespaces).then_some(namespace.name))));
    // No browser is started, since other users could read the token in its arguments.
    print(format!(
        "The dashboard is at http://{}/{}/\nWhoever has this address can read with your rights. Ctrl-C ends it.\n",
        listener.local_addr()?,
        gate.token
    ))?;
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut ending => return Ok(ExitCode::SUCCESS),
        };
        let Ok((socket, _)) = accepted else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let gate = gate.clone();
        let service = service_fn(move |request: http::Request<_>| {
            let (gate, (request, _)) = (gate.clone(), request.into_parts());
            async move { Ok::<_, !>(gate.answer(&request).await) }
        });
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service));
    }
}
