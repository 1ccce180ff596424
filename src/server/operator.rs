//! What `windlass members`, `snapshot save` and `token --revoke` ask of a server. A connection carries one question.

use std::{io, path::Path, time::Duration};

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use super::strangers::Stranger;
use crate::{
    leader::{Request, ask},
    protocol::Wire,
    raft::{Member, Raft},
    state::Time,
    tls::{Peer, ServerStream, within},
};

const PIECE_BYTES: usize = 512 << 10;
pub const MAX_MESSAGE_BYTES: usize = 2 * PIECE_BYTES;
const MAX_QUESTION_BYTES: usize = 4096;
pub(super) const REVOKED: &str = "this kubeconfig was revoked; make another with `windlass kubeconfig`";
/// For each message. The first piece of a snapshot waits for the whole to be written.
pub const PATIENCE: Duration = Duration::from_mins(2);

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Members,
    Snapshot,
    /// Or a kubeconfig.
    RevokeToken {
        id: String,
        expires: Time,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Members(Vec<Member>),
    /// Part of a snapshot. `Done` follows the last.
    Piece(Bytes),
    Done,
    Failed(String),
}

pub async fn serve(operator: Peer, stream: ServerStream, stranger: Stranger, raft: &Raft, data_dir: &Path) {
    let mut wire = Wire::new(stream, MAX_QUESTION_BYTES);
    let answer = async {
        let question = within(PATIENCE, wire.receive()).await?;
        if raft.state().revoked_tokens.contains_key(&operator.name) {
            return Err(io::Error::other(REVOKED));
        }
        drop(stranger);
        wire.set_limit(MAX_MESSAGE_BYTES);
        tracing::info!(operator = operator.name, ?question, "an operator asks");
        match question {
            Question::Members => return Ok(Answer::Members(raft.members())),
            Question::Snapshot => send_snapshot(&mut wire, raft, data_dir).await?,
            Question::RevokeToken { id, expires } => {
                ask(raft, Request::RevokeToken { id, expires }).await.map_err(io::Error::other)?;
            }
        }
        io::Result::Ok(Answer::Done)
    };
    let answer = answer.await.unwrap_or_else(|cause| Answer::Failed(cause.to_string()));
    _ = within(PATIENCE, wire.send(&answer)).await;
}

async fn send_snapshot(wire: &mut Wire<ServerStream>, raft: &Raft, data_dir: &Path) -> io::Result<()> {
    // A follower's copy must hold every write that was acknowledged before the question.
    let latest = ask(raft, Request::Index).await.map_err(io::Error::other)?.index;
    within(PATIENCE, async { Ok(raft.wait_for(latest).await) }).await?;
    let dir = tempfile::Builder::new().prefix("saving-").tempdir_in(data_dir)?;
    let path = dir.path().join("snapshot");
    raft.save_snapshot(path.clone()).await?;
    let mut file = tokio::fs::File::open(path).await?;
    drop(dir);
    loop {
        let mut piece = BytesMut::with_capacity(PIECE_BYTES);
        if file.read_buf(&mut piece).await? == 0 {
            return Ok(());
        }
        within(PATIENCE, wire.send(&Answer::Piece(piece.freeze()))).await?;
    }
}
