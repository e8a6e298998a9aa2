//! Takes a client's requests one by one, and sends each answer as it is made.

use std::convert::Infallible;

use bytes::BytesMut;
use sqlfleet_drivers::tds::encode;
use sqlfleet_drivers::tds::token::{DONE, done};
use sqlfleet_drivers::tds::wire::{ABANDONED, Kind, Wire};
use sqlfleet_engine::operations::{Method, Role};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::limits::{HELD_BACK, WHILE_IDLE};
use super::messages::{self, Message, Room};
use super::reply::{self, Reply};
use super::{Ending, Endpoint, MALFORMED, login};

const REQUESTS: [Kind; 4] = [Kind::Batch, Kind::Procedure, Kind::Transaction, Kind::Attention];
/// Beyond these, a request waits for its client to read.
const UNSENT_PARTS: usize = 4;
/// SQL Server's number for a fault of its own.
const INTERNAL_ERROR: i32 = 8624;

pub async fn converse(wire: &mut Wire, endpoint: &Endpoint, mut client: Client) -> Result<Infallible, Ending> {
    loop {
        wire.flush().await?;
        while wire.is_quiet() {
            match timeout(WHILE_IDLE, wire.pump()).await {
                Ok(pumped) => pumped?,
                Err(_) if matches!(endpoint.caller(&client.token), Ok(None)) => return Err(login::lapsed()),
                Err(_) => {}
            }
        }
        let room = Room::for_request((client.caller.role >= Role::Editor).then_some(&endpoint.large_requests));
        let message = messages::receive(wire, &REQUESTS, room).await?;
        if message.kind == Kind::Attention || message.status & ABANDONED != 0 {
            let mut out = BytesMut::new();
            encode::done(
                DONE,
                if message.kind == Kind::Attention { done::ATTENTION } else { done::FAILED },
                0,
                0,
                &mut out,
            );
            wire.queue(Kind::Reply, &out);
            continue;
        }
        match endpoint.caller(&client.token) {
            Ok(Some(_)) => client = answer(wire, endpoint, client, message).await?,
            Ok(None) => return Err(login::lapsed()),
            Err(problem) => wire.queue(Kind::Reply, &reply::refusal(&login::unavailable(problem))),
        }
    }
}

async fn answer(wire: &mut Wire, endpoint: &Endpoint, mut client: Client, message: Message) -> Result<Client, Ending> {
    let (cancel, (sender, parts)) = (CancellationToken::new(), mpsc::channel(UNSENT_PARTS));
    let _whatever_ends_the_connection_ends_the_request = cancel.clone().drop_guard();
    let (api, reply) = (endpoint.api.clone(), Reply::new(sender, cancel.clone()));
    let running = spawn_blocking(move || {
        let end = api.call(Method::Post, &client.caller.clone(), |call| client.answer(call, &message, reply));
        (client, end)
    });
    let mut unsent = BytesMut::new();
    let relayed = relay(wire, parts, &mut unsent, &cancel).await;
    let failed = |_| Ending::fatal(INTERNAL_ERROR, "the request met a fault in sqlfleet; the agent's log has more");
    let ended = async {
        relayed?;
        running.await.map_err(failed)
    };
    // A refusal must follow whole tokens.
    let (client, end) = ended.await.inspect_err(|_| wire.queue_part_of_reply(&unsent))?;
    unsent.unsplit(end);
    wire.queue(Kind::Reply, &unsent);
    Ok(client)
}

/// Like SQL Server, it holds back what does not fill a packet, though only for a moment. A client that has a batch's
/// first result may cancel the rest, and scripts count on a short batch having ended by then.
async fn relay(
    wire: &mut Wire,
    mut parts: mpsc::Receiver<BytesMut>,
    unsent: &mut BytesMut,
    cancel: &CancellationToken,
) -> Result<(), Ending> {
    let mut moments = interval_at(Instant::now() + HELD_BACK, HELD_BACK);
    moments.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        match wire.next_header() {
            // It stays where it is, and is acknowledged after this answer.
            Some(header) if header.kind == Kind::Attention as u8 => {
                cancel.cancel();
                wire.flush().await?;
            }
            Some(_) => return Err(Ending::fatal(MALFORMED, "a request came before the last one was answered")),
            None => {}
        }
        tokio::select! {
            part = parts.recv(), if wire.is_flushed() => {
                let Some(part) = part else { return Ok(()) };
                unsent.unsplit(part);
                wire.queue_part(Kind::Reply, unsent);
            }
            pumped = wire.pump(), if !cancel.is_cancelled() => pumped?,
            _ = moments.tick() => wire.queue_part_of_reply(&unsent.split()),
        }
    }
}
