//! A task's Vault token, and what is read with it. The agent renews it, so it outlasts an outage of the servers.

use std::{collections::BTreeSet, time::Duration};

use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until},
};

use super::{following::Following, runner::Runner, start::StartError};
use crate::{
    api::Task,
    protocol::{Grant, NoGrant, TokenRequest},
    vault::{self, Client, renewal_pause},
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Servers(#[from] NoGrant),
    #[error(transparent)]
    Vault(#[from] vault::Error),
}

fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(FIRST_PAUSE), |pause| Some((*pause * 2).min(LONGEST_PAUSE)))
        .map(|pause| pause.mul_f64(0.5 + fastrand::f64() / 2.0))
}

fn paths(task: &Task) -> BTreeSet<&String> {
    task.files.iter().flat_map(|file| file.vault_reads()).collect()
}

impl Runner {
    /// An outage is no fault of the task's, so it waits, and no crash is counted.
    pub(super) async fn gather_vault(&self, task: &Task, following: &Following) -> Result<(), StartError> {
        let has_all = {
            let known = following.known.lock();
            known.token.is_some() && paths(task).into_iter().all(|path| known.vault.contains_key(path))
        };
        for pause in pauses().take_while(|_| task.vault.is_some()) {
            match self.refresh(task, following).await {
                Ok(()) => break,
                Err(Setback::Vault(vault::Error::Unavailable { .. })) if has_all => break,
                Err(
                    cause @ (Setback::Vault(vault::Error::Unavailable { .. })
                    | Setback::Servers(NoGrant::Unavailable(_))),
                ) => self.explain_wait(task, Some(cause.to_string())),
                Err(cause) => return Err(StartError::Vault(cause.to_string())),
            }
            sleep(pause).await;
        }
        Ok(())
    }

    pub(super) async fn keep_token(&self, task: &Task, following: &Following) -> ! {
        if task.vault.is_none() {
            std::future::pending().await
        }
        // The node may have been Down before any session, so each begins with a question about the token.
        let (mut sessions, mut is_confirmed) = (self.machine.token_line.subscribe(), false);
        let mut retries = None;
        loop {
            if !is_confirmed {
                let held = following.known.lock().token.as_ref().map(|(_, token)| token.accessor.clone());
                is_confirmed = !matches!(self.ask(task, following, held).await, Err(NoGrant::Unavailable(_)));
            }
            if *following.renew_at.lock() <= Instant::now() {
                match self.refresh(task, following).await {
                    Ok(()) => retries = None,
                    Err(cause) => {
                        if retries.is_none() {
                            self.warn(task, format_args!("goes on with what it has from Vault: {cause}"));
                        }
                        let pause = retries.get_or_insert_with(pauses).next().unwrap_or(LONGEST_PAUSE);
                        *following.renew_at.lock() = Instant::now() + pause;
                    }
                }
            }
            let renew_at = *following.renew_at.lock();
            tokio::select! {
                () = sleep_until(renew_at) => {}
                () = sleep(LONGEST_PAUSE), if !is_confirmed => {}
                _ = sessions.changed() => is_confirmed = false,
            }
        }
    }

    /// Takes the leader's word on which token the task has.
    async fn ask(&self, task: &Task, following: &Following, held: Option<String>) -> Result<(), NoGrant> {
        let request = TokenRequest { alloc: self.assignment.id, task: task.name.clone(), held };
        let (line, (reply, answer)) = (self.machine.token_line.borrow().clone(), oneshot::channel());
        let exchange = async {
            line?.send((request, reply)).await.ok()?;
            answer.await.ok()
        };
        let cut_off = || NoGrant::Unavailable("it needs a Vault token, and no server is in reach".into());
        let Grant { access, token } = exchange.await.ok_or_else(cut_off)??;
        let mut known = following.known.lock();
        let token = token.or(known.token.clone().map(|(_, held)| held)).map(|token| (access, token));
        if known.token != token {
            known.token = token;
            *following.renew_at.lock() = Instant::now();
            following.vault_news.notify_one();
        }
        Ok(())
    }

    /// Renews the token, or replaces one that has ended, and reads the secrets again.
    async fn refresh(&self, task: &Task, following: &Following) -> Result<(), Setback> {
        let mut is_new = false;
        let (client, token, lease) = loop {
            let held = following.known.lock().token.clone();
            if let Some((access, token)) = held {
                let client = Client::new(&access)?;
                match client.renew(&token.value.0).await {
                    Ok(lease) => break (client, token.value.0, lease),
                    Err(cause) if is_new || !cause.is_denied() => return Err(cause.into()),
                    Err(_) => {}
                }
            }
            self.ask(task, following, None).await?;
            is_new = true;
        };
        for path in paths(task) {
            let secret = client.read(&token, path).await?;
            if following.known.lock().vault.insert(path.clone(), secret.clone()) != Some(secret) {
                following.vault_news.notify_one();
            }
        }
        *following.renew_at.lock() = Instant::now() + renewal_pause(lease);
        Ok(())
    }
}
