//! How far a file has been loaded.

use belfry_message::Fingerprint;
use serde::{Deserialize, Serialize};

use super::folder::{Found, Stamp};

/// Committed with the messages. Stored as JSON, so these names must stay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) name: String,
    pub(super) stamp: Stamp,
    pub(super) sent: Progress,
    /// All that remains is to move the file.
    pub(super) is_at_end: bool,
}

/// A file's first records. It resumes only if it still begins with these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) records: u64,
    digest: u64,
}

impl Progress {
    pub(super) fn after(self, body: &[u8]) -> Self {
        let both = [self.digest, Fingerprint::of(body).0].map(u64::to_le_bytes);
        Self { records: self.records + 1, digest: Fingerprint::of(both.as_flattened()).0 }
    }
}

impl Position {
    pub(super) fn is_in(&self, file: &Found) -> bool {
        let (then, now) = (self.stamp, file.stamp);
        let is_unwritten = (then.size, then.modified) == (now.size, now.modified);
        // An inode is used again once its file is deleted.
        let is_same_file = (then.inode, then.created) == (now.inode, now.created)
            && (now.created.is_some() || is_unwritten || (now.size > then.size && self.name == file.name()));
        // A restored folder has new inodes. After the end, though, a copy is a second delivery.
        is_same_file || (is_unwritten && !self.is_at_end && self.name == file.name())
    }
}
