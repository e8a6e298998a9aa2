//! From an address to a socket that is ready for a login. TDS 7.4 agrees on TLS in its first message, and carries the
//! handshake inside packets. TDS 8 starts with TLS.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use native_tls::Protocol;
use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::target::SslMode;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_native_tls::TlsConnector;

use super::Server;
use super::wire::{HEADER, Request, Wire, closed, frame, not_tds};
use crate::net::{self, Stream, unreachable};
use crate::tls;

const ENCRYPTION_OPTION: u8 = 1;
const FEDERATION_OPTION: u8 = 6;
const NONCE_OPTION: u8 = 7;
const LAST_OPTION: u8 = 0xFF;
const ENCRYPT_ON: u8 = 1;
const ENCRYPT_NOT_SUPPORTED: u8 = 2;

pub struct Transport {
    pub wire: Wire,
    pub encrypted: bool,
    pub terms: Terms,
}

/// What the server says before a login.
pub struct Terms {
    encryption: u8,
    /// A login with a token repeats these two.
    pub requires_federation: bool,
    pub nonce: Vec<u8>,
}

pub async fn open(server: &Server, host: &str, port: u16) -> Result<Transport, Failure> {
    let mode = server.endpoint.ssl_mode;
    match open_with(server, host, port, mode >= SslMode::Prefer).await {
        // As in libpq, these two try the other way when the first is refused.
        Err(failure) if failure.cause == Cause::Tls && matches!(mode, SslMode::Allow | SslMode::Prefer) => {
            open_with(server, host, port, mode == SslMode::Allow).await.map_err(|_| failure)
        }
        opened => opened,
    }
}

async fn open_with(server: &Server, host: &str, port: u16, encrypted: bool) -> Result<Transport, Failure> {
    let (mut socket, _) = net::connect(&server.access, host, port, None).await?;
    let ready = |stream: Box<dyn Stream>, terms| Ok(Transport { wire: Wire::new(stream), encrypted, terms });
    let has_token = server.access.identity.is_some();
    if server.endpoint.strict_encryption {
        let mut stream = connector(server)?.connect(host, socket).await.map_err(tls::handshake_failure)?;
        let terms = prelogin(&mut stream, ENCRYPT_NOT_SUPPORTED, has_token).await.map_err(unreachable)?;
        return ready(Box::new(stream), terms);
    }
    let offer = if encrypted { ENCRYPT_ON } else { ENCRYPT_NOT_SUPPORTED };
    let terms = prelogin(&mut socket, offer, has_token).await.map_err(unreachable)?;
    match (encrypted, terms.encryption) {
        (true, ENCRYPT_NOT_SUPPORTED) => Err(tls::not_offered()),
        (true, _) => {
            let handshake = connector(server)?.connect(host, Envelope::new(socket)).await;
            let mut stream = handshake.map_err(tls::handshake_failure)?;
            stream.get_mut().get_mut().get_mut().is_open = true;
            ready(Box::new(stream), terms)
        }
        (false, answer) if answer & ENCRYPT_ON == 0 => ready(socket, terms),
        (false, _) => Err(Failure::new(Cause::Tls, "the server insists on TLS").with_hint("remove sslmode=disable")),
    }
}

fn connector(server: &Server) -> Result<TlsConnector, Failure> {
    let build = || {
        tls::connector_with(&server.endpoint, |builder| {
            if server.endpoint.strict_encryption {
                builder.request_alpns(&["tds/8.0"]);
            } else {
                // TLS 1.3 goes on after its handshake, when the packets around it have ended.
                builder.max_protocol_version(Some(Protocol::Tlsv12));
            }
        })
    };
    server.tls.get_or_init(|| build().map(Into::into)).clone()
}

async fn prelogin(stream: &mut impl Stream, encryption: u8, has_token: bool) -> io::Result<Terms> {
    // A table of (option, offset, length), then the values: version, encryption, instance, thread and MARS.
    let usual: [&[u8]; 5] = [&[1, 0, 0, 0, 0, 0], &[encryption], &[0], &[0; 4], &[0]];
    let options = Vec::from_iter((0..).zip(usual).chain(has_token.then_some((FEDERATION_OPTION, &[1][..]))));
    let (mut payload, mut offset) = (Vec::new(), 5 * options.len() as u8 + 1);
    for (option, value) in &options {
        payload.extend([*option, 0, offset, 0, value.len() as u8]);
        offset += value.len() as u8;
    }
    payload.push(LAST_OPTION);
    payload.extend(options.iter().flat_map(|(_, value)| *value));
    let mut message = BytesMut::new();
    frame(Request::Prelogin, &payload, &mut message);
    stream.write_all(&message).await?;

    let mut header = [0; HEADER];
    stream.read_exact(&mut header).await.map_err(|_| closed())?;
    let mut answer = vec![0; body_length(&header).filter(|_| header[0] == 4).ok_or_else(not_tds)?];
    stream.read_exact(&mut answer).await?;
    let value_of = |wanted: u8| {
        let mut options = answer.chunks_exact(5).take_while(|option| option[0] != LAST_OPTION);
        let option = options.find(|option| option[0] == wanted)?;
        let number = |at: usize| usize::from(u16::from_be_bytes([option[at], option[at + 1]]));
        answer.get(number(1)..number(1) + number(3))
    };
    Ok(Terms {
        encryption: *value_of(ENCRYPTION_OPTION).and_then(<[u8]>::first).ok_or_else(not_tds)?,
        requires_federation: value_of(FEDERATION_OPTION) == Some(&[1]),
        nonce: value_of(NONCE_OPTION).unwrap_or_default().to_vec(),
    })
}

fn body_length(header: &[u8; HEADER]) -> Option<usize> {
    usize::from(u16::from_be_bytes([header[2], header[3]])).checked_sub(HEADER)
}

/// Puts the TLS handshake into packets. Once it is open, bytes pass as they are.
struct Envelope {
    socket: Box<dyn Stream>,
    is_open: bool,
    /// What TLS has written since it last read. The server wants each such flight as one message.
    flight: Vec<u8>,
    outbox: BytesMut,
    header: [u8; HEADER],
    header_read: usize,
    body_left: usize,
}

impl Envelope {
    fn new(socket: Box<dyn Stream>) -> Self {
        let (flight, outbox) = Default::default();
        Self { socket, is_open: false, flight, outbox, header: [0; HEADER], header_read: 0, body_left: 0 }
    }

    fn poll_send_flight(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.flight.is_empty() {
            frame(Request::Prelogin, &std::mem::take(&mut self.flight), &mut self.outbox);
        }
        while !self.outbox.is_empty() {
            let written = ready!(Pin::new(&mut self.socket).poll_write(context, &self.outbox))?;
            self.outbox.advance(written);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Envelope {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.is_open {
            return Pin::new(&mut this.socket).poll_read(context, buffer);
        }
        ready!(this.poll_send_flight(context))?;
        while this.body_left == 0 {
            let mut header = ReadBuf::new(&mut this.header[this.header_read..]);
            ready!(Pin::new(&mut this.socket).poll_read(context, &mut header))?;
            match header.filled().len() {
                0 => return Poll::Ready(Err(closed())),
                read => this.header_read = (this.header_read + read) % HEADER,
            }
            if this.header_read == 0 {
                this.body_left = body_length(&this.header).ok_or_else(not_tds)?;
            }
        }
        let mut body = ReadBuf::new(buffer.initialize_unfilled_to(this.body_left.min(buffer.remaining())));
        ready!(Pin::new(&mut this.socket).poll_read(context, &mut body))?;
        let read = body.filled().len();
        this.body_left -= read;
        buffer.advance(read);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Envelope {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.is_open {
            return Pin::new(&mut self.socket).poll_write(context, bytes);
        }
        self.flight.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
