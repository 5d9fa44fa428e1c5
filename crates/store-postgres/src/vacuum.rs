//! Keeps the tables from growing under churn. Autovacuum looks once a minute, by when a busy queue
//! has left gigabytes of dead rows.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use belfry_store::Table;

use crate::error::Result;
use crate::line::Line;
use crate::rows::table_name;
use crate::term::Term;

const SURVEY: &str = "
    SELECT name, pg_stat_get_live_tuples(name::regclass), pg_stat_get_dead_tuples(name::regclass),
        pg_total_relation_size(name::regclass)
    FROM unnest($1::text[]) AS name";

/// The database updates its counts of rows about as often.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const SURVEY_LIMIT: Duration = Duration::from_secs(30);
const VACUUM_LIMIT: Duration = Duration::from_secs(6 * 3600);

const WORTHWHILE_ROWS: f64 = 5000.0;
const WORTHWHILE_BYTES: f64 = (8 << 20) as f64;

/// Giving space back to the disk locks a table for a moment, so it is done no sooner than this
/// after the space was freed.
const SHRINK_AFTER: Duration = Duration::from_secs(30);

pub(crate) fn run(term: &Term) {
    let (mut line, mut freed_at, mut pause) =
        (Line::new(term.database.clone()), HashMap::new(), RETRY_INTERVAL);
    while term.sleep(pause) {
        let started = Instant::now();
        if let Err(error) = round(term, &mut line, &mut freed_at) {
            tracing::debug!(reason = ?error.to_string(), "the tables were not vacuumed");
        }
        // While another transaction's snapshot keeps dead rows, vacuuming gains nothing.
        pause = RETRY_INTERVAL.max(2 * started.elapsed());
    }
}

fn round(term: &Term, line: &mut Line, freed_at: &mut HashMap<String, Instant>) -> Result<()> {
    let tables = [&Table::ALL.map(table_name)[..], &["hosts"]].concat();
    for row in
        line.call(SURVEY_LIMIT, term.over(), async |session| session.query(SURVEY, &[&tables]).await)?
    {
        let (table, [live, dead, bytes]): (&str, _) = (row.get(0), [1, 2, 3].map(|at| row.get::<_, i64>(at)));
        let shrinks = freed_at.get(table).is_some_and(|at| at.elapsed() >= SHRINK_AFTER);
        if !shrinks && !is_worthwhile(live as f64, dead as f64, bytes as f64) {
            continue;
        }
        let sql = format!("VACUUM (SKIP_LOCKED, INDEX_CLEANUP true, TRUNCATE {shrinks}) {table}");
        line.call(VACUUM_LIMIT, term.over(), async |session| Ok(session.client.batch_execute(&sql).await?))?;
        if shrinks {
            freed_at.remove(table);
        } else {
            freed_at.entry(table.to_owned()).or_insert_with(Instant::now);
        }
    }
    Ok(())
}

/// A vacuum reads the whole index, so the more a table holds, the more it must have to gain.
fn is_worthwhile(live: f64, dead: f64, bytes: f64) -> bool {
    dead > live / 5.0 && (dead >= WORTHWHILE_ROWS || bytes * dead / (live + dead) >= WORTHWHILE_BYTES)
}
