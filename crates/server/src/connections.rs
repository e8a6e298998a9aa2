//! Accepts connections, and gives each only so much time and room.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use native_tls::{Identity, TlsAcceptorBuilder};
use openssl::pkey::PKey;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_native_tls::TlsAcceptor;

use crate::{Api, routes};

const MOST_CONNECTIONS: usize = 1024;
/// For the TLS handshake, for a request's head, and between two requests.
const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_HEAD: usize = 32 << 10;
/// For a client that has stopped reading.
const UNREAD: Duration = Duration::from_secs(60);
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Each request carries it.
#[derive(Clone, Copy)]
pub struct HasTls(pub bool);

pub struct Listener {
    socket: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
}

pub struct Certificate(Identity);

impl Certificate {
    /// From PEM files: the certificate with its chain, and its key.
    pub fn read(certificate: &Path, key: &Path) -> io::Result<Self> {
        let read =
            |path: &Path| std::fs::read(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())));
        let key =
            PKey::private_key_from_pem_passphrase(&read(key)?, b"").and_then(|key| key.private_key_to_pem_pkcs8());
        let key = key.map_err(|_| io::Error::other("the key must be in PEM, without a passphrase"))?;
        Identity::from_pkcs8(&read(certificate)?, &key).map(Self).map_err(io::Error::other)
    }

    pub(crate) fn acceptor(
        &self,
        adjust: fn(&mut TlsAcceptorBuilder) -> &mut TlsAcceptorBuilder,
    ) -> io::Result<TlsAcceptor> {
        adjust(&mut native_tls::TlsAcceptor::builder(self.0.clone())).build().map(Into::into).map_err(io::Error::other)
    }
}

impl Listener {
    pub fn bind(address: SocketAddr, certificate: Option<&Certificate>) -> io::Result<Self> {
        let tls = certificate.map(|certificate| certificate.acceptor(|usual| usual)).transpose()?;
        Ok(Self { socket: std::net::TcpListener::bind(address)?, tls })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address()?))
    }

    pub async fn serve(self, api: Arc<Api>) -> io::Result<()> {
        let router = routes::router(api).layer(Extension(HasTls(self.tls.is_some())));
        accept_each(self.socket, move |socket| greet(socket, self.tls.clone(), router.clone())).await
    }
}

pub(crate) async fn accept_each<F>(listener: std::net::TcpListener, attend: impl Fn(TcpStream) -> F) -> io::Result<()>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    listener.set_nonblocking(true)?;
    let (listener, room) = (TcpListener::from_std(listener)?, Arc::new(Semaphore::new(MOST_CONNECTIONS)));
    let accept = async || {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_user_timeout(Some(UNREAD)).map(|()| socket)
    };
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok(attended) = accept().await.map(&attend) else {
            sleep(AFTER_FAILED_ACCEPT).await;
            continue;
        };
        tokio::spawn(async move {
            // What goes wrong with one connection is that client's to see.
            let _ = attended.await;
            drop(place);
        });
    }
    Ok(())
}

async fn greet(socket: TcpStream, tls: Option<TlsAcceptor>, router: Router) -> io::Result<()> {
    match tls {
        None => converse(socket, router).await,
        Some(tls) => converse(timeout(PATIENCE, tls.accept(socket)).await?.map_err(io::Error::other)?, router).await,
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) -> io::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(LARGEST_HEAD);
    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await.map_err(io::Error::other)
}
