//! Message ids, and hashes that stand in for longer names.

use std::fmt;

/// The broker's id for a message. Ids grow with time and are never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    /// Grows each time the store is opened.
    pub run: u64,
    pub sequence: u64,
}

impl fmt::Display for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ID:{}:{}", self.run, self.sequence)
    }
}

/// A 64-bit hash, stable across versions, of bytes that are only ever compared, such as a group's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(bytes.as_ref()))
    }
}
