//! Everything that relies on RocksDB's private file formats or error texts.

pub(crate) mod blob_files;
pub(crate) mod log_files;
