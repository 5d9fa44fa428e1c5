//! Disk space that Belfry holds in a file, and gives back to itself when the disk is full.
//!
//! Recovery, acknowledgements and a purge all write before they free anything. The watermark keeps
//! Belfry's own publishers out of that room, but only an allocated file keeps other programs out.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};

use super::Space;

const FILE: &str = "reserve";

/// On a small disk, the reserve is an eighth of the disk.
const DEFAULT_BYTES: u64 = 128 << 20;

/// On Linux the file holds its blocks while its length is zero, so a copy of the folder leaves them out.
#[cfg(target_os = "linux")]
const MODE: FallocateFlags = FallocateFlags::KEEP_SIZE;
#[cfg(not(target_os = "linux"))]
const MODE: FallocateFlags = FallocateFlags::empty();

/// The reserve file, and the size that it should have.
pub(super) struct Reserve {
    file: PathBuf,
    bytes: u64,
}

impl Reserve {
    pub(super) fn of(data_dir: &Path, space: Space) -> Self {
        Self { file: data_dir.join(FILE), bytes: DEFAULT_BYTES.min(space.total / 8) }
    }

    /// Recovery turns the logs into tables. The rest is for the writes that follow.
    pub(super) fn log_bytes(&self) -> u64 {
        self.bytes / 4 * 3
    }

    /// Free space that publishers must leave alone, because the file does not hold it.
    pub(super) fn missing_bytes(&self) -> u64 {
        self.bytes.saturating_sub(self.allocated_bytes())
    }

    fn allocated_bytes(&self) -> u64 {
        fs::metadata(&self.file).map_or(0, |file| file.blocks() * 512)
    }

    pub(super) fn release_for_recovery(&self, space: Space) {
        if space.free < self.bytes {
            self.release();
        }
    }

    /// Releases the reserve before a write would fail, and allocates it again once there is room to spare.
    pub(super) fn adjust(&self, space: Space) {
        if space.free < self.bytes / 8 {
            self.release();
        } else if space.free >= 3 * self.bytes && !self.file.exists() {
            self.allocate();
        }
    }

    /// At start-up, the file may be an empty one from a copy of the folder.
    pub(super) fn remove_if_unallocated(&self) {
        if self.missing_bytes() > 0 {
            fs::remove_file(&self.file).ok();
        }
    }

    fn allocate(&self) {
        let allocate = || -> io::Result<()> {
            let file = File::options().write(true).create_new(true).mode(0o600).open(&self.file)?;
            Ok(fallocate(&file, MODE, 0, self.bytes)?)
        };
        // The empty file stays, so this is tried and logged once.
        if let Err(error) = allocate()
            && self.file.exists()
        {
            tracing::warn!(file = ?self.file, %error, "no disk space can be reserved: other programs can leave Belfry too little to start");
        }
    }

    fn release(&self) {
        if self.allocated_bytes() > 0 && fs::remove_file(&self.file).is_ok() {
            tracing::warn!(
                bytes = self.bytes,
                "the disk is full: using the reserve, with which consumers and a purge can free space"
            );
        }
    }
}
