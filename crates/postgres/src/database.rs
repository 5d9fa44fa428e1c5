//! Finds the primary among a URL's hosts.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::timeout;

use crate::error::Result;
use crate::session::{Backend, Connection};
use crate::{DatabaseError, DatabaseUrl};

/// One node of one broker.
#[derive(Clone, Debug)]
pub struct Settings {
    pub url: DatabaseUrl,
    /// The broker's, of at most [`Self::MAX_NAME_BYTES`].
    pub name: String,
    /// A label for people.
    pub node: String,
    pub lease: Duration,
}

const SCHEMA_PREFIX: &str = "belfry_";

impl Settings {
    /// PostgreSQL would cut a longer schema name short, and two brokers might then share one.
    pub const MAX_NAME_BYTES: usize = 63 - SCHEMA_PREFIX.len();

    /// The schema that holds the broker's tables, unquoted.
    pub fn schema(&self) -> String {
        format!("{SCHEMA_PREFIX}{}", self.name)
    }
}

/// What all of a node's connections share.
pub(crate) struct Database {
    pub(crate) settings: Settings,
    /// The host that was the primary last is asked first.
    primary: AtomicUsize,
    /// When the server that was reached last had started, which tells it from every other.
    server: watch::Sender<SystemTime>,
}

impl Database {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, primary: AtomicUsize::new(0), server: watch::Sender::new(SystemTime::UNIX_EPOCH) }
    }

    pub(crate) fn has_left(&self, backend: Backend) -> bool {
        *self.server.borrow() != backend.server
    }

    /// Returns once a new connection has led to another server. The old one may never answer again.
    pub(crate) async fn left(&self, backend: Backend) {
        self.server.subscribe().wait_for(|server| *server != backend.server).await.ok();
    }

    pub(crate) async fn connect(&self) -> Result<(Connection, Backend)> {
        let (hosts, limit) = (&self.settings.url.hosts, self.settings.url.connect_timeout());
        let (first, mut causes, mut is_refused) = (self.primary.load(Relaxed), Vec::new(), false);
        for index in (first..hosts.len()).chain(0..first) {
            let error = match timeout(limit, Connection::open(&self.settings, &hosts[index])).await {
                Ok(Ok((connection, backend))) => {
                    self.primary.store(index, Relaxed);
                    self.server.send_replace(backend.server);
                    return Ok((connection, backend));
                }
                Ok(Err(error)) => error,
                Err(_) => DatabaseError::Away(format!("no answer within {limit:?}")),
            };
            is_refused |= matches!(error, DatabaseError::Refused(_));
            causes.push(format!("{}: {error}", hosts[index]));
        }
        Err(if is_refused { DatabaseError::Refused } else { DatabaseError::Away }(causes.join("; ")))
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "broker {:?} in {}", self.name, self.url)
    }
}
