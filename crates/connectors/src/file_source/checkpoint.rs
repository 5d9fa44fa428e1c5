//! How far a file has been loaded.

use belfry_message::Fingerprint;
use serde::{Deserialize, Serialize};

use super::folder::{FileStamp, ListedFile};

/// How far the current file has been loaded. It is committed with the messages, as JSON, so the field
/// names must stay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub(super) name: String,
    pub(super) stamp: FileStamp,
    pub(super) sent: Progress,
    /// All that remains is to move the file.
    pub(super) is_at_end: bool,
}

/// The count and hash of the records read so far. A file resumes only if it still begins with them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) records: u64,
    digest: u64,
}

impl Progress {
    /// The progress after one more record.
    pub(super) fn after(self, body: &[u8]) -> Self {
        let both = [self.digest, Fingerprint::of(body).0].map(u64::to_le_bytes);
        Self { records: self.records + 1, digest: Fingerprint::of(both.as_flattened()).0 }
    }
}

impl Checkpoint {
    /// Whether the checkpoint belongs to this file.
    pub(super) fn belongs_to(&self, file: &ListedFile) -> bool {
        let (then, now) = (self.stamp, file.stamp);
        let is_unwritten = (then.size, then.modified) == (now.size, now.modified);
        // An inode is used again once its file is deleted.
        let is_same_file = (then.inode, then.created) == (now.inode, now.created)
            && (now.created.is_some() || is_unwritten || (now.size > then.size && self.name == file.name()));
        // A folder restored from a backup has new inodes. A copy of a finished file is a new delivery.
        is_same_file || (is_unwritten && !self.is_at_end && self.name == file.name())
    }
}
