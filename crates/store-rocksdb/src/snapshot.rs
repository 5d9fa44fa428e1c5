//! Takes a consistent copy of a database that is being written, for a backup.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use belfry_store::{Result, SnapshotFile};
use rocksdb::DB;
use rocksdb::checkpoint::Checkpoint;

use crate::data_folder::{STORE, VHOSTS};
use crate::error::store_error;
use crate::internals::error_texts::has_log_shrunk;
use crate::internals::file_names::{CURRENT, logs_in};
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
    checkpoint(db, &db_folder).map_err(store_error)?;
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

/// RocksDB cuts the old data or zeros off a log when it closes it, which fails a checkpoint that is copying the log.
/// That happens once to each log, and the caller keeps new ones from having such an end.
fn checkpoint(db: &DB, folder: &Path) -> std::result::Result<(), rocksdb::Error> {
    let mut retries = 0..logs_in(db.path()).len();
    loop {
        match Checkpoint::new(db)?.create_checkpoint(folder) {
            Err(error) if has_log_shrunk(&error) && retries.next().is_some() => {}
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use rocksdb::DBRecoveryMode::PointInTime;
    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;
    use crate::internals::file_names::current_manifest;
    use crate::options::{RocksLimits, database_options};

    #[test]
    fn a_log_may_be_cut_short_during_a_checkpoint() {
        let folder = tempfile::tempdir().unwrap();
        let [live, copy, aside] = ["live", "copy", "aside"].map(|name| folder.path().join(name));
        let options = database_options(PointInTime, RocksLimits::default());
        let db = DB::open(&options, &live).unwrap();
        db.put(b"key", b"value").unwrap();
        db.flush().unwrap();
        let log = File::options().write(true).open(logs_in(&live).pop().unwrap().1).unwrap();
        log.set_len(100_000).unwrap();

        // The manifest is copied after the logs are measured and before they are copied. A pipe stops it there.
        let manifest = live.join(current_manifest(&live).unwrap().1);
        fs::rename(&manifest, &aside).unwrap();
        mkfifoat(CWD, &manifest, Mode::RWXU).unwrap();
        let closer = std::thread::spawn(move || {
            let mut pipe = File::options().write(true).open(&manifest).unwrap();
            log.set_len(0).unwrap();
            fs::rename(aside, &manifest).unwrap();
            pipe.write_all(&fs::read(manifest).unwrap()).unwrap();
        });
        checkpoint(&db, &copy).unwrap();
        closer.join().unwrap();
        assert_eq!(DB::open(&options, copy).unwrap().get(b"key").unwrap().unwrap(), b"value");
    }
}
