//! From a new socket to one that is ready for a login. TDS 8 starts with TLS. TDS 7 agrees on it in its first message,
//! and carries the handshake inside packets.

use std::io;

use native_tls::Protocol;
use sqlfleet_drivers::tds::ALPN;
use sqlfleet_drivers::tds::envelope::Envelope;
use sqlfleet_drivers::tds::prelogin::{self, *};
use sqlfleet_drivers::tds::wire::{Kind, Wire};
use tokio::net::TcpStream;
use tokio_native_tls::TlsAcceptor;

use super::login::{self, SERVER_VERSION};
use super::messages::{self, Room};
use super::{Ending, MALFORMED};
use crate::Certificate;

const TLS_HANDSHAKE: u8 = 0x16;

pub struct Tls {
    strict: TlsAcceptor,
    in_packets: TlsAcceptor,
}

impl Tls {
    pub fn new(certificate: &Certificate) -> io::Result<Self> {
        Ok(Self {
            strict: certificate.acceptor(|builder| builder.accept_alpn(&[ALPN]))?,
            // TLS 1.3 goes on after its handshake, when the packets around it have ended.
            in_packets: certificate.acceptor(|builder| builder.max_protocol_version(Some(Protocol::Tlsv12)))?,
        })
    }
}

/// A refusal comes with the wire on which to tell it.
pub async fn greet(socket: TcpStream, tls: Option<&Tls>) -> io::Result<(Wire, Result<(), Ending>)> {
    let mut first = [0];
    socket.peek(&mut first).await?;
    let (mut wire, owed) = match tls {
        Some(tls) if first == [TLS_HANDSHAKE] => {
            (Wire::new(Box::new(tls.strict.accept(socket).await.map_err(io::Error::other)?)), None)
        }
        _ => (Wire::new(Box::new(socket)), tls),
    };
    let agreed = agree(&mut wire, owed.is_some()).await;
    let (Ok(()), Some(tls)) = (&agreed, owed) else { return Ok((wire, agreed)) };
    let mut stream = tls.in_packets.accept(Envelope::new(wire.into_stream())).await.map_err(io::Error::other)?;
    Envelope::open(&mut stream).await?;
    Ok((Wire::new(Box::new(stream)), Ok(())))
}

/// A client that would encrypt only its login is made to encrypt everything, as scripts hold secrets too.
async fn agree(wire: &mut Wire, requires_tls: bool) -> Result<(), Ending> {
    let message = messages::receive(wire, &[Kind::Prelogin], Room::FOR_LOGIN).await?;
    let offer = prelogin::encryption(&message.payload);
    let offer = offer.ok_or_else(|| Ending::fatal(MALFORMED, "the first message does not follow TDS"))?;
    let answer = match offer {
        _ if !requires_tls => ENCRYPT_NOT_SUPPORTED,
        ENCRYPT_ON | ENCRYPT_REQUIRED => ENCRYPT_ON,
        _ => ENCRYPT_REQUIRED,
    };
    let version = [&SERVER_VERSION[..], &[0, 0]].concat();
    let options: [(u8, &[u8]); 5] =
        [(VERSION, &version), (ENCRYPTION, &[answer]), (INSTANCE, &[0]), (THREAD, &[]), (MARS, &[0])];
    wire.queue(Kind::Reply, &prelogin::write(&options));
    wire.flush().await?;
    if requires_tls && offer == ENCRYPT_NOT_SUPPORTED {
        return Err(login::failure("this agent takes only encrypted connections"));
    }
    Ok(())
}
