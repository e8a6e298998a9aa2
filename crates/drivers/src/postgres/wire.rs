//! Messages over a socket.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::BytesMut;
use postgres_protocol::message::backend::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use crate::net::Stream;

const READ_SIZE: usize = 32 << 10;

pub struct Wire {
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    inbox: BytesMut,
    /// Sent before the next wait for a message.
    pub outbox: BytesMut,
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self { reader, writer, inbox: BytesMut::new(), outbox: BytesMut::new() }
    }

    /// Sends part of the outbox, or reads some bytes. It does whichever it can, since a server that has notices to
    /// send stops reading until they are taken.
    pub async fn pump(&mut self) -> io::Result<()> {
        if self.inbox.capacity() - self.inbox.len() < READ_SIZE / 8 {
            self.inbox.reserve(READ_SIZE);
        }
        let moved = tokio::select! {
            // Reading comes first, as a server's last words explain why a write fails.
            biased;
            read = self.reader.read_buf(&mut self.inbox) => read?,
            written = self.writer.write_buf(&mut self.outbox), if !self.outbox.is_empty() => written?,
        };
        if moved == 0 {
            Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection"))
        } else {
            Ok(())
        }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        while !self.outbox.is_empty() {
            self.pump().await?;
        }
        Ok(())
    }

    /// Whether the server has neither said anything nor hung up. It doesn't wait.
    pub fn is_quiet(&mut self) -> bool {
        self.inbox.is_empty()
            && matches!(pin!(self.pump()).poll(&mut Context::from_waker(Waker::noop())), Poll::Pending)
    }

    /// A message that has already arrived.
    pub fn buffered(&mut self) -> io::Result<Option<Message>> {
        Message::parse(&mut self.inbox)
    }

    /// The first byte of the next message, which tells PostgreSQL from another service before a length is believed.
    pub async fn peek(&mut self) -> io::Result<u8> {
        while self.inbox.is_empty() {
            self.pump().await?;
        }
        Ok(self.inbox[0])
    }

    pub async fn next(&mut self) -> io::Result<Message> {
        loop {
            match self.buffered()? {
                Some(message) => return Ok(message),
                None => self.pump().await?,
            }
        }
    }

    /// Sends the outbox and reads on until the other side closes.
    pub async fn drain(&mut self) {
        while self.pump().await.is_ok() {
            self.inbox.clear();
        }
    }
}
