use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use bytes::Bytes;

use crate::JournalError;
use crate::error::Result;

/// Keys that agree in this many bytes may come in any order, and the bounds of a range are no longer.
pub const ORDERED_KEY_BYTES: usize = 512;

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
        Err(JournalError::NoFiles)
    }
}

pub struct SnapshotFile {
    /// It begins with the name of the store's folder.
    pub path: PathBuf,
    pub file: File,
}

pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>> + 'a;

/// Key spaces, kept apart because they are written and read in different patterns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    /// Definitions and counters: all that start-up reads.
    Catalog,
    /// Written once and in order.
    Messages,
    /// What changes about a message, and the indexes of those that wait.
    States,
    /// Large bodies and their reference counts.
    Bodies,
    Jobs,
    DueTimes,
    JobMessages,
    /// Duplicate ids, and the times at which they and logged messages go.
    Expiring,
}

impl Table {
    pub const ALL: [Self; 8] = [
        Self::Catalog,
        Self::Messages,
        Self::States,
        Self::Bodies,
        Self::Jobs,
        Self::DueTimes,
        Self::JobMessages,
        Self::Expiring,
    ];
}

/// One change to a table.
#[derive(Clone, Copy, Debug)]
pub enum Write<'a> {
    Put { key: &'a [u8], value: &'a [u8] },
    Delete { key: &'a [u8] },
    DeleteRange { from: &'a [u8], to: &'a [u8] },
}

/// A list of changes in one reusable buffer.
#[derive(Default)]
pub struct Writes {
    bytes: Vec<u8>,
    slots: Vec<Slot>,
}

struct Slot {
    table: Table,
    kind: Kind,
    start: usize,
    key_end: usize,
    end: usize,
}

enum Kind {
    Put,
    Delete,
    DeleteRange,
}

/// A buffer that one huge batch has grown is not kept.
const KEPT_CAPACITY: usize = 16 << 20;

impl Writes {
    pub fn iter(&self) -> impl Iterator<Item = (Table, Write<'_>)> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn byte_count(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn get(&self, index: usize) -> (Table, Write<'_>) {
        let slot = &self.slots[index];
        let (key, value) = (&self.bytes[slot.start..slot.key_end], &self.bytes[slot.key_end..slot.end]);
        let write = match slot.kind {
            Kind::Put => Write::Put { key, value },
            Kind::Delete => Write::Delete { key },
            Kind::DeleteRange => Write::DeleteRange { from: key, to: value },
        };
        (slot.table, write)
    }

    pub fn put(&mut self, table: Table, key: &[u8], value: impl FnOnce(&mut Vec<u8>)) {
        self.push(table, Kind::Put, key, value);
    }

    pub fn delete(&mut self, table: Table, key: &[u8]) {
        self.push(table, Kind::Delete, key, |_| {});
    }

    pub fn delete_range(&mut self, table: Table, from: &[u8], to: &[u8]) {
        self.push(table, Kind::DeleteRange, from, |bytes| bytes.extend_from_slice(to));
    }

    fn push(&mut self, table: Table, kind: Kind, key: &[u8], value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        value(&mut self.bytes);
        self.slots.push(Slot { table, kind, start, key_end: start + key.len(), end: self.bytes.len() });
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.slots.truncate(len);
        self.bytes.truncate(self.slots.last().map_or(0, |slot| slot.end));
        self.bytes.shrink_to(KEPT_CAPACITY);
    }
}
