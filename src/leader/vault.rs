//! A server's settings for Vault, and its own token.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use crate::{
    protocol::VaultAccess,
    vault::{Client, Error, Lifetime, renewal_pause},
};

const RETRY: Duration = Duration::from_secs(10);

pub struct Vault {
    pub client: Client,
    pub access: VaultAccess,
    pub token_file: PathBuf,
    pub lifetime: Lifetime,
    /// Pairs of a namespace and a policy that its jobs may have.
    pub allowed: BTreeSet<(String, String)>,
}

impl Vault {
    /// It is read for each use, so that it can be replaced.
    pub(super) async fn own_token(&self) -> Result<String, Error> {
        let text = tokio::fs::read_to_string(&self.token_file).await.map_err(|cause| Error::Unavailable {
            address: self.access.address.clone(),
            cause: format!("the server cannot read its token in {}: {cause}", self.token_file.display()),
        })?;
        Ok(text.trim_start_matches('\u{feff}').trim().into())
    }

    /// Every server does this, since each may have a token of its own, and any may come to lead.
    pub async fn keep_token_renewed(&self) -> ! {
        loop {
            let pause = match async { self.client.renew(&self.own_token().await?).await }.await {
                Ok(lease) => renewal_pause(lease),
                // Such a token never expires, or is replaced in its file.
                Err(Error::Refused { status: 400, .. }) => RETRY * 6,
                Err(cause) => {
                    tracing::warn!(%cause, "cannot renew the server's Vault token");
                    RETRY
                }
            };
            tokio::time::sleep(pause).await;
        }
    }
}
