//! Finds the primary among a URL's hosts.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::deadline::connect_limit;
use crate::error::Result;
use crate::session::{Backend, Connection};
use crate::{DatabaseError, DatabaseUrl};

/// How one node of a broker uses the database.
#[derive(Clone, Debug)]
pub struct Settings {
    pub url: DatabaseUrl,
    /// The broker's name, of at most [`Self::MAX_NAME_BYTES`]. Nodes with the same name share their data.
    pub name: String,
    /// This node's name, as shown to operators.
    pub node: String,
    /// How long the lease lasts without a renewal.
    pub lease: Duration,
    /// Allows several hosts in the URL although no replica is synchronous.
    pub accept_loss_on_failover: bool,
}

const SCHEMA_PREFIX: &str = "belfry_";

const TLS_ADVICE: &str = "sslmode is verify-full by default for a host on the network: name its authority \
    with sslrootcert=FILE, or use sslmode=disable on a network that you trust";

/// The last known primary is tried alone for this long, before the other hosts are tried too.
const HEAD_START: Duration = Duration::from_millis(200);

impl Settings {
    /// PostgreSQL would cut a longer schema name short, and two brokers might then share one.
    pub const MAX_NAME_BYTES: usize = 63 - SCHEMA_PREFIX.len();

    /// The schema that holds the broker's tables, unquoted.
    pub fn schema(&self) -> String {
        format!("{SCHEMA_PREFIX}{}", self.name)
    }

    /// A second host in the URL may be promoted, and must then have every confirmed commit.
    pub(crate) fn needs_synchronous_replica(&self) -> bool {
        self.url.has_several_hosts() && !self.accept_loss_on_failover
    }
}

/// Opens connections to whichever host is the primary. All of a node's connections share it.
pub(crate) struct Database {
    pub(crate) settings: Settings,
    /// The index of the host that was last found to be the primary.
    primary: AtomicUsize,
    /// How long the last attempt to connect took.
    last_connect: Mutex<Duration>,
    /// The start time of the server that was last reached, which serves as its identity.
    server: watch::Sender<SystemTime>,
}

impl Database {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            primary: AtomicUsize::new(0),
            last_connect: Mutex::default(),
            server: watch::Sender::new(SystemTime::UNIX_EPOCH),
        }
    }

    pub(crate) fn is_on_former_primary(&self, backend: Backend) -> bool {
        *self.server.borrow() != backend.server
    }

    /// Waits until a new connection has reached a different server than `backend`'s, which may never answer
    /// again.
    pub(crate) async fn wait_for_new_primary(&self, backend: Backend) {
        self.server.subscribe().wait_for(|server| *server != backend.server).await.ok();
    }

    pub(crate) async fn connect(&self) -> Result<(Connection, Backend)> {
        let (given, started) = (self.settings.url.login.get_connect_timeout(), Instant::now());
        let limit = given.copied().unwrap_or_else(|| connect_limit(*self.last_connect.lock()));
        let outcome = self.connect_within(limit).await;
        *self.last_connect.lock() = started.elapsed();
        outcome
    }

    /// Tries all hosts concurrently, and fails once each has failed. While a silent host is awaited, the
    /// others are retried, since one of them is probably being promoted.
    async fn connect_within(&self, limit: Duration) -> Result<(Connection, Backend)> {
        let hosts = &self.settings.url.hosts;
        let attempt = async |index: usize, is_delayed: bool| {
            if is_delayed {
                sleep(HEAD_START).await;
            }
            let opening = timeout(limit, Connection::open(&self.settings, &hosts[index])).await;
            (
                index,
                opening.unwrap_or_else(|_| {
                    Err(DatabaseError::Unavailable(format!("no answer within {limit:?}")))
                }),
            )
        };
        let (first, mut failures) = (self.primary.load(Relaxed), BTreeMap::new());
        let mut attempts =
            FuturesUnordered::from_iter((0..hosts.len()).map(|index| attempt(index, index != first)));
        while failures.len() < hosts.len()
            && let Some((index, outcome)) = attempts.next().await
        {
            match outcome {
                Ok((connection, backend)) => {
                    self.primary.store(index, Relaxed);
                    self.server.send_replace(backend.server);
                    return Ok((connection, backend));
                }
                Err(error) => {
                    if matches!(error, DatabaseError::Unavailable(_)) {
                        attempts.push(attempt(index, true));
                    }
                    failures.insert(index, error);
                }
            }
        }
        let is_refused = failures.values().any(|error| matches!(error, DatabaseError::Refused(_)));
        let mut causes =
            Vec::from_iter(failures.iter().map(|(index, error)| format!("{}: {error}", hosts[*index])));
        if self.settings.url.verifies_by_default && causes.iter().any(|cause| cause.contains("TLS")) {
            causes.push(TLS_ADVICE.to_owned());
        }
        Err(if is_refused { DatabaseError::Refused } else { DatabaseError::Unavailable }(causes.join("; ")))
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "broker {:?} in {}", self.name, self.url)
    }
}
