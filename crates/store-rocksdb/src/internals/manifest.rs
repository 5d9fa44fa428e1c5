//! Reads from the manifest how much of the write-ahead log is in tables already. See RocksDB's `db/version_edit.cc`.

use std::path::Path;

use belfry_store::{Result, StoreError};

use super::file_names::current_manifest;
use super::records::{self, Entry};

/// The tags of the fields that come first in a record. All but the first two are numbers.
const DB_ID: u64 = 8193;
const COMPARATOR: u64 = 1;
const LAST_SEQUENCE: u64 = 4;
const MIN_LOG_NUMBER_TO_KEEP: u64 = 10;
const OTHER_NUMBERS: [u64; 4] = [2, 3, 9, 203];

/// What has been flushed to tables. It is all zero for a new database.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Flushed {
    /// Logs with a lower number are obsolete, and may be waiting to be recycled.
    pub(crate) first_live_log: u64,
    /// The highest sequence number in any table.
    pub(crate) last_sequence: u64,
}

impl Flushed {
    pub(crate) fn read(db_folder: &Path) -> Result<Self> {
        let (mut flushed, mut fault) = (Self::default(), None);
        let Some((_, name)) = current_manifest(db_folder) else { return Ok(flushed) };
        let path = db_folder.join(name);
        records::read(&path, |entry| match entry {
            Entry::Record(record, _) if fault.is_none() => _ = flushed.add(record),
            Entry::Record(..) | Entry::AlignedEnd(_) => {}
            Entry::Fault(found) => fault = fault.or(Some(found)),
        })?;
        match fault.filter(|fault| fault.has_recyclable_type()) {
            Some(fault) => Err(bad_record(&path, fault.offset)),
            None => Ok(flushed),
        }
    }

    /// Reads a record up to its first field of another kind.
    fn add(&mut self, mut record: &[u8]) -> Option<()> {
        loop {
            let (tag, number) = (varint(&mut record)?, varint(&mut record)?);
            match tag {
                DB_ID | COMPARATOR => record = record.get(number as usize..)?,
                LAST_SEQUENCE => self.last_sequence = self.last_sequence.max(number),
                MIN_LOG_NUMBER_TO_KEEP => self.first_live_log = self.first_live_log.max(number),
                _ if OTHER_NUMBERS.contains(&tag) => {}
                _ => return None,
            }
        }
    }
}

pub(crate) fn bad_record(file: &Path, offset: u64) -> StoreError {
    StoreError::Damaged(format!("{} has a bad record at byte {offset}", file.display()))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}
