//! Recycled logs after a crash and after damage: every synced write is there, or the folder is refused and keeps its writes.

use std::fs;
use std::path::{Path, PathBuf};

use belfry_store::contract::{put, rows};
use belfry_store::{Result, SalvageSource, Store, StoreError, Table};
use rocksdb::WriteBatch;
use tempfile::TempDir;

use crate::internals::file_names::{file_number, logs_in};
use crate::internals::masked;
use crate::internals::stamp::StampKey;
use crate::open::OpenDatabase;
use crate::prefix::Prefix;
use crate::{RocksDatabase, RocksLimits, SalvageReader};

const BLOCK: usize = 32 * 1024;
const MARKER: &str = "store/last-sync";

/// The files of a database whose process was killed. Its two live logs are recycled, and an obsolete one waits.
struct Crashed {
    folder: TempDir,
    older: Log,
    newer: Log,
}

struct Log {
    path: PathBuf,
    /// Where each of its writes ends.
    ends: Vec<usize>,
}

/// Each live log has this many writes, of which those in the last `UNSYNCED` are not synced.
const WRITES: usize = 24;
const UNSYNCED: usize = 8;
const SYNCED: usize = 2 * WRITES - UNSYNCED;

impl Crashed {
    fn new() -> Self {
        let live = tempfile::tempdir().unwrap();
        let database = RocksDatabase::open(live.path(), RocksLimits::default()).unwrap();
        let (store, OpenDatabase { db, .. }) = (database.store("/").unwrap(), &*database.open);
        let newest = || logs_in(db.path()).pop().unwrap().1;
        // Flushing another table begins a new log, while the catalog keeps the old one.
        let begin_log = || {
            let (family, mut batch) = (crate::options::family(db, Table::States), WriteBatch::default());
            batch.put_cf(family, b"filler", b"");
            database.open.write(batch).unwrap();
            db.flush_cf(family).unwrap();
        };
        for _ in 0..3 {
            (0..30).for_each(|_| store.write(&put(b"old", &[0xee; 7000]), false).unwrap());
            begin_log();
        }
        store.write(&put(b"old", &[0xee; 200_000]), true).unwrap();
        db.flush().unwrap();
        // The log that this flush began is a new file.
        store.write(&put(b"old", b""), true).unwrap();
        db.flush().unwrap();

        let write_log = |first: usize| {
            let write = |number: usize| {
                let value = vec![number as u8 + 1; 5000];
                store.write(&put(&[b'k', number as u8], &value), number < SYNCED).unwrap();
                let bytes = fs::read(newest()).unwrap();
                // Only the stamp follows the value: its tag, key, two lengths and forty bytes.
                bytes.windows(64).rposition(|window| window == &value[..64]).unwrap() + 64 + 44
            };
            Log { ends: (first..first + WRITES).map(write).collect(), path: newest() }
        };
        let mut older = write_log(0);
        begin_log();
        let mut newer = write_log(WRITES);
        assert!(
            fs::read(&newer.path).unwrap()[newer.ends[WRITES - 1]..].contains(&0xee),
            "it is not recycled"
        );
        for log in [&mut older, &mut newer] {
            log.path = log.path.strip_prefix(live.path()).unwrap().into();
        }
        db.cancel_all_background_work(true);
        Self { folder: copy_of(live.path()), older, newer }
    }

    /// Changes a copy, and returns how many writes it has when it is opened.
    fn after(&self, change: impl FnOnce(&Path)) -> Result<usize> {
        let copy = copy_of(self.folder.path());
        change(copy.path());
        let writes_in = |log: &Log| {
            let mut bytes = fs::read(copy.path().join(&log.path)).unwrap_or_default();
            bytes.truncate(log.ends[WRITES - 1]);
            bytes
        };
        let logs = || [&self.older, &self.newer].map(writes_in);
        let before = logs();
        let store = crate::RocksStore::open(copy.path()).inspect_err(|_| assert!(logs() == before))?;
        let found = rows(&store, Table::Catalog, b"k", b"l");
        assert!(found.iter().enumerate().all(|(number, (key, _))| key[1] == number as u8));
        Ok(found.len())
    }

    fn is_refused_after(&self, change: impl FnOnce(&Path)) -> bool {
        matches!(self.after(change), Err(StoreError::Damaged(_)))
    }
}

impl Log {
    fn change(&self, folder: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(folder.join(&self.path)).unwrap();
        change(&mut bytes);
        fs::write(folder.join(&self.path), bytes).unwrap();
    }
}

fn copy_of(data_dir: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir_all(copy.path().join("store/journal")).unwrap();
    let files = fs::read_dir(data_dir.join("store/journal")).unwrap().map(|entry| entry.unwrap().path());
    for path in files.chain([MARKER, "vhosts"].map(|name| data_dir.join(name))) {
        // RocksDB deletes obsolete files in the background.
        fs::copy(&path, copy.path().join(path.strip_prefix(data_dir).unwrap())).ok();
    }
    copy
}

/// The ways to spoil the write that starts at an offset.
const FAULTS: [fn(&mut Vec<u8>, usize); 8] = [
    |bytes, at| bytes[at] ^= 1,
    |bytes, at| bytes[at + 5] ^= 0x40,
    |bytes, at| bytes[at + 6] ^= 4,
    // The log's number, so that it looks like a write of the file's earlier use.
    |bytes, at| bytes[at + 7] ^= 1,
    |bytes, at| bytes[at + 100] ^= 1,
    |bytes, at| bytes[at..at + 4096].fill(0),
    |bytes, at| bytes[at..at + 4096].fill(0xee),
    |bytes, at| bytes.truncate(at),
];

#[test]
fn a_fault_in_a_synced_write_is_refused() {
    let crashed @ Crashed { older, newer, .. } = &Crashed::new();
    let last_synced = newer.ends[WRITES - UNSYNCED - 2];
    for (log, at) in
        [(older, 0), (older, BLOCK), (older, older.ends[WRITES - 2]), (newer, 0), (newer, last_synced)]
    {
        for (index, fault) in FAULTS.iter().enumerate() {
            assert!(
                crashed.is_refused_after(|folder| log.change(folder, |bytes| fault(bytes, at))),
                "{index} at {at}"
            );
        }
    }
    for log in [older, newer] {
        assert!(crashed.is_refused_after(|folder| fs::remove_file(folder.join(&log.path)).unwrap()));
    }
}

#[test]
fn later_writes_show_the_fault_if_the_marker_is_lost() {
    let crashed = Crashed::new();
    // The last fault leaves no later writes.
    for (index, fault) in FAULTS[..FAULTS.len() - 1].iter().enumerate() {
        let change = |folder: &Path| {
            crashed.newer.change(folder, |bytes| fault(bytes, crashed.newer.ends[2]));
            fs::remove_file(folder.join(MARKER)).unwrap();
        };
        assert!(crashed.is_refused_after(change), "{index}");
    }
}

#[test]
fn a_fault_in_an_unsynced_write_drops_that_and_all_later_ones() {
    let crashed = Crashed::new();
    assert_eq!(crashed.after(|_| {}).unwrap(), 2 * WRITES);
    let at = crashed.newer.ends[WRITES - UNSYNCED - 1];
    for (index, fault) in FAULTS.iter().enumerate() {
        let found = crashed.after(|folder| crashed.newer.change(folder, |bytes| fault(bytes, at)));
        assert_eq!(found.unwrap(), SYNCED, "{index}");
    }
}

#[test]
fn damage_to_an_obsolete_log_does_no_harm() {
    let crashed = Crashed::new();
    let spoil = |folder: &Path| {
        let (_, oldest) = &logs_in(&folder.join("store/journal"))[0];
        assert!(!oldest.ends_with(&crashed.older.path));
        fs::write(oldest, [5; 1000]).unwrap();
    };
    assert_eq!(crashed.after(spoil).unwrap(), 2 * WRITES);
}

#[test]
fn an_intact_record_that_is_out_of_sequence_is_not_replayed() {
    let crashed @ Crashed { newer, .. } = &Crashed::new();
    // This one would skip the write before it.
    let [skipped, start, end] = [3, 2, 1].map(|back| newer.ends[WRITES - back]);
    assert_eq!(skipped / BLOCK, end / BLOCK);
    let found = crashed.after(|folder| newer.change(folder, |bytes| bytes.copy_within(start..end, skipped)));
    assert_eq!(found.unwrap(), 2 * WRITES - 2);
}

/// Makes the checksum of the fragment at the start of `bytes` right.
fn seal(bytes: &mut [u8], header: usize) {
    let end = header + usize::from(u16::from_le_bytes([bytes[4], bytes[5]]));
    let checksum = masked(crc32c::crc32c(&bytes[6..end]));
    bytes[..4].copy_from_slice(&checksum.to_le_bytes());
}

const PLANTED_KEY: &[u8] = b"k\xff";

/// Whether salvage finds the planted row. It must find the first write.
fn salvage_finds_planted_row(folder: &Path) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let reader = SalvageReader::open(folder, scratch.path()).unwrap();
    let vhost = reader.vhosts().next().unwrap();
    assert_eq!(vhost.get(Table::Catalog, b"k\0"), Some(vec![1; 5000]));
    vhost.get(Table::Catalog, PLANTED_KEY).is_some()
}

#[test]
fn a_body_that_imitates_the_next_write_is_neither_kept_nor_believed() {
    let crashed @ Crashed { older, newer, .. } = &Crashed::new();
    let [last, end] = [2, 1].map(|back| newer.ends[WRITES - back]);
    let log_number = (file_number(&newer.path).unwrap() as u32).to_le_bytes();
    for (kind_and_log, synced) in [(vec![1], u64::MAX), (vec![1], 0), ([&[5], &log_number[..]].concat(), 0)] {
        let plant = |folder: &Path| {
            newer.change(folder, |bytes| {
                // The client guesses everything but the key.
                let number = u64::from_le_bytes(*bytes[last + 11..].first_chunk().unwrap()) + 2;
                let mut batch = WriteBatch::default();
                batch.put(Prefix::of(1).key(PLANTED_KEY), b"planted");
                StampKey::random().unwrap().stamp(&mut batch, number, synced);
                let length = (batch.data().len() as u16).to_le_bytes();
                let mut record =
                    [&[0; 4][..], &length, &kind_and_log, &number.to_le_bytes(), &batch.data()[8..]].concat();
                seal(&mut record, 6 + kind_and_log.len());
                bytes[end..end + record.len()].copy_from_slice(&record);
            })
        };
        assert_eq!(crashed.after(plant).unwrap(), 2 * WRITES);

        let copy = copy_of(crashed.folder.path());
        plant(copy.path());
        assert!(!salvage_finds_planted_row(copy.path()));
        older.change(copy.path(), |bytes| bytes[BLOCK] ^= 1);
        newer.change(copy.path(), |bytes| bytes[0] ^= 1);
        assert!(!salvage_finds_planted_row(copy.path()), "past damage");
        fs::remove_file(copy.path().join("store/journal/CURRENT")).unwrap();
        assert!(!salvage_finds_planted_row(copy.path()), "in a repair");
    }
}

#[test]
fn a_body_that_imitates_the_start_of_a_write_cannot_borrow_its_stamp() {
    let crashed @ Crashed { newer, .. } = &Crashed::new();
    let torn = newer.ends.iter().position(|end| *end > 3 * BLOCK).unwrap();
    let plant = |bytes: &mut Vec<u8>| {
        let fragment = &mut bytes[newer.ends[torn - 1]..];
        fragment[100] ^= 1;
        seal(fragment, 11);
    };
    assert_eq!(crashed.after(|folder| newer.change(folder, plant)).unwrap(), WRITES + torn);
}

#[test]
fn salvage_reads_a_log_whose_first_write_is_damaged() {
    let crashed @ Crashed { newer, .. } = &Crashed::new();
    let (folder, scratch) = (crashed.folder.path(), tempfile::tempdir().unwrap());
    newer.change(folder, |bytes| bytes[0] ^= 1);
    let reader = SalvageReader::open(folder, scratch.path()).unwrap();
    let vhost = reader.vhosts().next().unwrap();
    let lost = (0..2 * WRITES).filter(|number| vhost.get(Table::Catalog, &[b'k', *number as u8]).is_none());
    let in_first_block = newer.ends.iter().position(|end| *end > BLOCK).unwrap();
    assert_eq!(Vec::from_iter(lost), Vec::from_iter(WRITES..=WRITES + in_first_block));
}
