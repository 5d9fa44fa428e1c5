//! Everything that relies on RocksDB's private file formats, file names or error texts.
//!
//! RocksDB's API does not serve here. It can list files and read logs only once the database is open, and
//! opening is what deletes or skips damaged data. Its repair leaves blob files out, and its errors reach
//! Rust as text.
//!
//! A test fails when RocksDB is upgraded, so that someone checks these modules against the new version.

pub(crate) mod blob_files;
pub(crate) mod error_texts;
pub(crate) mod file_names;
pub(crate) mod log_files;
pub(crate) mod manifest;
pub(crate) mod records;
pub(crate) mod stamp;
#[cfg(test)]
mod tests;

/// RocksDB stores a CRC32C rotated and offset like this. See `util/crc32c.h`.
pub(crate) fn masked(checksum: u32) -> u32 {
    checksum.rotate_right(15).wrapping_add(0xa282_ead8)
}
