//! A consistent copy of a store that is being written.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rocksdb::DB;
use rocksdb::checkpoint::Checkpoint;

use super::JOURNAL;
use super::witness::{WITNESS, Witness, last_sync_in};
use crate::SnapshotFile;
use crate::error::Result;

/// Where a snapshot is put together. One that a crash left there would pin deleted files.
pub(super) fn cleared_folder(store: &Path) -> PathBuf {
    let folder = store.join("snapshot");
    fs::remove_dir_all(&folder).ok();
    folder
}

/// The files are hard links, and stay readable while they are open.
pub(super) fn take(db: &DB, folder: &Path) -> Result<Vec<SnapshotFile>> {
    let files = assemble(db, folder);
    fs::remove_dir_all(folder).ok();
    files
}

fn assemble(db: &DB, folder: &Path) -> Result<Vec<SnapshotFile>> {
    let (journal, last_sync) = (folder.join(JOURNAL), last_sync_in(db)?);
    let (witness, _) = Witness::open(folder)?;
    Checkpoint::new(db)?.create_checkpoint(&journal)?;
    witness.note_sync(last_sync)?;
    witness.note_manifest_in(&journal)?;

    let mut paths = vec![PathBuf::from(WITNESS)];
    for entry in fs::read_dir(&journal)? {
        paths.push(Path::new(JOURNAL).join(entry?.file_name()));
    }
    paths.sort_by_key(|path| path.ends_with("CURRENT"));
    let store = Path::new(folder.parent().and_then(Path::file_name).unwrap_or_default());
    let open =
        |path: &PathBuf| Ok(SnapshotFile { path: store.join(path), file: File::open(folder.join(path))? });
    paths.iter().map(open).collect()
}
