//! One session: sends batches, reads tokens, and follows what the server says of its transaction.

use std::time::Duration;

use bytes::{Buf, BufMut};
use sqlfleet_core::failure::Failure;
use tokio::time::timeout;

use super::errors::{unexpected_answer, unexplained};
use super::tokens::{self, Change, ResultSet, Token};
use super::transport::Transport;
use super::values;
use crate::net::lost;
use crate::tds::reader::{Reader, Unread};
use crate::tds::wire::{Kind, Wire, not_tds, utf16};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A token longer than this is read again only when its bytes have doubled.
const LONG_TOKEN: usize = 64 << 10;

pub struct Connection {
    pub wire: Wire,
    /// Its application name, which no other connection has.
    pub name: String,
    pub result: ResultSet,
    pub encrypted: bool,
    pub was_redirected: bool,
    /// Such as "Microsoft SQL Server 16.0.4165".
    pub version: String,
    /// SQL Server announces each start and end of a transaction. Babelfish doesn't, and must be asked.
    pub announces_transactions: bool,
    /// The descriptor of the open transaction.
    pub transaction: Option<u64>,
    /// How many transactions have ended, and how many of those committed.
    pub endings: u64,
    pub commits: u64,
    /// The count that ended the last answer, if it had one.
    pub last_count: Option<u64>,
    /// A request has not been answered in full.
    pub is_busy: bool,
    /// A reset has not been acknowledged.
    pub awaits_reset: bool,
}

impl Connection {
    pub fn new(Transport { wire, encrypted, .. }: Transport, name: String) -> Self {
        Self {
            wire,
            name,
            result: ResultSet::default(),
            encrypted,
            was_redirected: false,
            version: String::new(),
            announces_transactions: false,
            transaction: None,
            endings: 0,
            commits: 0,
            last_count: None,
            is_busy: false,
            awaits_reset: false,
        }
    }

    pub fn redirected(self, was_redirected: bool) -> Self {
        Self { was_redirected, ..self }
    }

    /// The server drops temporary tables, locks and settings before the next batch.
    pub fn reset(&mut self) {
        (self.wire.framer.resets, self.awaits_reset) = (true, true);
    }

    pub fn send(&mut self, sql: &str) {
        let mut payload = Vec::with_capacity(22 + 2 * sql.len());
        // The length of all headers, and of the only one: the transaction's, with one request outstanding.
        payload.put_u32_le(22);
        payload.put_u32_le(18);
        payload.put_u16_le(2);
        payload.put_u64_le(self.transaction.unwrap_or(0));
        payload.put_u32_le(1);
        payload.extend(utf16(sql));
        self.wire.queue(Kind::Batch, &payload);
        self.is_busy = true;
    }

    /// It can be dropped and called again.
    pub async fn next(&mut self) -> Result<Token, Failure> {
        loop {
            let held = self.wire.inbox.len();
            let mut reader = Reader(&self.wire.inbox);
            match tokens::read(&mut reader, &mut self.result) {
                Ok(token) => {
                    let read = held - reader.0.len();
                    self.wire.inbox.advance(read);
                    self.observe(&token);
                    return Ok(token);
                }
                Err(Unread::Short) if held == 0 || !self.wire.at_end => {}
                Err(_) => return Err(lost(not_tds())),
            }
            self.wire.receive().await.map_err(lost)?;
            while held > LONG_TOKEN && self.wire.inbox.len() < 2 * held && !self.wire.at_end {
                self.wire.receive().await.map_err(lost)?;
            }
        }
    }

    fn observe(&mut self, token: &Token) {
        match token {
            Token::Change(Change::PacketSize(size)) => self.wire.framer.packet_size = *size,
            Token::Change(Change::Began(descriptor)) => {
                (self.transaction, self.announces_transactions) = (Some(*descriptor), true)
            }
            Token::Change(ending @ (Change::Committed | Change::RolledBack)) => {
                self.transaction = None;
                self.endings += 1;
                self.commits += u64::from(matches!(ending, Change::Committed));
            }
            Token::Change(Change::WasReset) => self.awaits_reset = false,
            Token::LoggedIn { version } => self.version.clone_from(version),
            Token::Done(done) if done.is_last() => (self.is_busy, self.last_count) = (false, done.rows_affected()),
            _ => {}
        }
    }

    /// Runs a batch of sqlfleet's own, and returns the rows of all its results as text. NULL is empty.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Failure> {
        self.send(sql);
        self.answer().await
    }

    pub async fn answer(&mut self) -> Result<Vec<Vec<String>>, Failure> {
        let (mut rows, mut error, mut failed) = (Vec::new(), None, false);
        self.is_busy = true;
        while self.is_busy {
            match self.next().await? {
                Token::Row => rows.push(values::as_text(&self.result).ok_or_else(unexpected_answer)?),
                Token::Error(notice) => error = error.or(Some(notice.unless_fatal()?.failure())),
                Token::Done(done) => failed = done.failed(),
                _ => {}
            }
        }
        error.or_else(|| failed.then(unexplained)).map_or(Ok(rows), Err)
    }

    /// Call after a batch, before trusting `transaction`. Asking can't reveal a commit that a new transaction followed.
    pub async fn learn_transaction(&mut self) -> Result<(), Failure> {
        if self.announces_transactions {
            return Ok(());
        }
        let is_open = self.transaction_depth().await? > 0;
        self.endings += u64::from(self.transaction.is_some() && !is_open);
        self.transaction = is_open.then_some(0);
        Ok(())
    }

    pub async fn transaction_depth(&mut self) -> Result<u32, Failure> {
        self.query("select @@trancount").await?.concat().concat().parse().map_err(|_| unexpected_answer())
    }

    /// The server rolls back what is open. Returns whether it hung up in time.
    pub async fn close(self) -> bool {
        timeout(CLOSE_TIMEOUT, self.wire.drain()).await.is_ok()
    }
}
