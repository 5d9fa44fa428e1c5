//! The stored form of scheduled jobs.

use belfry_message::{MessageId, Name, Timestamp};
use serde::{Deserialize, Serialize};

use super::codec::{self, stored_as};
use crate::model::{BulkCancel, Destinations, EncodedPlan, FiringRecord, JobRecord};

stored_as! {
    JobRecord => JobRecordV1,
    FiringRecord => FiringRecordV1,
    BulkCancel => BulkCancelV1,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JobRecord")]
struct JobRecordV1 {
    id: Name,
    #[serde(with = "codec")]
    message: MessageId,
    #[serde(with = "codec")]
    shared_body: Option<MessageId>,
    #[serde(with = "codec")]
    revision: MessageId,
    #[serde(with = "codec")]
    due: Timestamp,
    paused: bool,
    #[serde(with = "codec")]
    resumed_at: Timestamp,
    #[serde(with = "codec")]
    destinations: Destinations,
    time_to_live_millis: Option<u64>,
    annotates: bool,
    #[serde(with = "codec")]
    plan: EncodedPlan,
    #[serde(with = "codec")]
    recent: Vec<FiringRecord>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FiringRecord")]
struct FiringRecordV1 {
    #[serde(with = "codec")]
    at: Timestamp,
    #[serde(with = "codec")]
    due: Timestamp,
    queues: Vec<Name>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "BulkCancel")]
struct BulkCancelV1 {
    #[serde(with = "codec")]
    id: MessageId,
    #[serde(with = "codec")]
    from: Timestamp,
    #[serde(with = "codec")]
    to: Timestamp,
    only: Option<Vec<Name>>,
}
