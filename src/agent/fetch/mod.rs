//! Gets bytes from outside onto the disk: verified, within one directory, and without filling the disk.

mod allowance;
mod archive;
mod tree;
mod turns;

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
    sync::LazyLock,
    time::Duration,
};

pub use archive::{Trust, unpack_tar, unpack_zip};
pub use tree::{Attributes, OPAQUE, Tree};
pub use turns::turn;
use ureq::tls::{RootCerts, TlsConfig};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));
/// Downloads and unpacking stop with this much free, so that records and logs can still be written.
const RESERVE_BYTES: u64 = 256 << 20;
const RESERVE_INODES: u64 = 10_000;

/// Trusts the machine's CAs, and uses the agent's `HTTPS_PROXY`. A redirect is not given the credentials.
pub static HTTP: LazyLock<ureq::Agent> = LazyLock::new(|| {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder()
        .tls_config(tls.unversioned_rustls_crypto_provider(crate::tls::provider()).build())
        .user_agent(concat!("windlass/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .timeout_resolve(PATIENCE)
        .timeout_connect(PATIENCE)
        .timeout_per_read(PATIENCE)
        .timeout_per_write(PATIENCE)
        .timeout_global(Some(Duration::from_hours(6)));
    config.build().new_agent()
});

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

fn check_room(on: impl std::os::fd::AsFd) -> io::Result<()> {
    // A file system that has no fixed number of inodes says 0.
    let is_full = rustix::fs::fstatvfs(on).is_ok_and(|disk| {
        disk.f_bavail * disk.f_frsize < RESERVE_BYTES || disk.f_files > 0 && disk.f_favail < RESERVE_INODES
    });
    if is_full { Err(io::Error::new(io::ErrorKind::StorageFull, "the node's disk is nearly full")) } else { Ok(()) }
}

/// Copies while the disk has room. `inspect` sees each piece, and may end the copy.
fn copy(mut from: impl Read, mut to: &File, mut inspect: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut buffer = [0; 64 << 10];
    for piece in 0u64.. {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            break;
        }
        if piece % 256 == 0 {
            check_room(to)?;
        }
        inspect(&buffer[..length])?;
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}

/// Saves `body` in a file that has no name, on the disk of `dir`, and checks its SHA-256.
pub fn download(body: impl Read, dir: &Path, expected: Option<&str>, given_up: impl Fn() -> bool) -> io::Result<File> {
    let mut file = tempfile::tempfile_in(dir)?;
    let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
    copy(body, &file, |piece| {
        digest.update(piece);
        if given_up() { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    })?;
    let found = hex::encode(digest.finish());
    if let Some(expected) = expected.filter(|expected| *expected != found) {
        return Err(io::Error::other(format!("its sha256 is {found}, not {expected}")));
    }
    file.rewind()?;
    Ok(file)
}
