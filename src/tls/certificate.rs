//! A certificate's subject says who holds it: O is the cluster, OU the role and CN the name.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::{
    SignatureScheme,
    client::ResolvesClientCert,
    pki_types::CertificateDer,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};
use x509_parser::x509::AttributeTypeAndValue;

use super::{Error, Secrets, provider, random_bytes};

const DAY: Duration = Duration::from_hours(24);
/// Certificates renew after a third of this, so a machine may be off for 60 days.
pub(super) const LIFETIME: Duration = DAY.saturating_mul(90);
/// A certificate is valid from this long before its issue, for machines whose clocks are behind.
const BACKDATING: Duration = DAY;
const CA_LIFETIME: Duration = DAY.saturating_mul(100 * 365);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server,
    Node,
    /// A person or tool that can read the cluster's secrets.
    Operator,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Node => "node",
            Self::Operator => "operator",
        }
    }
}

/// The SHA-256 of a public key or of the CA's certificate. It prints as hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What a certificate says of its holder.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub cluster: String,
    pub role: Role,
    pub name: String,
    /// Stays the same across renewals.
    pub key: Fingerprint,
    pub valid_from: Timestamp,
    pub expires: Timestamp,
    pub renew_at: Timestamp,
}

impl Peer {
    /// Also if it is not valid yet, having been issued while the clock was far ahead.
    pub(super) fn is_due(&self, now: Timestamp) -> bool {
        !(self.valid_from..self.renew_at).contains(&now)
    }

    /// Checks no signature: that is the handshake's job.
    pub(super) fn read(certificate: &CertificateDer) -> Result<Self, Error> {
        fn text<'a>(mut values: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>) -> Option<&'a str> {
            values.next()?.as_str().ok()
        }
        let read = || {
            let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
            let (subject, validity) = (parsed.subject(), parsed.validity());
            let role = text(subject.iter_organizational_unit())?;
            let issued = validity.not_before.timestamp() + BACKDATING.as_secs().cast_signed();
            let expires = validity.not_after.timestamp();
            Some(Self {
                cluster: text(subject.iter_organization())?.into(),
                role: [Role::Server, Role::Node, Role::Operator].into_iter().find(|known| known.as_str() == role)?,
                name: text(subject.iter_common_name())?.into(),
                key: Fingerprint::of(&parsed.public_key().subject_public_key.data),
                valid_from: Timestamp::from_second(validity.not_before.timestamp()).ok()?,
                expires: Timestamp::from_second(expires).ok()?,
                renew_at: Timestamp::from_second(issued + (expires - issued) / 3).ok()?,
            })
        };
        read().ok_or_else(|| Error::unreadable("the certificate", "it names no cluster, role and name"))
    }
}

/// P-256, which every HTTP client accepts and which is many times faster than rcgen's default, P-384.
pub(super) fn new_key() -> Result<KeyPair, Error> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

pub(super) fn authority(cluster: &str, key: &KeyPair) -> Result<Certificate, Error> {
    let mut params = params(cluster, "ca", "Windlass CA", &[], CA_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params.self_signed(key)?)
}

/// What to put in a certificate.
pub(super) struct Subject {
    pub role: Role,
    pub name: String,
    /// DNS names and IP addresses, for clients that check them.
    pub hosts: Vec<String>,
    pub lifetime: Duration,
}

impl Subject {
    pub fn issue(&self, secrets: &Secrets, key: &impl PublicKeyData) -> Result<Certificate, Error> {
        let mut params = params(secrets.cluster(), self.role.as_str(), &self.name, &self.hosts, self.lifetime)?;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if self.role == Role::Server {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        Ok(params.signed_by(key, secrets.issuer())?)
    }
}

fn params(cluster: &str, role: &str, name: &str, hosts: &[String], life: Duration) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(hosts)?;
    let now = time::OffsetDateTime::from(std::time::SystemTime::now());
    (params.not_before, params.not_after) = (now - BACKDATING, now + life);
    params.serial_number = Some(random_bytes::<16>().to_vec().into());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, cluster);
    params.distinguished_name.push(DnType::OrganizationalUnitName, role);
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

pub(super) fn certified(chain: Vec<CertificateDer<'static>>, key: &KeyPair) -> Result<Arc<CertifiedKey>, Error> {
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
    Ok(Arc::new(CertifiedKey::from_der(chain, key.into(), &provider())?))
}

/// The certificate of a holder of the cluster's secrets. It lives in memory, and the first handshake after it is due
/// renews it.
pub struct Credentials {
    secrets: Secrets,
    subject: Subject,
    current: Mutex<(Peer, Arc<CertifiedKey>)>,
}

impl Credentials {
    /// `hosts` are DNS names and IP addresses without a port. Only HTTP clients check them.
    pub fn server(secrets: &Secrets, name: &str, hosts: &[String]) -> Result<Arc<Self>, Error> {
        Self::new(secrets, Subject { role: Role::Server, name: name.into(), hosts: hosts.into(), lifetime: LIFETIME })
    }

    pub fn operator(secrets: &Secrets, name: &str) -> Result<Arc<Self>, Error> {
        Self::new(secrets, Subject { role: Role::Operator, name: name.into(), hosts: Vec::new(), lifetime: DAY })
    }

    pub(super) fn new(secrets: &Secrets, subject: Subject) -> Result<Arc<Self>, Error> {
        let current = Mutex::new(Self::issue(secrets, &subject)?);
        Ok(Arc::new(Self { secrets: secrets.clone(), subject, current }))
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    fn issue(secrets: &Secrets, subject: &Subject) -> Result<(Peer, Arc<CertifiedKey>), Error> {
        let key = new_key()?;
        let leaf = CertificateDer::from(subject.issue(secrets, &key)?);
        // The chain includes the CA because a joining agent knows only its pin.
        Ok((Peer::read(&leaf)?, certified(vec![leaf, secrets.ca().clone()], &key)?))
    }

    fn fresh(&self) -> Arc<CertifiedKey> {
        let mut current = self.current.lock();
        if current.0.is_due(Timestamp::now()) {
            match Self::issue(&self.secrets, &self.subject) {
                Ok(renewed) => *current = renewed,
                Err(error) => tracing::error!(%error, "cannot renew this server's certificate"),
            }
        }
        current.1.clone()
    }
}

impl ResolvesServerCert for Credentials {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.fresh())
    }
}

impl ResolvesClientCert for Credentials {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.fresh())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Credentials of {} {}", self.subject.role.as_str(), self.subject.name)
    }
}
