//! The file `last-sync`, which records what RocksDB's files are known to hold and is the folder's lock.
//!
//! RocksDB treats a truncated log or manifest as the result of a crash, and opens without the rest. One
//! flipped bit in a record's length has the same effect. Only a record kept outside its files can tell a
//! crash from lost data. The marker never claims more than has been synced, so it needs no sync itself.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::Path;

use belfry_store::{LAST_SYNC_KEY, Result, StoreError};
use rocksdb::DB;
use rocksdb::properties::BACKGROUND_ERRORS;

use crate::data_folder::sync_folder;
use crate::error::store_error;
use crate::internals::file_names::current_manifest;
use crate::open::missing_database;

pub(crate) const MARKER_FILE: &str = "last-sync";

/// The open and locked `last-sync` file.
pub(crate) struct SyncMarker(File);

/// The content of `last-sync`: four big-endian numbers, all zero for a new store.
#[derive(Default)]
pub(crate) struct SyncRecord {
    /// The number of the latest synced write.
    pub(crate) last_sync: u64,
    /// The file number of the manifest. The next two fields describe the part of it that was synced.
    manifest: u64,
    manifest_length: u64,
    manifest_checksum: u64,
}

impl SyncMarker {
    /// Creates the folder and the file if they are missing, and takes the lock.
    pub(crate) fn open(folder: &Path) -> Result<(Self, SyncRecord)> {
        let open = || {
            create_synced(folder)?;
            deny_world_access(folder);
            File::options().read(true).write(true).create(true).truncate(false).open(folder.join(MARKER_FILE))
        };
        Self::lock(
            open().map_err(|cause| StoreError::Unwritable { folder: folder.to_owned(), cause })?,
            folder,
        )
    }

    pub(crate) fn lock(file: File, folder: &Path) -> Result<(Self, SyncRecord)> {
        file.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => StoreError::Locked(folder.to_owned()),
            fs::TryLockError::Error(cause) => StoreError::Unwritable { folder: folder.to_owned(), cause },
        })?;
        let mut recorded = [0; 32];
        file.read_at(&mut recorded, 0)?;
        let [last_sync, manifest, manifest_length, manifest_checksum] =
            std::array::from_fn(|index| u64::from_be_bytes(recorded.as_chunks().0[index]));
        Ok((Self(file), SyncRecord { last_sync, manifest, manifest_length, manifest_checksum }))
    }

    pub(crate) fn record_sync(&self, number: u64) -> io::Result<()> {
        self.0.write_all_at(&number.to_be_bytes(), 0)
    }

    /// Records the manifest's length and checksum, so that the next opening can detect damage to it.
    pub(crate) fn record_manifest(&self, db: &DB) {
        // After a failed sync, the page cache may hold bytes that never reach the disk.
        if db.property_int_value(BACKGROUND_ERRORS) == Ok(Some(0)) {
            // A failure can be ignored: the earlier record stays true, and a bad disk fails the next write
            // too.
            self.record_manifest_in(db.path()).ok();
        }
    }

    pub(crate) fn record_manifest_in(&self, db_folder: &Path) -> io::Result<()> {
        let (number, name) = current_manifest(db_folder).ok_or(io::ErrorKind::NotFound)?;
        let (mut manifest, mut recorded) = (File::open(db_folder.join(name))?, [0; 16]);
        self.0.read_at(&mut recorded, 8)?;
        if recorded == [number, manifest.metadata()?.len()].map(u64::to_be_bytes).as_flattened() {
            return Ok(());
        }
        let mut bytes = Vec::new();
        manifest.read_to_end(&mut bytes)?;
        manifest.sync_data()?;
        let fields = [number, bytes.len() as u64, crc32c::crc32c(&bytes).into()];
        self.0.write_all_at(fields.map(u64::to_be_bytes).as_flattened(), 8)
    }
}

impl SyncRecord {
    /// Call it before RocksDB opens, because RocksDB deletes every file that its manifest does not list.
    pub(crate) fn check_manifest(&self, db_folder: &Path) -> Result<()> {
        let damaged = |name: &str, fault| {
            Err(StoreError::Damaged(format!("{} {fault}", db_folder.join(name).display())))
        };
        let Some((number, name)) = current_manifest(db_folder) else {
            return if self.last_sync > 0 { Err(missing_database(db_folder)) } else { Ok(()) };
        };
        let bytes = match fs::read(db_folder.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return damaged(&name, "is missing"),
            bytes => bytes?,
        };
        let checksum =
            bytes.get(..self.manifest_length as usize).map(|recorded| crc32c::crc32c(recorded).into());
        if number == self.manifest && checksum != Some(self.manifest_checksum) {
            return damaged(&name, "does not match its checksum in last-sync");
        }
        Ok(())
    }

    /// Fails if the database ends before the last write that was confirmed.
    pub(crate) fn check_last_sync(&self, db: &DB) -> Result<()> {
        let (found, recorded) = (last_sync_in(db)?, self.last_sync);
        if found < recorded {
            let path = db.path().display();
            return Err(StoreError::Damaged(format!(
                "write {recorded} was confirmed, but {path} ends at write {found}"
            )));
        }
        Ok(())
    }
}

/// The number of the latest write that the database holds.
pub(crate) fn last_sync_in(db: &DB) -> Result<u64> {
    let Some(bytes) = db.get(LAST_SYNC_KEY).map_err(store_error)? else { return Ok(0) };
    let number = bytes.last_chunk().ok_or_else(|| StoreError::Damaged("a key is cut short".into()))?;
    Ok(u64::from_be_bytes(*number))
}

/// Until its parent is synced, a new folder can vanish in a power cut with all that it holds.
fn create_synced(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let new = folder.ancestors().take_while(|path| !path.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    folder.ancestors().skip(1).take(new).try_for_each(sync_folder)
}

/// RocksDB makes its files world-readable, so the folder has to protect them. Group access is left to the
/// operator. So is a folder with another owner, for which the change fails.
fn deny_world_access(folder: &Path) {
    if let Ok(mode) = fs::metadata(folder).map(|found| found.permissions().mode())
        && mode & 0o007 != 0
    {
        fs::set_permissions(folder, Permissions::from_mode(mode & !0o007)).ok();
    }
}
