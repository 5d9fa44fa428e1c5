//! The file `last-sync`: what RocksDB's files are known to have held, and the folder's lock.
//!
//! To RocksDB a log or a manifest that ends early looks like a crash, and so does one flipped bit
//! in a record's length. It would open without what follows. Only a note kept elsewhere tells the
//! two apart. A note never says more than has been synced, so it needs no sync of its own.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::Path;

use rocksdb::DB;
use rocksdb::properties::BACKGROUND_ERRORS;

use crate::JournalError;
use crate::error::Result;
use crate::keys::{self, catalog};

pub(super) const WITNESS: &str = "last-sync";

pub(super) struct Witness(File);

/// Four big-endian numbers. All are zero for a new store.
#[derive(Default)]
pub(super) struct Testimony {
    pub(super) last_sync: u64,
    manifest: u64,
    manifest_length: u64,
    manifest_checksum: u64,
}

impl Witness {
    /// Makes the folder if need be.
    pub(super) fn open(folder: &Path) -> Result<(Self, Testimony)> {
        let open = || {
            create_synced(folder)?;
            shut_out_others(folder);
            File::options().read(true).write(true).create(true).truncate(false).open(folder.join(WITNESS))
        };
        Self::lock(
            open().map_err(|cause| JournalError::Unwritable { folder: folder.to_owned(), cause })?,
            folder,
        )
    }

    pub(super) fn lock(file: File, folder: &Path) -> Result<(Self, Testimony)> {
        file.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => JournalError::Locked(folder.to_owned()),
            fs::TryLockError::Error(cause) => JournalError::Unwritable { folder: folder.to_owned(), cause },
        })?;
        let mut noted = [0; 32];
        file.read_at(&mut noted, 0)?;
        let [last_sync, manifest, manifest_length, manifest_checksum] = keys::tail(&noted)?;
        Ok((Self(file), Testimony { last_sync, manifest, manifest_length, manifest_checksum }))
    }

    pub(super) fn note_sync(&self, number: u64) -> io::Result<()> {
        self.0.write_all_at(&number.to_be_bytes(), 0)
    }

    pub(super) fn note_manifest(&self, db: &DB) {
        // After a failed sync, the cache may hold bytes that the disk never will.
        if db.property_int_value(BACKGROUND_ERRORS) == Ok(Some(0)) {
            // The earlier note stays true, and a failing disk fails the next write too.
            self.note_manifest_in(db.path()).ok();
        }
    }

    pub(super) fn note_manifest_in(&self, journal: &Path) -> io::Result<()> {
        let (number, name) = current_manifest(journal).ok_or(io::ErrorKind::NotFound)?;
        let (mut manifest, mut noted) = (File::open(journal.join(name))?, [0; 16]);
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

impl Testimony {
    /// It must come before RocksDB opens, which deletes every file that its manifest leaves out.
    pub(super) fn check_manifest(&self, journal: &Path) -> Result<()> {
        let damaged = |name: &str, fault| {
            Err(JournalError::Damaged(format!("{} {fault}", journal.join(name).display())))
        };
        let Some((number, name)) = current_manifest(journal) else {
            return if self.last_sync > 0 {
                damaged("CURRENT", "is missing or names no manifest")
            } else {
                Ok(())
            };
        };
        let bytes = match fs::read(journal.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return damaged(&name, "is missing"),
            bytes => bytes?,
        };
        let checksum = bytes.get(..self.manifest_length as usize).map(|noted| crc32c::crc32c(noted).into());
        if number == self.manifest && checksum != Some(self.manifest_checksum) {
            return damaged(&name, "does not match its checksum in last-sync");
        }
        Ok(())
    }

    pub(super) fn check_last_sync(&self, db: &DB) -> Result<()> {
        let (found, noted) = (last_sync_in(db)?, self.last_sync);
        if found < noted {
            let path = db.path().display();
            return Err(JournalError::Damaged(format!(
                "write {noted} was confirmed, but {path} ends at write {found}"
            )));
        }
        Ok(())
    }
}

pub(super) fn last_sync_in(db: &DB) -> Result<u64> {
    db.get([catalog::LAST_SYNC])?.map_or(Ok(0), |bytes| keys::tail(&bytes).map(|[number]| number))
}

fn current_manifest(journal: &Path) -> Option<(u64, String)> {
    let name = fs::read_to_string(journal.join("CURRENT")).ok()?.strip_suffix('\n')?.to_owned();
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
