//! Elastic Jobs' T-SQL for SQL Server's clients.
//!
//! A connection is a task that only moves bytes (`conversation`). Each of its requests runs on a thread of its own
//! (`client`), so that the task can hear a cancel meanwhile.

mod client;
mod conversation;
#[cfg(test)]
mod fuzz;
mod greeting;
mod limits;
mod login;
mod messages;
mod prepared;
mod reply;
mod request;
mod transactions;
mod values;

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use socket2::SockRef;
use sqlfleet_azure::value::SqlError;
use sqlfleet_drivers::KEEPALIVE;
use sqlfleet_drivers::tds::wire::{Kind, Wire};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

use crate::connections::accept_each;
use crate::{Api, Certificate};
use greeting::Tls;

/// SQL Server's number for a request that does not follow the protocol.
const MALFORMED: i32 = 4002;
/// Azure SQL's, for a limit that may not be met on another try.
const BUSY: i32 = 10_928;
/// Clients take it to mean that the connection is gone.
const FATAL: u8 = 20;

pub struct TdsListener {
    socket: std::net::TcpListener,
    tls: Option<Tls>,
}

/// What every connection shares.
struct Endpoint {
    api: Arc<Api>,
    tls: Option<Tls>,
    sessions: Arc<Semaphore>,
    large_requests: Arc<Semaphore>,
}

#[derive(Debug)]
enum Ending {
    /// There is nobody to tell why.
    Gone,
    Refused(SqlError),
}

impl TdsListener {
    /// With a certificate, every client must use TLS.
    pub fn bind(address: SocketAddr, certificate: Option<&Certificate>) -> io::Result<Self> {
        let tls = certificate.map(Tls::new).transpose()?;
        Ok(Self { socket: std::net::TcpListener::bind(address)?, tls })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub async fn serve(self, api: Arc<Api>) -> io::Result<()> {
        let [sessions, large_requests] = [limits::SESSIONS, limits::LARGE_REQUESTS].map(Semaphore::new).map(Arc::new);
        let endpoint = Arc::new(Endpoint { api, tls: self.tls, sessions, large_requests });
        accept_each(self.socket, move |socket| attend(socket, endpoint.clone())).await
    }
}

async fn attend(socket: TcpStream, endpoint: Arc<Endpoint>) -> io::Result<()> {
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    let deadline = Instant::now() + limits::LOGIN_TIME;
    let (mut wire, greeted) = timeout_at(deadline, greeting::greet(socket, endpoint.tls.as_ref())).await??;
    let talk = async {
        greeted?;
        let late =
            |_| Ending::fatal(MALFORMED, format_args!("a login must end within {} s", limits::LOGIN_TIME.as_secs()));
        let client = timeout_at(deadline, login::admit(&mut wire, &endpoint)).await.map_err(late)??;
        conversation::converse(&mut wire, &endpoint, client).await
    };
    let Err(Ending::Refused(error)) = talk.await else { return Ok(()) };
    timeout(limits::FAREWELL, refuse(wire, &error)).await?
}

/// A client reads only when it has sent all of its request, so the rest is taken and dropped.
async fn refuse(mut wire: Wire, error: &SqlError) -> io::Result<()> {
    wire.inbox = Default::default();
    wire.queue(Kind::Reply, &reply::refusal(error));
    wire.flush().await?;
    wire.drain().await;
    Ok(())
}

fn error(number: i32, message: impl Display) -> SqlError {
    SqlError { number, severity: 16, line: 1, message: message.to_string() }
}

impl Ending {
    fn fatal(number: i32, message: impl Display) -> Self {
        Self::Refused(SqlError { severity: FATAL, ..error(number, message) })
    }
}

impl From<io::Error> for Ending {
    fn from(_: io::Error) -> Self {
        Self::Gone
    }
}
