//! A blocking connection to the primary that reconnects by itself.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use crate::DatabaseError;
use crate::database::Database;
use crate::error::Result;
use crate::session::{Backend, Connection, Session};

/// A connection that is opened on first use, and again after a failure or a failover. The calling thread does
/// its I/O, so a call wakes no other thread.
pub(crate) struct ReconnectingConnection {
    database: Arc<Database>,
    connection: Option<Connection>,
    /// The server process of `connection`, or of an abandoned connection, which may still hold locks and is
    /// ended after reconnecting.
    backend: Option<Backend>,
    runtime: OwnRuntime,
}

impl ReconnectingConnection {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        Self { database, connection: None, backend: None, runtime: OwnRuntime(None) }
    }

    /// Blocks until `work` is done, or has taken `limit`, or `interruption` gives a reason to stop.
    /// After an error, it is unknown whether the work took effect.
    pub(crate) fn call<T>(
        &mut self,
        limit: Duration,
        interruption: impl Future<Output = DatabaseError>,
        work: impl AsyncFnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let Self { database, connection, backend, runtime } = self;
        if backend.is_some_and(|backend| database.is_on_former_primary(backend)) {
            *connection = None;
        }
        let calling = async {
            let mut abandoned = None;
            if connection.is_none() {
                let (opened, process) = database.connect().await?;
                (*connection, abandoned) = (Some(opened), backend.replace(process));
            }
            let (connection, backend) = connection.as_mut().zip(*backend).expect("it is connected");
            let running = connection.run(async |session| {
                if let Some(abandoned) = abandoned {
                    session.end(abandoned).await?;
                }
                work(session).await
            });
            let cause = tokio::select! {
                biased;
                outcome = running => return outcome,
                () = sleep(limit) => format!("the database gave no answer within {limit:?}"),
                () = database.wait_for_new_primary(backend) => "another server is the primary now".to_owned(),
            };
            Err(DatabaseError::Unavailable(cause))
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
        }
        outcome
    }
}

/// The connection's own single-threaded runtime, built on first use.
struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    fn get(&mut self) -> Result<&Runtime> {
        let runtime = self.0.take().map_or_else(|| Builder::new_current_thread().enable_all().build(), Ok);
        Ok(self
            .0
            .insert(runtime.map_err(|error| DatabaseError::Unavailable(format!("cannot connect: {error}")))?))
    }
}

/// Dropping a runtime normally waits for DNS look-ups, and panics inside another runtime.
impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
