//! Writes to the write-ahead log that all virtual hosts share, and syncs it.
//!
//! A sync is a step of its own. Writes go on while it runs, and one sync serves all that were made before it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use belfry_store::{Result, StoreError};
use parking_lot::Mutex;
use rocksdb::WriteBatch;

use crate::error::store_error;
use crate::open::OpenDatabase;
use crate::zero_fill::ZeroFill;

/// How far the log has been written and synced, in numbers of writes.
#[derive(Default)]
pub(crate) struct LogProgress {
    /// Held during a write, so that numbers grow in the order of the log.
    writing: Mutex<ZeroFill>,
    written: AtomicU64,
    /// Held during a sync. It keeps the first failure, because a later sync may succeed without the lost pages.
    sync_failure: Mutex<Option<String>>,
    synced: AtomicU64,
    sync_count: AtomicU64,
}

impl OpenDatabase {
    /// Runs `work` while no log is recycled or filled. Only those that were before can be cut short when they close.
    pub(crate) fn with_plain_logs<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.db.disable_file_deletions().map_err(store_error)?;
        self.log.writing.lock().is_paused = true;
        let result = work();
        self.log.writing.lock().is_paused = false;
        self.db.enable_file_deletions().map_err(store_error)?;
        result
    }

    /// Writes without a sync, and returns the write's number.
    pub(crate) fn write(&self, mut batch: WriteBatch) -> Result<u64> {
        let Self { db, compactions, log, stamp_key, .. } = self;
        let mut zero_fill = log.writing.lock();
        let number = db.latest_sequence_number() + 1;
        stamp_key.stamp(&mut batch, number, log.synced.load(Acquire));
        let bytes = batch.size_in_bytes();
        db.write(batch)
            .inspect_err(|error| compactions.handle_failed_write(db, error))
            .map_err(store_error)?;
        log.written.store(number, Release);
        zero_fill.after_write(db.path(), bytes, log.sync_count.load(Acquire));
        Ok(number)
    }

    /// Returns once the write `number` and all earlier ones are on disk.
    pub(crate) fn sync_up_to(&self, number: u64) -> Result<()> {
        let Self { db, marker, log, .. } = self;
        let is_synced = || log.synced.load(Acquire) >= number;
        if is_synced() {
            return Ok(());
        }
        let mut failure = log.sync_failure.lock();
        if is_synced() {
            return Ok(());
        } else if let Some(cause) = &*failure {
            return Err(StoreError::Store(cause.clone()));
        }
        let written = log.written.load(Acquire);
        db.flush_wal(true).inspect_err(|error| *failure = Some(error.to_string())).map_err(store_error)?;
        marker.record_sync(written)?;
        log.synced.store(written, Release);
        log.sync_count.fetch_add(1, Release);
        Ok(())
    }
}
