//! Compares what this module assumes with the files and errors of the RocksDB that is linked.

use std::fs;
use std::path::{Path, PathBuf};

use belfry_store::Table;
use rocksdb::DBRecoveryMode::PointInTime;
use rocksdb::{DB, Options};

use super::blob_files::BlobIndex;
use super::manifest::Flushed;
use super::records::{self, Entry};
use super::{error_texts, file_names};
use crate::options::{RocksLimits, all_families, database_options, family};

/// The version of RocksDB that this module was last checked against.
const CHECKED_VERSION: &str = "11.8.1";

fn open(folder: &Path) -> Result<DB, rocksdb::Error> {
    let options = database_options(PointInTime, RocksLimits::default());
    DB::open_cf_descriptors(&options, folder, all_families())
}

fn find(folder: &Path, wanted: impl Fn(&Path) -> bool) -> PathBuf {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| wanted(path)).max().unwrap()
}

/// A closed database whose log holds one write of two blocks, and that log.
fn with_one_write() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path()).unwrap().put(b"k", [1; 40_000]).unwrap();
    let log = find(folder.path(), file_names::is_log);
    (folder, log)
}

#[test]
fn rocksdb_is_the_version_that_this_module_was_checked_against() {
    let (folder, _) = with_one_write();
    let options =
        find(folder.path(), |path| path.file_name().unwrap().to_string_lossy().starts_with("OPTIONS-"));
    let text = fs::read_to_string(options).unwrap();
    assert_eq!(
        text.lines().find_map(|line| line.trim().strip_prefix("rocksdb_version=")),
        Some(CHECKED_VERSION),
        "compare this module with RocksDB's db/log_format.h, db/log_reader.cc, db/blob/blob_log_format.h, \
         db/version_edit.cc and file/filename.cc, and then change CHECKED_VERSION"
    );
}

#[test]
fn the_current_manifest_is_found_and_its_loss_is_recognised() {
    let (folder, _) = with_one_write();
    let (_, manifest) = file_names::current_manifest(folder.path()).unwrap();
    fs::remove_file(folder.path().join(manifest)).unwrap();
    assert!(error_texts::is_file_missing(&DB::list_cf(&Options::default(), folder.path()).unwrap_err()));
}

#[test]
fn a_write_is_read_from_the_fragments_of_its_log() {
    let (_folder, log) = with_one_write();
    let mut found = Vec::new();
    records::read(&log, |entry| match entry {
        Entry::Record(record, end) => found.push((record.ends_with(&[1; 40_000]), end)),
        Entry::AlignedEnd(_) => {}
        Entry::Fault(fault) => panic!("a fault at {}", fault.offset),
    })
    .unwrap();
    assert_eq!(found, [(true, log.metadata().unwrap().len())]);
}

#[test]
fn the_manifest_says_what_has_been_flushed() {
    let (folder, _) = with_one_write();
    let db = open(folder.path()).unwrap();
    (0..300).for_each(|_| db.put(b"k", b"v").unwrap());
    db.flush().unwrap();
    db.put(b"k", b"not flushed").unwrap();
    let Flushed { first_live_log, last_sequence } = Flushed::read(folder.path()).unwrap();
    assert_eq!(Some(first_live_log), db.property_int_value("rocksdb.min-log-number-to-keep").unwrap());
    assert_eq!((first_live_log, last_sequence), (file_names::logs_in(folder.path()).pop().unwrap().0, 301));
}

#[test]
fn a_body_is_read_straight_from_its_blob_file() {
    let folder = tempfile::tempdir().unwrap();
    let db = open(folder.path()).unwrap();
    let bodies = [(b"a", vec![1; 2000]), (b"b", vec![2; 3000])];
    bodies.iter().for_each(|(key, body)| db.put_cf(family(&db, Table::Bodies), key, body).unwrap());
    db.flush_cf(family(&db, Table::Bodies)).unwrap();
    let index = BlobIndex::build(folder.path());
    for (key, body) in bodies {
        assert_eq!(index.get(key), Some(body));
    }
}

#[test]
fn a_corruption_error_names_its_table_file() {
    let (folder, _) = with_one_write();
    open(folder.path()).unwrap().flush().unwrap();
    let table_file = find(folder.path(), file_names::is_table_file);
    let mut bytes = fs::read(&table_file).unwrap();
    bytes[100] ^= 1;
    fs::write(&table_file, bytes).unwrap();

    let db = open(folder.path()).unwrap();
    let (error, files) = (db.get(b"k").unwrap_err(), db.live_files().unwrap());
    let expected = file_names::table_file_name(file_names::file_number(&table_file).unwrap());
    assert!(error_texts::corrupt_file(&error, &files).unwrap().name.ends_with(&expected));
}
