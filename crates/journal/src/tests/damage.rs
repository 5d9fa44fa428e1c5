//! Damaged files: intact data or a refusal, and what salvage makes of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use belfry_message::Timestamp;
use belfry_store_rocksdb::{RocksStore, SalvageReader};
use tempfile::TempDir;

use super::{EVERYTHING, LEVEL, QUEUE, filled_folder, message, open};
use crate::format::encode;
use crate::format::keys::{self, catalog};
use crate::*;

fn files(folder: &Path, part: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder.join("store/journal")).unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        all.filter(|path| path.file_name().unwrap().to_str().unwrap().contains(part)).collect();
    found.sort();
    found
}

/// A copy in which the file has been changed.
fn changed(folder: &Path, file: &Path, change: impl FnOnce(&mut Vec<u8>)) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir_all(copy.path().join("store/journal")).unwrap();
    let in_copy = |path: &Path| copy.path().join(path.strip_prefix(folder).unwrap());
    for path in files(folder, "").into_iter().chain([folder.join("store/last-sync"), folder.join("vhosts")]) {
        fs::copy(&path, in_copy(&path)).unwrap();
    }
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(in_copy(file), bytes).unwrap();
    copy
}

/// The offsets that the queue holds, which its counter must agree with.
fn contents(folder: &Path) -> Result<Vec<u64>, JournalError> {
    let (recovered, batch) = open(folder, 5000)?;
    let page = Reader::new(batch.store.clone()).range(QUEUE, Position::FIRST..Position::LAST, EVERYTHING)?;
    assert_eq!(
        recovered.queues.iter().map(|queue| queue.counts.messages).sum::<u64>(),
        page.messages.len() as u64
    );
    assert!(page.messages.iter().all(|stored| *stored.message == message(stored.position.offset())));
    Ok(page.messages.iter().map(|stored| stored.position.offset()).collect())
}

fn salvaged(folder: &Path) -> (Salvaged, Vec<u64>) {
    let (new, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let reader = SalvageReader::open(folder, scratch.path()).unwrap();
    let source = reader.vhosts().next().unwrap();
    let report = salvage(&source, Arc::new(RocksStore::open(new.path()).unwrap()), Timestamp::EPOCH).unwrap();
    (report, contents(new.path()).unwrap())
}

fn record_starts(log: &Path) -> Vec<usize> {
    let bytes = fs::read(log).unwrap();
    // The header of a write-ahead log's record also has the log's number.
    let header = if log.extension().is_some() { 11 } else { 7 };
    let next =
        |at: &usize| Some(at + header + usize::from(u16::from_le_bytes([bytes[at + 4], bytes[at + 5]])));
    std::iter::successors(Some(0), |at| next(at).filter(|next| *next < bytes.len())).collect()
}

/// Bits in each record's length and type, which RocksDB acts on before it checks the checksum.
fn header_flips(log: &Path) -> impl Iterator<Item = (usize, u8)> {
    record_starts(log).into_iter().flat_map(|start| [(start + 5, 0x40), (start + 6, 0x04)])
}

#[test]
fn a_flipped_bit_in_the_header_of_a_logs_record_is_refused() {
    let folder = filled_folder();
    let log = &files(folder.path(), ".log")[0];
    for (at, bit) in header_flips(log) {
        let copy = changed(folder.path(), log, |bytes| bytes[at] ^= bit);
        assert!(matches!(contents(copy.path()), Err(JournalError::Damaged(_))), "byte {at}");
        let (report, offsets) = salvaged(copy.path());
        assert!(!report.is_whole() && [0, 1, 2].starts_with(&offsets), "byte {at}: {report:?}");
    }
}

#[test]
fn a_flipped_bit_in_the_manifest_is_refused_before_files_that_it_hides_are_deleted() {
    let folder = filled_folder();
    drop(open(folder.path(), 2000).unwrap());
    let manifest = &files(folder.path(), "MANIFEST").pop().unwrap();
    for (index, (at, bit)) in header_flips(manifest).enumerate() {
        let copy = changed(folder.path(), manifest, |bytes| bytes[at] ^= bit);
        assert!(matches!(contents(copy.path()), Err(JournalError::Damaged(_))), "byte {at}");
        if index % 13 == 0 {
            assert_eq!(salvaged(copy.path()).1, [0, 1, 2], "byte {at}");
        }
    }
}

#[test]
fn an_unsynced_write_that_is_cut_short_is_dropped_whole() {
    let folder = filled_folder();
    let (_, mut batch) = open(folder.path(), 2000).unwrap();
    let log = &files(folder.path(), ".log").pop().unwrap();
    let synced = fs::metadata(log).unwrap().len() as usize;
    (3..1000).for_each(|offset| batch.put_message(QUEUE, LEVEL.at(offset), &message(offset)).unwrap());
    assert!(!batch.commit().unwrap());
    drop(batch);
    // Within a header, within a record, and between the parts of one that spans two blocks.
    for length in [synced + 3, synced + 50, 32 * 1024] {
        assert!(length < fs::metadata(log).unwrap().len() as usize);
        let copy = changed(folder.path(), log, |bytes| bytes.truncate(length));
        assert!(salvaged(copy.path()).0.is_whole());
        assert_eq!(contents(copy.path()).unwrap(), [0, 1, 2]);
    }
}

#[test]
fn damage_to_an_older_log_is_refused_too() {
    let folder = filled_folder();
    let (_, mut batch) = open(folder.path(), 2000).unwrap();
    batch.put_message(QUEUE, LEVEL.at(3), &message(3)).unwrap();
    // Filling another table begins a new log, while the message keeps the old one.
    for _ in 0..3 {
        batch.writes.put(Table::DueTimes, b"filler", |bytes| bytes.resize(bytes.len() + (5 << 20), 1));
        batch.require_sync();
        batch.commit().unwrap();
    }
    drop(batch);
    let logs = files(folder.path(), ".log");
    assert!(logs.len() > 1);
    let last_block = (fs::metadata(&logs[0]).unwrap().len() as usize - 1) & !0x7fff;
    type Damage<'a> = &'a dyn Fn(&mut Vec<u8>);
    let damages: [Damage<'_>; 3] =
        [&Vec::clear, &|bytes| bytes[6] ^= 4, &|bytes| bytes[last_block + 5] ^= 0x40];
    for damage in damages {
        assert!(matches!(
            contents(changed(folder.path(), &logs[0], damage).path()),
            Err(JournalError::Damaged(_))
        ));
    }
    let without_newest = changed(folder.path(), logs.last().unwrap(), Vec::clear);
    assert!(matches!(contents(without_newest.path()), Err(JournalError::Damaged(_))));
    assert_eq!(contents(folder.path()).unwrap(), [0, 1, 2, 3]);
}

#[test]
fn salvage_loses_only_the_damaged_block_of_a_table_file() {
    const COUNT: u64 = 10_000;
    let folder = filled_folder();
    let (_, mut batch) = open(folder.path(), 2000).unwrap();
    (3..COUNT).for_each(|offset| batch.put_message(QUEUE, LEVEL.at(offset), &message(offset)).unwrap());
    batch.commit().unwrap();
    drop(batch);
    drop(open(folder.path(), 3000).unwrap());
    let largest =
        files(folder.path(), ".sst").into_iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let copy = changed(folder.path(), &largest, |bytes| bytes[100_000] ^= 1);
    assert!(matches!(contents(copy.path()), Err(JournalError::Damaged(_))));

    let (report, offsets) = salvaged(copy.path());
    let found = offsets.len() as u64;
    assert_eq!(report.queues[&QUEUE].messages, SalvageCount { found, expected: Some(COUNT) });
    // A block has 32 KiB, and a message takes over 40 bytes of it.
    assert!((COUNT - 820..COUNT).contains(&found), "{found}");
    assert_eq!(offsets.windows(2).filter(|pair| pair[1] != pair[0] + 1).count(), 1);
    assert!(report.faults[0].contains(&*largest.file_name().unwrap().to_string_lossy()), "{report:?}");
}

#[test]
fn a_snapshot_opens_only_with_its_last_file() {
    let folder = filled_folder();
    let store = Arc::new(RocksStore::open(folder.path()).unwrap());
    let (copy, mut outcomes) = (tempfile::tempdir().unwrap(), Vec::new());
    fs::create_dir_all(copy.path().join("store/journal")).unwrap();
    for SnapshotFile { path, mut file } in store.snapshot().unwrap() {
        std::io::copy(&mut file, &mut fs::File::create(copy.path().join(path)).unwrap()).unwrap();
        outcomes.push(contents(copy.path()).ok());
    }
    assert_eq!(outcomes.pop().unwrap().unwrap(), [0, 1, 2]);
    assert!(outcomes.iter().all(Option::is_none));
    assert!(!folder.path().join("store/snapshot").exists());
}

#[test]
fn numbers_that_cannot_be_right_are_refused() {
    let last_queue = [&[catalog::COUNTS][..], &[0xff; 8]].concat();
    let (mut last_run, mut counts) = (Vec::new(), Vec::new());
    encode(&u64::MAX, &mut last_run);
    encode(&QueueCounts::default(), &mut counts);
    let rows = [(vec![catalog::RUN], last_run), (last_queue, counts)];
    let fresh = || recover(Arc::new(MemoryStore::default()), Timestamp::EPOCH).unwrap().1;
    for (key, value) in rows {
        let mut batch = fresh();
        batch.writes.put(Table::Catalog, &key, |bytes| bytes.extend(value));
        batch.commit().unwrap();
        assert!(matches!(recover(batch.store, Timestamp::EPOCH), Err(JournalError::Damaged(_))), "{key:?}");
    }
    let (mut batch, body) = (fresh(), message(0).body_id);
    batch.put_record(Table::Bodies, &keys::body_ref_count(body), &0_u64);
    assert!(matches!(batch.release_body(body), Err(JournalError::Damaged(_))));
}
