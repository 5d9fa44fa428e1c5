//! A source's folder: which files wait in it, and where they go afterwards.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Deserializer, Serialize};

use super::settings::text;

const NOTE_SUFFIX: &str = ".error.txt";

/// What is left of a file name's 255 bytes beside a time, a number and [`NOTE_SUFFIX`].
const MAX_KEPT_NAME_BYTES: usize = 210;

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

/// The key `pattern`.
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

    /// A hidden or temporary file matches only a pattern that asks for just that kind.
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

/// A file as a look found it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Found {
    pub(super) path: PathBuf,
    pub(super) stamp: Stamp,
}

/// It changes when a file is written to or replaced. Stored as JSON, so these names must stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub(super) inode: u64,
    /// Tells apart two files that had one inode in turn, where the file system records it.
    pub(super) created: Option<(u64, u32)>,
    pub(super) modified: (i64, i64),
    pub(super) size: u64,
}

impl From<Metadata> for Stamp {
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

/// The oldest first. Links are not followed, or whoever may drop a file could have any other read.
pub(super) fn list(directory: &Path, pattern: &Pattern) -> io::Result<Vec<Found>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if pattern.matches(&entry.file_name())
            && let Some(file) = unless_gone(entry.metadata())?.filter(Metadata::is_file)
        {
            files.push(Found { path: entry.path(), stamp: file.into() });
        }
    }
    files.sort_by(|left, right| (left.stamp.modified, &left.path).cmp(&(right.stamp.modified, &right.path)));
    Ok(files)
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Found {
    pub(super) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(super) fn is_unchanged(&self) -> io::Result<bool> {
        Ok(unless_gone(fs::symlink_metadata(&self.path))?.is_some_and(|file| self.stamp == file.into()))
    }

    /// `None` if it has changed or gone.
    pub(super) fn open(&self) -> io::Result<Option<File>> {
        // Opening a pipe that has taken its place would never return.
        if !self.is_unchanged()? {
            return Ok(None);
        }
        let Some(file) = unless_gone(File::open(&self.path))? else { return Ok(None) };
        Ok((self.stamp == file.metadata()?.into()).then_some(file))
    }

    /// Moves it to `error/` if there is a note, and else to `done/`. Says whether it was still as it was found.
    pub(super) fn put_away(&self, note: Option<&str>) -> io::Result<bool> {
        if !self.is_unchanged()? {
            return Ok(false);
        }
        let shelf = self.path.with_file_name(shelf_name(note));
        fs::create_dir_all(&shelf)?;
        for name in self.names() {
            let mut note_name = name.clone();
            note_name.push(NOTE_SUFFIX);
            let is_free = unless_gone(fs::symlink_metadata(shelf.join(&name)))?.is_none();
            if is_free && note.map_or(Ok(true), |note| write_note(&shelf.join(note_name), note))? {
                fs::rename(&self.path, shelf.join(name))?;
                break;
            }
        }
        // The position is forgotten next, so a power cut must not bring the file back.
        [shelf.as_path(), shelf.parent().unwrap_or(&shelf)].into_iter().try_for_each(sync_folder)?;
        Ok(true)
    }

    /// Its own, and then `orders.20270104T075900Z.csv` and `orders.20270104T075900Z-2.csv`, by its last change.
    fn names(&self) -> impl Iterator<Item = OsString> {
        let own = self.path.file_name().filter(|name| name.len() <= MAX_KEPT_NAME_BYTES).map(OsStr::to_owned);
        let name = self.name();
        let short_extension = name.rfind('.').filter(|dot| name.len() - dot <= 10);
        let (stem, extension) = name.split_at(short_extension.unwrap_or(name.len()));
        let fits = |&end: &usize| end + extension.len() <= MAX_KEPT_NAME_BYTES && stem.is_char_boundary(end);
        let stem = &stem[..(0..=stem.len()).rfind(fits).unwrap_or(0)];
        let seconds = self.stamp.modified.0.clamp(0, u32::MAX.into()).unsigned_abs();
        let time = humantime::format_rfc3339_seconds(
            SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds),
        );
        let (dated, extension) =
            (format!("{stem}.{}", time.to_string().replace(['-', ':'], "")), extension.to_owned());
        own.into_iter().chain((1u64..).map(move |number| match number {
            1 => format!("{dated}{extension}").into(),
            _ => format!("{dated}-{number}{extension}").into(),
        }))
    }
}

pub(super) fn shelf_name(note: Option<&str>) -> &'static str {
    if note.is_some() { "error" } else { "done" }
}

/// Says whether the note is there now. An attempt that got no further may have written it already.
fn write_note(path: &Path, note: &str) -> io::Result<bool> {
    match File::create_new(path) {
        Ok(mut file) => {
            let written = file.write_all(note.as_bytes()).and_then(|()| file.sync_all());
            written.map(|()| true).inspect_err(|_| drop(fs::remove_file(path)))
        }
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let earlier = fs::symlink_metadata(path)?;
            Ok(earlier.is_file() && earlier.len() == note.len() as u64 && fs::read(path)? == note.as_bytes())
        }
        Err(error) => Err(error),
    }
}

/// Some network file systems cannot, and have no need to.
fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder)?.sync_all() {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        synced => synced,
    }
}
