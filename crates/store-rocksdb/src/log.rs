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

/// The last change of every write, which is the value of [`LAST_SYNC_KEY`].
pub(crate) struct Stamp {
    /// The latest write that had been synced by then. It shows damage to that one even if the marker is behind.
    pub(crate) synced: u64,
    /// The write's own number, which is compared with the marker at the next opening.
    number: u64,
}

impl Stamp {
    const BYTES: usize = 16;

    fn encode(&self) -> [[u8; 8]; 2] {
        [self.synced, self.number].map(u64::to_be_bytes)
    }

    /// `write` is a record of the log, in which a value follows its key and its length.
    pub(crate) fn at_end_of(write: &[u8]) -> Option<Self> {
        let (before, value) = write.split_last_chunk::<{ Self::BYTES }>()?;
        before.strip_suffix(&[Self::BYTES as u8])?.strip_suffix(LAST_SYNC_KEY)?;
        let [synced, number] = [0, 1].map(|at| u64::from_be_bytes(value.as_chunks().0[at]));
        Some(Self { synced, number })
    }
}

impl OpenDatabase {
    /// Writes without a sync, and returns the write's number.
    pub(crate) fn write(&self, mut batch: WriteBatch) -> Result<u64> {
        let Self { db, compactions, log, .. } = self;
        let mut zero_fill = log.writing.lock();
        let number = db.latest_sequence_number() + 1;
        batch.put(LAST_SYNC_KEY, Stamp { synced: log.synced.load(Acquire), number }.encode().as_flattened());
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
