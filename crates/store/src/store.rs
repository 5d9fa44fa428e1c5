//! The trait that every store implements.

use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use bytes::Bytes;

use crate::{Result, StoreError, Table, Writes};

/// A store orders keys by this many leading bytes only. Keys that share them may come in any order, and the
/// bounds of a range must not be longer.
pub const ORDERED_KEY_BYTES: usize = 512;

/// The most bytes of values that one [`Store::get_many`] returns from one table.
pub const GET_MANY_BYTES: usize = 1 << 20;

/// An ordered key-value store with atomic writes, for one virtual host. Every call blocks.
pub trait Store: Send + Sync {
    /// Applies all of `writes` or none. With `sync`, they and all earlier writes are on disk when it returns.
    /// Without it, a crash may lose them, and then it also loses all later writes.
    ///
    /// With no `writes` it only syncs. On local disk the virtual hosts share a log, so that costs nothing if another's
    /// sync has done the work, and other threads may write meanwhile.
    fn write(&self, writes: &Writes, sync: bool) -> Result<()>;

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>>;

    /// Visits the keys in `range` in order, until `visit` breaks.
    fn scan(&self, table: Table, range: Range<&[u8]>, visit: &mut Visitor<'_>) -> Result<()>;

    /// After a scan has failed on damage at `key`, returns the first readable key beyond it, if the store can
    /// tell.
    fn key_after_damage(&self, _table: Table, _key: &[u8]) -> Option<Vec<u8>> {
        None
    }

    /// Whether each call is a network round trip, so that it pays to use [`Self::get_many`].
    fn is_remote(&self) -> bool {
        false
    }

    /// Reads ahead: calls `found` with the index and the value of each key that it reads. It may skip any
    /// key, which the caller then reads with [`Self::get`].
    fn get_many(
        &self,
        _keys: &[(Table, Vec<u8>)],
        _found: &mut dyn FnMut(usize, Option<Bytes>),
    ) -> Result<()> {
        Ok(())
    }

    /// Returns the files of a backup that holds every write so far, of every virtual host of the node. They must be
    /// copied in order: a copy that has the first file but lacks the last does not open. It blocks for about as
    /// long as a flush.
    fn snapshot(&self) -> Result<Vec<SnapshotFile>> {
        Err(StoreError::NoFiles)
    }
}

/// One file of a backup, open for reading.
pub struct SnapshotFile {
    /// Its path within a data folder.
    pub path: PathBuf,
    pub file: File,
}

/// Receives the key and the value of each row of a scan, and says whether to go on.
pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>> + 'a;
