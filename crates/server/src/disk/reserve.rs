//! Disk space that Belfry holds in a file, and gives back to itself when the disk is full.
//!
//! Recovery, acknowledgements and a purge all write before they free anything. The watermark keeps
//! room for that from Belfry's own publishers, and only a file keeps it from other programs.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};

use super::Space;

const FILE: &str = "reserve";

/// On a small disk, it is an eighth of that.
const USUAL_BYTES: u64 = 256 << 20;

/// On Linux the file holds its blocks while its length is zero, so a copy of the folder leaves them out.
#[cfg(target_os = "linux")]
const MODE: FallocateFlags = FallocateFlags::KEEP_SIZE;
#[cfg(not(target_os = "linux"))]
const MODE: FallocateFlags = FallocateFlags::empty();

pub(super) struct Reserve {
    file: PathBuf,
    bytes: u64,
}

impl Reserve {
    pub(super) fn of(data_dir: &Path, space: Space) -> Self {
        Self { file: data_dir.join(FILE), bytes: USUAL_BYTES.min(space.total / 8) }
    }

    /// Recovery turns one store's logs at a time into tables. The rest is for the writes that follow.
    pub(super) fn log_bytes(&self) -> u64 {
        self.bytes / 4 * 3
    }

    /// Free space that publishers must leave alone, because the file does not hold it.
    pub(super) fn missing_bytes(&self) -> u64 {
        self.bytes.saturating_sub(self.held_bytes())
    }

    fn held_bytes(&self) -> u64 {
        fs::metadata(&self.file).map_or(0, |file| file.blocks() * 512)
    }

    pub(super) fn release_for_recovery(&self, space: Space) {
        if space.free < self.bytes {
            self.release();
        }
    }

    /// Releases it before a write fails, and takes it again once there is room to spare.
    pub(super) fn follow(&self, space: Space) {
        if space.free < self.bytes / 8 {
            self.release();
        } else if space.free >= 3 * self.bytes && !self.file.exists() {
            self.take();
        }
    }

    /// At start-up, the file may be an empty one from a copy of the folder.
    pub(super) fn forget_if_hollow(&self) {
        if self.missing_bytes() > 0 {
            fs::remove_file(&self.file).ok();
        }
    }

    fn take(&self) {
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
        if self.held_bytes() > 0 && fs::remove_file(&self.file).is_ok() {
            tracing::warn!(
                bytes = self.bytes,
                "the disk is full: using the reserve, with which consumers and a purge can free space"
            );
        }
    }
}
