use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB,
    DBCompressionType, DBRecoveryMode, ErrorKind, LogLevel, Options, ReadOptions, WriteBatch, WriteOptions,
};

use crate::error::Result;
use crate::store::Visitor;
use crate::{JournalError, Store, Table, Write, Writes};

const MIB: usize = 1 << 20;

/// The store on local disk.
pub struct RocksStore {
    db: DB,
    /// Holds the number of the last synced write, and the folder's lock. To RocksDB a shortened
    /// or missing log looks like a crash, and only this file can tell the two apart.
    witness: File,
}

impl RocksStore {
    pub fn open(folder: &Path) -> Result<Self> {
        let unwritable = |cause| JournalError::Unwritable { folder: folder.to_owned(), cause };
        fs::create_dir_all(folder).map_err(unwritable)?;
        let witness = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(folder.join("last-sync"))
            .map_err(unwritable)?;
        witness.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => JournalError::Locked(folder.to_owned()),
            fs::TryLockError::Error(cause) => unwritable(cause),
        })?;
        let mut noted = [0; 8];
        witness.read_at(&mut noted, 0).map_err(unwritable)?;
        let last_synced = u64::from_be_bytes(noted);

        let path = folder.join("journal");
        if last_synced > 0 && !path.join("CURRENT").exists() {
            return Err(JournalError::Damaged(format!("{} is missing", path.join("CURRENT").display())));
        }
        let caches =
            Caches { lookups: Cache::new_lru_cache(48 * MIB), scans: Cache::new_lru_cache(16 * MIB) };
        let mut names: Vec<String> = Table::ALL.map(|table| family_name(table).to_owned()).into();
        if last_synced > 0 {
            // A newer format may have more families. They must open for its version to be read.
            names = DB::list_cf(&Options::default(), &path)?;
        }
        let families = names.into_iter().map(|name| {
            let table = Table::ALL.into_iter().find(|table| family_name(*table) == name);
            ColumnFamilyDescriptor::new(
                name,
                table.map(|table| table_options(table, &caches)).unwrap_or_default(),
            )
        });
        let db = DB::open_cf_descriptors(&database_options(), &path, families)?;
        if let Some(table) = Table::ALL.into_iter().find(|table| db.cf_handle(family_name(*table)).is_none())
        {
            return Err(JournalError::Damaged(format!("the table {} is missing", family_name(table))));
        }
        let found = db.latest_sequence_number();
        if found < last_synced {
            return Err(JournalError::Damaged(format!(
                "write {last_synced} was confirmed, but {} ends at write {found}",
                path.display()
            )));
        }
        Ok(Self { db, witness })
    }

    fn family(&self, table: Table) -> &ColumnFamily {
        self.db.cf_handle(family_name(table)).expect("every table was found on opening")
    }
}

impl Store for RocksStore {
    fn write(&self, writes: &Writes, sync: bool) -> Result<()> {
        let families = Table::ALL.map(|table| self.family(table));
        // Each write costs a tag, a family and two lengths.
        let mut batch = WriteBatch::with_capacity_bytes(writes.byte_count() + 8 * writes.len() + 16);
        for (table, write) in writes.iter() {
            let family = families[table as usize];
            match write {
                Write::Put { key, value } => batch.put_cf(family, key, value),
                Write::Delete { key } => batch.delete_cf(family, key),
                Write::DeleteRange { from, to } => batch.delete_range_cf(family, from, to),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        self.db.write_opt(batch, &options)?;
        if sync {
            self.witness
                .write_all_at(&self.db.latest_sequence_number().to_be_bytes(), 0)
                .map_err(|error| JournalError::Store(error.to_string()))?;
        }
        Ok(())
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.db.get_pinned_cf(self.family(table), key)?.map(|value| Bytes::copy_from_slice(&value)))
    }

    fn scan(&self, table: Table, range: Range<&[u8]>, visit: &mut Visitor<'_>) -> Result<()> {
        let mut options = ReadOptions::default();
        // Without the bound, running off the end would walk every deleted key that follows.
        options.set_iterate_upper_bound(range.end);
        let mut rows = self.db.raw_iterator_cf_opt(self.family(table), options);
        rows.seek(range.start);
        while let Some((key, value)) = rows.item() {
            if visit(key, value)?.is_break() {
                break;
            }
            rows.next();
        }
        // An iterator that met an error looks finished.
        Ok(rows.status()?)
    }
}

impl From<rocksdb::Error> for JournalError {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            ErrorKind::Corruption => Self::Damaged(error.into_string()),
            _ => Self::Store(error.into_string()),
        }
    }
}

fn family_name(table: Table) -> &'static str {
    match table {
        Table::Catalog => "default",
        Table::Messages => "messages",
        Table::States => "states",
        Table::Bodies => "bodies",
        Table::Jobs => "jobs",
        Table::DueTimes => "due-times",
        Table::JobMessages => "job-messages",
        Table::Expiring => "expiring",
    }
}

fn database_options() -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    // The default mode stops at a damaged record and opens without the confirmed writes after it.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    // Bounds restart time: a quiet table would otherwise keep every log since its last write.
    options.set_max_total_wal_size(192 * MIB as u64);
    options.set_allow_concurrent_memtable_write(false);
    options.set_max_background_jobs(3);
    options.set_bytes_per_sync(MIB as u64);
    options.set_avoid_unnecessary_blocking_io(true);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(4);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options
}

/// Apart, so that reading a backlog does not push out the filters of ten million ids.
struct Caches {
    lookups: Cache,
    scans: Cache,
}

fn table_options(table: Table, caches: &Caches) -> Options {
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(&caches.scans);
    // Partitioned and cached, indexes and filters take the same memory however large the backlog.
    blocks.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    blocks.set_cache_index_and_filter_blocks(true);
    blocks.set_pin_top_level_index_and_filter(true);

    let mut options = Options::default();
    options.set_compression_type(DBCompressionType::None);
    options.set_write_buffer_size(8 * MIB);
    options.set_max_write_buffer_number(3);
    options.add_compact_on_deletion_collector_factory(32 * 1024, 16 * 1024, 0.5);
    match table {
        Table::Messages | Table::JobMessages => {
            options.set_write_buffer_size(32 * MIB);
            blocks.set_block_size(if table == Table::Messages { 32 * 1024 } else { 8 * 1024 });
        }
        Table::Bodies => {
            options.set_enable_blob_files(true);
            options.set_min_blob_size(1024);
            options.set_enable_blob_gc(true);
        }
        Table::Jobs | Table::Expiring => {
            blocks.set_block_cache(&caches.lookups);
            blocks.set_bloom_filter(10.0, false);
            blocks.set_partition_filters(true);
            options.set_memtable_whole_key_filtering(true);
            options.set_memtable_prefix_bloom_ratio(0.02);
        }
        Table::Catalog | Table::States | Table::DueTimes => {}
    }
    if matches!(table, Table::Jobs | Table::DueTimes | Table::Expiring) {
        // Keys come in any order, so each merge rewrites all of the first level. Keep that small.
        options.set_max_bytes_for_level_base(64 * MIB as u64);
        options.set_target_file_size_base(16 * MIB as u64);
    }
    options.set_block_based_table_factory(&blocks);
    options
}
