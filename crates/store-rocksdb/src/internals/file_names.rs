//! How RocksDB names the files in its folder. See its `file/filename.cc`.

use std::fs;
use std::path::{Path, PathBuf};

/// The file that holds the name of the manifest in use.
pub(crate) const CURRENT: &str = "CURRENT";

const MANIFEST_PREFIX: &str = "MANIFEST-";

/// The number and the name of the manifest in use.
pub(crate) fn current_manifest(db_folder: &Path) -> Option<(u64, String)> {
    let name = fs::read_to_string(db_folder.join(CURRENT)).ok()?.strip_suffix('\n')?.to_owned();
    Some((name.strip_prefix(MANIFEST_PREFIX)?.parse().ok()?, name))
}

pub(crate) fn is_manifest(path: &Path) -> bool {
    path.file_name().unwrap_or_default().to_string_lossy().starts_with(MANIFEST_PREFIX)
}

pub(crate) fn is_log(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "log")
}

/// The number and the path of each write-ahead log, oldest first. Some may be obsolete.
pub(crate) fn logs_in(db_folder: &Path) -> Vec<(u64, PathBuf)> {
    let files = fs::read_dir(db_folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut logs = Vec::from_iter(
        files.filter(|path| is_log(path)).filter_map(|path| Some((file_number(&path)?, path))),
    );
    logs.sort();
    logs
}

pub(crate) fn is_table_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "sst")
}

pub(crate) fn is_blob_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "blob")
}

/// The number of a table file, blob file or write-ahead log.
pub(crate) fn file_number(path: &Path) -> Option<u64> {
    path.file_stem()?.to_str()?.parse().ok()
}

pub(crate) fn table_file_name(number: u64) -> String {
    format!("{number:06}.sst")
}
