//! Takes a consistent copy of a database that is being written, for a backup.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use belfry_store::{Result, SnapshotFile};
use rocksdb::DB;
use rocksdb::checkpoint::Checkpoint;

use crate::data_folder::{STORE, VHOSTS};
use crate::error::store_error;
use crate::internals::file_names::CURRENT;
use crate::internals::log_files;
use crate::open::DB_FOLDER;
use crate::registry::Registry;
use crate::sync_marker::{MARKER_FILE, SyncMarker, last_sync_in};
use crate::vhost_list;

/// The folder in which snapshots are assembled. One left by a crash is removed, since it keeps deleted files
/// on disk.
pub(crate) fn cleared_folder(store: &Path) -> PathBuf {
    let folder = store.join("snapshot");
    fs::remove_dir_all(&folder).ok();
    folder
}

/// Returns the snapshot's files, open. Their hard links are removed at once, and they stay readable until
/// closed.
pub(crate) fn take(db: &DB, registry: &Registry, folder: &Path) -> Result<Vec<SnapshotFile>> {
    let files = assemble(db, registry, folder);
    fs::remove_dir_all(folder).ok();
    files
}

fn assemble(db: &DB, registry: &Registry, folder: &Path) -> Result<Vec<SnapshotFile>> {
    let (db_folder, last_sync) = (folder.join(DB_FOLDER), last_sync_in(db)?);
    let (marker, _) = SyncMarker::open(folder)?;
    Checkpoint::new(db)
        .and_then(|checkpoint| checkpoint.create_checkpoint(&db_folder))
        .map_err(store_error)?;
    log_files::trim_copy(&db_folder)?;
    marker.record_sync(last_sync)?;
    marker.record_manifest_in(&db_folder)?;

    vhost_list::create(&folder.join(VHOSTS), registry)?;

    let mut paths = vec![PathBuf::from(MARKER_FILE)];
    for entry in fs::read_dir(&db_folder)? {
        paths.push(Path::new(DB_FOLDER).join(entry?.file_name()));
    }
    // The list comes first and `CURRENT` last, so a partial copy is refused as damaged.
    paths.sort_by_key(|path| path.ends_with(CURRENT));
    let mut files = vec![SnapshotFile { path: VHOSTS.into(), file: File::open(folder.join(VHOSTS))? }];
    for path in paths {
        files.push(SnapshotFile { path: Path::new(STORE).join(&path), file: File::open(folder.join(path))? });
    }
    Ok(files)
}
