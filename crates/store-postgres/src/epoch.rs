//! The state that the stores and threads under one lease share.

use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::time::{ClockId, clock_gettime};
use tokio_util::sync::CancellationToken;

use crate::DatabaseError;
use crate::database::Database;
use crate::deadline::RetryDeadline;
use crate::error::Result;
use crate::lease_timer::LeaseTimer;
use crate::reconnecting::ReconnectingConnection;
use crate::session::Session;

/// The connections that all virtual hosts' writers and readers share. Each holds one only during a call.
const POOL_SIZE: usize = 8;

pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A monotonic clock that keeps running while the process is stopped, and on Linux also while the machine is
/// suspended.
pub(crate) fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::Monotonic;
    clock_gettime(CLOCK).try_into().expect("a monotonic clock is not negative")
}

/// The period from acquiring a lease to losing it, with its fencing token and its connection pool.
pub(crate) struct LeaseEpoch {
    pub(crate) database: Arc<Database>,
    /// The fencing token. The database refuses it once another node has taken the lease.
    pub(crate) token: i64,
    pub(crate) timer: Mutex<LeaseTimer>,
    pub(crate) hosts: Mutex<Vec<Arc<OpenHost>>>,
    /// Why the epoch was ended, unless it simply ran out.
    cause: OnceLock<DatabaseError>,
    ended: CancellationToken,
    wake_sleepers: Condvar,
    idle_connections: Mutex<Vec<ReconnectingConnection>>,
    connection_returned: Condvar,
}

/// A virtual host whose store is open.
pub(crate) struct OpenHost {
    pub(crate) id: i32,
    /// The number of its last batch that the database has acknowledged.
    pub(crate) written: AtomicI64,
}

impl LeaseEpoch {
    pub(crate) fn new(database: Arc<Database>, token: i64, requested_at: Duration) -> Self {
        Self {
            token,
            timer: Mutex::new(LeaseTimer::new(database.settings.lease, requested_at)),
            hosts: Mutex::default(),
            cause: OnceLock::new(),
            ended: CancellationToken::new(),
            wake_sleepers: Condvar::new(),
            idle_connections: Mutex::new(
                (0..POOL_SIZE).map(|_| ReconnectingConnection::new(database.clone())).collect(),
            ),
            connection_returned: Condvar::new(),
            database,
        }
    }

    /// The time left, or `None` once the lease is over. The clock is read under the lock, so no renewal can
    /// follow a `None`.
    pub(crate) fn remaining(&self) -> Option<Duration> {
        self.timer.lock().remaining(uptime())
    }

    pub(crate) fn end(&self, cause: DatabaseError) {
        self.cause.get_or_init(|| cause);
        self.timer.lock().end();
        self.ended.cancel();
        self.wake_sleepers.notify_all();
    }

    /// Waits until the node may no longer act, and returns the reason.
    pub(crate) async fn wait_for_end(&self) -> DatabaseError {
        while let Some(remaining) = self.remaining() {
            self.ended.run_until_cancelled(tokio::time::sleep(remaining)).await;
        }
        self.cause()
    }

    pub(crate) fn cause(&self) -> DatabaseError {
        self.cause.get().cloned().unwrap_or(DatabaseError::Lapsed)
    }

    /// Sleeps for `pause` or until the epoch ends. Returns whether the lease is still held.
    pub(crate) fn sleep(&self, pause: Duration) -> bool {
        let mut timer = self.timer.lock();
        self.wake_sleepers.wait_while_for(&mut timer, |timer| timer.remaining(uptime()).is_some(), pause);
        timer.remaining(uptime()).is_some()
    }

    /// Runs `work` until it succeeds, on a new connection after each failure, so it must be safe to repeat.
    /// It gives up when the lease ends or [`RetryDeadline`] says so. `extra` is added to the timeout of a
    /// slow call.
    pub(crate) fn call_with_retries<T>(
        &self,
        extra: Duration,
        mut work: impl AsyncFnMut(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let mut deadline = RetryDeadline::new(self.database.settings.lease, extra);
        let (mut connection, mut has_failed) = (self.take_connection(), false);
        let outcome = loop {
            let started = uptime();
            match connection.call(deadline.limit, self.wait_for_end(), &mut work) {
                Err(error) if error.is_retryable() && deadline.should_retry(started, uptime()) => {
                    if std::mem::replace(&mut has_failed, true) {
                        self.sleep(RETRY_PAUSE);
                    } else {
                        tracing::warn!(reason = ?error.to_string(), "a call to the database failed: trying again");
                    }
                }
                outcome => break outcome,
            }
        };
        self.idle_connections.lock().push(connection);
        self.connection_returned.notify_one();
        if let Err(error @ (DatabaseError::Fenced | DatabaseError::Behind)) = &outcome {
            self.end(error.clone());
        }
        outcome
    }

    /// Waits for a free connection. Every call has a deadline, so one is always returned in the end.
    fn take_connection(&self) -> ReconnectingConnection {
        let mut idle = self.idle_connections.lock();
        self.connection_returned.wait_while(&mut idle, |idle| idle.is_empty());
        idle.pop().expect("it was waited for")
    }

    /// Closes the idle connections now, because the stores that share them may be dropped much later.
    pub(crate) fn close_connections(&self) {
        self.idle_connections.lock().fill_with(|| ReconnectingConnection::new(self.database.clone()));
    }
}
