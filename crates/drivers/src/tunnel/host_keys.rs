//! The key exchange, in which a bastion proves who it is.

use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use russh::client::{self, Config, Handle};
use russh::keys::{Algorithm, HashAlg, PublicKeyOrCertificate};
use russh::{AlgorithmKind, Preferred};
use socket2::SockRef;
use sqlfleet_core::definitions::{HostKey, PrivateEndpoint};
use sqlfleet_core::failure::Failure;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::unusable;
use crate::net::{connect_directly, unreachable, within_connect_timeout};

/// A bastion that has gone silent is given up within 20 s.
const KEEPALIVE: Duration = Duration::from_secs(5);
const KEEPALIVES_UNANSWERED: usize = 3;
/// More than any limit of sqlfleet's own allows.
const MOST_CHANNELS: usize = 1 << 16;
/// What one session may have received and not yet read.
const WINDOW: u32 = 1 << 20;

/// A connection on which nobody has logged in yet.
pub(super) struct Greeted {
    pub handle: Handle<Witness>,
    pub host_key: HostKey,
    pub socket: Socket,
    /// Cancelled when the connection has ended, for whatever reason.
    pub ended: CancellationToken,
}

/// A second descriptor, by which the connection ends at once however busy the library is.
pub(super) struct Socket(TcpStream);

/// Notes the host key. The library checks that the bastion holds it, and that it stays the same.
pub(super) struct Witness {
    host_key: Arc<OnceLock<HostKey>>,
    _ends_with_connection: DropGuard,
}

impl client::Handler for Witness {
    type Error = russh::Error;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = offered else { return Ok(false) };
        let fingerprint = key.fingerprint(HashAlg::Sha256).to_string();
        Ok(self.host_key.set(HostKey { algorithm: kind_of(&key.algorithm()), fingerprint }).is_ok())
    }
}

impl Socket {
    pub fn cut(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.cut();
    }
}

/// A bastion has a key of each of several kinds. The strongest comes first. Nothing logs in.
pub async fn host_keys(endpoint: &PrivateEndpoint) -> Result<Vec<HostKey>, Failure> {
    let mut found = Vec::<HostKey>::new();
    loop {
        let is_new = |kind: &str| found.iter().all(|key| key.algorithm != kind);
        match within_connect_timeout(greet(endpoint, is_new)).await? {
            Some(greeted) => found.push(greeted.host_key),
            None if found.is_empty() => return Err(unusable("the bastion has no Ed25519, ECDSA or RSA host key")),
            None => return Ok(found),
        }
    }
}

/// `None` if the bastion has no key of a wanted kind.
pub(super) async fn greet(
    endpoint: &PrivateEndpoint,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Option<Greeted>, Failure> {
    let kinds = Vec::from_iter(Preferred::DEFAULT.key.iter().filter(|kind| is_wanted(&kind_of(kind))).cloned());
    if kinds.is_empty() {
        return Ok(None);
    }
    let mut config = Config::default();
    config.preferred.key = kinds.into();
    (config.keepalive_interval, config.keepalive_max) = (Some(KEEPALIVE), KEEPALIVES_UNANSWERED);
    (config.max_channels, config.window_size) = (MOST_CHANNELS, WINDOW);
    let stream = connect_directly(&endpoint.host, endpoint.port, None).await?;
    let socket = Socket(SockRef::from(&stream).try_clone().map_err(unreachable)?.into());
    let (seen, ended) = (Arc::new(OnceLock::new()), CancellationToken::new());
    let witness = Witness { host_key: seen.clone(), _ends_with_connection: ended.clone().drop_guard() };
    match client::connect_stream(Arc::new(config), stream, witness).await {
        Ok(handle) => Ok(seen.get().cloned().map(|host_key| Greeted { handle, host_key, socket, ended })),
        Err(russh::Error::NoCommonAlgo { kind: AlgorithmKind::Key, .. }) => Ok(None),
        Err(error @ russh::Error::NoCommonAlgo { .. }) => Err(unusable(error.to_string())),
        Err(error) => Err(unreachable(format_args!("the SSH handshake failed: {error}"))),
    }
}

/// One RSA key signs with several hashes.
fn kind_of(algorithm: &Algorithm) -> String {
    if let Algorithm::Rsa { .. } = algorithm { "ssh-rsa".to_owned() } else { algorithm.to_string() }
}
