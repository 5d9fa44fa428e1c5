//! Gives back the space of what was deleted. RocksDB does so only as more is written, which on a
//! disk that is too full for publishers would be never.

use belfry_store::Table;
use rocksdb::{BottommostLevelCompaction, CompactOptions, DB, FlushOptions, LiveFile, ReadOptions};

use crate::compactions::Compactions;
use crate::maintenance::Activity;
use crate::options::{family, family_name};

const MIB: u64 = 1 << 20;

const BLOB_FILES: &str = "rocksdb.num-blob-files";
const BLOB_BYTES: &str = "rocksdb.live-blob-file-size";
const DEAD_BLOB_BYTES: &str = "rocksdb.live-blob-file-garbage-size";

/// Blob files that are rewritten in one step, which bounds the room that it needs.
const BLOB_FILES_AT_ONCE: u64 = 16;

/// Whether the deletes are likely to free enough to be worth a flush.
pub(crate) fn is_worthwhile(db: &DB, pending: &Activity) -> bool {
    let files = db.live_files().unwrap_or_default();
    let (mut gain, mut total) = (pending.written_bytes + pending.purged_bytes, 0);
    for table in Table::ALL {
        let (mut bytes, mut rows) = (number(db, table, BLOB_BYTES), 0);
        for file in files_of(&files, table) {
            bytes += file.size as u64;
            rows += file.num_entries.saturating_sub(file.num_deletions);
        }
        gain += pending.deletes[table as usize].min(rows) * (bytes / rows.max(1));
        total += bytes;
    }
    gain >= (total / 8).clamp(4 * MIB, 256 * MIB)
}

pub(crate) fn reclaim(db: &DB, pending: &Activity, compactions: &Compactions) -> Result<(), rocksdb::Error> {
    if pending.has_deletes() {
        // All of them, since a log stays for as long as any table needs it.
        db.flush_cfs_opt(&Table::ALL.map(|table| family(db, table)), &FlushOptions::default())?;
    }
    let files = db.live_files()?;
    for table in Table::ALL.into_iter().filter(|table| !compactions.is_damaged(*table)) {
        let deleting: Vec<_> = files_of(&files, table).filter(|file| file.num_deletions > 0).collect();
        if table == Table::Bodies {
            reclaim_bodies(db, !deleting.is_empty())?;
            continue;
        }
        for file in files_of(&files, table) {
            let overlaps =
                |other: &&LiveFile| other.start_key <= file.end_key && file.start_key <= other.end_key;
            if file.size as u64 >= MIB / 4 && deleting.iter().any(overlaps) && is_nearly_dead(db, table, file)
            {
                db.compact_range_cf(family(db, table), file.start_key.as_ref(), file.end_key.as_ref());
            }
        }
    }
    Ok(())
}

/// Rewriting such a file costs little, so a backlog beside it is left alone.
fn is_nearly_dead(db: &DB, table: Table, file: &LiveFile) -> bool {
    let mut options = ReadOptions::default();
    options.fill_cache(false);
    options.set_iterate_upper_bound([file.end_key.as_deref().unwrap_or_default(), &[0]].concat());
    let mut rows = db.raw_iterator_cf_opt(family(db, table), options);
    rows.seek(file.start_key.as_deref().unwrap_or_default());
    let mut allowance = MIB.min(file.size as u64 / 4);
    while let Some((key, value)) = rows.item() {
        let Some(left) = allowance.checked_sub((key.len() + value.len()) as u64) else { return false };
        allowance = left;
        rows.next();
    }
    rows.status().is_ok()
}

/// Bodies lie in blob files, which go once a compaction has passed over all that they hold. While
/// most of what remains is garbage, the live bodies of the oldest files are moved.
fn reclaim_bodies(db: &DB, has_deletes: bool) -> Result<(), rocksdb::Error> {
    let (bodies, mut options) = (family(db, Table::Bodies), CompactOptions::default());
    options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
    let compact = || db.compact_range_cf_opt(bodies, None::<&[u8]>, None::<&[u8]>, &options);
    if has_deletes {
        compact();
    }
    let count = || number(db, Table::Bodies, BLOB_FILES);
    for _ in 0..count().div_ceil(BLOB_FILES_AT_ONCE) {
        let [garbage, total] = [DEAD_BLOB_BYTES, BLOB_BYTES].map(|name| number(db, Table::Bodies, name));
        if garbage < (total / 2).max(MIB) {
            break;
        }
        let oldest = (BLOB_FILES_AT_ONCE as f64 / count() as f64).min(1.0).to_string();
        let collecting = "enable_blob_garbage_collection";
        db.set_options_cf(bodies, &[(collecting, "true"), ("blob_garbage_collection_age_cutoff", &oldest)])?;
        compact();
        db.set_options_cf(bodies, &[(collecting, "false")])?;
    }
    Ok(())
}

fn files_of(files: &[LiveFile], table: Table) -> impl Iterator<Item = &LiveFile> {
    files.iter().filter(move |file| file.column_family_name == family_name(table))
}

fn number(db: &DB, table: Table, property: &str) -> u64 {
    db.property_int_value_cf(family(db, table), property).ok().flatten().unwrap_or(0)
}
