//! Reaches a PostgreSQL job database, and listens to it.

use std::time::Duration;

use native_tls::TlsConnector;
use postgres::config::{SslMode as ClientSslMode, TargetSessionAttrs};
use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, Config, NoTls};
use postgres_native_tls::MakeTlsConnector;
use secrecy::{ExposeSecret, SecretString};
use sqlfleet_core::target::{Endpoint, SslMode};

use crate::transactions::Listener;
use crate::{Result, StoreError, Topic};

pub const CHANNEL: &str = "sqlfleet";
/// Short, so that a dead host leaves time within the lease to reach the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const SILENCE: Duration = Duration::from_secs(2);
const UNACKNOWLEDGED: Duration = Duration::from_secs(6);
const LISTEN_AGAIN_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct PostgresLocation {
    /// The first that takes writes is used.
    pub hosts: Vec<PostgresHost>,
    pub database: String,
}

#[derive(Clone)]
pub struct PostgresHost {
    pub endpoint: Endpoint,
    pub password: Option<SecretString>,
    /// `None` for `sslmode=disable`.
    pub tls: Option<TlsConnector>,
}

impl PostgresLocation {
    pub(crate) fn connect(&self) -> Result<Client> {
        let mut errors = Vec::new();
        for host in &self.hosts {
            match host.connect(&self.database) {
                Ok(client) => return Ok(client),
                Err(error) => errors.push((host.endpoint.name(), crate::error::reason(&error))),
            }
        }
        let name =
            |(host, why): &(String, String)| if errors.len() > 1 { format!("{host}: {why}") } else { why.clone() };
        let why = Vec::from_iter(errors.iter().map(name)).join("; ");
        let hint = if why.contains("does not allow writes") {
            "; it is a read-only standby, so name the primary too"
        } else {
            ""
        };
        Err(StoreError::Unavailable(why + hint))
    }

    /// A notification's text is its sender, a space, and the letters of its topics.
    pub(super) fn listen(&self, own_name: String, hear: Listener) -> Result<()> {
        let location = self.clone();
        let listen_until_cut = move || -> Result<()> {
            let mut client = location.connect()?;
            client.batch_execute(&format!("listen {CHANNEL}"))?;
            // Anything may have happened while nobody listened.
            Topic::ALL.into_iter().for_each(&*hear);
            let mut notifications = client.notifications();
            let mut notifications = notifications.blocking_iter();
            while let Some(notification) = notifications.next()? {
                let letters = notification.payload().split_once(' ').filter(|(sender, _)| *sender != own_name);
                Topic::named_in(letters.unwrap_or_default().1.as_bytes()).for_each(&*hear);
            }
            Ok(())
        };
        std::thread::Builder::new().name("listener".to_owned()).spawn(move || {
            loop {
                // The connection that does the work reports an outage.
                let _ = listen_until_cut();
                std::thread::sleep(LISTEN_AGAIN_AFTER);
            }
        })?;
        Ok(())
    }
}

impl PostgresHost {
    fn connect(&self, database: &str) -> Result<Client, postgres::Error> {
        let Self { endpoint, password, tls } = self;
        let mut config = Config::new();
        config.host(&endpoint.host).port(endpoint.port).user(&endpoint.user).dbname(database);
        config.application_name("sqlfleet job database").connect_timeout(CONNECT_TIMEOUT);
        config.keepalives_idle(SILENCE).keepalives_interval(SILENCE).keepalives_retries(2);
        config.tcp_user_timeout(UNACKNOWLEDGED).target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.ssl_mode(if endpoint.ssl_mode < SslMode::Require {
            ClientSslMode::Prefer
        } else {
            ClientSslMode::Require
        });
        if let Some(password) = password {
            config.password(password.expose_secret());
        }
        match tls {
            Some(tls) => config.connect(MakeTlsConnector::new(tls.clone())),
            None => config.connect(NoTls),
        }
    }
}
