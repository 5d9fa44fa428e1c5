//! The implementation of `Store`.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use belfry_store::{LAST_SYNC_KEY, Result, SnapshotFile, Store, StoreError, Table, Visitor, Write, Writes};
use bytes::Bytes;
use parking_lot::Mutex;
use rocksdb::{ErrorKind, ReadOptions, WriteBatch, WriteOptions};

use crate::compactions::CompactionControl;
use crate::error::store_error;
use crate::maintenance::Maintenance;
use crate::open::{self, DB_FOLDER, OpenDatabase};
use crate::options::{RocksLimits, family};
use crate::reclaim::Activity;
use crate::sync_marker::SyncMarker;
use crate::{salvage, snapshot};

/// A virtual host's store in a folder on local disk. It holds a lock on the folder while it is open.
pub struct RocksStore {
    database: Arc<OpenDatabase>,
    maintenance: Maintenance,
    /// Held while a snapshot is taken.
    snapshot_folder: Mutex<PathBuf>,
}

impl RocksStore {
    /// Opens the store in `folder`, or creates it. A store that has lost a confirmed write is refused.
    pub fn open(folder: &Path) -> Result<Self> {
        Self::open_with_limits(folder, RocksLimits::default())
    }

    pub fn open_with_limits(folder: &Path, limits: RocksLimits) -> Result<Self> {
        let (marker, synced) = SyncMarker::open(folder)?;
        let snapshot_folder = snapshot::cleared_folder(folder).into();
        let compactions = CompactionControl::new(folder, limits);
        let db = open::open(&folder.join(DB_FOLDER), &synced, limits, &compactions)?;
        let database = Arc::new(OpenDatabase { db, compactions, marker });
        database.marker.record_manifest(&database.db);
        Ok(Self { maintenance: Maintenance::start(database.clone())?, database, snapshot_folder })
    }

    /// Converts the error, and stops compacting a table that turns out to be corrupt.
    fn failed_read(&self, table: Table, error: rocksdb::Error) -> StoreError {
        if error.kind() == ErrorKind::Corruption {
            self.database.compactions.pause_for_damage(&self.database.db, table);
        }
        store_error(error)
    }
}

impl Store for RocksStore {
    fn write(&self, writes: &Writes, sync: bool) -> Result<()> {
        let OpenDatabase { db, compactions, marker } = &*self.database;
        let families = Table::ALL.map(|table| family(db, table));
        let mut activity = Activity { written_bytes: writes.byte_count() as u64, ..Activity::default() };
        // Each write costs a tag, a family and two lengths.
        let mut batch = WriteBatch::with_capacity_bytes(writes.byte_count() + 8 * writes.len() + 32);
        for (table, write) in writes.iter() {
            let family = families[table as usize];
            match write {
                Write::Put { key, value } => batch.put_cf(family, key, value),
                Write::Delete { key } => {
                    activity.deletes[table as usize] += 1;
                    batch.delete_cf(family, key);
                }
                Write::DeleteRange { from, to } => {
                    activity.deletes[table as usize] += 1;
                    activity.purged_bytes +=
                        db.get_approximate_sizes_cf(family, &[rocksdb::Range::new(from, to)])[0];
                    batch.delete_range_cf(family, from, to);
                }
            }
        }
        // A synced batch carries its own number, which is compared with the marker at the next opening.
        // RocksDB's sequence number cannot serve then, because the manifest may be ahead of a log that was
        // lost.
        let number = sync.then(|| db.latest_sequence_number() + 1);
        if let Some(number) = number {
            batch.put(LAST_SYNC_KEY, number.to_be_bytes());
        }
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        db.write_opt(batch, &options)
            .inspect_err(|error| compactions.handle_failed_write(db, error))
            .map_err(store_error)?;
        self.maintenance.record(&activity);
        number.map_or(Ok(()), |number| Ok(marker.record_sync(number)?))
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>> {
        let db = &self.database.db;
        let value =
            db.get_pinned_cf(family(db, table), key).map_err(|error| self.failed_read(table, error))?;
        Ok(value.map(|value| Bytes::copy_from_slice(&value)))
    }

    fn scan(&self, table: Table, range: Range<&[u8]>, visit: &mut Visitor<'_>) -> Result<()> {
        let (db, mut options) = (&self.database.db, ReadOptions::default());
        // Without the bound, running off the end would walk every deleted key that follows.
        options.set_iterate_upper_bound(range.end);
        let mut rows = db.raw_iterator_cf_opt(family(db, table), options);
        rows.seek(range.start);
        while let Some((key, value)) = rows.item() {
            if visit(key, value)?.is_break() {
                break;
            }
            rows.next();
        }
        // An iterator that met an error looks finished, so its status must be checked.
        rows.status().map_err(|error| self.failed_read(table, error))
    }

    fn key_after_damage(&self, table: Table, key: &[u8]) -> Option<Vec<u8>> {
        let db = &self.database.db;
        let mut rows = db.raw_iterator_cf(family(db, table));
        rows.seek(salvage::next_readable(db, table, key)?);
        rows.key().map(Vec::from)
    }

    fn snapshot(&self) -> Result<Vec<SnapshotFile>> {
        snapshot::take(&self.database.db, &self.snapshot_folder.lock())
    }
}

#[cfg(test)]
mod tests {
    use belfry_store::contract::Fixture;

    use super::*;

    struct Folder(tempfile::TempDir);

    impl Fixture for Folder {
        fn open(&self) -> Arc<dyn Store> {
            Arc::new(RocksStore::open(self.0.path()).unwrap())
        }
    }

    belfry_store::contract_tests!(Folder(tempfile::tempdir().unwrap()));
}
