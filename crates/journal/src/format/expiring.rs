//! The stored form of duplicate ids, and of the index that deletes them and logged messages on time.

use belfry_message::{Fingerprint, MessageId, Name, Timestamp};
use serde::{Deserialize, Serialize};

use super::codec::{self, stored_as};
use super::{decode, keys};
use crate::error::Result;
use crate::model::{Position, QueueId, SeenId};

stored_as! {
    SeenId => SeenIdV1,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SeenId")]
struct SeenIdV1 {
    #[serde(with = "codec")]
    until: Timestamp,
    #[serde(with = "codec")]
    body: Fingerprint,
    job: Option<Name>,
}

stored_as!(Expiring<'de> => Expiring);

/// What an entry of the index deletes. It is stored in the entry's key, after the time.
#[derive(Serialize, Deserialize)]
pub(crate) enum Expiring<'a> {
    SeenId(&'a [u8]),
    Logged {
        #[serde(with = "codec")]
        log: QueueId,
        #[serde(with = "codec")]
        position: Position,
        #[serde(with = "codec")]
        shared_body: Option<MessageId>,
    },
}

impl<'a> Expiring<'a> {
    pub(crate) fn parse(key: &'a [u8]) -> Result<(Timestamp, Self)> {
        let (time, what) = key.split_at(key.len().min(keys::expiry(Timestamp::EPOCH).len()));
        let [until] = keys::trailing_numbers(time)?.map(Timestamp::from_millis);
        Ok((until, decode(what)?))
    }
}
