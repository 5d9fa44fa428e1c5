//! Finds the faults in a write-ahead log that RocksDB would misread. See its `db/log_format.h`.
//!
//! - A flipped bit can give a record the type of a recycled log's. RocksDB acts on the type before it
//!   checks the checksum, and then either stops reading or loops for ever.
//! - A power cut can leave a *hole*: unsynced pages that read as zeros, or the missing end of a log,
//!   with later writes intact. RocksDB refuses some holes and reads on past others. Recovery has to stop
//!   at the hole, which is right only if no confirmed write lies beyond it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use belfry_store::{Result, StoreError};

use super::file_names::is_log;
use super::masked;

const BLOCK: usize = 32 * 1024;
const SECTOR: usize = 512;

/// Four bytes of checksum, two of length and the type.
const HEADER: usize = 7;
const TYPE_AT: usize = 6;

/// Record types that occur only in recycled logs, which Belfry does not use.
const RECYCLED_TYPES: [u8; 6] = [5, 6, 7, 8, 11, 131];
/// The record holds a whole write.
const FULL_TYPE: u8 = 1;
/// The record holds the first part of a write that spans blocks.
const FIRST_TYPE: u8 = 2;

/// A place in a write-ahead log where a power cut lost data, although later data may be intact.
pub(crate) struct Hole {
    log: PathBuf,
    offset: u64,
    /// If RocksDB would skip the hole silently: where to write one byte so that it reports it.
    patch_at: Option<u64>,
    /// The number of the first intact write after the hole.
    next_write: Option<u64>,
}

/// What one pass over a log finds.
#[derive(Default)]
struct LogScan {
    /// Where a record's type is one of [`RECYCLED_TYPES`], which means that a bit has flipped.
    recycled_type_offsets: Vec<u64>,
    hole: Option<Hole>,
    first_write: Option<u64>,
    /// The number with which the next log must begin.
    expected_next_write: Option<u64>,
    length: u64,
}

/// Scans the logs without changing them. It fails on a record whose type has a flipped bit.
pub(crate) fn find_holes(db_folder: &Path) -> Result<Vec<Hole>> {
    let files = fs::read_dir(db_folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = files.filter(|path| is_log(path)).collect();
    // The numbers in their names are padded to six digits only.
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    let (mut holes, mut previous) = (Vec::new(), None::<(PathBuf, LogScan)>);
    for path in paths {
        let mut scan = scan_log(&path)?;
        if let Some(offset) = scan.recycled_type_offsets.first() {
            return Err(StoreError::Damaged(format!("{} has a bad record at byte {offset}", path.display())));
        }
        // A manifest holds no writes. `SyncRecord` checks that it is complete.
        if path.extension().is_none() {
            continue;
        }
        if let Some((log, earlier)) = previous.take() {
            holes.extend(earlier.missing_tail(log, &scan));
        }
        match scan.hole.take() {
            Some(hole) => holes.push(hole),
            None => previous = Some((path, scan)),
        }
    }
    Ok(holes)
}

impl Hole {
    /// Makes RocksDB's recovery stop at this hole, or fails if a confirmed write lies beyond it. The patch
    /// overwrites no data, so salvage still finds everything.
    pub(crate) fn stop_recovery_here(&self, last_sync: u64) -> Result<()> {
        if self.next_write.is_some_and(|next| next <= last_sync) {
            let (log, offset) = (self.log.display(), self.offset);
            return Err(StoreError::Damaged(format!(
                "{log} has zeros at byte {offset}, before confirmed writes"
            )));
        }
        if let Some(at) = self.patch_at {
            File::options().write(true).open(&self.log)?.write_all_at(&[FULL_TYPE], at)?;
        }
        Ok(())
    }
}

/// For salvage: resets each flipped record type in a copy of a log. The record is then intact, or fails its
/// checksum.
pub(crate) fn reset_recycled_types(log: &Path) -> io::Result<()> {
    let copy = File::options().write(true).open(log)?;
    scan_log(log)?
        .recycled_type_offsets
        .into_iter()
        .try_for_each(|offset| copy.write_all_at(&[FULL_TYPE], offset))
}

fn scan_log(path: &Path) -> io::Result<LogScan> {
    let (file, mut block) = (File::open(path)?, Vec::new());
    let mut scan = LogScan { length: file.metadata()?.len(), ..LogScan::default() };
    for start in (0..scan.length).step_by(BLOCK) {
        block.clear();
        (&file).take(BLOCK as u64).read_to_end(&mut block)?;
        let mut at = 0;
        while let Some(&[_, _, _, _, low, high, kind]) = block.get(at..at + HEADER) {
            let end = at + HEADER + usize::from(u16::from_le_bytes([low, high]));
            let (offset, record) = (start + at as u64, block.get(at..end));
            if touches_zeros(&block, at, end) && !record.is_some_and(is_intact) {
                // RocksDB takes a header of zeros for padding.
                let patch_at = ([low, high, kind] == [0; 3]).then_some(offset + TYPE_AT as u64);
                scan.hole.get_or_insert(Hole { log: path.into(), offset, patch_at, next_write: None });
                // The start of the next record is unknown until the next block.
                break;
            } else if RECYCLED_TYPES.contains(&kind) {
                scan.recycled_type_offsets.push(offset + TYPE_AT as u64);
            } else if let (FULL_TYPE | FIRST_TYPE, Some(record)) = (kind, record) {
                scan.record_write(record);
            }
            at = end;
        }
    }
    Ok(scan)
}

impl LogScan {
    /// A write starts with its sequence number and the count of its changes. Either may be cut off by the end
    /// of a block.
    fn record_write(&mut self, record: &[u8]) {
        let number = record[HEADER..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
        let count =
            record.get(HEADER + 8..).and_then(<[u8]>::first_chunk).map(|bytes| u32::from_le_bytes(*bytes));
        match &mut self.hole {
            Some(hole) if hole.next_write.is_none() && is_intact(record) => hole.next_write = number,
            Some(_) => {}
            None => {
                self.first_write = self.first_write.or(number);
                self.expected_next_write =
                    number.zip(count).and_then(|(number, count)| number.checked_add(count.into()));
            }
        }
    }

    /// A log that was cut between two records looks complete, but the next log does not continue its numbers.
    /// Appending one byte makes RocksDB see a torn record there.
    fn missing_tail(&self, log: PathBuf, next: &Self) -> Option<Hole> {
        // The end of a block is padding if no header fits there, so the patch must go into the next block.
        let left = BLOCK as u64 - self.length % BLOCK as u64;
        let patch_at = Some(self.length + if left <= HEADER as u64 { left } else { 0 });
        (self.expected_next_write? < next.first_write?).then_some(Hole {
            log,
            offset: self.length,
            patch_at,
            next_write: None,
        })
    }
}

/// Whether the record from `at` to `end` begins with zeros, or reaches into a sector of them.
fn touches_zeros(block: &[u8], at: usize, end: usize) -> bool {
    let is_zero = |bytes: &[u8]| bytes.iter().all(|byte| *byte == 0);
    let (first, last) = (at / SECTOR, (end - 1) / SECTOR);
    is_zero(&block[at..(at + TYPE_AT).min((first + 1) * SECTOR)])
        || block.chunks(SECTOR).take(last + 1).skip(first).any(is_zero)
}

fn is_intact(record: &[u8]) -> bool {
    record.starts_with(&masked(crc32c::crc32c(&record[TYPE_AT..])).to_le_bytes())
}
