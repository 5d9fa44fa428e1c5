//! Atomic batches of typed changes, group commit, paged reads, recovery and the format version.
//!
//! Everything reaches the disk by one road: [`Journal::submit`] queues a piece of [`WriteRequest`], and
//! the [`Writer`] prepares all that is waiting, in order, into one [`Batch`].

mod batch;
mod bodies;
mod change;
mod copy;
mod error;
mod expiring;
mod expiry_index;
mod jobs;
mod keys;
mod mailbox;
mod message_record;
mod pipeline;
mod position;
mod read_ahead;
mod reader;
mod records;
mod recovery;
mod salvage;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub use belfry_store::{MemoryStore, SnapshotFile, Store, Table, Visitor, Write, Writes};
pub use change::Change;
pub use copy::{Copied, CopyProgress, copy};
pub use error::JournalError;
pub use expiring::{LogEntry, SeenId};
pub use expiry_index::{ExpiryKey, ExpiryPage};
pub use jobs::{BulkCancel, DueKey, FiringRecord, JobPage, JobRecord, StoredJob};
pub use message_record::BodyInfo;
pub use pipeline::{Journal, PendingRead, ReadResult, WriteRequest, Writer};
pub use position::{Position, PriorityLevel, QueueId};
pub use read_ahead::ReadAhead;
pub use reader::{Page, PageLimit, Reader, RetryKey, StoredMessage};
pub use records::{
    BindingRecord, BindingTarget, DeliveryState, ExchangeKind, ExchangeRecord, HistoryEntry, HistoryEvent,
    LevelRecord, Origin, QueueCounts, QueueKind, QueueRecord, Status, SubscriptionName, SubscriptionRecord,
};
pub use recovery::{GroupBlock, Recovered, RecoveredQueue, recover};
pub use salvage::{SalvageCount, Salvaged, SalvagedQueue, salvage};
