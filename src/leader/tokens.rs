//! Tasks' Vault tokens. The leader makes them, records their accessors, and revokes them; agents renew them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use super::{Leader, Vault};
use crate::{
    api::{AllocId, NodePhase},
    protocol::{Grant, NoGrant, TokenAnswer, TokenRequest},
    raft::ProposeError,
    state::{Command, NodeId, State, VaultAccessor},
    vault::Error,
};

const REVOCATIONS_PER_WRITE: usize = 64;
const RETRY: Duration = Duration::from_secs(2);

pub(super) struct Tokens {
    books: Mutex<Books>,
    has_work: Notify,
}

/// The state's accessors, sorted so that a change on a node costs no more than that node's tokens.
#[derive(Default)]
struct Books {
    good: BTreeMap<NodeId, BTreeMap<(AllocId, String), String>>,
    /// Once here, a token is revoked, even if its node returns meanwhile.
    doomed: BTreeSet<String>,
    /// A token was made for these since the last review.
    unreviewed: BTreeSet<NodeId>,
}

impl Tokens {
    pub fn of(state: &State) -> Self {
        let mut books = Books::default();
        let mut all: Vec<_> = state.vault_accessors.iter().collect();
        all.sort_by_key(|(_, record)| record.created);
        all.into_iter().for_each(|(accessor, record)| books.enter(accessor, record));
        Self { books: Mutex::new(books), has_work: Notify::new() }
    }
}

impl Books {
    /// A task has one token, so this dooms its earlier one.
    fn enter(&mut self, accessor: &str, VaultAccessor { alloc, node, task, .. }: &VaultAccessor) {
        let earlier = self.good.entry(*node).or_default().insert((*alloc, task.clone()), accessor.into());
        self.doomed.extend(earlier.filter(|earlier| earlier != accessor));
        self.unreviewed.insert(*node);
    }

    fn review(&mut self, state: &State, node: NodeId, spares_silent: bool) {
        let Some(tokens) = self.good.get_mut(&node) else { return };
        let is_there =
            state.nodes.get(&node).is_some_and(|node| spares_silent || node.machine.phase != NodePhase::Down);
        let over = tokens.extract_if(.., |(alloc, _), _| !is_there || !runs_on(state, *alloc, node));
        self.doomed.extend(over.map(|(_, accessor)| accessor));
        if tokens.is_empty() {
            self.good.remove(&node);
        }
    }
}

fn runs_on(state: &State, alloc: AllocId, node: NodeId) -> bool {
    state.alloc(alloc).is_some_and(|alloc| alloc.node == node && alloc.is_sent())
}

fn unavailable(cause: impl ToString) -> NoGrant {
    NoGrant::Unavailable(cause.to_string())
}

impl From<Error> for NoGrant {
    fn from(cause: Error) -> Self {
        match cause {
            Error::Refused { status: 400, .. } | Error::Unfit(_) => Self::Refused(cause.to_string()),
            Error::Refused { .. } => Self::Unavailable(format!("check the servers' token: {cause}")),
            Error::Unavailable { .. } => unavailable(cause),
        }
    }
}

impl Leader {
    pub(super) async fn grant(&self, node: NodeId, TokenRequest { alloc, task, held }: TokenRequest) -> TokenAnswer {
        let unset = || NoGrant::Refused("it asks for Vault, and the servers have no --vault-address".into());
        let (vault, state) = (self.vault.as_ref().ok_or_else(unset)?, self.raft.state());
        let is_heard = |machine: &&crate::state::Machine| machine.phase == NodePhase::Ready;
        let machine = state.nodes.get(&node).map(|node| &*node.machine).filter(is_heard);
        let machine = machine.filter(|_| !state.recovery.is_under_way() && runs_on(&state, alloc, node));
        let (job, machine) = state
            .jobs
            .get(&alloc.job)
            .zip(machine)
            .ok_or_else(|| unavailable("the servers do not count it as running"))?;
        let shape = state.alloc(alloc).and_then(|run| job.shape(run.revision, alloc.instance));
        let asked =
            shape.and_then(|shape| shape.config.template.all_tasks().find(|one| one.name == task)?.vault.clone());
        let policies = asked.ok_or_else(|| NoGrant::Refused("the task does not ask for Vault".into()))?.policies;
        let granted = |token| Ok(Grant { access: vault.access.clone(), token });
        let (is_good, is_doomed) = {
            let books = self.tokens.books.lock();
            let good = books.good.get(&node).and_then(|tokens| tokens.get(&(alloc, task.clone())));
            (held.is_some() && good == held.as_ref(), held.as_ref().is_some_and(|held| books.doomed.contains(held)))
        };
        if is_good {
            return granted(None);
        }
        let namespace = job.key.namespace.clone();
        if let Some(policy) = policies.iter().find(|&one| !vault.allowed.contains(&(namespace.clone(), one.clone()))) {
            return Err(NoGrant::Refused(format!(
                "the namespace {namespace} may not use the Vault policy {policy}; see the servers' --vault-policies"
            )));
        }
        let name = format!("{}-{}-{}", job.key.name, alloc.instance, alloc.run);
        let meta = json!({
            "namespace": namespace, "job_id": alloc.job.to_string(), "allocation": name, "task": task, "node": machine.name,
        });
        drop(state);

        let (record, own) = (VaultAccessor { alloc, node, task, created: 0 }, vault.own_token().await?);
        // After a recovery the state has lost tokens that are good. Vault says whose each is.
        if let Some(held) = held.filter(|_| !is_doomed)
            && vault.client.meta_of(&own, &held).await?.as_ref() == Some(&meta)
        {
            self.record(held, record).await.map_err(unavailable)?;
            return granted(None);
        }
        let token = vault.client.create_token(&own, &vault.lifetime, &policies, meta).await?;
        if let Err(cause) = self.record(token.accessor.clone(), record).await {
            // If this fails too, the token expires without anyone having seen it.
            _ = vault.client.revoke(&own, &token.accessor).await;
            return Err(unavailable(cause));
        }
        granted(Some(token))
    }

    async fn record(&self, accessor: String, record: VaultAccessor) -> Result<(), ProposeError> {
        let accessors = vec![(accessor.clone(), record.clone())];
        let pending = self.term.submit(Command::RegisterVaultAccessors { accessors }).await?;
        // Before the wait, which the caller may not see through.
        self.tokens.books.lock().enter(&accessor, &record);
        self.tokens.has_work.notify_one();
        pending.await.map(drop)
    }

    pub(super) async fn revoke_tokens(self: Arc<Self>) -> Result<!, ProposeError> {
        let Some(vault) = &self.vault else { return std::future::pending().await };
        let (mut feed, mut spared_silent, mut is_failing) = (self.raft.subscribe(), false, false);
        loop {
            let changes = tokio::select! {
                (_, changes) = feed.next() => changes,
                () = self.tokens.has_work.notified() => Default::default(),
                // The end of a mass silence need not be a write.
                () = tokio::time::sleep(RETRY), if spared_silent => Default::default(),
            };
            let is_mass_silence = self.liveness.lock().is_mass_silence();
            let batch: Vec<_> = {
                let (mut books, state) = (self.tokens.books.lock(), self.raft.state());
                let spares_silent = is_mass_silence || state.attendance.is_mass_silence();
                let mut nodes = std::mem::take(&mut books.unreviewed);
                match std::mem::replace(&mut spared_silent, spares_silent) && !spares_silent {
                    true => nodes.extend(books.good.keys()),
                    false => nodes.extend(changes.any_node()),
                }
                nodes.into_iter().for_each(|node| books.review(&state, node, spares_silent));
                books.doomed.iter().take(REVOCATIONS_PER_WRITE).cloned().collect()
            };
            if batch.is_empty() {
                continue;
            }
            // A deposed leader's state may show a node as Down that has long been back.
            self.term.linearize().await?;
            let failure = self.revoke(vault, batch).await?;
            if let Some(cause) = &failure {
                if !is_failing {
                    tracing::warn!(%cause, "cannot revoke Vault tokens; trying until it works");
                }
                tokio::time::sleep(RETRY).await;
            }
            is_failing = failure.is_some();
            self.tokens.has_work.notify_one();
        }
    }

    /// Gives what kept any of them from being revoked.
    async fn revoke(&self, vault: &Vault, mut accessors: Vec<String>) -> Result<Option<Error>, ProposeError> {
        let own = match vault.own_token().await {
            Ok(own) => own,
            Err(cause) => return Ok(Some(cause)),
        };
        let outcomes = join_all(accessors.iter().map(|accessor| vault.client.revoke(&own, accessor))).await;
        let mut revoked = outcomes.iter().map(Result::is_ok);
        accessors.retain(|_| revoked.next() == Some(true));
        if !accessors.is_empty() {
            let command = Command::DeregisterVaultAccessors { accessors: accessors.clone() };
            self.see_through(self.term.submit(command).await).await?;
            let mut books = self.tokens.books.lock();
            accessors.iter().for_each(|accessor| _ = books.doomed.remove(accessor));
        }
        Ok(outcomes.into_iter().find_map(Result::err))
    }
}
