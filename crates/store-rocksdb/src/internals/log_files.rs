//! Decides where the write-ahead log ends, before RocksDB reads it.
//!
//! After a crash, the last write is followed by a torn one, by zeros, or by what a recycled file held before. A power
//! cut can also lose unsynced pages and keep later ones. Damage looks the same, and RocksDB would stop quietly at
//! some of these places, skip others, and then delete the files.
//!
//! So the log is taken to be the longest run of intact writes whose sequence numbers follow each other. If that holds
//! all that is known to have been synced, the rest is cut off. Otherwise the files are refused, and left for salvage.
//! A record without a true [`Stamp`] may be part of an old message's body, so it is neither kept nor believed.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::ops::Range;
use std::path::{Path, PathBuf};

use belfry_store::{Result, StoreError};

use super::file_names::logs_in;
use super::manifest::{Flushed, bad_record};
use super::records::{self, Entry, Fault};
use super::stamp::{self, Stamp};
use crate::data_folder::Format;

/// What one pass over the live logs finds.
#[derive(Default)]
struct LogScan {
    /// The sequence numbers of the unbroken run of writes.
    run: Option<Range<u64>>,
    /// The number of the first intact write that does not continue the run.
    first_stray_write: Option<u64>,
    /// The latest write that any intact write says was synced.
    synced: u64,
    /// Each file that holds more than its part of the run, and where that part ends.
    tails: Vec<(PathBuf, u64)>,
    /// The first fault that no crash could have left in a file that only grows.
    damage: Option<(PathBuf, u64)>,
}

/// Cuts off whatever follows the last complete write. It fails, and changes nothing, if that would lose a write up
/// to `last_sync`.
pub(crate) fn trim(db_folder: &Path, format: Format, last_sync: u64) -> Result<()> {
    let flushed = Flushed::read(db_folder)?;
    let scan = LogScan::of(db_folder, flushed, format)?;
    if let (Format::V1, Some((log, offset))) = (format, &scan.damage) {
        return Err(bad_record(log, *offset));
    }
    let synced = last_sync.max(scan.synced);
    let lacks_synced =
        synced > flushed.last_sequence && !scan.run.as_ref().is_some_and(|run| run.contains(&synced));
    // A flush syncs the log first, so no table can be ahead of it.
    let first_lost = scan.run.as_ref().map(|run| run.end).or(scan.first_stray_write);
    let lacks_flushed =
        !scan.tails.is_empty() && first_lost.is_some_and(|lost| lost <= flushed.last_sequence);
    if lacks_synced || lacks_flushed {
        let write = if lacks_synced { synced } else { flushed.last_sequence };
        return Err(StoreError::Damaged(match scan.tails.first() {
            Some((log, end)) => {
                format!("write {write} was synced, but {} cannot be read beyond byte {end}", log.display())
            }
            None => format!("write {write} was synced, but the logs in {} lack it", db_folder.display()),
        }));
    }
    Ok(scan.cut_tails()?)
}

/// For a copy that was made while the log was written: cuts off whatever follows the last complete write.
pub(crate) fn trim_copy(db_folder: &Path) -> Result<()> {
    Ok(LogScan::of(db_folder, Flushed::read(db_folder)?, Format::V2)?.cut_tails()?)
}

/// For salvage, in which RocksDB reads on past damage: leaves only Belfry's own writes in the logs of a copy.
pub(crate) fn keep_stamped_writes(copy: &Path) -> io::Result<()> {
    for (_, log) in logs_in(copy) {
        let rewritten = log.with_extension("new");
        let (mut file, mut length) = (BufWriter::new(File::create(&rewritten)?), Ok(0));
        stamp::read_log(&log, |entry, stamp| {
            if let (Entry::Record(write, _), Some(_), Ok(so_far)) = (entry, stamp, &length) {
                length = records::append(&mut file, *so_far, write);
            }
        })?;
        // RocksDB refuses a log that is shorter than its manifest says.
        file.into_inner()?.set_len(length?.max(log.metadata()?.len()))?;
        fs::rename(rewritten, log)?;
    }
    Ok(())
}

impl LogScan {
    fn of(db_folder: &Path, flushed: Flushed, format: Format) -> io::Result<Self> {
        let mut scan = Self::default();
        // Without a run to continue, nothing shows whether the writes of a later file come first.
        let mut may_begin = true;
        for (_, log) in logs_in(db_folder).into_iter().filter(|(number, _)| *number >= flushed.first_live_log)
        {
            let length = log.metadata()?.len();
            let end = scan.add_file(&log, format, may_begin)?;
            may_begin = false;
            if end < length {
                scan.tails.push((log, end));
            }
        }
        Ok(scan)
    }

    /// Returns the offset at which the file's part of the run ends.
    fn add_file(&mut self, log: &Path, format: Format, may_begin: bool) -> io::Result<u64> {
        let (mut run_end, mut is_broken) = (0, self.first_stray_write.is_some());
        let mut add = |entry: Entry<'_>, stamp: Option<Stamp>| match entry {
            Entry::AlignedEnd(_) => {}
            Entry::Fault(Fault { offset, is_torn, .. }) => {
                if !std::mem::replace(&mut is_broken, true) && !is_torn {
                    self.damage.get_or_insert((log.to_owned(), offset));
                }
            }
            Entry::Record(record, end) => match sequence_numbers(record) {
                // RocksDB starts a log with an empty write if it found the earlier one torn.
                Some(write) if write.is_empty() && run_end == 0 && !is_broken => run_end = end,
                Some(write) if stamp.is_some() || format == Format::V1 => {
                    let continues = self.run.as_ref().map_or(may_begin, |run| run.end == write.start);
                    if continues && !is_broken {
                        self.run.get_or_insert(write.clone()).end = write.end;
                        run_end = end;
                    } else {
                        is_broken = true;
                        self.first_stray_write.get_or_insert(write.start);
                    }
                    if let Some(stamp) = stamp {
                        self.synced = self.synced.max(stamp.synced);
                    }
                }
                _ => is_broken = true,
            },
        };
        match format {
            Format::V1 => records::read(log, |entry| add(entry, None))?,
            Format::V2 => stamp::read_log(log, add)?,
        }
        Ok(run_end)
    }

    fn cut_tails(&self) -> io::Result<()> {
        self.tails.iter().try_for_each(|(log, end)| {
            let file = File::options().write(true).open(log)?;
            file.set_len(*end)?;
            file.sync_all()
        })
    }
}

/// A write starts with the sequence number of its first change, and the count of its changes.
fn sequence_numbers(record: &[u8]) -> Option<Range<u64>> {
    let (first, rest) = record.split_first_chunk()?;
    let first = u64::from_le_bytes(*first);
    Some(first..first.checked_add(u32::from_le_bytes(*rest.first_chunk()?).into())?)
}
