//! What has happened to a message in its queue: retries, holds and history.

use belfry_message::{Address, Edits, Fingerprint, Name, Timestamp};

use super::{Position, QueueId};

/// What has happened to a message. One that succeeds at once never has this record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeliveryState {
    pub status: Status,
    /// Earlier deliveries that a consumer may have seen.
    pub deliveries: u32,
    pub failures: u32,
    pub last_error: Option<String>,
    /// What consumers have added to its AMQP 1.0 message annotations.
    pub annotations: Edits,
    /// Set while it is a dead letter.
    pub origin: Option<Origin>,
    /// The latest events, oldest first.
    pub history: Vec<HistoryEntry>,
}

impl DeliveryState {
    const MAX_HISTORY: usize = 32;

    /// Keeps the first entry and the latest.
    pub fn note(&mut self, at: Timestamp, event: HistoryEvent, by: Option<Name>, detail: Option<String>) {
        if self.history.len() >= Self::MAX_HISTORY {
            self.history.remove(1);
        }
        self.history.push(HistoryEntry { at, event, by, detail });
    }

    /// What a message that came in at `enqueued_at` takes along to another queue: its history.
    pub fn carried_over(mut self, enqueued_at: Timestamp) -> Self {
        if self.history.first().is_none_or(|first| first.event != HistoryEvent::Enqueued) {
            self.history.insert(
                0,
                HistoryEntry { at: enqueued_at, event: HistoryEvent::Enqueued, by: None, detail: None },
            );
        }
        Self { history: self.history, last_error: self.last_error, ..Self::default() }
    }
}

/// A message that is not ready is *parked*: it keeps its place, and reads pass over it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Ready,
    Retrying {
        until: Timestamp,
        group: Option<Fingerprint>,
    },
    Held {
        group: Option<Fingerprint>,
    },
    /// Behind a parked message of its group.
    Blocked {
        group: Fingerprint,
    },
}

impl Status {
    pub fn group(self) -> Option<Fingerprint> {
        match self {
            Self::Ready => None,
            Self::Retrying { group, .. } | Self::Held { group } => group,
            Self::Blocked { group } => Some(group),
        }
    }
}

/// Where a dead letter goes back to.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub queue: QueueId,
    pub name: Name,
    /// If that queue is gone, another of its name will do.
    pub is_named: bool,
    pub destination: Address,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HistoryEntry {
    pub at: Timestamp,
    pub event: HistoryEvent,
    /// The consumer's connection, or the operator.
    pub by: Option<Name>,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HistoryEvent {
    /// Noted only when the message leaves its first queue, whose time it would otherwise lose.
    Enqueued,
    Failed,
    DeadLettered,
    Held,
    Retried,
    Edited,
    Moved,
    Acknowledged,
}

/// A message's place in its queue's index of retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RetryKey {
    pub due: Timestamp,
    pub position: Position,
}
