//! A queue's definition and its counters.

use belfry_message::{Address, Fingerprint, Name, Properties};

use super::{PriorityLevel, QueueId};

#[derive(Clone, Debug, PartialEq)]
pub struct QueueRecord {
    pub id: QueueId,
    pub name: Name,
    pub kind: QueueKind,
}

/// How a queue came to be, which decides its defaults.
#[derive(Clone, Debug, PartialEq)]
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

#[derive(Clone, Debug, PartialEq)]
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SubscriptionName {
    /// Without one, the name is global.
    pub client_id: Option<Name>,
    pub name: Name,
    pub durable: bool,
}

/// A queue's counters and heads, changed in the same batch as its messages.
#[derive(Clone, Debug, Default, PartialEq)]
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LevelRecord {
    pub level: PriorityLevel,
    /// No ready message lies below this position, so no read walks the deleted keys there.
    pub first_ready: u64,
    /// Messages below this position may have gone out.
    pub delivered_up_to: u64,
}
