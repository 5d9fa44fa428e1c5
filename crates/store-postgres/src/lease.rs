use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use belfry_store::{Store, Table};
use parking_lot::Mutex;

use crate::error::Result;
use crate::line::Line;
use crate::rows::table_name;
use crate::session::{Parameters, Session};
use crate::store::PostgresStore;
use crate::term::{Host, RETRY_PAUSE, Term, uptime};
use crate::{DatabaseError, vacuum};

/// It also finds a database that has fallen behind while the node had nothing to write.
const RENEW: &str = "
    UPDATE lease SET expires = clock_timestamp() + make_interval(secs => $2)
    WHERE token = $1 AND holder IS NOT NULL AND (
        SELECT bool_and(is_current(id, $1, written)) IS NOT FALSE
        FROM unnest($3::integer[], $4::bigint[]) AS open (id, written))
    RETURNING current_setting('synchronous_standby_names') <> ''";
const RELEASE: &str = "UPDATE lease SET holder = NULL, node = NULL, expires = '-infinity' WHERE token = $1";

/// The lock on the lease keeps a takeover from missing the new row.
const OPEN_HOST: &str = "
    INSERT INTO hosts (name, token) SELECT $2, token FROM lease WHERE token = $1 FOR SHARE
    ON CONFLICT (name) DO UPDATE SET token = excluded.token
    RETURNING id, batch";
const HOSTS: &str = "SELECT name FROM hosts ORDER BY id";
const HAS_UNFINISHED_COPY: &str = "SELECT has_unfinished_copy FROM lease";
const MARK_COPY: &str = "UPDATE lease SET has_unfinished_copy = $2 WHERE token = $1 RETURNING token";

/// A lease that is not released runs out by itself.
const RELEASE_LIMIT: Duration = Duration::from_secs(2);
const CLEARING_TIME: Duration = Duration::from_secs(60);

/// The right to a broker's data. A thread renews it until it is lost, released or dropped.
pub struct Lease {
    term: Arc<Term>,
    keeper: Mutex<Option<JoinHandle<Line>>>,
}

impl Lease {
    pub(crate) fn keep(term: Term, line: Line) -> Result<Self> {
        let lease = Self { term: Arc::new(term), keeper: Mutex::default() };
        *lease.keeper.lock() = Some(lease.spawn("belfry-lease", |term| renew(term, line))?);
        lease.spawn("belfry-vacuum", vacuum::run)?;
        Ok(lease)
    }

    fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        run: impl FnOnce(&Term) -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        let term = self.term.clone();
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || run(&term));
        thread.map_err(|error| DatabaseError::Away(format!("cannot start a thread: {error}")))
    }

    /// It reads the clock, so it is right at once after a pause. Once false, it stays so.
    pub fn is_held(&self) -> bool {
        self.term.left().is_some()
    }

    /// Returns once it is no longer held, with the reason.
    pub async fn lost(&self) -> DatabaseError {
        self.term.over().await
    }

    /// A virtual host's store, which is made if it is new. Open each only once.
    pub fn store(&self, host: &str) -> Result<Arc<dyn Store>> {
        let row = self.fenced(OPEN_HOST, &[&self.term.token, &host])?;
        let host = Arc::new(Host { id: row.try_get(0)?, written: row.try_get::<_, i64>(1)?.into() });
        self.term.hosts.lock().push(host.clone());
        Ok(Arc::new(PostgresStore::new(self.term.clone(), host)))
    }

    /// The virtual hosts that have a store.
    pub fn hosts(&self) -> Result<Vec<String>> {
        let rows = self.term.persist(Duration::ZERO, async |session| session.query(HOSTS, &[]).await)?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    pub fn has_unfinished_copy(&self) -> Result<bool> {
        Ok(self.fenced(HAS_UNFINISHED_COPY, &[])?.try_get(0)?)
    }

    /// Deletes every store, and marks what is written from now on as unfinished.
    pub fn begin_copy(&self) -> Result<()> {
        let clear = format!("BEGIN; TRUNCATE {}; DELETE FROM hosts", Table::ALL.map(table_name).join(", "));
        self.term.persist(CLEARING_TIME, async |session| {
            // First, because it may wait, and the lock on the lease would hold up renewals.
            session.client.batch_execute(&clear).await?;
            one_if_held(session, MARK_COPY, &[&self.term.token, &true]).await?;
            Ok(session.client.batch_execute("COMMIT").await?)
        })
    }

    pub fn finish_copy(&self) -> Result<()> {
        self.fenced(MARK_COPY, &[&self.term.token, &false]).map(drop)
    }

    fn fenced(&self, sql: &'static str, parameters: &Parameters<'_>) -> Result<tokio_postgres::Row> {
        self.term.persist(Duration::ZERO, async |session| one_if_held(session, sql, parameters).await)
    }

    /// Stops acting, and lets a standby take over at once. Says whether the database was told.
    pub fn release(&self) -> bool {
        let was_held = self.is_held();
        self.term.end(DatabaseError::Lapsed);
        let line = self.keeper.lock().take().and_then(|keeper| keeper.join().ok());
        self.term.hang_up();
        let too_late = async {
            tokio::time::sleep(RELEASE_LIMIT).await;
            DatabaseError::Lapsed
        };
        let release = async |session: &mut Session| session.query(RELEASE, &[&self.term.token]).await;
        was_held && line.is_some_and(|mut line| line.call(RELEASE_LIMIT, too_late, release).is_ok())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.term.end(DatabaseError::Lapsed);
    }
}

/// For a statement that gives a row only to the lease's holder.
async fn one_if_held(
    session: &mut Session,
    sql: &'static str,
    parameters: &Parameters<'_>,
) -> Result<tokio_postgres::Row> {
    session.query(sql, parameters).await?.pop().ok_or(DatabaseError::Fenced)
}

/// A renewal is a synced commit: a promoted replica that lacked it would give the lease away too soon.
fn renew(term: &Term, mut line: Line) -> Line {
    let settings = &term.database.settings;
    let (seconds, mut is_failing, mut was_synchronous) = (settings.lease.as_secs_f64(), false, true);
    loop {
        let (pause, limit) = {
            let tenure = term.tenure.lock();
            (tenure.until_renewal(uptime()), tenure.renewal_limit())
        };
        if !term.sleep(if is_failing { RETRY_PAUSE } else { pause }) {
            return line;
        }
        let outcome = line.call(limit, term.over(), async |session| {
            let (ids, written): (Vec<_>, Vec<_>) =
                term.hosts.lock().iter().map(|host| (host.id, host.written.load(SeqCst))).unzip();
            let asked_at = uptime();
            let row = one_if_held(session, RENEW, &[&term.token, &seconds, &ids, &written]).await?;
            Ok((asked_at, row.try_get::<_, bool>(0)?))
        });
        match &outcome {
            Ok((asked_at, is_synchronous)) => {
                term.tenure.lock().renewed(*asked_at, uptime());
                // Service goes on, because this is the usual state right after a promotion.
                if was_synchronous && !is_synchronous && settings.needs_synchronous_replica() {
                    tracing::error!(
                        "the primary has no synchronous replica: a failover of the database would lose confirmed messages"
                    );
                }
                was_synchronous = *is_synchronous;
            }
            Err(error) if !error.may_pass() => term.end(error.clone()),
            Err(_) if is_failing => {}
            Err(error) => {
                tracing::warn!(reason = ?error.to_string(), "the lease was not renewed: trying again")
            }
        }
        is_failing = outcome.is_err();
    }
}
