//! The file `vhosts`, which is a copy of the registry outside the store. It shows that a virtual host's data
//! should be there, so that its loss is refused. It also gives salvage the names.
//!
//! It is text: a heading, a line with the id and the escaped name of each virtual host, and a checksum.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use belfry_store::{Result, StoreError};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::data_folder::{DataFolder, sync_folder};
use crate::prefix::Prefix;
use crate::registry::Registry;

const HEADING: &str = "Belfry keeps these virtual hosts in the folder store, in format 2\n";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Returns `None` if the file is missing or damaged. The store then serves without it.
pub(crate) fn read(folder: DataFolder<'_>) -> Option<Registry> {
    let text = fs::read_to_string(folder.vhosts()).ok()?;
    let entries = text.lines().filter_map(|line| {
        let (id, name) = line.split_once(' ')?;
        Some((percent_decode_str(name).decode_utf8().ok()?.into_owned(), Prefix::of(id.parse().ok()?)))
    });
    Some(entries.collect()).filter(|listed| encode(listed) == text)
}

/// Replaces the file atomically. Whatever it lists must have been synced in the store.
pub(crate) fn write(folder: DataFolder<'_>, registry: &Registry) -> io::Result<()> {
    let unfinished = folder.vhosts().with_extension("new");
    create(&unfinished, registry)?.sync_all()?;
    fs::rename(unfinished, folder.vhosts())?;
    sync_folder(folder.0)
}

pub(crate) fn create(path: &Path, registry: &Registry) -> io::Result<File> {
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(encode(registry).as_bytes())?;
    Ok(file)
}

/// Fails if `listed` has a virtual host that the store lacks.
pub(crate) fn require_all(folder: DataFolder<'_>, listed: &Registry, stored: &Registry) -> Result<()> {
    match listed.keys().find(|name| !stored.contains_key(*name)) {
        Some(name) => Err(StoreError::Damaged(format!(
            "{} lists the virtual host {name:?}, but its data is missing from {}",
            folder.vhosts().display(),
            folder.store().display()
        ))),
        None => Ok(()),
    }
}

fn encode(registry: &Registry) -> String {
    let line = |(name, prefix): (&String, &Prefix)| {
        format!("{} {}\n", prefix.id(), utf8_percent_encode(name, ESCAPED))
    };
    let lines: String = registry.iter().map(line).collect();
    format!("{HEADING}{lines}checksum {:08x}\n", crc32c::crc32c(lines.as_bytes()))
}
