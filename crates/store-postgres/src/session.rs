//! One connection to the primary, set up as Belfry needs it.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row, SimpleQueryMessage, Statement};

use crate::error::Result;
use crate::pooler_check::require_own_sessions;
use crate::schema::VERSION;
use crate::url::Address;
use crate::{DatabaseError, Settings};

const SET_UP: &str = include_str!("session.sql");

/// Whether the server is read-only, and what identifies this session's [`Backend`].
const DESCRIBE: &str = "
    SELECT pg_is_in_recovery() OR current_setting('transaction_read_only')::boolean, pid, backend_start,
        pg_postmaster_start_time()
    FROM pg_stat_get_activity(pg_backend_pid())";

/// Ends an abandoned session. The check of `application_name` spares one that a pooler has since given to
/// another client.
const END_BACKEND: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity($1)
    WHERE backend_start = $2 AND application_name = current_setting('application_name')
        AND pid <> pg_backend_pid()";

/// The server function that warns when a commit's wait for its replica is cancelled. The warning has no code
/// of its own, and its text may be translated.
const REPLICA_WAIT: &str = "SyncRepWaitForLSN";

pub(crate) type Parameters<'a> = [&'a (dyn ToSql + Sync)];

/// A session together with the task that drives its socket.
pub(crate) struct Connection {
    session: Session,
    /// Reads and writes the socket while it is polled, and finishes when the socket closes.
    driver: Fuse<BoxFuture<'static, ()>>,
    /// Set when a commit's wait for a synchronous replica was cancelled. Such a commit succeeds with only a
    /// warning.
    skipped_replica: Arc<AtomicBool>,
}

/// Runs statements on one connection, and caches the prepared ones.
pub(crate) struct Session {
    pub(crate) client: Client,
    statements: HashMap<&'static str, Statement>,
}

/// Identifies the server process behind a connection.
#[derive(Clone, Copy)]
pub(crate) struct Backend {
    pid: i32,
    started: SystemTime,
    /// When the server started, which tells it from other servers.
    pub(crate) server: SystemTime,
}

impl Connection {
    pub(crate) async fn open(settings: &Settings, address: &Address) -> Result<(Self, Backend)> {
        let mut connection = Self::log_in(settings, address).await?;
        if !address.has_own_sessions.load(Relaxed) {
            let mut second = Self::log_in(settings, address).await?;
            require_own_sessions([&mut connection, &mut second]).await?;
            address.has_own_sessions.store(true, Relaxed);
        }
        let backend = connection.run(async |session| session.set_up(settings).await).await?;
        Ok((connection, backend))
    }

    async fn log_in(settings: &Settings, address: &Address) -> Result<Self> {
        let mut config = settings.url.login.clone();
        config.host(&address.host).port(address.port);
        if config.get_application_name().is_none() {
            config.application_name(format!("belfry {}", settings.node));
        }
        let (client, mut socket) = config.connect(settings.url.tls.clone()).await?;
        let skipped_replica = Arc::new(AtomicBool::new(false));
        let flag = skipped_replica.clone();
        let driver = async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notice(notice) = message
                    && notice.routine() == Some(REPLICA_WAIT)
                {
                    flag.store(true, Relaxed);
                }
            }
        };
        let session = Session { client, statements: HashMap::new() };
        Ok(Self { session, driver: driver.boxed().fuse(), skipped_replica })
    }

    /// Runs `work` while driving the socket.
    pub(crate) async fn run<T>(&mut self, work: impl AsyncFnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let mut work = pin!(work(&mut self.session));
        // The driver sees a commit's warning before `work` can see its success.
        let outcome = poll_fn(|context| {
            let outcome = work.as_mut().poll(context);
            if outcome.is_pending() && !self.driver.is_terminated() {
                let _ = Pin::new(&mut self.driver).poll(context);
                return work.as_mut().poll(context);
            }
            outcome
        });
        let outcome = outcome.await?;
        if self.skipped_replica.swap(false, Relaxed) {
            return Err(DatabaseError::Unavailable("a commit's wait for its replica was cancelled".into()));
        }
        Ok(outcome)
    }
}

/// Whether Belfry chooses this setting for its sessions, whatever the login asked for.
pub(crate) fn overrides(setting: &str, value: &str) -> bool {
    let is_kept = setting == "synchronous_commit" && matches!(value, "on" | "remote_apply");
    !is_kept && SET_UP.contains(&format!("\n    ('{setting}',"))
}

impl Session {
    async fn set_up(&self, settings: &Settings) -> Result<Backend> {
        let (schema, lease_millis) = (settings.schema(), settings.lease.as_millis().to_string());
        let version = VERSION.to_string();
        let wanted: [(&(dyn ToSql + Sync), _); 3] =
            [(&schema, Type::TEXT), (&lease_millis, Type::TEXT), (&version, Type::TEXT)];
        let setting = async { Ok(self.client.query_typed(SET_UP, &wanted).await?) };
        let (_, row) =
            tokio::try_join!(biased; setting, self.as_login(self.client.query_typed_one(DESCRIBE, &[])))?;
        if row.try_get(0)? {
            return Err(DatabaseError::Unavailable("it is read-only, so not the primary".into()));
        }
        Ok(Backend { pid: row.try_get(1)?, started: row.try_get(2)?, server: row.try_get(3)? })
    }

    /// Runs `query` as the login's own role. Only that role may see and end the login's sessions, and `ALTER
    /// ROLE ... SET role` may have replaced it. The three requests take one round trip.
    async fn as_login<T>(
        &self,
        query: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let begin = self.client.batch_execute("BEGIN; SET LOCAL ROLE NONE");
        Ok(tokio::try_join!(biased; begin, query, self.client.batch_execute("COMMIT"))?.1)
    }

    /// A simple query is one message, so even a pooler in statement mode answers it.
    pub(crate) async fn backend_pid(&self) -> Result<i32> {
        let answer = self.client.simple_query("SELECT pg_backend_pid()").await?;
        let pid = answer.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
            _ => None,
        });
        pid.ok_or_else(|| DatabaseError::Refused("the server does not answer as PostgreSQL does".into()))
    }

    /// Only the first use on a connection costs a round trip.
    pub(crate) async fn prepared(&mut self, sql: &'static str) -> Result<Statement> {
        if !self.statements.contains_key(sql) {
            self.statements.insert(sql, self.client.prepare(sql).await?);
        }
        Ok(self.statements[sql].clone())
    }

    pub(crate) async fn query(&mut self, sql: &'static str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        let statement = self.prepared(sql).await?;
        Ok(self.client.query(&statement, parameters).await?)
    }

    pub(crate) async fn one(&mut self, sql: &'static str, parameters: &Parameters<'_>) -> Result<Row> {
        let row = self.query(sql, parameters).await?.pop();
        row.ok_or_else(|| DatabaseError::Damaged("a row of `lease` or `version` is missing".into()))
    }

    /// Ends another server process of this node, which releases its locks.
    pub(crate) async fn end(&mut self, backend: Backend) -> Result<()> {
        let which: [(&(dyn ToSql + Sync), _); 2] =
            [(&backend.pid, Type::INT4), (&backend.started, Type::TIMESTAMPTZ)];
        self.as_login(self.client.query_typed(END_BACKEND, &which)).await.map(drop)
    }
}
