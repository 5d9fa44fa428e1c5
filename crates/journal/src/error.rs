use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("the data folder {0} is in use by another process")]
    Locked(PathBuf),
    #[error("the data folder {folder} cannot be written: {cause}")]
    Unwritable { folder: PathBuf, cause: std::io::Error },
    #[error("the data has format {found}, and this Belfry reads up to format {known}: use a newer Belfry")]
    NewerFormat { found: u32, known: u32 },
    #[error("the stored data is damaged: {0}. Restore a backup, or see `belfry salvage --help`")]
    Damaged(String),
    #[error(
        "the broker's data is in PostgreSQL: back it up with the database's own tools, such as \
         pg_basebackup"
    )]
    NoFiles,
    #[error("the store failed: {0}")]
    Store(String),
}

/// For housekeeping that damage must not stop: it gives `None`, and logs what is left undone.
pub(crate) fn unless_damaged<T>(read: Result<T>, consequence: &str) -> Result<Option<T>> {
    match read {
        Err(error @ JournalError::Damaged(_)) => {
            tracing::error!("{consequence}, because {error}");
            Ok(None)
        }
        read => read.map(Some),
    }
}

impl From<postcard::Error> for JournalError {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(format!("a record cannot be read ({error})"))
    }
}

impl From<std::io::Error> for JournalError {
    fn from(error: std::io::Error) -> Self {
        Self::Store(error.to_string())
    }
}

pub(crate) type Result<T> = std::result::Result<T, JournalError>;
