//! Vacuums the tables as soon as that pays. Autovacuum checks only once a minute, and by then a busy queue
//! has left gigabytes of dead rows.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use belfry_store::Table;

use crate::epoch::LeaseEpoch;
use crate::error::Result;
use crate::reconnecting::ReconnectingConnection;
use crate::rows::table_name;

const TABLE_STATS: &str = "
    SELECT name, pg_stat_get_live_tuples(name::regclass), pg_stat_get_dead_tuples(name::regclass),
        pg_total_relation_size(name::regclass)
    FROM unnest($1::text[]) AS name";

/// PostgreSQL updates its row counts about this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const TABLE_STATS_LIMIT: Duration = Duration::from_secs(30);
const VACUUM_LIMIT: Duration = Duration::from_secs(6 * 3600);

const WORTHWHILE_ROWS: f64 = 5000.0;
const WORTHWHILE_BYTES: f64 = (8 << 20) as f64;

/// Truncating a table's file locks the table briefly, so it is done only this long after space was freed.
const SHRINK_AFTER: Duration = Duration::from_secs(30);

/// The vacuuming thread's loop. It ends with the lease.
pub(crate) fn run(epoch: &LeaseEpoch) {
    let (mut connection, mut freed_at, mut pause) =
        (ReconnectingConnection::new(epoch.database.clone()), HashMap::new(), CHECK_INTERVAL);
    while epoch.sleep(pause) {
        let started = Instant::now();
        if let Err(error) = vacuum_where_worthwhile(epoch, &mut connection, &mut freed_at) {
            tracing::debug!(reason = ?error.to_string(), "the tables were not vacuumed");
        }
        // Rest in proportion to the work, because vacuuming frees nothing while an old snapshot keeps dead
        // rows.
        pause = CHECK_INTERVAL.max(2 * started.elapsed());
    }
}

fn vacuum_where_worthwhile(
    epoch: &LeaseEpoch,
    connection: &mut ReconnectingConnection,
    freed_at: &mut HashMap<String, Instant>,
) -> Result<()> {
    let tables = [&Table::ALL.map(table_name)[..], &["hosts"]].concat();
    for row in connection.call(TABLE_STATS_LIMIT, epoch.wait_for_end(), async |session| {
        session.query(TABLE_STATS, &[&tables]).await
    })? {
        let (table, [live, dead, bytes]): (&str, _) = (row.get(0), [1, 2, 3].map(|at| row.get::<_, i64>(at)));
        let shrinks = freed_at.get(table).is_some_and(|at| at.elapsed() >= SHRINK_AFTER);
        if !shrinks && !is_worthwhile(live as f64, dead as f64, bytes as f64) {
            continue;
        }
        let sql = format!("VACUUM (SKIP_LOCKED, INDEX_CLEANUP true, TRUNCATE {shrinks}) {table}");
        connection.call(VACUUM_LIMIT, epoch.wait_for_end(), async |session| {
            Ok(session.client.batch_execute(&sql).await?)
        })?;
        if shrinks {
            freed_at.remove(table);
        } else {
            freed_at.entry(table.to_owned()).or_insert_with(Instant::now);
        }
    }
    Ok(())
}

/// A vacuum reads the whole index, so a larger table needs more dead rows to be worth it.
fn is_worthwhile(live: f64, dead: f64, bytes: f64) -> bool {
    dead > live / 5.0 && (dead >= WORTHWHILE_ROWS || bytes * dead / (live + dead) >= WORTHWHILE_BYTES)
}
