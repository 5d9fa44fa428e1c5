//! The stored form of a message's delivery state.

use belfry_message::{Address, Edits, Fingerprint, Name, Timestamp};
use serde::{Deserialize, Serialize};

use super::codec::{self, stored_as};
use crate::model::{DeliveryState, HistoryEntry, HistoryEvent, Origin, Position, QueueId, Status};

stored_as! {
    Position => PositionV1,
    DeliveryState => DeliveryStateV1,
    Status => StatusV1,
    Origin => OriginV1,
    HistoryEntry => HistoryEntryV1,
    HistoryEvent => HistoryEventV1,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Position")]
struct PositionV1(u64);

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeliveryState")]
struct DeliveryStateV1 {
    #[serde(with = "codec")]
    status: Status,
    deliveries: u32,
    failures: u32,
    last_error: Option<String>,
    #[serde(with = "codec")]
    annotations: Edits,
    #[serde(with = "codec")]
    origin: Option<Origin>,
    #[serde(with = "codec")]
    history: Vec<HistoryEntry>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Status")]
enum StatusV1 {
    Ready,
    Retrying {
        #[serde(with = "codec")]
        until: Timestamp,
        #[serde(with = "codec")]
        group: Option<Fingerprint>,
    },
    Held {
        #[serde(with = "codec")]
        group: Option<Fingerprint>,
    },
    Blocked {
        #[serde(with = "codec")]
        group: Fingerprint,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Origin")]
struct OriginV1 {
    #[serde(with = "codec")]
    queue: QueueId,
    name: Name,
    is_named: bool,
    #[serde(with = "codec")]
    destination: Address,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "HistoryEntry")]
struct HistoryEntryV1 {
    #[serde(with = "codec")]
    at: Timestamp,
    #[serde(with = "codec")]
    event: HistoryEvent,
    by: Option<Name>,
    detail: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "HistoryEvent")]
enum HistoryEventV1 {
    Enqueued,
    Failed,
    DeadLettered,
    Held,
    Retried,
    Edited,
    Moved,
    Acknowledged,
}

/// The value of an entry in the retry index or the group index, which lead to parked messages.
#[derive(Serialize, Deserialize)]
pub(crate) struct ParkedEntry {
    #[serde(with = "codec")]
    pub(crate) position: Position,
    /// The message waits behind another of its group.
    pub(crate) is_blocked: bool,
}

stored_as!(ParkedEntry => ParkedEntry);
