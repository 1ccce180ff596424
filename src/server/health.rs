//! The plain HTTP port, for probes and Prometheus. It changes nothing and shows no names.

use std::{sync::Arc, time::Duration};

use http::{Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::{net::TcpListener, time::timeout};

use super::{
    Error,
    strangers::{STRANGERS_HEAD_BYTES, accept_all},
};
use crate::raft::{Raft, Readiness};

/// A connection carries one request.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, raft: Raft, registry: Registry) -> Error {
    let registry = Arc::new(registry);
    let serve = |socket, _, stranger| {
        let (raft, registry) = (raft.clone(), registry.clone());
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, !>(answer(request.uri().path(), &raft, &registry)))
        });
        let mut builder = http1::Builder::new();
        builder.keep_alive(false).max_buf_size(STRANGERS_HEAD_BYTES);
        let connection = timeout(CONNECTION_TIMEOUT, builder.serve_connection(TokioIo::new(socket), service));
        async move { drop((connection.await, stranger)) }
    };
    accept_all(listener, serve).await
}

fn answer(path: &str, raft: &Raft, registry: &Registry) -> Response<String> {
    let text = |status, body: String| (status, "text/plain", body + "\n");
    let (status, kind, body) = match path {
        "/healthz" => text(StatusCode::OK, "ok".into()),
        "/readyz" => match raft.readiness() {
            ready @ (Readiness::Serving | Readiness::Leaderless) => text(StatusCode::OK, format!("{ready:?}")),
            not @ (Readiness::CatchingUp | Readiness::Stopping) => {
                text(StatusCode::SERVICE_UNAVAILABLE, format!("{not:?}"))
            }
        },
        "/metrics" => {
            let mut body = String::new();
            encode(&mut body, registry).expect("writing to a string does not fail");
            (StatusCode::OK, OPEN_METRICS, body)
        }
        _ => text(StatusCode::NOT_FOUND, "this port has /healthz, /readyz and /metrics".into()),
    };
    Response::builder().status(status).header(CONTENT_TYPE, kind).body(body).expect("the parts are valid")
}
