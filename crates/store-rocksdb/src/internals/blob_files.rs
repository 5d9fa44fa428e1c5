//! Reads values straight from blob files, which RocksDB's repair leaves out. See its
//! `db/blob/blob_log_format.h`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::file_names::is_blob_file;
use super::masked;

const FILE_HEADER: u64 = 30;
const RECORD_HEADER: u64 = 32;

/// Where each key's value is in the blob files. A value never changes, so any intact copy will do.
#[derive(Default)]
pub(crate) struct BlobIndex(HashMap<Vec<u8>, Vec<Location>>);

/// One copy of a value in a blob file.
struct Location {
    path: PathBuf,
    offset: u64,
    length: usize,
    checksum: u32,
}

impl BlobIndex {
    pub(crate) fn build(db_folder: &Path) -> Self {
        let mut blobs = Self::default();
        for path in fs::read_dir(db_folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if is_blob_file(&path) {
                blobs.add_file(&path);
            }
        }
        blobs
    }

    /// Indexes a file's records up to its footer, or up to the first damaged header.
    fn add_file(&mut self, path: &Path) -> Option<()> {
        let (file, mut offset) = (File::open(path).ok()?, FILE_HEADER);
        loop {
            let header = read(&file, offset, RECORD_HEADER as usize)?;
            let (numbers, _) = header.as_chunks();
            let [key_length, length, _expiry, checksums] =
                [0, 1, 2, 3].map(|at| u64::from_le_bytes(numbers[at]));
            if masked(crc32c::crc32c(&header[..24])) != checksums as u32 {
                return None;
            }
            let key = read(&file, offset + RECORD_HEADER, key_length as usize)?;
            offset += RECORD_HEADER + key_length;
            let checksum = (checksums >> 32) as u32;
            self.0.entry(key).or_default().push(Location {
                path: path.into(),
                offset,
                length: length as usize,
                checksum,
            });
            offset += length;
        }
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.get(key)?.iter().find_map(|Location { path, offset, length, checksum }| {
            let body = read(&File::open(path).ok()?, *offset, *length)?;
            (masked(crc32c::crc32c_append(crc32c::crc32c(key), &body)) == *checksum).then_some(body)
        })
    }
}

fn read(file: &File, offset: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}
