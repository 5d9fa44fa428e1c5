use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::DatabaseError;
use crate::database::Database;
use crate::error::Result;
use crate::session::{Backend, Connection, Session};

/// A connection that is made when it is needed, and again after a failure. The calling thread does
/// its I/O, so a call wakes no other thread.
pub(crate) struct Line {
    database: Arc<Database>,
    connection: Option<Connection>,
    /// That of `connection`, or of one that was given up and may still hold locks.
    backend: Option<Backend>,
    failures_seen: u64,
    runtime: OwnRuntime,
}

impl Line {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        Self { database, connection: None, backend: None, failures_seen: 0, runtime: OwnRuntime(None) }
    }

    /// Blocks until `work` is done, or has taken `limit`, or `interruption` gives a reason to stop.
    /// After an error, it is unknown whether the work took effect.
    pub(crate) fn call<T>(
        &mut self,
        limit: Duration,
        interruption: impl Future<Output = DatabaseError>,
        work: impl AsyncFnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let failures = self.database.failures.load(Relaxed);
        if std::mem::replace(&mut self.failures_seen, failures) != failures
            && self.connection.take().is_some()
        {
            self.backend = None;
        }
        let Self { database, connection, backend, runtime, .. } = self;
        let was_connected = connection.is_some();
        let calling = async {
            let mut abandoned = None;
            let connection = match connection {
                Some(connection) => connection,
                None => {
                    let (opened, process) = database.connect().await?;
                    abandoned = backend.replace(process);
                    connection.insert(opened)
                }
            };
            let running = connection.run(async |session| {
                if let Some(abandoned) = abandoned {
                    session.end(abandoned).await?;
                }
                work(session).await
            });
            let late = |_| DatabaseError::Away(format!("the database gave no answer within {limit:?}"));
            timeout(limit, running).await.map_err(late)?
        };
        let outcome = runtime.get()?.block_on(async {
            tokio::select! {
                biased;
                reason = interruption => Err(reason),
                outcome = calling => outcome,
            }
        });
        if outcome.is_err() {
            self.connection = None;
            self.database.failures.fetch_add(was_connected.into(), Relaxed);
        }
        outcome
    }
}

struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    fn get(&mut self) -> Result<&Runtime> {
        let runtime = self.0.take().map_or_else(|| Builder::new_current_thread().enable_all().build(), Ok);
        Ok(self.0.insert(runtime.map_err(|error| DatabaseError::Away(format!("cannot connect: {error}")))?))
    }
}

/// A plain drop would wait for a look-up of a name, and panic within another runtime.
impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
