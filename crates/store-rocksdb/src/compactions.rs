//! Pauses RocksDB's automatic compactions where they would fail. After a failed one RocksDB refuses
//! every write, and it would try the same one again as soon as the store is reopened.

use std::fs;
use std::path::{Path, PathBuf};

use belfry_store::Table;
use parking_lot::Mutex;
use rocksdb::{DB, ErrorKind};

use crate::options::{RocksLimits, family, family_name};

/// Hands the names of the damaged tables from a store that has failed to its next opening.
const DAMAGED_TABLES: &str = "damaged-tables";

pub(crate) struct Compactions {
    folder: PathBuf,
    /// With less free space, what is left is kept for consumers' writes and for recovery.
    min_free_bytes: u64,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
struct State {
    is_damaged: [bool; Table::ALL.len()],
    is_disk_full: bool,
}

impl State {
    fn runs_for(self, table: Table) -> bool {
        !self.is_disk_full && !self.is_damaged[table as usize]
    }
}

impl Compactions {
    pub(crate) fn new(folder: &Path, limits: RocksLimits) -> Self {
        let note = folder.join(DAMAGED_TABLES);
        let names = fs::read_to_string(&note).unwrap_or_default();
        // It counts once, so that compaction resumes if the fault was a passing one.
        fs::remove_file(note).ok();
        let min_free_bytes = 2 * limits.log_bytes;
        let state = State {
            is_damaged: Table::ALL.map(|table| names.lines().any(|name| name == family_name(table))),
            is_disk_full: has_less_free(folder, min_free_bytes),
        };
        Self { folder: folder.to_owned(), min_free_bytes, state: state.into() }
    }

    pub(crate) fn runs_for(&self, table: Table) -> bool {
        self.state.lock().runs_for(table)
    }

    pub(crate) fn is_damaged(&self, table: Table) -> bool {
        self.state.lock().is_damaged[table as usize]
    }

    pub(crate) fn follow_free_space(&self, db: &DB) {
        let is_disk_full = has_less_free(&self.folder, self.min_free_bytes);
        self.change(db, |state| state.is_disk_full = is_disk_full);
    }

    pub(crate) fn note_damage(&self, db: &DB, table: Table) {
        self.change(db, |state| {
            if !std::mem::replace(&mut state.is_damaged[table as usize], true) {
                tracing::error!(
                    folder = ?self.folder,
                    table = family_name(table),
                    "a damaged table is not compacted, so it frees no disk space: see `belfry salvage --help`"
                );
            }
        });
    }

    /// A write reads nothing, so the damage that it reports was met by a compaction.
    pub(crate) fn note_failed_write(&self, db: &DB, error: &rocksdb::Error) {
        if error.kind() != ErrorKind::Corruption {
            return;
        }
        let files = db.live_files().unwrap_or_default();
        let named = files.iter().find(|file| error.as_ref().contains(&file.name));
        for table in Table::ALL {
            if named.is_none_or(|file| file.column_family_name == family_name(table)) {
                self.note_damage(db, table);
            }
        }
        let damaged = Table::ALL.into_iter().filter(|table| self.is_damaged(*table));
        // Without the note, the next opening only meets the damage again.
        fs::write(self.folder.join(DAMAGED_TABLES), Vec::from_iter(damaged.map(family_name)).join("\n")).ok();
    }

    fn change(&self, db: &DB, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let before = *state;
        change(&mut state);
        for table in Table::ALL.into_iter().filter(|table| before.runs_for(*table) != state.runs_for(*table))
        {
            let is_paused = (!state.runs_for(table)).to_string();
            // The option takes effect even if RocksDB cannot write it to its file.
            db.set_options_cf(family(db, table), &[("disable_auto_compactions", &is_paused)]).ok();
        }
    }
}

fn has_less_free(folder: &Path, bytes: u64) -> bool {
    rustix::fs::statvfs(folder).is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < bytes)
}
