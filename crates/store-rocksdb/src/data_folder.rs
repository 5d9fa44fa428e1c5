//! The layout of a data folder.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use belfry_store::{Result, StoreError, Table};

/// The folder of the database that the virtual hosts share.
pub(crate) const STORE: &str = "store";

/// The file that lists the virtual hosts. Format 1 has a folder of this name, so a Belfry that knows only that
/// format cannot start here.
pub(crate) const VHOSTS: &str = "vhosts";

/// How a RocksDB was written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    /// It holds one virtual host. Its logs only grow, and their writes have no stamp.
    V1,
    V2,
}

impl Format {
    pub(crate) fn has(self, table: Table) -> bool {
        self == Self::V2 || table.is_in_format_1()
    }
}

/// A node's data folder, which need not exist.
#[derive(Clone, Copy)]
pub struct DataFolder<'a>(pub &'a Path);

impl DataFolder<'_> {
    /// Whether a broker's data of any format is here, or should be.
    pub fn holds_data(self) -> bool {
        [self.vhosts(), self.store()].iter().any(|path| path.symlink_metadata().is_ok())
    }

    /// Fails if the data is behind a broken link, which would otherwise look like no data.
    pub(crate) fn require_links(self) -> Result<()> {
        [self.vhosts(), self.store()].iter().try_for_each(|path| require_link_target(path))
    }

    /// Whether each virtual host has a RocksDB of its own.
    pub fn has_format_1(self) -> bool {
        self.vhosts().is_dir()
    }

    /// Moves the data here from `staging`, which is another data folder on the same file system.
    pub fn move_in(self, staging: DataFolder<'_>) -> io::Result<()> {
        // The store is complete without the list, so it goes first.
        fs::rename(staging.store(), self.store())?;
        sync_folder(self.0)?;
        fs::rename(staging.vhosts(), self.vhosts())?;
        sync_folder(self.0)
    }

    pub(crate) fn store(self) -> PathBuf {
        self.0.join(STORE)
    }

    pub(crate) fn vhosts(self) -> PathBuf {
        self.0.join(VHOSTS)
    }
}

/// Fails if `path` is a symbolic link that cannot be followed.
pub(crate) fn require_link_target(path: &Path) -> Result<()> {
    match (path.read_link(), path.metadata()) {
        (Ok(target), Err(error)) => Err(StoreError::Store(format!(
            "{} is a link to {}, which cannot be read: {error}. Mount its disk, or remove the link to do without \
             its data",
            path.display(),
            target.display()
        ))),
        _ => Ok(()),
    }
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub(crate) fn free_bytes(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}
