//! The flags with which `server` and `dev` reach Vault.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};

use super::flags;
use crate::{
    leader::Vault,
    protocol::VaultAccess,
    vault::{Client, Lifetime},
};

#[derive(clap::Args)]
#[group(id = "vault")]
#[command(next_help_heading = "Vault")]
pub struct Args {
    /// Where servers, agents and tasks reach Vault [default: tasks get no tokens]
    #[arg(long, env = "WINDLASS_VAULT_ADDRESS", value_name = "URL", value_parser = address, requires = "vault_token_file")]
    vault_address: Option<String>,
    /// Holds the token with which tasks' tokens are made and revoked; it is read at each use
    #[arg(long, env = "WINDLASS_VAULT_TOKEN_FILE", value_name = "FILE", requires = "vault_address")]
    vault_token_file: Option<PathBuf>,
    /// The CA of Vault's certificate, in PEM [default: each machine's CAs]
    #[arg(long, env = "WINDLASS_VAULT_CA_FILE", value_name = "FILE", requires = "vault_address")]
    vault_ca_file: Option<PathBuf>,
    /// The policies that each namespace's jobs may ask for, as in shop=db,shop=mail [default: none]
    #[arg(long, env = "WINDLASS_VAULT_POLICIES", value_name = "NAMESPACE=POLICY", value_delimiter = ',', value_parser = allowance, requires = "vault_address")]
    vault_policies: Vec<(String, String)>,
    /// Make tokens with this token role, which sets their period [default: none, and the server's token needs sudo]
    #[arg(long, env = "WINDLASS_VAULT_ROLE", value_name = "NAME", value_parser = role, requires = "vault_address")]
    vault_role: Option<String>,
    /// Without a role, a token ends when it has not been renewed for this long [default: 3d]
    #[arg(long, env = "WINDLASS_VAULT_TOKEN_PERIOD", value_name = "TIME", value_parser = flags::duration, requires = "vault_address", conflicts_with = "vault_role")]
    vault_token_period: Option<Duration>,
}

fn address(text: &str) -> Result<String, &'static str> {
    let is_plain = |url: http::Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none() && !text.contains('@')
    };
    let text = text.trim().trim_end_matches('/');
    if text.parse().is_ok_and(is_plain) { Ok(text.into()) } else { Err("write it like https://vault.example.com:8200") }
}

fn allowance(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').map(|(namespace, policy)| (namespace.trim(), policy.trim()));
    match pair.filter(|(namespace, policy)| flags::object_name(namespace).is_ok() && !policy.is_empty()) {
        Some((namespace, policy)) => Ok((namespace.into(), policy.into())),
        None => Err("write each as NAMESPACE=POLICY, as in shop=db,shop=mail"),
    }
}

fn role(text: &str) -> Result<String, &'static str> {
    let is_plain = text.starts_with(char::is_alphanumeric)
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    if is_plain { Ok(text.into()) } else { Err("a role's name has only letters, digits, '-', '_' and '.'") }
}

impl Args {
    pub fn open(self) -> anyhow::Result<Option<Arc<Vault>>> {
        let Some((address, token_file)) = self.vault_address.zip(self.vault_token_file) else { return Ok(None) };
        let read = |path: PathBuf| {
            let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
            anyhow::Ok(text.trim_start_matches('\u{feff}').to_owned())
        };
        let access = VaultAccess { address, ca: self.vault_ca_file.map(read).transpose()? };
        ensure!(
            !access.ca.as_ref().is_some_and(|ca| ca.contains("PRIVATE KEY")),
            "--vault-ca-file holds a private key, and tasks are given that file"
        );
        let period = self.vault_token_period.unwrap_or(Duration::from_hours(72));
        ensure!(period.as_secs() >= 10, "--vault-token-period must be at least 10s");
        Ok(Some(Arc::new(Vault {
            client: Client::new(&access).context("cannot use --vault-ca-file")?,
            access,
            token_file,
            lifetime: self.vault_role.map_or(Lifetime::Period(period), Lifetime::Role),
            allowed: self.vault_policies.into_iter().collect(),
        })))
    }
}
