//! Turns RocksDB's errors into the store's.

use belfry_store::StoreError;
use rocksdb::ErrorKind;

use crate::internals::error_texts::is_file_missing;

/// A file that is corrupt or missing counts as damage. Anything else is a failure of the store.
pub(crate) fn store_error(error: rocksdb::Error) -> StoreError {
    match error.kind() == ErrorKind::Corruption || is_file_missing(&error) {
        true => StoreError::Damaged(error.into_string()),
        false => StoreError::Store(error.into_string()),
    }
}
