//! Lists the files that wait in a source's folder, and detects changes to them.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Deserializer, Serialize};

use super::config::text;

/// Hidden files, and those that editors and uploads keep beside the real ones.
const IGNORED_STARTS: [&str; 2] = [".", "~"];
const IGNORED_ENDS: [&str; 10] = [
    "~",
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".swp",
    "thumbs.db",
    "desktop.ini",
];

/// The key `pattern`: a case-insensitive glob for file names.
#[derive(Clone, Debug)]
pub(super) struct Pattern(GlobMatcher);

impl Pattern {
    fn parse(glob: &str) -> Option<Self> {
        let built = GlobBuilder::new(glob).case_insensitive(true).build().ok()?;
        (!glob.is_empty() && !glob.contains('/')).then(|| Self(built.compile_matcher()))
    }

    pub(super) fn as_str(&self) -> &str {
        self.0.glob().glob()
    }

    /// A hidden or temporary file matches only if the pattern has the same prefix or suffix.
    pub(super) fn matches(&self, name: &OsStr) -> bool {
        let (glob, text) = (self.as_str().to_lowercase(), name.to_string_lossy().to_lowercase());
        self.0.is_match(name)
            && IGNORED_STARTS.iter().all(|start| !text.starts_with(start) || glob.starts_with(start))
            && IGNORED_ENDS.iter().all(|end| !text.ends_with(end) || glob.ends_with(end))
    }
}

impl Default for Pattern {
    fn default() -> Self {
        Self::parse("*").expect("it is a pattern")
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text(
            deserializer,
            r#"a pattern for file names, such as "*.csv" or "orders-*.{csv,txt}""#,
            Self::parse,
        )
    }
}

/// A file as it was when the folder was listed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ListedFile {
    pub(super) path: PathBuf,
    pub(super) stamp: FileStamp,
}

/// File metadata that changes when a file is written to or replaced. Stored as JSON, so the field names
/// must stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileStamp {
    pub(super) inode: u64,
    /// Tells a new file from a deleted one that had the same inode. Not every file system records it.
    pub(super) created: Option<(u64, u32)>,
    pub(super) modified: (i64, i64),
    pub(super) size: u64,
}

impl From<Metadata> for FileStamp {
    fn from(file: Metadata) -> Self {
        let created = file.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Self {
            inode: file.ino(),
            created: created.map(|age| (age.as_secs(), age.subsec_nanos())),
            modified: (file.mtime(), file.mtime_nsec()),
            size: file.len(),
        }
    }
}

/// The matching files, oldest first. Symbolic links are skipped, or anyone who may drop a file could have
/// any other file read.
pub(super) fn list(directory: &Path, pattern: &Pattern) -> io::Result<Vec<ListedFile>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if pattern.matches(&entry.file_name())
            && let Some(file) = unless_gone(entry.metadata())?.filter(Metadata::is_file)
        {
            files.push(ListedFile { path: entry.path(), stamp: file.into() });
        }
    }
    files.sort_by(|left, right| (left.stamp.modified, &left.path).cmp(&(right.stamp.modified, &right.path)));
    Ok(files)
}

/// Turns "not found" into `None`.
pub(super) fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl ListedFile {
    pub(super) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(super) fn is_unchanged(&self) -> io::Result<bool> {
        Ok(unless_gone(fs::symlink_metadata(&self.path))?.is_some_and(|file| self.stamp == file.into()))
    }

    /// Returns `None` if the file has changed or gone since it was listed.
    pub(super) fn open(&self) -> io::Result<Option<File>> {
        // Opening a pipe that has taken its place would never return.
        if !self.is_unchanged()? {
            return Ok(None);
        }
        let Some(file) = unless_gone(File::open(&self.path))? else { return Ok(None) };
        Ok((self.stamp == file.metadata()?.into()).then_some(file))
    }
}
