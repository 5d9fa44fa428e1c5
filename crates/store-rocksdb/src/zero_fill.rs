//! Keeps zeros ahead of the end of a growing log, while it is synced after every few writes.
//!
//! A sync of a file that has grown also commits the file system's metadata, which takes longer than the data. RocksDB
//! avoids that by recycling logs, but has none to recycle until the first ones are obsolete. On ext4, the zeros double
//! the rate of syncs of up to 10 KiB, and at 140 KiB they cost more than they save.
//!
//! The zeros are appended, so they can never overwrite a write. RocksDB cuts them off when it closes the log.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::internals::file_names::logs_in;

/// The log is looked at each time that this much has been written.
const STEP_BYTES: usize = 128 << 10;

/// With fewer syncs in a step, the log is left to grow.
const MIN_SYNCS_IN_STEP: u64 = 3;

static ZEROS: [u8; 2 * STEP_BYTES] = [0; _];

#[derive(Default)]
pub(crate) struct ZeroFill {
    pub(crate) is_paused: bool,
    bytes_in_step: usize,
    syncs_before_step: u64,
    /// When the folder had last changed, as of the last search for the newest log.
    folder_changed: Option<SystemTime>,
    newest: Option<NewestLog>,
}

struct NewestLog {
    path: PathBuf,
    /// Its length after the last step.
    length: u64,
    /// Whether it ends in zeros that were added here, as opposed to a recycled file's old writes.
    is_filled: bool,
}

impl ZeroFill {
    /// Called after each write, with the number of syncs so far.
    pub(crate) fn after_write(&mut self, db_folder: &Path, bytes: usize, syncs: u64) {
        self.bytes_in_step += bytes;
        if self.bytes_in_step >= STEP_BYTES {
            let written = std::mem::take(&mut self.bytes_in_step);
            let syncs = syncs - std::mem::replace(&mut self.syncs_before_step, syncs);
            // A failure only costs speed.
            if syncs >= MIN_SYNCS_IN_STEP && !self.is_paused {
                self.fill(db_folder, written).ok();
            }
        }
    }

    fn fill(&mut self, db_folder: &Path, written: usize) -> io::Result<()> {
        let changed = Some(db_folder.metadata()?.modified()?);
        if std::mem::replace(&mut self.folder_changed, changed) != changed {
            let (_, path) = logs_in(db_folder).pop().ok_or(io::ErrorKind::NotFound)?;
            if self.newest.as_ref().is_none_or(|newest| newest.path != path) {
                self.newest = Some(NewestLog { length: path.metadata()?.len(), path, is_filled: false });
            }
        }
        let Some(log) = &mut self.newest else { return Ok(()) };
        let length = log.path.metadata()?.len();
        let zeros = match length.cmp(&log.length) {
            Ordering::Greater => ZEROS.len(),
            Ordering::Equal if log.is_filled => written.min(ZEROS.len()),
            _ => 0,
        };
        if zeros > 0 {
            File::options().append(true).open(&log.path)?.write_all(&ZEROS[..zeros])?;
        }
        (log.length, log.is_filled) = (length + zeros as u64, zeros > 0);
        Ok(())
    }
}
