//! Writes to the write-ahead log that all virtual hosts share, and syncs it.
//!
//! A sync is a step of its own. Writes go on while it runs, and one sync serves all that were made before it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use belfry_store::{LAST_SYNC_KEY, Result, StoreError};
use parking_lot::Mutex;
use rocksdb::WriteBatch;

use crate::error::store_error;
use crate::open::OpenDatabase;

/// How far the log has been written and synced, in numbers of writes.
#[derive(Default)]
pub(crate) struct LogProgress {
    /// Held during a write, so that numbers grow in the order of the log.
    writing: Mutex<()>,
    written: AtomicU64,
    /// Held during a sync. It keeps the first failure, because a later sync may succeed without the lost pages.
    sync_failure: Mutex<Option<String>>,
    synced: AtomicU64,
}

impl OpenDatabase {
    /// Writes without a sync, and returns the write's number.
    pub(crate) fn write(&self, mut batch: WriteBatch) -> Result<u64> {
        let Self { db, compactions, log, .. } = self;
        let _writing = log.writing.lock();
        // A batch carries its own number, which is compared with the marker at the next opening. RocksDB's
        // sequence number cannot serve then, because the manifest may be ahead of a log that was lost.
        let number = db.latest_sequence_number() + 1;
        batch.put(LAST_SYNC_KEY, number.to_be_bytes());
        db.write(batch)
            .inspect_err(|error| compactions.handle_failed_write(db, error))
            .map_err(store_error)?;
        log.written.store(number, Release);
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
        Ok(())
    }
}
