//! Those named `on_postgres` need a database, whose URL is in `BELFRY_TEST_POSTGRES`, and `--ignored`.

/// Runs each of these functions, which take a [`Backend`], on both stores.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::tests::{Broker, Backend};

            #[test]
            fn on_rocksdb() {
                super::$test(&Backend::folder());
            }

            #[test]
            #[ignore = "needs a database"]
            fn on_postgres() {
                super::$test(&Backend::Database(Box::new(Broker::new())));
            }
        }
    )*};
}

mod contract {
    use super::{Backend, Broker};

    belfry_store::contract_tests!(Backend::Database(Box::new(Broker::new())), #[ignore = "needs a database"]);
}
mod journal;
mod on_postgres;
mod urls;

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use belfry_store::Store;
use belfry_store::contract::Fixture;
use belfry_store_rocksdb::RocksStore;
use tempfile::TempDir;
use tokio_postgres::SimpleQueryMessage;
use tokio_util::sync::CancellationToken;

use crate::database::Database;
use crate::error::Result;
use crate::reconnecting::ReconnectingConnection;
use crate::{DatabaseUrl, Lease, LeaseClient, LeaseOutcome, Settings};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Where a test keeps its store.
enum Backend {
    Folder(TempDir),
    Database(Box<Broker>),
}

impl Backend {
    fn folder() -> Self {
        Self::Folder(tempfile::tempdir().unwrap())
    }
}

impl Fixture for Backend {
    fn open(&self) -> Arc<dyn Store> {
        match self {
            Self::Folder(folder) => Arc::new(RocksStore::open(folder.path()).unwrap()),
            Self::Database(broker) => {
                broker.lease.take().inspect(|lease| assert!(lease.release()));
                broker.lease.borrow_mut().insert(broker.acquire_lease()).store("/").unwrap()
            }
        }
    }
}

/// A broker with a random name, so that each test has its own schema.
struct Broker {
    settings: Settings,
    lease: RefCell<Option<Lease>>,
}

impl Broker {
    fn new() -> Self {
        let url = std::env::var("BELFRY_TEST_POSTGRES").expect("BELFRY_TEST_POSTGRES is a database's URL");
        let url =
            parse(&format!("{url}{}connect_timeout=60", if url.contains('?') { '&' } else { '?' })).unwrap();
        let name = format!("it's \"é\"; $$, -- {}", fastrand::u64(..));
        Self {
            settings: Settings {
                url,
                name,
                node: "a".into(),
                lease: TIMEOUT,
                accept_loss_on_failover: false,
            },
            lease: RefCell::default(),
        }
    }

    fn lease_client(&self, node: &str) -> LeaseClient {
        LeaseClient::new(Settings { node: node.into(), ..self.settings.clone() }, CancellationToken::new())
    }

    fn acquire_lease(&self) -> Lease {
        let mut lease_client = self.lease_client("a");
        eventually(|| acquired(lease_client.try_acquire()))
    }

    fn connection(&self) -> Sql {
        Sql(ReconnectingConnection::new(Arc::new(Database::new(self.settings.clone()))))
    }

    fn sql(&self, statements: &str) -> String {
        self.connection().run(statements).unwrap()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.lease.take();
        let drop = "DO $$ BEGIN EXECUTE format('DROP SCHEMA %I CASCADE', current_schema()); END $$";
        self.connection().run(drop).ok();
    }
}

/// A connection for a test's own statements.
struct Sql(ReconnectingConnection);

impl Sql {
    /// Returns the last value that the statements select.
    fn run(&mut self, statements: &str) -> Result<String> {
        let querying =
            async |session: &mut crate::session::Session| Ok(session.client.simple_query(statements).await?);
        let messages = self.0.call(TIMEOUT, std::future::pending(), querying)?;
        let last = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        Ok(last.unwrap_or_default().to_owned())
    }
}

#[expect(deprecated, reason = "it is the provider that the server uses")]
fn parse(url: &str) -> std::result::Result<DatabaseUrl, String> {
    DatabaseUrl::parse(url, rustls::crypto::ring::default_provider().into())
}

fn acquired(outcome: Result<LeaseOutcome>) -> Option<Lease> {
    match outcome {
        Ok(LeaseOutcome::Active(lease)) => Some(lease),
        Err(error) if !error.is_retryable() => panic!("{error}"),
        _ => None,
    }
}

#[track_caller]
fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "it did not happen");
        sleep(Duration::from_millis(20));
    }
}
