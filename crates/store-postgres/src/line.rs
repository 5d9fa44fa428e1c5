use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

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
    runtime: OwnRuntime,
}

impl Line {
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
        if backend.is_some_and(|backend| database.has_left(backend)) {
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
                () = database.left(backend) => "another server is the primary now".to_owned(),
            };
            Err(DatabaseError::Away(cause))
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
