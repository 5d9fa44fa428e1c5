//! What the stores and threads under one lease share.

use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::time::{ClockId, clock_gettime};
use tokio_util::sync::CancellationToken;

use crate::DatabaseError;
use crate::database::Database;
use crate::error::Result;
use crate::line::Line;
use crate::patience::Patience;
use crate::session::Session;
use crate::tenure::Tenure;

/// For all virtual hosts' writers and readers. Each holds one only for the length of a call.
const MAX_LINES: usize = 8;

pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// It goes on while the process is stopped, and on Linux also while the machine is suspended.
pub(crate) fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::Monotonic;
    clock_gettime(CLOCK).try_into().expect("a monotonic clock is not negative")
}

pub(crate) struct Term {
    pub(crate) database: Arc<Database>,
    pub(crate) token: i64,
    pub(crate) tenure: Mutex<Tenure>,
    pub(crate) hosts: Mutex<Vec<Arc<Host>>>,
    /// Why it ended before its time.
    cause: OnceLock<DatabaseError>,
    ended: CancellationToken,
    wake_sleepers: Condvar,
    idle_lines: Mutex<Vec<Line>>,
    line_returned: Condvar,
}

/// A virtual host whose store is open.
pub(crate) struct Host {
    pub(crate) id: i32,
    /// The number of its last batch that the database is known to have had.
    pub(crate) written: AtomicI64,
}

impl Term {
    pub(crate) fn new(database: Arc<Database>, token: i64, asked_at: Duration) -> Self {
        Self {
            token,
            tenure: Mutex::new(Tenure::new(database.settings.lease, asked_at)),
            hosts: Mutex::default(),
            cause: OnceLock::new(),
            ended: CancellationToken::new(),
            wake_sleepers: Condvar::new(),
            idle_lines: Mutex::new((0..MAX_LINES).map(|_| Line::new(database.clone())).collect()),
            line_returned: Condvar::new(),
            database,
        }
    }

    /// The clock is read under the lock, so that no renewal can follow a `None`.
    pub(crate) fn left(&self) -> Option<Duration> {
        self.tenure.lock().left(uptime())
    }

    pub(crate) fn end(&self, cause: DatabaseError) {
        self.cause.get_or_init(|| cause);
        self.tenure.lock().end();
        self.ended.cancel();
        self.wake_sleepers.notify_all();
    }

    /// Returns once the node may act no longer, with the reason.
    pub(crate) async fn over(&self) -> DatabaseError {
        while let Some(left) = self.left() {
            self.ended.run_until_cancelled(tokio::time::sleep(left)).await;
        }
        self.cause()
    }

    pub(crate) fn cause(&self) -> DatabaseError {
        self.cause.get().cloned().unwrap_or(DatabaseError::Lapsed)
    }

    /// Says whether the term goes on.
    pub(crate) fn sleep(&self, pause: Duration) -> bool {
        let mut tenure = self.tenure.lock();
        self.wake_sleepers.wait_while_for(&mut tenure, |tenure| tenure.left(uptime()).is_some(), pause);
        tenure.left(uptime()).is_some()
    }

    /// Runs `work` until it succeeds, on a new connection after each failure, so it must be safe to
    /// repeat. It is given up with the lease, or as [`Patience`] says.
    pub(crate) fn persist<T>(
        &self,
        extra: Duration,
        mut work: impl AsyncFnMut(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let mut patience = Patience::new(self.database.settings.lease, extra);
        let (mut line, mut has_failed) = (self.take_line(), false);
        let outcome = loop {
            let started = uptime();
            match line.call(patience.limit, self.over(), &mut work) {
                Err(error) if error.may_pass() && patience.failed(started, uptime()) => {
                    if std::mem::replace(&mut has_failed, true) {
                        self.sleep(RETRY_PAUSE);
                    } else {
                        tracing::warn!(reason = ?error.to_string(), "a call to the database failed: trying again");
                    }
                }
                outcome => break outcome,
            }
        };
        self.idle_lines.lock().push(line);
        self.line_returned.notify_one();
        if let Err(error @ (DatabaseError::Fenced | DatabaseError::Behind)) = &outcome {
            self.end(error.clone());
        }
        outcome
    }

    /// Every call has a deadline, so a line comes back.
    fn take_line(&self) -> Line {
        let mut idle = self.idle_lines.lock();
        self.line_returned.wait_while(&mut idle, |idle| idle.is_empty());
        idle.pop().expect("it was waited for")
    }

    /// The stores may be dropped long after the term.
    pub(crate) fn hang_up(&self) {
        self.idle_lines.lock().fill_with(|| Line::new(self.database.clone()));
    }
}
