use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::database::Database;
use crate::error::Result;
use crate::line::Line;
use crate::session::Session;
use crate::term::{Term, uptime};
use crate::{DatabaseError, Lease, Settings};

const VERSION: i32 = 1;
const CREATE: &str = include_str!("schema.sql");
const EXISTS: &str =
    "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = $1::text AND tablename = 'version')";
const INSPECT: &str = "SELECT number, current_setting('fsync')::boolean FROM version";
const IS_SYNCHRONOUS: &str = "SELECT current_setting('synchronous_standby_names') <> ''";

/// Under `SET role`, only the login's own role may end the old node's sessions.
const END_WRITERS_AS_LOGIN: &str = "
    DO $$ BEGIN
        IF current_user <> session_user
            AND (SELECT proconfig IS NULL FROM pg_proc WHERE oid = 'end_writers_of'::regproc)
        THEN
            ALTER FUNCTION end_writers_of SET role = 'none';
        END IF;
    END $$";

/// Another login whose open transaction keeps a free lease from being taken.
const BLOCKING_LOGIN: &str = "
    SELECT usename::text FROM pg_locks JOIN pg_stat_activity USING (pid), lease
    WHERE relation IN ('hosts'::regclass, 'lease'::regclass) AND mode = 'RowExclusiveLock'
        AND datname = current_database() AND expires <= clock_timestamp()
        AND NOT pg_has_role(session_user, usesysid, 'USAGE')
        AND NOT pg_has_role(session_user, 'pg_signal_backend', 'USAGE')";
const LOOK: &str = "SELECT node FROM lease WHERE expires > clock_timestamp() AND holder <> $1";
const TAKE: &str = "SELECT take_lease($1, $2, $3)";

const SET_UP_LIMIT: Duration = Duration::from_secs(30);
const CALL_LIMIT: Duration = Duration::from_secs(2);

/// A node that wants a broker's lease.
pub struct LeaseClient {
    database: Arc<Database>,
    line: Line,
    /// By this, it knows a lease as its own after an outage, and need not wait for that to run out.
    id: i64,
    is_set_up: bool,
    stop: CancellationToken,
}

pub enum LeaseOutcome {
    Active(Lease),
    /// `active` is the node that has the lease. While it changes hands, there is none.
    Standby {
        active: Option<String>,
    },
}

impl LeaseClient {
    /// How often to [ask](Self::ask).
    pub const RETRY_INTERVAL: Duration = Duration::from_millis(200);

    /// `stop` interrupts its calls, but not those of a lease that it has won.
    pub fn new(settings: Settings, stop: CancellationToken) -> Self {
        let database = Arc::new(Database::new(settings));
        Self { line: Line::new(database.clone()), database, id: fastrand::i64(..), is_set_up: false, stop }
    }

    /// Whether the database has ever let it in.
    pub fn is_set_up(&self) -> bool {
        self.is_set_up
    }

    /// Whether the database has a broker of this name.
    pub fn finds_broker(&mut self) -> Result<bool> {
        let schema = self.database.settings.schema();
        self.call(SET_UP_LIMIT, async |session| Ok(session.one(EXISTS, &[&schema]).await?.try_get(0)?))
    }

    /// Takes the lease if it is free. An earlier one of this candidate's must be over.
    pub fn try_acquire(&mut self) -> Result<LeaseOutcome> {
        // Only once: if the tables vanish later, the node must not start again with empty ones.
        if !self.is_set_up {
            self.set_up()?;
            self.is_set_up = true;
        }
        let (database, id) = (self.database.clone(), self.id);
        let Settings { node, lease, .. } = &database.settings;
        if let Some(held) = self.call(CALL_LIMIT, async |session| session.query(LOOK, &[&id]).await)?.pop() {
            return Ok(LeaseOutcome::Standby { active: held.try_get(0)? });
        }
        let (asked_at, token) = self.call(CALL_LIMIT.max(*lease / 2), async |session| {
            let asked_at = uptime();
            Ok((asked_at, session.one(TAKE, &[&id, node, &lease.as_secs_f64()]).await?.try_get(0)?))
        })?;
        let Some(token) = token else { return self.explain_wait() };
        let line = std::mem::replace(&mut self.line, Line::new(database.clone()));
        Lease::keep(Term::new(database, token, asked_at), line).map(LeaseOutcome::Active)
    }

    /// The lease is changing hands, unless a session is in the way that this node may not end.
    fn explain_wait(&mut self) -> Result<LeaseOutcome> {
        let blocking = self.call(CALL_LIMIT, async |session| session.query(BLOCKING_LOGIN, &[]).await)?.pop();
        let Some(row) = blocking else { return Ok(LeaseOutcome::Standby { active: None }) };
        Err(DatabaseError::Away(format!(
            "the takeover waits for a session of the login {:?}, which this node may not end. Give all nodes \
             one login, or grant theirs pg_signal_backend",
            row.try_get::<_, &str>(0)?
        )))
    }

    fn set_up(&mut self) -> Result<()> {
        if self.database.settings.needs_synchronous_replica() {
            let row = self.call(SET_UP_LIMIT, async |session| session.one(IS_SYNCHRONOUS, &[]).await)?;
            if !row.try_get::<_, bool>(0)? {
                return Err(DatabaseError::NoSynchronousReplica);
            }
        }
        let exists = self.finds_broker()?;
        let row = self.call(SET_UP_LIMIT, async |session| {
            if !exists {
                session.client.batch_execute(CREATE).await?;
            }
            session.one(INSPECT, &[]).await
        })?;
        if !row.try_get::<_, bool>(1)? {
            tracing::warn!("the database has fsync = off: a power cut can lose what was confirmed");
        }
        match row.try_get(0)? {
            found if found > VERSION => Err(DatabaseError::NewerSchema { found, known: VERSION }),
            _ => self.call(SET_UP_LIMIT, async |session| {
                Ok(session.client.batch_execute(END_WRITERS_AS_LOGIN).await?)
            }),
        }
    }

    fn call<T>(&mut self, limit: Duration, work: impl AsyncFnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let stopped = async {
            self.stop.cancelled().await;
            DatabaseError::Away("the node is stopping".into())
        };
        self.line.call(limit, stopped, work)
    }
}
