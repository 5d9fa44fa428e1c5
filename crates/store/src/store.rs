//! The trait that every store implements.

use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use bytes::Bytes;

use crate::{Result, StoreError, Table, Writes};

/// Keys that agree in this many bytes may come in any order, and the bounds of a range are no longer.
pub const ORDERED_KEY_BYTES: usize = 512;

/// The most bytes of values that one [`Store::get_many`] returns.
pub const GET_MANY_BYTES: usize = 1 << 20;

/// An ordered key-value store with atomic writes. It knows nothing of what it holds.
pub trait Store: Send + Sync {
    /// Applies all of `writes` or none. With `sync`, these and all earlier writes are on disk when
    /// it returns. Without it, a crash may lose them, but only together with all later ones.
    fn write(&self, writes: &Writes, sync: bool) -> Result<()>;

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>>;

    /// Visits the keys in `range` in order, until `visit` breaks.
    fn scan(&self, table: Table, range: Range<&[u8]>, visit: &mut Visitor<'_>) -> Result<()>;

    /// After a scan has met damage at `key`: the first key beyond that damage, if the store can tell.
    fn key_after_damage(&self, _table: Table, _key: &[u8]) -> Option<Vec<u8>> {
        None
    }

    /// Whether each call is a round trip, so that it pays to read ahead.
    fn is_remote(&self) -> bool {
        false
    }

    /// Reads as many of `keys` as are cheap to read together, and calls `found` with their indexes.
    fn get_many(
        &self,
        _keys: &[(Table, Vec<u8>)],
        _found: &mut dyn FnMut(usize, Option<Bytes>),
    ) -> Result<()> {
        Ok(())
    }

    /// The files of a copy that holds every write so far. With the first but without the last, the
    /// copy does not open. It blocks for about as long as a flush.
    fn snapshot(&self) -> Result<Vec<SnapshotFile>> {
        Err(StoreError::NoFiles)
    }
}

pub struct SnapshotFile {
    /// It begins with the name of the store's folder.
    pub path: PathBuf,
    pub file: File,
}

pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>> + 'a;
