//! TDS packets over a socket. A message is cut into packets, and its tokens pay no heed to where.

use std::io;
use std::ops::RangeInclusive;

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use crate::net::Stream;

pub const HEADER: usize = 8;
/// Until the login has agreed on another.
pub const FIRST_PACKET_SIZE: usize = 4096;
pub const PACKET_SIZES: RangeInclusive<usize> = 512..=32767;
const READ_SIZE: usize = 32 << 10;

const END_OF_MESSAGE: u8 = 0x01;
/// The client gave the message up while it was sending it.
pub const ABANDONED: u8 = 0x02;
pub const RESET_SESSION: u8 = 0x08;
pub const RESET_ALL_BUT_TRANSACTION: u8 = 0x10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Batch = 1,
    Procedure = 3,
    Reply = 4,
    Attention = 6,
    BulkLoad = 7,
    Transaction = 14,
    Login = 16,
    Prelogin = 18,
}

#[derive(Clone, Copy)]
pub struct Header {
    pub kind: u8,
    pub status: u8,
    /// With the header's own.
    pub length: usize,
}

pub fn body_length(header: &[u8; HEADER]) -> Option<usize> {
    usize::from(u16::from_be_bytes([header[2], header[3]])).checked_sub(HEADER)
}

/// Appends a whole message.
pub fn frame(kind: Kind, payload: &[u8], out: &mut BytesMut) {
    Framer { packet_size: FIRST_PACKET_SIZE, ..Framer::default() }.frame(kind, payload, true, out);
}

#[derive(Default)]
pub struct Framer {
    pub packet_size: usize,
    /// The next message asks the server to reset the session first.
    pub resets: bool,
    packets: u8,
}

impl Framer {
    /// Returns how much it took. Only a message's last packet may be short, so the rest must come again.
    fn frame(&mut self, kind: Kind, payload: &[u8], ends: bool, out: &mut BytesMut) -> usize {
        let (room, mut rest) = (self.packet_size - HEADER, payload);
        loop {
            let is_last = rest.len() <= room;
            if is_last && !ends {
                return payload.len() - rest.len();
            }
            let (body, after) = rest.split_at(rest.len().min(room));
            self.packet(kind, body, is_last, out);
            if is_last {
                self.packets = 0;
                return payload.len();
            }
            rest = after;
        }
    }

    fn packet(&mut self, kind: Kind, body: &[u8], is_last: bool, out: &mut BytesMut) {
        let reset = if std::mem::take(&mut self.resets) { RESET_SESSION } else { 0 };
        self.packets = self.packets.wrapping_add(1);
        out.extend_from_slice(&[kind as u8, reset | if is_last { END_OF_MESSAGE } else { 0 }]);
        out.put_u16((HEADER + body.len()) as u16);
        out.extend_from_slice(&[0, 0, self.packets, 0]);
        out.extend_from_slice(body);
    }
}

#[derive(Default)]
struct Outbox {
    packets: BytesMut,
    /// What is left of a packet that was written in part.
    unsent: usize,
}

impl Outbox {
    /// Writes no more than one packet. Each write becomes a TLS record, and SQL Server hangs up on a record that holds
    /// more than the agreed size of a packet.
    async fn write_to(&mut self, writer: &mut WriteHalf<impl Stream>) -> io::Result<()> {
        if self.unsent == 0 {
            self.unsent = u16::from_be_bytes([self.packets[2], self.packets[3]]).into();
        }
        let written = writer.write(&self.packets[..self.unsent]).await?;
        self.packets.advance(written);
        self.unsent -= written;
        if written == 0 { Err(closed()) } else { Ok(()) }
    }
}

/// Every wait here can be dropped and taken up again.
pub struct Wire {
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    unframed: BytesMut,
    outbox: Outbox,
    pub framer: Framer,
    /// What the packets so far have carried.
    pub inbox: BytesMut,
    /// Whether the last of them ended a message.
    pub at_end: bool,
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let framer = Framer { packet_size: FIRST_PACKET_SIZE, ..Framer::default() };
        let (unframed, outbox, inbox) = Default::default();
        Self { reader, writer, unframed, outbox, framer, inbox, at_end: false }
    }

    /// For a change of encryption. What has been read and not taken is dropped.
    pub fn into_stream(self) -> Box<dyn Stream> {
        self.reader.unsplit(self.writer)
    }

    /// It is sent during the next wait.
    pub fn queue(&mut self, kind: Kind, payload: &[u8]) {
        self.framer.frame(kind, payload, true, &mut self.outbox.packets);
    }

    /// Unlike a request, a reply may have short packets anywhere.
    pub fn queue_part_of_reply(&mut self, payload: &[u8]) {
        for body in payload.chunks(self.framer.packet_size - HEADER) {
            self.framer.packet(Kind::Reply, body, false, &mut self.outbox.packets);
        }
    }

    /// Takes the whole packets at the front of a message that isn't over.
    pub fn queue_part(&mut self, kind: Kind, payload: &mut BytesMut) {
        let taken = self.framer.frame(kind, payload, false, &mut self.outbox.packets);
        payload.advance(taken);
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        while !self.outbox.packets.is_empty() {
            self.outbox.write_to(&mut self.writer).await?;
        }
        Ok(())
    }

    /// Adds one packet of a reply to the inbox.
    pub async fn receive(&mut self) -> io::Result<()> {
        loop {
            if self.next_header().is_some_and(|header| header.kind != Kind::Reply as u8 || header.length < HEADER) {
                return Err(not_tds());
            }
            if self.take_packet() {
                return Ok(());
            }
            self.pump().await?;
        }
    }

    /// Of the next packet, whose body may be still to come.
    pub fn next_header(&self) -> Option<Header> {
        let [kind, status, high, low, ..] = self.unframed[..] else { return None };
        Some(Header { kind, status, length: u16::from_be_bytes([high, low]).into() })
    }

    /// Adds the next packet to the inbox, if all of it is here.
    pub fn take_packet(&mut self) -> bool {
        let whole = self.next_header().filter(|header| (HEADER..=self.unframed.len()).contains(&header.length));
        let Some(Header { status, length, .. }) = whole else { return false };
        self.inbox.extend_from_slice(&self.unframed[HEADER..length]);
        self.unframed.advance(length);
        self.at_end = status & END_OF_MESSAGE != 0;
        true
    }

    /// Whether nothing of another packet has come.
    pub fn is_quiet(&self) -> bool {
        self.unframed.is_empty()
    }

    pub fn is_flushed(&self) -> bool {
        self.outbox.packets.is_empty()
    }

    /// Writes or reads a little, whichever the socket allows first.
    pub async fn pump(&mut self) -> io::Result<()> {
        if self.unframed.capacity() - self.unframed.len() < READ_SIZE / 8 {
            self.unframed.reserve(READ_SIZE);
        }
        tokio::select! {
            // Writing comes first, or a flood of rows would hold an attention back.
            biased;
            written = self.outbox.write_to(&mut self.writer), if !self.outbox.packets.is_empty() => written,
            read = self.reader.read_buf(&mut self.unframed) => if read? == 0 { Err(closed()) } else { Ok(()) },
        }
    }

    /// TDS has no goodbye. This closes our side, and reads on until the other end closes its own.
    pub async fn drain(mut self) {
        self.outbox = Outbox::default();
        if self.writer.shutdown().await.is_ok() {
            while self.pump().await.is_ok() {
                self.unframed.clear();
            }
        }
    }
}

pub fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection")
}

pub fn not_tds() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the answer does not follow SQL Server's protocol")
}

pub fn utf16(text: &str) -> impl Iterator<Item = u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes)
}
