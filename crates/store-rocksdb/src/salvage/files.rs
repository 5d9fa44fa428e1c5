//! Reads what can be read of a damaged RocksDB, without changing it.
//!
//! It opens two copies of the store. The *listed* copy has the files that the manifest lists. It loses only
//! the damaged blocks, but does not open if a file is missing. The *repaired* copy comes from RocksDB's
//! repair, which needs no manifest but drops every file with a fault. It fills the gaps in the first.

use std::cell::{OnceCell, RefCell};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use belfry_store::{Result, SalvageVisitor, StoreError, Table};
use rocksdb::DBRecoveryMode::{AbsoluteConsistency, SkipAnyCorruptedRecord};
use rocksdb::{DB, ReadOptions};

use crate::data_folder::Format;
use crate::error::store_error;
use crate::internals::blob_files::BlobIndex;
use crate::internals::file_names::{
    CURRENT, file_number, is_blob_file, is_log, is_manifest, is_table_file, table_file_name,
};
use crate::internals::log_files::keep_stamped_writes;
use crate::internals::manifest::bad_record;
use crate::internals::records::reset_recyclable_types;
use crate::open::{DB_FOLDER, open_checked, read_only};
use crate::options::{RocksLimits, all_families, database_options, family, has_blob_files};
use crate::sync_marker::{MARKER_FILE, SyncMarker, SyncRecord};

/// Further faults are not listed.
const MAX_FAULTS: usize = 20;

const LISTED: &str = "listed";
const REPAIRED: &str = "repaired";

/// The list to which a read adds the faults that it meets.
pub(super) type Faults = RefCell<Vec<String>>;

/// A read-only view of a damaged store's folder.
pub(super) struct DamagedFiles {
    db_folder: PathBuf,
    scratch: PathBuf,
    format: Format,
    listed: Option<DB>,
    /// Made only when the listed copy fails, because a repair is slow.
    repaired: OnceCell<Option<DB>>,
    blobs: OnceCell<BlobIndex>,
    _lock: Option<SyncMarker>,
}

impl DamagedFiles {
    /// Opens the store in `folder`. `scratch` is an empty folder for the copies.
    pub(super) fn open(folder: &Path, scratch: &Path, format: Format, faults: &Faults) -> Result<Self> {
        let marker = File::open(folder.join(MARKER_FILE)).ok().map(|file| SyncMarker::lock(file, folder));
        let (lock, synced) = marker.transpose()?.unzip();
        let mut reader = Self {
            db_folder: std::path::absolute(folder.join(DB_FOLDER))?,
            scratch: scratch.to_owned(),
            format,
            listed: None,
            repaired: OnceCell::new(),
            blobs: OnceCell::new(),
            _lock: lock,
        };
        let (copy, synced): (_, SyncRecord) = (reader.copy_to(LISTED, faults)?, synced.unwrap_or_default());
        reader.listed = reader.ok_or_record(
            open_checked(&copy, &synced, format, || {
                read_only(&copy, format, AbsoluteConsistency, RocksLimits::default())
            }),
            faults,
        );
        if reader.listed.is_none() && synced.check_manifest(&copy).is_ok() {
            reader.drop_false_writes(&copy)?;
            reader.listed = read_only(&copy, format, SkipAnyCorruptedRecord, RocksLimits::default()).ok();
        }
        Ok(reader)
    }

    pub(super) fn ok_or_record<T>(&self, result: Result<T>, faults: &Faults) -> Option<T> {
        result.map_err(|fault| self.record_fault(fault, faults)).ok()
    }

    fn scan_repaired(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        faults: &Faults,
        visit: &mut SalvageVisitor<'_>,
    ) -> Result<()> {
        if let Some(db) = self.repaired(faults)
            && let Some((_, fault)) = scan_until_fault(db, table, from, to, visit)?
        {
            self.record_fault(store_error(fault), faults);
        }
        Ok(())
    }

    fn repaired(&self, faults: &Faults) -> Option<&DB> {
        self.repaired.get_or_init(|| self.ok_or_record(self.repair(faults), faults)).as_ref()
    }

    fn repair(&self, faults: &Faults) -> Result<DB> {
        let (copy, options) = (
            self.copy_to(REPAIRED, faults)?,
            database_options(SkipAnyCorruptedRecord, RocksLimits::default()),
        );
        self.drop_false_writes(&copy)?;
        // Repair learns the column families from table files, and drops log entries for any other family. So
        // give each family a file, with one key that sorts before every scan.
        let seeds = DB::open_cf_descriptors(&options, self.scratch.join("seeds"), all_families())
            .map_err(store_error)?;
        for table in Table::ALL {
            seeds.put_cf(family(&seeds, table), [], []).map_err(store_error)?;
            seeds.flush_cf(family(&seeds, table)).map_err(store_error)?;
        }
        let numbers = fs::read_dir(&copy)?.flatten().filter_map(|entry| file_number(&entry.path()));
        let last: u64 = numbers.max().unwrap_or(0);
        for (number, seed) in (last + 1..).zip(seeds.live_files().map_err(store_error)?) {
            fs::copy(
                seeds.path().join(seed.name.trim_start_matches('/')),
                copy.join(table_file_name(number)),
            )?;
        }
        DB::repair(&options, &copy).map_err(store_error)?;
        read_only(&copy, self.format, SkipAnyCorruptedRecord, RocksLimits::default())
    }

    /// The logs of format 1 are never recycled, so they hold no old bodies.
    fn drop_false_writes(&self, copy: &Path) -> io::Result<()> {
        if self.format == Format::V2 { keep_stamped_writes(copy) } else { Ok(()) }
    }

    /// Copies the store into the scratch folder. Table and blob files are linked, since RocksDB never changes
    /// them.
    fn copy_to(&self, name: &str, faults: &Faults) -> Result<PathBuf> {
        let copy = self.scratch.join(name);
        fs::create_dir(&copy)?;
        let listing = fs::read_dir(&self.db_folder);
        for entry in
            listing.map_err(|error| StoreError::Store(format!("{}: {error}", self.db_folder.display())))?
        {
            let (from, to) = entry.map(|entry| (entry.path(), copy.join(entry.file_name())))?;
            if is_table_file(&from) || is_blob_file(&from) {
                symlink(&from, &to)?;
            } else if is_log(&from) || is_manifest(&from) || from.ends_with(CURRENT) {
                let copied =
                    File::open(&from).and_then(|mut old| io::copy(&mut old, &mut File::create(&to)?));
                let fault =
                    |error| StoreError::Damaged(format!("{} cannot be copied: {error}", from.display()));
                let only_grows = is_manifest(&to) || is_log(&to) && self.format == Format::V1;
                if self.ok_or_record(copied.map_err(fault), faults).is_some()
                    && only_grows
                    && let Some(offset) = reset_recyclable_types(&to)?
                {
                    self.record_fault(bad_record(&from, offset), faults);
                }
            }
        }
        Ok(copy)
    }

    pub(super) fn record_fault(&self, fault: StoreError, faults: &Faults) {
        let fault = match fault {
            StoreError::Damaged(fault) => fault,
            error => error.to_string(),
        };
        let fault = [LISTED, REPAIRED].iter().fold(fault, |fault, copy| {
            fault.replace(&*self.scratch.join(copy).to_string_lossy(), &self.db_folder.to_string_lossy())
        });
        let mut faults = faults.borrow_mut();
        if faults.len() < MAX_FAULTS && !faults.contains(&fault) {
            faults.push(fault);
        }
    }

    pub(super) fn get(&self, table: Table, key: &[u8], faults: &Faults) -> Option<Vec<u8>> {
        if !self.format.has(table) {
            return None;
        }
        if let Some(found) = self
            .listed
            .as_ref()
            .and_then(|db| self.ok_or_record(db.get_cf(family(db, table), key).map_err(store_error), faults))
        {
            return found;
        }
        if has_blob_files(table)
            && let Some(body) = self.blobs.get_or_init(|| BlobIndex::build(&self.db_folder)).get(key)
        {
            return Some(body);
        }
        // After a repair, `get` may return an older version of the key. An iterator always finds the newest.
        let (db, mut found) = (self.repaired(faults)?, None);
        let mut keep = |_: &[u8], value: &[u8]| {
            found = Some(value.to_vec());
            Ok(())
        };
        scan_until_fault(db, table, key, Some(&key_after(key)), &mut keep).ok()?;
        found
    }

    pub(super) fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        faults: &Faults,
        visit: &mut SalvageVisitor<'_>,
    ) -> Result<()> {
        if !self.format.has(table) {
            return Ok(());
        }
        let Some(db) = &self.listed else { return self.scan_repaired(table, from, to, faults, visit) };
        let mut from = from.to_vec();
        while let Some((gap, fault)) = scan_until_fault(db, table, &from, to, visit)? {
            self.record_fault(store_error(fault), faults);
            let end = next_readable(db, table, &gap).filter(|end| to.is_none_or(|to| **end < *to));
            self.scan_repaired(table, &gap, end.as_deref().or(to), faults, visit)?;
            let Some(end) = end else { break };
            from = end;
        }
        Ok(())
    }
}

/// Visits rows until one cannot be read. Returns the key at which that gap starts, and the error.
fn scan_until_fault(
    db: &DB,
    table: Table,
    from: &[u8],
    to: Option<&[u8]>,
    visit: &mut SalvageVisitor<'_>,
) -> Result<Option<(Vec<u8>, rocksdb::Error)>> {
    let mut options = ReadOptions::default();
    to.into_iter().for_each(|to| options.set_iterate_upper_bound(to));
    let (mut rows, mut unread) = (db.raw_iterator_cf_opt(family(db, table), options), from.to_vec());
    rows.seek(from);
    while let Some((key, value)) = rows.item() {
        visit(key, value)?;
        unread = key_after(key);
        rows.next();
    }
    Ok(rows.status().err().map(|fault| (unread, fault)))
}

/// The smallest key that sorts after `key`.
fn key_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// Finds the first key after a damaged block by binary search. It treats sixteen bytes of the key as a
/// number, starting with the last sixteen.
pub(crate) fn next_readable(db: &DB, table: Table, gap: &[u8]) -> Option<Vec<u8>> {
    let offsets = (1..gap.len().saturating_sub(16)).rev().step_by(16).chain([0]);
    offsets.into_iter().find_map(|offset| {
        let (prefix, rest) = gap.split_at(offset);
        let key = |number: u128| [prefix, &number.to_be_bytes()].concat();
        let is_readable = |number| {
            let mut rows = db.raw_iterator_cf(family(db, table));
            rows.seek(key(number));
            rows.status().is_ok()
        };
        let mut bad = u128::from_be_bytes(std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
        let mut good =
            (0..128).filter_map(|power| bad.checked_add(1 << power)).find(|far| is_readable(*far))?;
        while good - bad > 1 {
            let middle = bad.midpoint(good);
            *if is_readable(middle) { &mut good } else { &mut bad } = middle;
        }
        Some(key(good))
    })
}
