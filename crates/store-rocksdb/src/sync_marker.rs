//! The file `last-sync`: what RocksDB's files are known to have held, and the folder's lock.
//!
//! To RocksDB a log or a manifest that ends early looks like a crash, and so does one flipped bit
//! in a record's length. It would open without what follows. Only a note kept elsewhere tells the
//! two apart. A note never says more than has been synced, so it needs no sync of its own.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::Path;

use belfry_store::{LAST_SYNC_KEY, Result, StoreError};
use rocksdb::DB;
use rocksdb::properties::BACKGROUND_ERRORS;

use crate::error::store_error;

pub(crate) const MARKER_FILE: &str = "last-sync";

pub(crate) struct SyncMarker(File);

/// Four big-endian numbers. All are zero for a new store.
#[derive(Default)]
pub(crate) struct SyncRecord {
    pub(crate) last_sync: u64,
    manifest: u64,
    manifest_length: u64,
    manifest_checksum: u64,
}

impl SyncMarker {
    /// Makes the folder if need be.
    pub(crate) fn open(folder: &Path) -> Result<(Self, SyncRecord)> {
        let open = || {
            create_synced(folder)?;
            shut_out_others(folder);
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
        let mut noted = [0; 32];
        file.read_at(&mut noted, 0)?;
        let [last_sync, manifest, manifest_length, manifest_checksum] =
            std::array::from_fn(|index| u64::from_be_bytes(noted.as_chunks().0[index]));
        Ok((Self(file), SyncRecord { last_sync, manifest, manifest_length, manifest_checksum }))
    }

    pub(crate) fn note_sync(&self, number: u64) -> io::Result<()> {
        self.0.write_all_at(&number.to_be_bytes(), 0)
    }

    pub(crate) fn note_manifest(&self, db: &DB) {
        // After a failed sync, the cache may hold bytes that the disk never will.
        if db.property_int_value(BACKGROUND_ERRORS) == Ok(Some(0)) {
            // The earlier note stays true, and a failing disk fails the next write too.
            self.note_manifest_in(db.path()).ok();
        }
    }

    pub(crate) fn note_manifest_in(&self, db_folder: &Path) -> io::Result<()> {
        let (number, name) = current_manifest(db_folder).ok_or(io::ErrorKind::NotFound)?;
        let (mut manifest, mut noted) = (File::open(db_folder.join(name))?, [0; 16]);
        self.0.read_at(&mut noted, 8)?;
        if noted == [number, manifest.metadata()?.len()].map(u64::to_be_bytes).as_flattened() {
            return Ok(());
        }
        let mut bytes = Vec::new();
        manifest.read_to_end(&mut bytes)?;
        manifest.sync_data()?;
        let note = [number, bytes.len() as u64, crc32c::crc32c(&bytes).into()];
        self.0.write_all_at(note.map(u64::to_be_bytes).as_flattened(), 8)
    }
}

impl SyncRecord {
    /// It must come before RocksDB opens, which deletes every file that its manifest leaves out.
    pub(crate) fn check_manifest(&self, db_folder: &Path) -> Result<()> {
        let damaged = |name: &str, fault| {
            Err(StoreError::Damaged(format!("{} {fault}", db_folder.join(name).display())))
        };
        let Some((number, name)) = current_manifest(db_folder) else {
            return if self.last_sync > 0 {
                damaged("CURRENT", "is missing or names no manifest")
            } else {
                Ok(())
            };
        };
        let bytes = match fs::read(db_folder.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return damaged(&name, "is missing"),
            bytes => bytes?,
        };
        let checksum = bytes.get(..self.manifest_length as usize).map(|noted| crc32c::crc32c(noted).into());
        if number == self.manifest && checksum != Some(self.manifest_checksum) {
            return damaged(&name, "does not match its checksum in last-sync");
        }
        Ok(())
    }

    pub(crate) fn check_last_sync(&self, db: &DB) -> Result<()> {
        let (found, noted) = (last_sync_in(db)?, self.last_sync);
        if found < noted {
            let path = db.path().display();
            return Err(StoreError::Damaged(format!(
                "write {noted} was confirmed, but {path} ends at write {found}"
            )));
        }
        Ok(())
    }
}

pub(crate) fn last_sync_in(db: &DB) -> Result<u64> {
    let Some(bytes) = db.get(LAST_SYNC_KEY).map_err(store_error)? else { return Ok(0) };
    let number = bytes.last_chunk().ok_or_else(|| StoreError::Damaged("a key is cut short".into()))?;
    Ok(u64::from_be_bytes(*number))
}

fn current_manifest(db_folder: &Path) -> Option<(u64, String)> {
    let name = fs::read_to_string(db_folder.join("CURRENT")).ok()?.strip_suffix('\n')?.to_owned();
    Some((name.strip_prefix("MANIFEST-")?.parse().ok()?, name))
}

/// Until its parent is synced, a new folder can vanish in a power cut with all that it holds.
fn create_synced(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let new = folder.ancestors().take_while(|path| !path.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    folder.ancestors().skip(1).take(new).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// RocksDB makes its files readable by everyone, so the folder has to guard them. A group's access is
/// the operator's choice, and so is that to a folder of another owner, where this fails.
fn shut_out_others(folder: &Path) {
    if let Ok(mode) = fs::metadata(folder).map(|found| found.permissions().mode())
        && mode & 0o007 != 0
    {
        fs::set_permissions(folder, Permissions::from_mode(mode & !0o007)).ok();
    }
}
