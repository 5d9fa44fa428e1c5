//! The stamp that ends every write, and tells it from a message's body that imitates one.
//!
//! A recycled log still holds old bodies, and a client can fill those with intact records. So a stamp has a hash of
//! its write, under a random key that no client can read. The key is in the stamp too, so it cannot be lost apart
//! from the log. A reader takes it from a fragment that begins a block, since no body ever lies there.

use std::hash::Hasher;
use std::io;
use std::path::Path;

use belfry_store::LAST_SYNC_KEY;
use rocksdb::WriteBatch;
use siphasher::sip::SipHasher13;

use super::records::{self, BLOCK, Entry};

/// A write starts with the sequence number of its first change, and the count of its changes.
const WRITE_HEADER: usize = 12;

/// Each opening of the database has its own key, and its own logs.
#[derive(Clone, Copy)]
pub(crate) struct StampKey([u64; 2]);

/// The last change of every write, which is the value of [`LAST_SYNC_KEY`].
pub(crate) struct Stamp {
    key: StampKey,
    hash: u64,
    /// The latest write that had been synced by then. It shows damage to that one even if the marker is behind.
    pub(super) synced: u64,
    /// The write's own number, which is compared with the marker at the next opening.
    number: u64,
}

impl StampKey {
    pub(crate) fn random() -> io::Result<Self> {
        let half = || getrandom::u64().map_err(|error| io::Error::other(error.to_string()));
        Ok(Self([half()?, half()?]))
    }

    /// Ends `batch` with its stamp. RocksDB must give it the sequence number `number`.
    pub(crate) fn stamp(self, batch: &mut WriteBatch, number: u64, synced: u64) {
        let hash = self.hash(number, batch.len() as u32 + 1, synced, &batch.data()[WRITE_HEADER..]);
        let fields = [self.0[0], self.0[1], hash, synced, number];
        batch.put(LAST_SYNC_KEY, fields.map(u64::to_be_bytes).as_flattened());
    }

    /// The stamp of `write`, if that was made with this key.
    fn verify(self, write: &[u8]) -> Option<Stamp> {
        let (rest, stamp) = Stamp::split_from(write)?;
        let (number, rest) = rest.split_first_chunk()?;
        let (count, changes) = rest.split_first_chunk()?;
        let (number, count) = (u64::from_le_bytes(*number), u32::from_le_bytes(*count));
        let hash = self.hash(number, count, stamp.synced, changes);
        ((hash, number) == (stamp.hash, stamp.number)).then_some(stamp)
    }

    /// Only a write's first fragment can lie within an old body, so one block's worth of the changes is hashed.
    fn hash(self, number: u64, count: u32, synced: u64, changes: &[u8]) -> u64 {
        let mut hasher = SipHasher13::new_with_keys(self.0[0], self.0[1]);
        hasher
            .write([number, count.into(), synced, changes.len() as u64].map(u64::to_le_bytes).as_flattened());
        hasher.write(&changes[..changes.len().min(BLOCK)]);
        hasher.finish()
    }
}

impl Stamp {
    const BYTES: usize = 40;

    /// Also returns what precedes the stamp. In a write, a put is the tag 1, and a key and a value after their lengths.
    fn split_from(write: &[u8]) -> Option<(&[u8], Self)> {
        let (rest, value) = write.split_last_chunk::<{ Self::BYTES }>()?;
        let rest = rest.strip_suffix(&[Self::BYTES as u8])?.strip_suffix(LAST_SYNC_KEY)?;
        let rest = rest.strip_suffix(&[1, LAST_SYNC_KEY.len() as u8])?;
        let [first, second, hash, synced, number] =
            std::array::from_fn(|at| u64::from_be_bytes(value.as_chunks().0[at]));
        Some((rest, Self { key: StampKey([first, second]), hash, synced, number }))
    }
}

/// Reads a log of format 2. A record comes with its stamp only if Belfry wrote it.
pub(super) fn read_log(log: &Path, mut visit: impl FnMut(Entry<'_>, Option<Stamp>)) -> io::Result<()> {
    let mut key = None;
    records::read(log, |entry| {
        if let Entry::AlignedEnd(end) = entry {
            key = key.or_else(|| Some(Stamp::split_from(end)?.1.key));
        }
        let stamp = match entry {
            Entry::Record(record, _) => key.and_then(|key| key.verify(record)),
            _ => None,
        };
        visit(entry, stamp);
    })
}
