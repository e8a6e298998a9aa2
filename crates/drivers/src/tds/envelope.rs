//! TDS 7 carries the TLS handshake inside packets.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_native_tls::TlsStream;

use super::wire::{HEADER, Kind, body_length, closed, frame, not_tds};
use crate::net::Stream;

/// Once it is open, bytes pass as they are.
pub struct Envelope {
    socket: Box<dyn Stream>,
    is_open: bool,
    /// What TLS has written since it last read. The other end wants each such flight as one message.
    flight: Vec<u8>,
    outbox: BytesMut,
    header: [u8; HEADER],
    header_read: usize,
    body_left: usize,
}

impl Envelope {
    pub fn new(socket: Box<dyn Stream>) -> Self {
        let (flight, outbox) = Default::default();
        Self { socket, is_open: false, flight, outbox, header: [0; HEADER], header_read: 0, body_left: 0 }
    }

    /// After the handshake, whose last flight may be ours.
    pub async fn open(stream: &mut TlsStream<Self>) -> io::Result<()> {
        let this = stream.get_mut().get_mut().get_mut();
        this.is_open = true;
        poll_fn(|context| this.poll_send_flight(context)).await
    }

    fn poll_send_flight(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.flight.is_empty() {
            frame(Kind::Prelogin, &std::mem::take(&mut self.flight), &mut self.outbox);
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
