//! The agent's half of trust: its key, its certificate and the connections made with them.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use rcgen::{KeyPair, SigningKey};
use rustls::{
    pki_types::{CertificateDer, pem::PemObject},
    sign::SingleCertAndKey,
};
use serde::{Deserialize, Serialize};

use super::{
    ClientStream, Denial, Dialer, Error, Fingerprint, HANDSHAKE_TIMEOUT, Peer, Protocol, Token,
    certificate::{certified, new_key},
    check_node_name,
    disk::Document,
    join::{ADMISSION_TIMEOUT, Grant, MAX_JOIN_BYTES, Request, challenge},
    within,
};
use crate::protocol::{MAX_MESSAGE_BYTES, Wire};

const FILE: &str = "identity.json";
/// The clock is read this often, because a timer stands still while the machine is suspended.
const RENEWAL_CHECK: Duration = Duration::from_mins(10);

/// A node is its key. Clones share one certificate.
#[derive(Clone)]
pub struct NodeIdentity(Arc<Inner>);

struct Inner {
    path: Option<PathBuf>,
    key: KeyPair,
    joined: Mutex<Option<(Peer, Dialer)>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    key: String,
    grant: Option<Grant>,
}

impl Document for Stored {
    const FORMAT: u32 = 1;
}

impl NodeIdentity {
    /// Loads the identity in `dir`, or makes a key there. The key is durable before any server sees it, so a join
    /// whose answer was lost can be repeated.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(FILE);
        let stored = match Stored::load(&path)? {
            Some(stored) => stored,
            None => Stored { key: new_key()?.serialize_pem(), grant: None }.store_if_absent(&path)?,
        };
        let damaged = |cause: String| Error::unreadable(path.display(), cause);
        let key = KeyPair::from_pem(&stored.key).map_err(|cause| damaged(cause.to_string()))?;
        let joined = stored.grant.map(|grant| grant.open(&key)).transpose();
        let joined = Mutex::new(joined.map_err(|cause| damaged(cause.to_string()))?);
        Ok(Self(Arc::new(Inner { path: Some(path), key, joined })))
    }

    /// Removes the key and certificate in `dir`, if there are any.
    pub fn discard(dir: &Path) -> std::io::Result<()> {
        let path = dir.join(FILE);
        if path.try_exists()? { std::fs::remove_file(path) } else { Ok(()) }
    }

    /// For a simulated node.
    pub fn in_memory() -> Result<Self, Error> {
        Ok(Self(Arc::new(Inner { path: None, key: new_key()?, joined: Mutex::new(None) })))
    }

    /// What this node's certificate says, expired or not.
    pub fn certificate(&self) -> Option<Peer> {
        self.0.joined.lock().as_ref().map(|(peer, _)| peer.clone())
    }

    /// True before the first join and after the certificate has expired.
    pub fn needs_join(&self) -> bool {
        self.valid().is_err()
    }

    /// Gets a certificate from the server at `address`. The token is sent only to a server of the CA that it pins.
    pub async fn join(&self, address: &str, token: &Token, name: &str) -> Result<(), Error> {
        check_node_name(name)?;
        self.request(address, &Dialer::pinned(token.pin(), None)?, Some(token), name).await
    }

    /// Trades a valid certificate for a fresh one.
    pub async fn renew(&self, address: &str) -> Result<(), Error> {
        let (own, dialer) = self.valid()?;
        self.request(address, &dialer, None, &own.name).await
    }

    /// Renews whenever that is due, at the first of `servers()` that agrees. It never returns.
    pub async fn keep_renewed(&self, servers: impl Fn() -> Vec<String>) {
        loop {
            if self.valid().is_ok_and(|(own, _)| own.is_due(Timestamp::now())) {
                for address in servers() {
                    match self.renew(&address).await {
                        Ok(()) => break,
                        Err(error) => tracing::warn!(%error, %address, "cannot renew this node's certificate"),
                    }
                }
            }
            tokio::time::sleep(RENEWAL_CHECK.mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    /// Opens an agent's session.
    pub async fn dial(&self, address: &str) -> Result<Wire<ClientStream>, Error> {
        let (_, dialer) = self.valid()?;
        Ok(Wire::new(Box::pin(dialer.dial(address, Protocol::Agent)).await?, MAX_MESSAGE_BYTES))
    }

    pub(super) fn valid(&self) -> Result<(Peer, Dialer), Error> {
        let (own, dialer) = self.0.joined.lock().clone().ok_or(Error::NotJoined)?;
        if own.expires <= Timestamp::now() {
            return Err(Error::Expired(own.name));
        }
        Ok((own, dialer))
    }

    async fn request(&self, address: &str, dialer: &Dialer, token: Option<&Token>, name: &str) -> Result<(), Error> {
        let exchange = async {
            let stream = dialer.dial(address, Protocol::Join).await?;
            let request = Request {
                token: token.map(|token| token.expose().into()),
                name: name.into(),
                key: self.0.key.public_key_raw().to_vec().into(),
                proof: self.0.key.sign(&challenge(stream.get_ref().1)?)?.into(),
            };
            let mut wire = Wire::new(stream, MAX_JOIN_BYTES);
            within(HANDSHAKE_TIMEOUT, wire.send(&request)).await?;
            let answer: Result<Grant, Denial> = within(ADMISSION_TIMEOUT + HANDSHAKE_TIMEOUT, wire.receive()).await?;
            self.adopt(answer?).await
        };
        // Boxed, or each of thousands of simulated nodes would keep room for a handshake.
        Box::pin(exchange).await
    }

    pub(super) async fn adopt(&self, grant: Grant) -> Result<(), Error> {
        let joined = grant.open(&self.0.key)?;
        if let Some(path) = self.0.path.clone() {
            let stored = Stored { key: self.0.key.serialize_pem(), grant: Some(grant) };
            tokio::task::spawn_blocking(move || stored.store(&path)).await.map_err(std::io::Error::other)??;
        }
        *self.0.joined.lock() = Some(joined);
        Ok(())
    }

    #[cfg(test)]
    pub(super) fn key(&self) -> &KeyPair {
        &self.0.key
    }

    #[cfg(test)]
    pub(super) fn make_due(&self) {
        self.0.joined.lock().as_mut().unwrap().0.renew_at = Timestamp::now();
    }
}

impl Grant {
    fn open(&self, key: &KeyPair) -> Result<(Peer, Dialer), Error> {
        let der = |pem: &str| {
            CertificateDer::from_pem_slice(pem.as_bytes()).map_err(|cause| Error::unreadable("a certificate", cause))
        };
        let leaf = der(&self.certificate)?;
        let own = Peer::read(&leaf)?;
        let certificate = Arc::new(SingleCertAndKey::from(certified(vec![leaf], key)?));
        Ok((own, Dialer::pinned(Fingerprint::of(&der(&self.ca)?), Some(certificate))?))
    }
}
