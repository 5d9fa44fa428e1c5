//! Turns RocksDB's errors into the store's.

use belfry_store::StoreError;
use rocksdb::ErrorKind;

/// A file that is corrupt or missing counts as damage. Anything else is a failure of the store.
pub(crate) fn store_error(error: rocksdb::Error) -> StoreError {
    let is_missing = error.as_ref().contains("No such file or directory");
    match error.kind() == ErrorKind::Corruption || is_missing {
        true => StoreError::Damaged(error.into_string()),
        false => StoreError::Store(error.into_string()),
    }
}
