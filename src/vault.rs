//! The calls of Vault's HTTP API that servers and agents make. No error holds a token or a secret.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use tokio::sync::Semaphore;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use crate::protocol::{Hidden, VaultAccess, VaultToken};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 2 << 20;
/// Each call holds a blocking thread.
static CALLS: Semaphore = Semaphore::const_new(16);

/// A secret's values by key. One that is not a string is in JSON.
pub type Secret = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Vault at {address} is unavailable: {cause}")]
    Unavailable { address: String, cause: String },
    /// Vault has read the request, and would answer the same again.
    #[error("Vault refuses {path}: {cause}")]
    Refused { status: u16, path: String, cause: String },
    #[error("{0}")]
    Unfit(&'static str),
}

impl Error {
    /// Vault gives the same status for a token that has expired, was revoked or lacks a policy.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Refused { status: 403, .. })
    }
}

/// How a token comes to be renewable without end.
#[derive(Clone)]
pub enum Lifetime {
    /// The token role sets it.
    Role(String),
    /// It ends when it is not renewed for this long. The parent needs `sudo`.
    Period(Duration),
}

pub struct Client {
    http: ureq::Agent,
    address: String,
}

/// When to renew a token that has this long to live. The cap bounds how long a revocation or a changed secret goes
/// unnoticed.
pub fn renewal_pause(lease: Duration) -> Duration {
    (lease / 3).clamp(Duration::from_secs(1), Duration::from_mins(5)).mul_f64(0.8 + fastrand::f64() / 5.0)
}

/// What to say of a path that has no secret.
pub fn absence(path: &str) -> String {
    let advice = if path.contains("/data/") { "" } else { "; for version 2 of KV, put data/ after the mount" };
    format!("Vault has no secret at {path}{advice}")
}

impl Client {
    pub fn new(access: &VaultAccess) -> Result<Self, Error> {
        let own_roots = |pem: &String| {
            let certificate = |item| if let Ok(PemItem::Certificate(one)) = item { Some(one) } else { None };
            let all: Vec<_> = parse_pem(pem.as_bytes()).filter_map(certificate).collect();
            (!all.is_empty()).then(|| all.into()).ok_or(Error::Unfit("Vault's CA holds no certificate in PEM"))
        };
        let tls =
            TlsConfig::builder().root_certs(access.ca.as_ref().map_or(Ok(RootCerts::PlatformVerifier), own_roots)?);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.unversioned_rustls_crypto_provider(crate::tls::provider()).build())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_global(Some(TIMEOUT));
        Ok(Self { http: config.build().new_agent(), address: access.address.clone() })
    }

    /// A POST if there is a body.
    async fn call(&self, token: &str, path: &str, body: Option<Value>) -> Result<Value, Error> {
        let (http, url, bearer) = (self.http.clone(), format!("{}/v1/{path}", self.address), format!("Bearer {token}"));
        let turn = CALLS.acquire().await;
        let exchange = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let mut response = match body {
                Some(body) => http.post(url).header("Authorization", bearer).send(body.to_string())?,
                None => http.get(url).header("Authorization", bearer).call()?,
            };
            let bytes = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?;
            Ok::<_, ureq::Error>((response.status(), serde_json::from_slice::<Value>(&bytes).unwrap_or_default()))
        });
        let unavailable = |cause: String| Error::Unavailable { address: self.address.clone(), cause };
        let outcome = exchange.await.map_err(|cause| unavailable(cause.to_string()))?;
        let (status, answer) = outcome.map_err(|cause| unavailable(cause.into_io().to_string()))?;
        let errors = answer["errors"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let cause = errors.map(plain).reduce(|all, next| format!("{all}; {next}")).unwrap_or(status.to_string());
        // What is not JSON comes from something in front of Vault, and says nothing about the request.
        match (status.as_u16(), answer.is_object()) {
            (200, true) | (204, _) => Ok(answer),
            (status @ (400 | 403 | 404 | 405), true) => Err(Error::Refused { status, path: path.into(), cause }),
            _ => Err(unavailable(cause)),
        }
    }

    pub async fn create_token(
        &self,
        parent: &str,
        lifetime: &Lifetime,
        policies: &[String],
        meta: Value,
    ) -> Result<VaultToken, Error> {
        let mut body = json!({"policies": policies, "meta": meta, "display_name": "windlass", "renewable": true});
        let path = match lifetime {
            Lifetime::Role(role) => format!("auth/token/create/{role}"),
            Lifetime::Period(period) => {
                body["period"] = format!("{}s", period.as_secs()).into();
                "auth/token/create".into()
            }
        };
        let auth = self.call(parent, &path, Some(body)).await?["auth"].take();
        let text = |field: &str| auth[field].as_str().filter(|text| !text.is_empty()).map(String::from);
        match text("accessor").zip(text("client_token")).filter(|_| auth["renewable"] == true) {
            Some((accessor, value)) => Ok(VaultToken { accessor, value: Hidden(value) }),
            None => Err(Error::Unfit("the token role must make renewable service tokens")),
        }
    }

    /// Gives how long the token now has to live.
    pub async fn renew(&self, token: &str) -> Result<Duration, Error> {
        let answer = self.call(token, "auth/token/renew-self", Some(json!({}))).await?;
        Ok(Duration::from_secs(answer["auth"]["lease_duration"].as_u64().unwrap_or_default()))
    }

    /// What a token was created with, or nothing if it has ended.
    pub async fn meta_of(&self, token: &str, accessor: &str) -> Result<Option<Value>, Error> {
        match self.call(token, "auth/token/lookup-accessor", Some(json!({"accessor": accessor}))).await {
            Ok(mut answer) => Ok(answer.pointer_mut("/data/meta").map(Value::take)),
            Err(Error::Refused { .. }) => Ok(None),
            Err(other) => Err(other),
        }
    }

    /// Succeeds for a token that has ended, too.
    pub async fn revoke(&self, token: &str, accessor: &str) -> Result<(), Error> {
        self.call(token, "auth/token/revoke-accessor", Some(json!({"accessor": accessor}))).await.map(drop)
    }

    /// Reads from either version of the KV engine. Gives nothing for a secret that is absent or deleted.
    pub async fn read(&self, token: &str, path: &str) -> Result<Option<Secret>, Error> {
        let answer = match self.call(token, path, None).await {
            Err(Error::Refused { status: 404, .. }) => return Ok(None),
            answer => answer?,
        };
        if answer["lease_id"].as_str().is_some_and(|lease| !lease.is_empty()) {
            return Err(Error::Unfit(
                "a file cannot hold a secret with a lease; let the task ask for it with its token",
            ));
        }
        let data = &answer["data"];
        let is_versioned = data["data"].is_object() && data["metadata"]["version"].is_number();
        let values = if is_versioned { &data["data"] } else { data }.as_object().into_iter().flatten();
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        Ok(Some(values.map(|(key, value)| (key.clone(), text(value))).collect()))
    }
}

/// Vault wraps many errors in a count and a list.
fn plain(error: &str) -> String {
    let items = error.split("\n\t* ").skip(usize::from(error.contains("\n\t* ")));
    items.map(str::trim).collect::<Vec<_>>().join(", ")
}
