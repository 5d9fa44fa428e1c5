mod blobs;
mod compactions;
mod logs;
mod opening;
mod options;
mod reclaiming;
mod snapshot;
mod upkeep;
mod witness;
mod wreck;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rocksdb::{DB, ErrorKind, ReadOptions, WriteBatch, WriteOptions};

use self::compactions::Compactions;
pub use self::options::Allowance;
use self::options::family;
use self::upkeep::{Activity, Upkeep};
use self::witness::Witness;
pub(crate) use self::wreck::Wreck;
use crate::error::Result;
use crate::keys::catalog;
use crate::store::Visitor;
use crate::{JournalError, SnapshotFile, Store, Table, Write, Writes};

/// RocksDB's own folder, within a store's.
const JOURNAL: &str = "journal";

/// The store on local disk.
pub struct RocksStore {
    files: Arc<Files>,
    upkeep: Upkeep,
    /// Held while a snapshot is taken.
    snapshot_folder: Mutex<PathBuf>,
}

/// The witness holds the folder's lock, so it is dropped last.
struct Files {
    db: DB,
    compactions: Compactions,
    witness: Witness,
}

impl RocksStore {
    pub fn open(folder: &Path) -> Result<Self> {
        Self::open_within(folder, Allowance::default())
    }

    pub fn open_within(folder: &Path, allowance: Allowance) -> Result<Self> {
        let (witness, testimony) = Witness::open(folder)?;
        let snapshot_folder = snapshot::cleared_folder(folder).into();
        let compactions = Compactions::new(folder, allowance);
        let db = opening::open(&folder.join(JOURNAL), &testimony, allowance, &compactions)?;
        let files = Arc::new(Files { db, compactions, witness });
        files.witness.note_manifest(&files.db);
        Ok(Self { upkeep: Upkeep::start(files.clone())?, files, snapshot_folder })
    }

    fn failed_read(&self, table: Table, error: rocksdb::Error) -> JournalError {
        if error.kind() == ErrorKind::Corruption {
            self.files.compactions.note_damage(&self.files.db, table);
        }
        error.into()
    }
}

impl Store for RocksStore {
    fn write(&self, writes: &Writes, sync: bool) -> Result<()> {
        let Files { db, compactions, witness } = &*self.files;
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
        // RocksDB's own count will not do after a restart: its manifest can carry that past a lost log.
        let number = sync.then(|| db.latest_sequence_number() + 1);
        if let Some(number) = number {
            batch.put([catalog::LAST_SYNC], number.to_be_bytes());
        }
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        db.write_opt(batch, &options).inspect_err(|error| compactions.note_failed_write(db, error))?;
        self.upkeep.note(&activity);
        number.map_or(Ok(()), |number| Ok(witness.note_sync(number)?))
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>> {
        let db = &self.files.db;
        let value =
            db.get_pinned_cf(family(db, table), key).map_err(|error| self.failed_read(table, error))?;
        Ok(value.map(|value| Bytes::copy_from_slice(&value)))
    }

    fn scan(&self, table: Table, range: Range<&[u8]>, visit: &mut Visitor<'_>) -> Result<()> {
        let (db, mut options) = (&self.files.db, ReadOptions::default());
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
        // An iterator that met an error looks finished.
        rows.status().map_err(|error| self.failed_read(table, error))
    }

    fn key_after_damage(&self, table: Table, key: &[u8]) -> Option<Vec<u8>> {
        let db = &self.files.db;
        let mut rows = db.raw_iterator_cf(family(db, table));
        rows.seek(wreck::next_readable(db, table, key)?);
        rows.key().map(Vec::from)
    }

    fn snapshot(&self) -> Result<Vec<SnapshotFile>> {
        snapshot::take(&self.files.db, &self.snapshot_folder.lock())
    }
}

impl From<rocksdb::Error> for JournalError {
    fn from(error: rocksdb::Error) -> Self {
        let is_missing = error.as_ref().contains("No such file or directory");
        match error.kind() == ErrorKind::Corruption || is_missing {
            true => Self::Damaged(error.into_string()),
            false => Self::Store(error.into_string()),
        }
    }
}
