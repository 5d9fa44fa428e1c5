//! Opens RocksDB with every confirmed write, or not at all.

use std::fs::File;
use std::path::Path;

use rocksdb::DBRecoveryMode::{AbsoluteConsistency, PointInTime};
use rocksdb::{DB, DBRecoveryMode, Options};

use super::compactions::Compactions;
use super::logs;
use super::options::{Allowance, all_families, all_names, database_options, families, family_name};
use super::witness::Testimony;
use crate::error::Result;
use crate::{JournalError, Table};

pub(super) fn open(
    journal: &Path,
    testimony: &Testimony,
    allowance: Allowance,
    compactions: &Compactions,
) -> Result<DB> {
    let db = open_checked(journal, testimony, |recovery| {
        // A new store may be half made. A newer format may have more families, which must open
        // for its version to be read.
        let names = match testimony.last_sync {
            0 => all_names(),
            _ => DB::list_cf(&Options::default(), journal)?,
        };
        let families = families(names, |table| compactions.runs_for(table));
        with_every_table(DB::open_cf_descriptors(&database_options(recovery, allowance), journal, families)?)
    })?;
    if testimony.last_sync == 0 {
        File::open(journal.join(".."))?.sync_all()?;
    }
    Ok(db)
}

pub(super) fn open_checked(
    journal: &Path,
    testimony: &Testimony,
    open: impl Fn(DBRecoveryMode) -> Result<DB>,
) -> Result<DB> {
    testimony.check_manifest(journal)?;
    let holes = logs::check(journal)?;
    holes.iter().try_for_each(|hole| hole.end_log_here(testimony.last_sync))?;
    let db = match open(AbsoluteConsistency) {
        // A crash does that, but so does damage. Recovery deletes the logs, so look first.
        Err(JournalError::Damaged(cause)) if log_ends_early(&cause) || !holes.is_empty() => {
            testimony.check_last_sync(&read_only(journal, PointInTime)?)?;
            open(PointInTime)?
        }
        opened => opened?,
    };
    testimony.check_last_sync(&db)?;
    Ok(db)
}

pub(super) fn read_only(journal: &Path, recovery: DBRecoveryMode) -> Result<DB> {
    let options = database_options(recovery, Allowance::default());
    Ok(DB::open_cf_descriptors_read_only(&options, journal, all_families(), false)?)
}

fn with_every_table(db: DB) -> Result<DB> {
    match Table::ALL.map(family_name).into_iter().find(|name| db.cf_handle(name).is_none()) {
        Some(name) => Err(JournalError::Damaged(format!("the table {name} is missing"))),
        None => Ok(db),
    }
}

/// RocksDB tells this from other damage only in words. A test cuts a log in each of these ways.
fn log_ends_early(cause: &str) -> bool {
    ["truncated header", "truncated record body", "encountering EOF"]
        .iter()
        .any(|words| cause.contains(words))
}
