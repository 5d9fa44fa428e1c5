//! Reads what can be read of a damaged data folder, without changing it.
//!
//! `files` reads one damaged RocksDB. This module finds the virtual hosts in it, and gives a view of each.

mod files;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use belfry_store::{LAST_SYNC_KEY, Result, SalvageSource, SalvageVisitor, StoreError, Table};

pub(crate) use self::files::next_readable;
use self::files::{DamagedFiles, Faults};
use crate::data_folder::{DataFolder, Format};
use crate::prefix::Prefix;
use crate::{format_1, registry, vhost_list};

/// A read-only view of one damaged RocksDB, for `belfry salvage`.
pub struct SalvageReader {
    files: DamagedFiles,
    /// Each virtual host's name, and its prefix unless the format is 1.
    vhosts: Vec<(String, Option<Prefix>)>,
    /// The faults that may affect any of them, such as a damaged log.
    shared_faults: Faults,
}

/// One virtual host's rows in a [`SalvageReader`].
pub struct SalvageVhost<'a> {
    /// `salvaged.ID` if the name is lost.
    pub name: &'a str,
    files: &'a DamagedFiles,
    prefix: Option<Prefix>,
    faults: Faults,
}

impl SalvageReader {
    /// Opens the database of a data folder of format 2. `scratch` is an empty folder for copies of its files.
    pub fn open(data_dir: &Path, scratch: &Path) -> Result<Self> {
        let (folder, shared_faults) = (DataFolder(data_dir), RefCell::default());
        folder.require_links()?;
        let files = DamagedFiles::open(&folder.store(), scratch, Format::V2, &shared_faults)?;
        let vhosts = find_vhosts(folder, &files, &shared_faults)?;
        Ok(Self { files, vhosts, shared_faults })
    }

    /// The name and the folder of each virtual host in a data folder of format 1.
    pub fn format_1_folders(data_dir: &Path) -> Result<BTreeMap<String, PathBuf>> {
        format_1::vhost_folders(DataFolder(data_dir))
    }

    /// Opens one of the [`Self::format_1_folders`].
    pub fn open_format_1(vhost: &str, folder: &Path, scratch: &Path) -> Result<Self> {
        let shared_faults = RefCell::default();
        let files = DamagedFiles::open(folder, scratch, Format::V1, &shared_faults)?;
        Ok(Self { files, vhosts: vec![(vhost.to_owned(), None)], shared_faults })
    }

    pub fn vhosts(&self) -> impl Iterator<Item = SalvageVhost<'_>> {
        self.vhosts.iter().map(|(name, prefix)| SalvageVhost {
            name,
            files: &self.files,
            prefix: *prefix,
            faults: self.shared_faults.clone(),
        })
    }
}

/// Takes the names from the registry and from its copy, and makes one up for rows that neither accounts for.
fn find_vhosts(
    folder: DataFolder<'_>,
    files: &DamagedFiles,
    faults: &Faults,
) -> Result<Vec<(String, Option<Prefix>)>> {
    let (mut stored, registry_faults) = (registry::Registry::new(), Faults::default());
    let rows = Prefix::REGISTRY;
    files.scan(Table::Catalog, &rows.0, Some(&rows.next().0), &registry_faults, &mut |key, value| {
        stored.extend(files.ok_or_record(registry::decode(key, value), &registry_faults));
        Ok(())
    })?;
    faults.borrow_mut().extend(registry_faults.take());
    let listed = vhost_list::read(folder);
    if let Some(listed) = &listed {
        files.ok_or_record(vhost_list::require_all(folder, listed, &stored), faults);
    }
    let mut names: BTreeMap<_, _> =
        listed.into_iter().flatten().map(|(name, prefix)| (prefix, name)).collect();
    names.retain(|_, name| !stored.contains_key(name));
    names.extend(stored.into_iter().map(|(name, prefix)| (prefix, name)));
    if !faults.borrow().is_empty() {
        for prefix in Table::ALL.into_iter().flat_map(|table| prefixes_in(files, table)) {
            names.entry(prefix).or_insert_with(|| format!("salvaged.{}", prefix.id()));
        }
    }
    let mut vhosts = Vec::from_iter(names.into_iter().map(|(prefix, name)| (name, Some(prefix))));
    vhosts.sort();
    Ok(vhosts)
}

/// The prefixes of the virtual hosts that have a readable row in `table`.
fn prefixes_in(files: &DamagedFiles, table: Table) -> impl Iterator<Item = Prefix> {
    let first_after = move |earlier: &Prefix| {
        let mut found = None;
        // An error is the only way to end the scan at its first row.
        let stop = &mut |key: &[u8], _: &[u8]| {
            found = key.first_chunk().copied().map(Prefix);
            Err(StoreError::Store(String::new()))
        };
        files.scan(table, &earlier.next().0, Some(LAST_SYNC_KEY), &Faults::default(), stop).ok();
        found
    };
    std::iter::successors(first_after(&Prefix::REGISTRY), first_after)
}

impl SalvageVhost<'_> {
    fn key(&self, key: &[u8]) -> Vec<u8> {
        self.prefix.map_or_else(|| key.to_vec(), |prefix| prefix.key(key))
    }
}

impl SalvageSource for SalvageVhost<'_> {
    fn get(&self, table: Table, key: &[u8]) -> Option<Vec<u8>> {
        self.files.get(table, &self.key(key), &self.faults)
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut SalvageVisitor<'_>,
    ) -> Result<()> {
        let to = to.map(|to| self.key(to)).or(self.prefix.map(|prefix| prefix.next().0.into()));
        let skipped = self.prefix.map_or(0, |_| Prefix::BYTES);
        let visit = &mut |key: &[u8], value: &[u8]| visit(&key[skipped..], value);
        self.files.scan(table, &self.key(from), to.as_deref(), &self.faults, visit)
    }

    fn record_fault(&self, fault: StoreError) {
        self.files.record_fault(fault, &self.faults);
    }

    fn faults(&self) -> Vec<String> {
        self.faults.borrow().clone()
    }
}
