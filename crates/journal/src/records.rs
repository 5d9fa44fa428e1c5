//! What is stored about queues and routing. Fields and variants are stored by position, so any
//! change to them is a new format.

use belfry_message::{Address, Edits, Fingerprint, Name, Properties, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{PriorityLevel, QueueId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueRecord {
    pub id: QueueId,
    pub name: Name,
    pub kind: QueueKind,
}

/// How a queue came to be, which decides its defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum QueueKind {
    FirstUse,
    DeadLetters,
    /// Declared over AMQP 0-9-1.
    Declared {
        auto_delete: bool,
        arguments: Properties,
    },
    Subscription(SubscriptionRecord),
    Temporary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubscriptionRecord {
    /// A private, non-durable subscription has none.
    pub name: Option<SubscriptionName>,
    pub sources: Vec<Address>,
    pub selector: Option<String>,
    /// Messages from this sender are left out.
    pub skipped_sender: Option<Fingerprint>,
    pub shared: bool,
    /// The user who made it.
    pub owner: Option<Name>,
}

/// What a subscription is found by.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SubscriptionName {
    /// Without one, the name is global.
    pub client_id: Option<Name>,
    pub name: Name,
    pub durable: bool,
}

/// A queue's counters and heads, changed in the same batch as its messages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueCounts {
    pub next_offset: u64,
    pub messages: u64,
    pub body_bytes: u64,
    pub retrying: u64,
    pub held: u64,
    pub blocked: u64,
    pub levels: Vec<LevelRecord>,
    pub paused: bool,
    /// A dead letter has come in since the queue was last empty.
    pub has_had_dead_letter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LevelRecord {
    pub level: PriorityLevel,
    /// No ready message lies below this position, so no read walks the deleted keys there.
    pub first_ready: u64,
    /// Messages below this position may have gone out.
    pub delivered_up_to: u64,
}

/// What has happened to a message. One that succeeds at once never has this record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

/// Where a dead letter goes back to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub queue: QueueId,
    pub name: Name,
    /// If that queue is gone, another of its name will do.
    pub is_named: bool,
    pub destination: Address,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub at: Timestamp,
    pub event: HistoryEvent,
    /// The consumer's connection, or the operator.
    pub by: Option<Name>,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExchangeRecord {
    pub name: Name,
    pub kind: ExchangeKind,
    /// It holds a message with an `x-delay` header until that has passed.
    pub delayed: bool,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub alternate: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BindingRecord {
    pub exchange: Name,
    pub target: BindingTarget,
    pub key: Name,
    pub arguments: Properties,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BindingTarget {
    Queue(QueueId),
    Exchange(Name),
}

/// Counters for the whole store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) next_queue_id: u64,
    pub(crate) jobs: u64,
    /// No running job is due before this.
    pub(crate) earliest_due: Timestamp,
    /// No duplicate id or logged message is deleted before this.
    pub(crate) first_expiry: Option<Timestamp>,
}

pub(crate) fn encode(record: &impl Serialize, bytes: &mut Vec<u8>) {
    postcard::to_io(record, bytes).expect("records hold nothing that postcard cannot write");
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> crate::error::Result<T> {
    postcard::from_bytes(bytes).map_err(crate::error::unreadable_record)
}
