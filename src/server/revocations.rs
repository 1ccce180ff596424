//! A copy of the revocations in Kubernetes, so that they outlast the loss of the servers' disks and a restore.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Kubernetes;
use crate::{
    controller::kube::{Error, cluster::ClusterSecret},
    raft::{Raft, Term},
    state::{Command, Stage, State, Time},
    tls::disk::Document,
};

const SECRET_NAME: &str = "windlass-revoked";
const KEY: &str = "revoked.json";
/// Together they fit in the 1 MiB of a Secret.
const MAX_KEYS: usize = 10_000;
const MAX_TOKENS: usize = 2000;
/// Between two writes, so that the deletion of many Nodes does not cost one each.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Revoked {
    keys: BTreeMap<String, Time>,
    tokens: BTreeMap<String, Time>,
}

impl Document for Revoked {
    const FORMAT: u32 = 1;
}

impl Revoked {
    fn in_state(state: &State) -> Self {
        let latest = |all: &OrdMap<String, Time>, most: usize| {
            let mut all: Vec<_> = all.clone().into_iter().collect();
            all.sort_by_key(|(_, time)| Reverse(*time));
            all.into_iter().take(most).collect()
        };
        Self { keys: latest(&state.revoked_keys, MAX_KEYS), tokens: latest(&state.revoked_tokens, MAX_TOKENS) }
    }
}

pub struct Revocations<'a> {
    raft: &'a Raft,
    secret: ClusterSecret,
}

impl<'a> Revocations<'a> {
    /// A trial has none: it would overwrite those of an installation.
    pub fn of(raft: &'a Raft, kubernetes: &Kubernetes) -> Option<Self> {
        let secret = ClusterSecret::named(&kubernetes.client, &kubernetes.namespace, SECRET_NAME);
        (!kubernetes.is_trial).then_some(Self { raft, secret })
    }

    /// In a recovery `controllers` let the machines in, so they begin only once the copy has been read.
    pub async fn keep_during(&self, term: &Term, controllers: impl Future<Output = ()>) {
        self.recall(term).await;
        tokio::select! {
            () = controllers => {}
            never = self.keep_copied(term) => match never {},
        }
    }

    async fn recall(&self, term: &Term) {
        while self.raft.state().recovery.stage == Stage::ReadingObjects
            && let Err(cause) = self.take_in(term).await
        {
            tracing::warn!(%cause, "recovering: cannot read the Secret {SECRET_NAME}; trying again");
            sleep(5 * PAUSE).await;
        }
    }

    async fn take_in(&self, term: &Term) -> Result<(), Error> {
        let Revoked { keys, tokens } = self.secret.read(KEY).await?.unwrap_or_default();
        let mut commands = vec![Command::RevokeKeys { keys: keys.into_iter().collect() }];
        commands.extend(tokens.into_iter().map(|(id, expires)| Command::RevokeToken { id, expires }));
        let proposals: Vec<_> = commands.into_iter().map(|command| term.propose(command)).collect();
        Ok(futures::future::try_join_all(proposals).await.map(drop)?)
    }

    async fn keep_copied(&self, term: &Term) -> ! {
        let (mut copied, mut has_complained) = (None, false);
        loop {
            let state = self.raft.state();
            let (index, present) = (state.index, (state.revoked_keys.clone(), state.revoked_tokens.clone()));
            let is_copied =
                |(keys, tokens): &(OrdMap<_, _>, OrdMap<_, _>)| keys.ptr_eq(&present.0) && tokens.ptr_eq(&present.1);
            let revoked = (!copied.as_ref().is_some_and(is_copied)).then(|| Revoked::in_state(&state));
            drop(state);
            match self.copy(term, revoked).await {
                Ok(()) => (copied, has_complained) = (Some(present), false),
                Err(_) if std::mem::replace(&mut has_complained, true) => {}
                Err(cause) => tracing::warn!(%cause, "cannot copy the revocations to the Secret {SECRET_NAME}"),
            }
            sleep(PAUSE).await;
            if !has_complained {
                self.raft.wait_for(index + 1).await;
            }
        }
    }

    async fn copy(&self, term: &Term, revoked: Option<Revoked>) -> Result<(), Error> {
        let Some(revoked) = revoked else { return Ok(()) };
        term.linearize().await?;
        self.secret.update(KEY, |held: Option<Revoked>| (held.unwrap_or_default() != revoked).then_some(&revoked)).await
    }
}
