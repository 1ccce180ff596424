//! The one way in which controllers change objects. A leader that has been replaced unawares gets no further than here.

use super::{Error, call, metrics::count_write};
use crate::raft::Term;

pub struct Writer {
    term: Term,
    kind: String,
}

impl Writer {
    pub fn new(term: &Term, kind: &str) -> Self {
        Self { term: term.clone(), kind: kind.into() }
    }

    pub async fn write<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        self.term.unrivalled().await?;
        self.counted(request).await
    }

    /// Needs a quorum's answer: a replaced leader would take what its successor makes for leftovers.
    pub async fn delete<T>(&self, name: &str, request: impl Future<Output = kube::Result<T>>) -> Result<(), Error> {
        self.term.linearize().await?;
        match self.counted(request).await {
            Err(cause) if !cause.is_absence_of(name) => Err(cause),
            _ => Ok(()),
        }
    }

    async fn counted<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        let answer = call(request).await;
        count_write(&self.kind, &answer);
        answer
    }
}
