//! Finds the faults in a log that RocksDB would misread. The layout is that of its `log_format.h`.
//!
//! - A flipped bit can give a record the type of a recycled log's. RocksDB acts on that before it looks
//!   at the checksum: it takes it for the end of the log, or reads it again for ever.
//! - A power cut can leave a *hole*: unsynced pages that read as zeros, or the missing end of a log,
//!   with later writes intact. RocksDB refuses some holes and reads on past others. Recovery has to stop
//!   at the hole, which is right only if no confirmed write lies beyond it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use belfry_store::{Result, StoreError};

use crate::internals::blob_files::masked;

const BLOCK: usize = 32 * 1024;
const SECTOR: usize = 512;

/// Four bytes of checksum, two of length and the type.
const HEADER: usize = 7;
const TYPE_AT: usize = 6;

const RECYCLED_TYPES: [u8; 6] = [5, 6, 7, 8, 11, 131];
/// A whole write, and the first part of one that spans blocks.
const ORDINARY_TYPE: u8 = 1;
const FIRST_TYPE: u8 = 2;

pub(crate) struct Hole {
    log: PathBuf,
    offset: u64,
    /// The byte to write for RocksDB to report the hole, if it would not.
    mark_at: Option<u64>,
    /// The number of the first write that is intact after it.
    next_write: Option<u64>,
}

/// What one pass over a log finds.
#[derive(Default)]
struct Survey {
    stray_types: Vec<u64>,
    hole: Option<Hole>,
    first_write: Option<u64>,
    /// The number that the write after its last one must have.
    following_write: Option<u64>,
    length: u64,
}

/// Only reads.
pub(crate) fn check(db_folder: &Path) -> Result<Vec<Hole>> {
    let files = fs::read_dir(db_folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = files.filter(|path| is_log(path)).collect();
    // The numbers in their names are padded to six digits only.
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    let (mut holes, mut previous) = (Vec::new(), None::<(PathBuf, Survey)>);
    for path in paths {
        let mut survey = survey(&path)?;
        if let Some(offset) = survey.stray_types.first() {
            return Err(StoreError::Damaged(format!("{} has a bad record at byte {offset}", path.display())));
        }
        if path.extension().is_none() {
            continue;
        }
        if let Some((log, earlier)) = previous.take() {
            holes.extend(earlier.lost_end(log, &survey));
        }
        match survey.hole.take() {
            Some(hole) => holes.push(hole),
            None => previous = Some((path, survey)),
        }
    }
    Ok(holes)
}

impl Hole {
    /// Makes recovery stop here. The mark replaces no data, so salvage finds all that it did before.
    pub(crate) fn end_log_here(&self, last_sync: u64) -> Result<()> {
        if self.next_write.is_some_and(|next| next <= last_sync) {
            let (log, offset) = (self.log.display(), self.offset);
            return Err(StoreError::Damaged(format!(
                "{log} has zeros at byte {offset}, before confirmed writes"
            )));
        }
        if let Some(at) = self.mark_at {
            File::options().write(true).open(&self.log)?.write_all_at(&[ORDINARY_TYPE], at)?;
        }
        Ok(())
    }
}

/// Such a record is then sound again, or fails its checksum.
pub(crate) fn defuse(log: &Path) -> io::Result<()> {
    let copy = File::options().write(true).open(log)?;
    survey(log)?.stray_types.into_iter().try_for_each(|offset| copy.write_all_at(&[ORDINARY_TYPE], offset))
}

pub(crate) fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".log") || name.starts_with("MANIFEST-")
}

fn survey(path: &Path) -> io::Result<Survey> {
    let (file, mut block) = (File::open(path)?, Vec::new());
    let mut survey = Survey { length: file.metadata()?.len(), ..Survey::default() };
    for start in (0..survey.length).step_by(BLOCK) {
        block.clear();
        (&file).take(BLOCK as u64).read_to_end(&mut block)?;
        let mut at = 0;
        while let Some(&[_, _, _, _, low, high, kind]) = block.get(at..at + HEADER) {
            let end = at + HEADER + usize::from(u16::from_le_bytes([low, high]));
            let (offset, record) = (start + at as u64, block.get(at..end));
            if touches_zeros(&block, at, end) && !record.is_some_and(is_intact) {
                // RocksDB takes a header of zeros for padding.
                let mark_at = ([low, high, kind] == [0; 3]).then_some(offset + TYPE_AT as u64);
                survey.hole.get_or_insert(Hole { log: path.into(), offset, mark_at, next_write: None });
                // Where the next record begins is known again only in the next block.
                break;
            } else if RECYCLED_TYPES.contains(&kind) {
                survey.stray_types.push(offset + TYPE_AT as u64);
            } else if let (ORDINARY_TYPE | FIRST_TYPE, Some(record)) = (kind, record) {
                survey.note_write(record);
            }
            at = end;
        }
    }
    Ok(survey)
}

impl Survey {
    /// A write begins with the sequence number of its first change, which is the write's number, and
    /// their count. A block may end within those.
    fn note_write(&mut self, record: &[u8]) {
        let number = record[HEADER..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
        let count =
            record.get(HEADER + 8..).and_then(<[u8]>::first_chunk).map(|bytes| u32::from_le_bytes(*bytes));
        match &mut self.hole {
            Some(hole) if hole.next_write.is_none() && is_intact(record) => hole.next_write = number,
            Some(_) => {}
            None => {
                self.first_write = self.first_write.or(number);
                self.following_write =
                    number.zip(count).and_then(|(number, count)| number.checked_add(count.into()));
            }
        }
    }

    /// A log that was cut between two records looks whole, but the next one does not continue it.
    /// One more byte makes RocksDB see a torn record there.
    fn lost_end(&self, log: PathBuf, next: &Self) -> Option<Hole> {
        // Too little of a block for a header is padding, which would swallow the mark.
        let left = BLOCK as u64 - self.length % BLOCK as u64;
        let mark_at = Some(self.length + if left <= HEADER as u64 { left } else { 0 });
        (self.following_write? < next.first_write?).then_some(Hole {
            log,
            offset: self.length,
            mark_at,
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
