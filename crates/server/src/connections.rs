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

/// From PEM files: the certificate with its chain, and its key.
pub fn acceptor(certificate: &Path, key: &Path) -> io::Result<TlsAcceptor> {
    let read =
        |path: &Path| std::fs::read(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())));
    let key = PKey::private_key_from_pem_passphrase(&read(key)?, b"").and_then(|key| key.private_key_to_pem_pkcs8());
    let key = key.map_err(|_| io::Error::other("the key must be in PEM, without a passphrase"))?;
    let identity = native_tls::Identity::from_pkcs8(&read(certificate)?, &key).map_err(io::Error::other)?;
    native_tls::TlsAcceptor::new(identity).map(Into::into).map_err(io::Error::other)
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Option<TlsAcceptor>) -> io::Result<Self> {
        let socket = std::net::TcpListener::bind(address)?;
        socket.set_nonblocking(true).map(|()| Self { socket, tls })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address()?))
    }

    pub async fn serve(self, api: Arc<Api>) -> io::Result<()> {
        let listener = TcpListener::from_std(self.socket)?;
        let router = routes::router(api).layer(Extension(HasTls(self.tls.is_some())));
        let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        while let Ok(place) = room.clone().acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(AFTER_FAILED_ACCEPT).await;
                continue;
            };
            let (tls, router) = (self.tls.clone(), router.clone());
            tokio::spawn(async move {
                // What goes wrong with one connection is that client's to see.
                let _ = greet(socket, tls, router).await;
                drop(place);
            });
        }
        Ok(())
    }
}

async fn greet(socket: TcpStream, tls: Option<TlsAcceptor>, router: Router) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_user_timeout(Some(UNREAD))?;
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
