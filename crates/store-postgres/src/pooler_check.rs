//! Detects a connection pooler that does not keep each client on one server session.

use crate::DatabaseError;
use crate::error::Result;
use crate::session::Connection;

/// The order in which two connections ask for their server process. A pooler that reuses the last free
/// session gives both the same process, and one that rotates its sessions gives one connection two.
const QUERY_ORDER: [usize; 10] = [0, 0, 1, 1, 0, 1, 0, 0, 1, 1];

const CAUSE: &str = "a connection pooler in transaction or statement mode is in between, and Belfry needs \
    sessions of its own for its settings and prepared statements. Connect to PostgreSQL directly, or use \
    session mode (pool_mode = session in PgBouncer)";

/// Fails unless each connection keeps its own server process. It sets and prepares nothing, because a shared
/// session would keep that for other clients.
pub(crate) async fn require_own_sessions(connections: [&mut Connection; 2]) -> Result<()> {
    let mut backends = [None, None];
    for turn in QUERY_ORDER {
        let backend = connections[turn].run(async |session| session.backend_pid().await).await?;
        if *backends[turn].get_or_insert(backend) != backend || backends[0] == backends[1] {
            return Err(DatabaseError::Refused(CAUSE.into()));
        }
    }
    Ok(())
}
