//! Why stored data cannot be opened, read or written.

use std::path::PathBuf;

pub type Result<T> = std::result::Result<T, StoreError>;

/// A failure of a store, or a fault in the data that it holds.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the data folder {0} is in use by another process")]
    Locked(PathBuf),
    #[error("the data folder {folder} cannot be written: {cause}")]
    Unwritable { folder: PathBuf, cause: std::io::Error },
    #[error("the data has format {found}, and this Belfry reads up to format {known}: use a newer Belfry")]
    NewerFormat { found: u32, known: u32 },
    /// Some data is corrupt or missing. The rest of the store may still be usable.
    #[error("the stored data is damaged: {0}. Restore a backup, or see `belfry salvage --help`")]
    Damaged(String),
    /// A snapshot was asked of a store that has no local files.
    #[error(
        "the broker's data is in PostgreSQL: back it up with the database's own tools, such as \
         pg_basebackup"
    )]
    NoFiles,
    /// Any other failure, such as an I/O error or a lost database.
    #[error("the store failed: {0}")]
    Store(String),
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Store(error.to_string())
    }
}
