//! A consistent copy of a store that is being written.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use belfry_store::{Result, SnapshotFile};
use rocksdb::DB;
use rocksdb::checkpoint::Checkpoint;

use crate::error::store_error;
use crate::open::DB_FOLDER;
use crate::sync_marker::{MARKER_FILE, SyncMarker, last_sync_in};

/// Where a snapshot is put together. One that a crash left there would pin deleted files.
pub(crate) fn cleared_folder(store: &Path) -> PathBuf {
    let folder = store.join("snapshot");
    fs::remove_dir_all(&folder).ok();
    folder
}

/// The files are hard links, and stay readable while they are open.
pub(crate) fn take(db: &DB, folder: &Path) -> Result<Vec<SnapshotFile>> {
    let files = assemble(db, folder);
    fs::remove_dir_all(folder).ok();
    files
}

fn assemble(db: &DB, folder: &Path) -> Result<Vec<SnapshotFile>> {
    let (db_folder, last_sync) = (folder.join(DB_FOLDER), last_sync_in(db)?);
    let (marker, _) = SyncMarker::open(folder)?;
    Checkpoint::new(db)
        .and_then(|checkpoint| checkpoint.create_checkpoint(&db_folder))
        .map_err(store_error)?;
    marker.note_sync(last_sync)?;
    marker.note_manifest_in(&db_folder)?;

    let mut paths = vec![PathBuf::from(MARKER_FILE)];
    for entry in fs::read_dir(&db_folder)? {
        paths.push(Path::new(DB_FOLDER).join(entry?.file_name()));
    }
    paths.sort_by_key(|path| path.ends_with("CURRENT"));
    let store = Path::new(folder.parent().and_then(Path::file_name).unwrap_or_default());
    let open =
        |path: &PathBuf| Ok(SnapshotFile { path: store.join(path), file: File::open(folder.join(path))? });
    paths.iter().map(open).collect()
}
