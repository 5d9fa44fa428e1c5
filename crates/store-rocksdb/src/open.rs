//! Opens RocksDB with every confirmed write, or not at all.

use std::fs::File;
use std::path::Path;

use belfry_store::{Result, StoreError, Table};
use rocksdb::DBRecoveryMode::{AbsoluteConsistency, PointInTime};
use rocksdb::{DB, DBRecoveryMode, Options};

use crate::compactions::Compactions;
use crate::error::store_error;
use crate::internals::log_files;
use crate::options::{RocksLimits, all_families, all_names, database_options, families, family_name};
use crate::sync_marker::SyncRecord;

/// RocksDB's own folder, within a store's.
pub(crate) const DB_FOLDER: &str = "journal";

pub(crate) fn open(
    db_folder: &Path,
    synced: &SyncRecord,
    limits: RocksLimits,
    compactions: &Compactions,
) -> Result<DB> {
    let db = open_checked(db_folder, synced, |recovery| {
        // A new store may be half made. A newer format may have more families, which must open
        // for its version to be read.
        let names = match synced.last_sync {
            0 => all_names(),
            _ => DB::list_cf(&Options::default(), db_folder).map_err(store_error)?,
        };
        let families = families(names, |table| compactions.runs_for(table));
        with_every_table(
            DB::open_cf_descriptors(&database_options(recovery, limits), db_folder, families)
                .map_err(store_error)?,
        )
    })?;
    if synced.last_sync == 0 {
        File::open(db_folder.join(".."))?.sync_all()?;
    }
    Ok(db)
}

pub(crate) fn open_checked(
    db_folder: &Path,
    synced: &SyncRecord,
    open: impl Fn(DBRecoveryMode) -> Result<DB>,
) -> Result<DB> {
    synced.check_manifest(db_folder)?;
    let holes = log_files::check(db_folder)?;
    holes.iter().try_for_each(|hole| hole.end_log_here(synced.last_sync))?;
    let db = match open(AbsoluteConsistency) {
        // A crash does that, but so does damage. Recovery deletes the logs, so look first.
        Err(StoreError::Damaged(cause)) if log_ends_early(&cause) || !holes.is_empty() => {
            synced.check_last_sync(&read_only(db_folder, PointInTime)?)?;
            open(PointInTime)?
        }
        opened => opened?,
    };
    synced.check_last_sync(&db)?;
    Ok(db)
}

pub(crate) fn read_only(db_folder: &Path, recovery: DBRecoveryMode) -> Result<DB> {
    let options = database_options(recovery, RocksLimits::default());
    DB::open_cf_descriptors_read_only(&options, db_folder, all_families(), false).map_err(store_error)
}

fn with_every_table(db: DB) -> Result<DB> {
    match Table::ALL.map(family_name).into_iter().find(|name| db.cf_handle(name).is_none()) {
        Some(name) => Err(StoreError::Damaged(format!("the table {name} is missing"))),
        None => Ok(db),
    }
}

/// RocksDB tells this from other damage only in words. A test cuts a log in each of these ways.
fn log_ends_early(cause: &str) -> bool {
    ["truncated header", "truncated record body", "encountering EOF"]
        .iter()
        .any(|words| cause.contains(words))
}
