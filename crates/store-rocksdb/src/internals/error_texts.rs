//! What RocksDB reports only in the text of an error.

use rocksdb::{Error, LiveFile};

pub(crate) fn is_file_missing(error: &Error) -> bool {
    error.as_ref().contains("No such file or directory")
}

/// The table file that a corruption error is about, if it names one.
pub(crate) fn corrupt_file<'a>(error: &Error, files: &'a [LiveFile]) -> Option<&'a LiveFile> {
    files.iter().find(|file| error.as_ref().contains(&file.name))
}
