//! Puts a client's packets together, within the limits of size and time.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use sqlfleet_drivers::tds::wire::{HEADER, Header, Kind, PACKET_SIZES, Wire};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::limits::{BYTES_PER_SECOND, LARGE_REQUEST_BYTES, LARGE_REQUESTS, LOGIN_BYTES, REQUEST_BYTES, REQUEST_TIME};
use super::{BUSY, Ending, MALFORMED};

pub struct Message {
    pub kind: Kind,
    /// The flags of all its packets.
    pub status: u8,
    pub payload: BytesMut,
    _place_if_large: Option<OwnedSemaphorePermit>,
}

#[derive(Clone, Copy)]
pub struct Room<'a> {
    bytes: usize,
    /// With a place here, it may be larger.
    large: Option<&'a Arc<Semaphore>>,
}

impl<'a> Room<'a> {
    pub const FOR_LOGIN: Self = Self { bytes: LOGIN_BYTES, large: None };

    pub fn for_request(large: Option<&'a Arc<Semaphore>>) -> Self {
        Self { bytes: REQUEST_BYTES, large }
    }

    fn admit(self, bytes: usize, place: &mut Option<OwnedSemaphorePermit>) -> Result<(), Ending> {
        let most = if self.large.is_some() { LARGE_REQUEST_BYTES } else { self.bytes };
        if bytes > most {
            return Err(Ending::fatal(MALFORMED, format_args!("this request may have {} KiB at most", most >> 10)));
        }
        if let Some(large) = self.large.filter(|_| bytes > self.bytes && place.is_none()) {
            let busy = format!("{LARGE_REQUESTS} requests of over {} MiB are under way; try again", self.bytes >> 20);
            *place = Some(large.clone().try_acquire_owned().or(Err(Ending::fatal(BUSY, busy)))?);
        }
        Ok(())
    }
}

pub async fn receive(wire: &mut Wire, expected: &[Kind], room: Room<'_>) -> Result<Message, Ending> {
    let (start, mut kind, mut status, mut place) = (Instant::now(), None, 0, None);
    loop {
        if let Some(header) = wire.next_header() {
            let own = check(header, if kind.is_some() { kind.as_slice() } else { expected })?;
            room.admit(wire.inbox.len() + header.length - HEADER, &mut place)?;
            (kind, status) = (Some(own), status | header.status);
            if wire.take_packet() {
                if !wire.at_end {
                    continue;
                }
                return Ok(Message {
                    kind: own,
                    status,
                    payload: std::mem::take(&mut wire.inbox),
                    _place_if_large: place,
                });
            }
        }
        let deadline = start + REQUEST_TIME + Duration::from_secs((wire.inbox.len() / BYTES_PER_SECOND) as u64);
        // Bytes that keep coming would keep the timer from being looked at.
        let pumped = timeout_at(deadline, wire.pump()).await.ok().filter(|_| Instant::now() < deadline);
        pumped.ok_or_else(too_slow)??;
    }
}

fn check(header: Header, expected: &[Kind]) -> Result<Kind, Ending> {
    let Header { kind, length, .. } = header;
    let unexpected = || Ending::fatal(MALFORMED, format_args!("a TDS packet of type {kind} can't come here"));
    let kind = expected.iter().find(|expected| **expected as u8 == kind).ok_or_else(unexpected)?;
    if !(HEADER..=*PACKET_SIZES.end()).contains(&length) {
        return Err(Ending::fatal(MALFORMED, format_args!("a TDS packet can't have {length} bytes")));
    }
    Ok(*kind)
}

fn too_slow() -> Ending {
    let (seconds, rate) = (REQUEST_TIME.as_secs(), BYTES_PER_SECOND >> 10);
    Ending::fatal(MALFORMED, format_args!("a request must arrive within {seconds} s, and 1 s more for each {rate} KiB"))
}
