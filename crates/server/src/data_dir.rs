//! The layout of the data folder.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{fs, io};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// The subfolder that holds a store for each virtual host.
pub const VHOSTS_FOLDER: &str = "vhosts";

/// The subfolder that `belfry copy-store` writes to until the copy is complete.
pub const UNFINISHED_COPY: &str = "unfinished-copy";

/// Where a virtual host's store is, within the data folder. The name is escaped, so it cannot lead elsewhere.
pub fn vhost_folder(name: &str) -> PathBuf {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    [VHOSTS_FOLDER, &utf8_percent_encode(name, ESCAPED).to_string()].iter().collect()
}

/// The name of the virtual host whose store is in this folder.
pub fn vhost_of(store: &Path) -> String {
    percent_decode_str(&store.file_name().unwrap_or_default().to_string_lossy())
        .decode_utf8_lossy()
        .into_owned()
}

/// The folders of all stores in a data folder.
pub fn stores_in(data_dir: &Path) -> Result<Vec<PathBuf>, String> {
    let hosts = data_dir.join(VHOSTS_FOLDER);
    let unreadable =
        |cause: &dyn Error| format!("{} is no data folder: {}: {cause}", data_dir.display(), hosts.display());
    let entries = fs::read_dir(&hosts)
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .map_err(|error| unreadable(&error))?;
    let mut stores: Vec<_> = entries.iter().map(fs::DirEntry::path).filter(|path| path.is_dir()).collect();
    stores.sort();
    if stores.is_empty() { Err(format!("{} holds no store", hosts.display())) } else { Ok(stores) }
}
