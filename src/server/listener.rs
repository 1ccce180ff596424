//! The one port. A connection's protocol and its caller's role are settled in the TLS handshake.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::{
    Error,
    api::ReadApi,
    session::{Sessions, refusal},
    strangers::{self, Stranger},
};
use crate::{
    leader::{Denied, Request, ask},
    raft::Raft,
    state::State,
    tls::{Accepted, Acceptor, Applicant, Denial, Join},
};

/// One token admits any number of machines, and each becomes a record and an object.
const MAX_NODES: usize = 100_000;
/// Anyone can make a join fail, and must not be able to fill the log that way.
const COMPLAINTS_PER_MINUTE: u32 = 60;

pub fn bind(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    crate::tuning::raise_file_limit();
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(4096)?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

struct Port {
    acceptor: Acceptor,
    raft: Raft,
    sessions: Arc<Sessions>,
    api: Arc<ReadApi>,
    /// When the minute began, and the failed joins in it.
    failures: Mutex<(Instant, u32)>,
}

pub async fn serve(
    listener: TcpListener,
    acceptor: Acceptor,
    raft: Raft,
    sessions: Arc<Sessions>,
    api: Arc<ReadApi>,
) -> Error {
    let port = Arc::new(Port { acceptor, raft, sessions, api, failures: Mutex::new((Instant::now(), 0)) });
    strangers::accept_all(listener, |socket, from, stranger| port.clone().serve(socket, from, stranger)).await
}

impl Port {
    async fn serve(self: Arc<Self>, socket: TcpStream, from: SocketAddr, stranger: Stranger) {
        // Each stage is boxed, so that a session does not carry the memory of the others for as long as it lives.
        let session = match Box::pin(self.acceptor.accept(socket)).await {
            Ok(Accepted::Agent(node, stream)) => Box::pin(self.sessions.serve(node, stream, stranger)),
            Ok(Accepted::Join(join)) => return Box::pin(self.admit(join, from)).await,
            Ok(Accepted::Peer(_, stream)) => return self.raft.serve_peer(stream),
            Ok(Accepted::Http(stream)) => return Box::pin(self.api.clone().serve(stream, stranger)).await,
            Ok(Accepted::Operator(operator, stream)) => {
                let data_dir = &self.sessions.data_dir;
                return Box::pin(super::operator::serve(operator, stream, stranger, &self.raft, data_dir)).await;
            }
            Err(cause) => return tracing::debug!(%from, %cause, "refused a connection"),
        };
        session.await;
    }

    async fn admit(&self, join: Join, from: SocketAddr) {
        let decide = async |applicant: Applicant| {
            let name = applicant.name.clone();
            check_room(&self.raft.state(), &name, MAX_NODES)?;
            ask(&self.raft, Request::Admit(applicant)).await.map(drop).map_err(|denied| match denied {
                Denied::Unavailable(cause) => Denial::TryAgain(cause),
                Denied::TokenRevoked => Denial::Refused(denied.to_string()),
                Denied::Rejected(_) => Denial::Refused(refusal(&name, denied).to_string()),
            })
        };
        match join.serve(decide).await {
            Ok(Applicant { name, token: Some(token), .. }) => {
                tracing::info!(node = name, %from, token, "a node has joined")
            }
            Ok(Applicant { name, token: None, .. }) => tracing::debug!(node = name, "renewed a certificate"),
            Err(cause) => match self.count_failure() {
                ..COMPLAINTS_PER_MINUTE => tracing::warn!(%from, %cause, "a join failed"),
                COMPLAINTS_PER_MINUTE => tracing::warn!(%from, %cause, "a join failed; no more are logged this minute"),
                _ => {}
            },
        }
    }

    fn count_failure(&self) -> u32 {
        let (since, count) = &mut *self.failures.lock();
        if since.elapsed() > Duration::from_mins(1) {
            (*since, *count) = (Instant::now(), 0);
        }
        *count += 1;
        *count
    }
}

fn check_room(state: &State, name: &str, max_nodes: usize) -> Result<(), Denial> {
    if state.nodes.len() < max_nodes || state.node_named(name).is_some() {
        return Ok(());
    }
    Err(Denial::Refused(format!("the cluster has its limit of {max_nodes} nodes; delete those that are gone")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Command;

    #[test]
    fn a_full_cluster_admits_only_the_nodes_that_it_has() {
        let mut state = State::default();
        let admit = Command::AdmitNode { name: "a".into(), key: "k".into(), pinned_labels: Default::default() };
        state.apply(1, &admit.to_entry(Default::default()), &mut Default::default()).unwrap().unwrap();
        let admitted = [("a", 1), ("b", 1), ("b", 2)].map(|(name, limit)| check_room(&state, name, limit).is_ok());
        assert_eq!(admitted, [true, false, true]);
    }
}
