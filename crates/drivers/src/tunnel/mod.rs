//! The way to the servers behind one SSH bastion: one connection, with a channel for each session.

mod host_keys;
mod link;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use secrecy::SecretString;
use sqlfleet_core::definitions::{HostKey, PrivateEndpoint};
use sqlfleet_core::failure::{Cause, Failure};
use tokio::io::DuplexStream;

pub use host_keys::host_keys;
use link::Link;
pub use link::check_private_key;

/// An approved private endpoint.
#[derive(Clone)]
pub struct Bastion {
    pub definition: PrivateEndpoint,
    pub host_key: HostKey,
    /// Only a new connection needs it.
    pub private_key: Result<SecretString, Failure>,
}

pub struct Tunnel {
    name: String,
    state: Mutex<State>,
    /// Held while connecting. It keeps the last failure, which those who waited for that try share.
    connecting: tokio::sync::Mutex<Option<(Instant, Failure)>>,
}

struct State {
    bastion: Result<Bastion, Failure>,
    link: Option<Arc<Link>>,
}

impl Bastion {
    fn is_same_machine(&self, other: &Self) -> bool {
        self.definition.is_at_same_place(&other.definition) && self.host_key == other.host_key
    }
}

impl Tunnel {
    pub fn new(name: &str, bastion: Bastion) -> Self {
        let state = Mutex::new(State { bastion: Ok(bastion), link: None });
        Self { name: name.to_owned(), state, connecting: Default::default() }
    }

    /// Takes a newer definition, or the reason that there is none. Sessions end with the approval that they began under.
    pub fn follow(&self, bastion: Result<Bastion, Failure>) {
        let mut state = self.state();
        let stands = matches!((&state.bastion, &bastion), (Ok(old), Ok(new)) if old.is_same_machine(new));
        state.link.take_if(|_| !stands).inspect(|link| link.cut());
        state.bastion = bastion;
    }

    /// The bastion looks up the host's name.
    pub(crate) async fn open(&self, host: &str, port: u16) -> Result<DuplexStream, Failure> {
        let link = self.link().await?;
        link.open(host, port).await.map_err(|failure| self.named(failure))
    }

    async fn link(&self) -> Result<Arc<Link>, Failure> {
        let asked = Instant::now();
        let mut last_failure = self.connecting.lock().await;
        loop {
            if let Some(link) = self.state().link.clone().filter(|link| link.is_alive()) {
                return Ok(link);
            }
            if let Some((_, failure)) = last_failure.as_ref().filter(|(when, _)| *when >= asked) {
                return Err(failure.clone());
            }
            let bastion = self.state().bastion.clone()?;
            // Boxed, so that a login that needs no tunnel doesn't carry room for one.
            match Box::pin(Link::connect(&bastion)).await {
                Err(failure) => *last_failure = Some((Instant::now(), self.named(failure))),
                Ok(link) => {
                    let mut state = self.state();
                    // It may have been revoked meanwhile.
                    if state.bastion.as_ref().is_ok_and(|now| now.is_same_machine(&bastion)) {
                        return Ok(state.link.insert(Arc::new(link)).clone());
                    }
                }
            }
        }
    }

    fn named(&self, failure: Failure) -> Failure {
        Failure { message: format!("private endpoint {}: {}", self.name, failure.message), ..failure }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unusable(why: impl Into<String>) -> Failure {
    Failure::new(Cause::PrivateEndpoint, why)
}
