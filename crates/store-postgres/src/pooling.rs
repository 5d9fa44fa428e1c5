//! Detects a connection pooler that does not keep each client on one server session.

use crate::DatabaseError;
use crate::error::Result;
use crate::session::Connection;

/// Which of two connections asks next. A pooler that reuses the last free session gives both the same
/// one, and a pooler that takes sessions in turn gives one connection two.
const TURNS: [usize; 10] = [0, 0, 1, 1, 0, 1, 0, 0, 1, 1];

const CAUSE: &str = "a connection pooler in transaction or statement mode is in between, and Belfry needs \
    sessions of its own for its settings and prepared statements. Connect to PostgreSQL directly, or use \
    session mode (pool_mode = session in PgBouncer)";

/// It sets and prepares nothing, because a shared session would keep that for its other clients.
pub(crate) async fn require_own_sessions(connections: [&mut Connection; 2]) -> Result<()> {
    let mut backends = [None, None];
    for turn in TURNS {
        let backend = connections[turn].run(async |session| session.backend_pid().await).await?;
        if *backends[turn].get_or_insert(backend) != backend || backends[0] == backends[1] {
            return Err(DatabaseError::Refused(CAUSE.into()));
        }
    }
    Ok(())
}
