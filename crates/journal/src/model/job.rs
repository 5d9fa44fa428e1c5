//! Scheduled jobs, their order by due time, and their cancellation in bulk.

use std::ops::Range;

use belfry_message::{Address, MessageId, Name, Timestamp};

/// The part of a job that changes. Its message is written once, apart from it.
#[derive(Clone, Debug, PartialEq)]
pub struct JobRecord {
    pub id: Name,
    /// The key of its message.
    pub message: MessageId,
    pub shared_body: Option<MessageId>,
    /// An id drawn when the record was last written, to tell it from what a sweep cancelled.
    pub revision: MessageId,
    pub due: Timestamp,
    pub paused: bool,
    /// Occurrences due before this passed during a pause.
    pub resumed_at: Timestamp,
    pub destinations: Vec<Address>,
    pub time_to_live_millis: Option<u64>,
    /// Its copies gain annotations and keep their properties as they are.
    pub annotates: bool,
    /// The schedule and its progress, in the scheduler's own encoding.
    pub plan: Vec<u8>,
    /// Its last few firings, oldest first.
    pub recent: Vec<FiringRecord>,
}

impl JobRecord {
    pub fn key(&self) -> DueKey {
        DueKey { paused: self.paused, due: self.due, message: self.message }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FiringRecord {
    pub at: Timestamp,
    pub due: Timestamp,
    /// The first few that it reached.
    pub queues: Vec<Name>,
}

/// A job's place in the due-time index: running jobs first, and those due together as they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DueKey {
    pub paused: bool,
    pub due: Timestamp,
    pub message: MessageId,
}

impl DueKey {
    pub(crate) fn next(self) -> Self {
        Self {
            message: MessageId { sequence: self.message.sequence.saturating_add(1), ..self.message },
            ..self
        }
    }

    /// The keys of the running or the paused jobs due from `from` to `to`, both included.
    pub fn between(paused: bool, from: Timestamp, to: Timestamp) -> Range<Self> {
        let last = MessageId { run: u64::MAX, sequence: u64::MAX };
        Self { paused, due: from, message: MessageId::default() }..Self {
            paused,
            due: to.max(from),
            message: last,
        }
    }
}

/// The cancellation of every job in a window. It is one small write however many jobs there are;
/// they are deleted afterwards, a page at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct BulkCancel {
    /// Jobs written after this id was drawn are spared.
    pub id: MessageId,
    pub from: Timestamp,
    pub to: Timestamp,
    /// Jobs for destinations outside these patterns are spared too.
    pub only: Option<Vec<Name>>,
}
