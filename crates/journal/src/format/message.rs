//! The stored form of a message.

use std::borrow::Cow;

use belfry_message::{
    Address, Content, Dialect, Envelope, Fingerprint, Message, MessageId, Overlay, Timestamp,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::codec::{self, decode_prefix, encode, stored_as};
use crate::error::{JournalError, Result};
use crate::model::BodyInfo;

/// The start of a stored message. The content's head follows it, and then the body unless that is stored
/// apart.
#[derive(Serialize, Deserialize)]
struct MessageV1<'a> {
    #[serde(with = "codec")]
    id: MessageId,
    /// Absent where it equals `id`.
    #[serde(with = "codec")]
    body_id: Option<MessageId>,
    #[serde(with = "codec")]
    destination: Cow<'a, Address>,
    persistent: bool,
    priority: Option<u8>,
    #[serde(with = "codec")]
    enqueued_at: Timestamp,
    #[serde(with = "codec")]
    expires_at: Option<Timestamp>,
    #[serde(with = "codec")]
    group: Option<Fingerprint>,
    #[serde(with = "codec")]
    sender: Option<Fingerprint>,
    #[serde(with = "codec")]
    overlay: Option<Cow<'a, Overlay>>,
    #[serde(with = "codec")]
    dialect: Dialect,
    head_bytes: usize,
    body_is_shared: bool,
}

stored_as!(MessageV1<'de> => MessageV1);

pub(crate) fn encode_message(message: &Message, bytes: &mut Vec<u8>) {
    let Message { id, body_id, envelope, content, overlay } = message;
    let record = MessageV1 {
        id: *id,
        body_id: (body_id != id).then_some(*body_id),
        destination: Cow::Borrowed(&envelope.destination),
        persistent: envelope.persistent,
        priority: envelope.priority,
        enqueued_at: envelope.enqueued_at,
        expires_at: envelope.expires_at,
        group: envelope.group,
        sender: envelope.sender,
        overlay: (!overlay.is_empty()).then_some(Cow::Borrowed(overlay)),
        dialect: content.dialect,
        head_bytes: content.head.len(),
        body_is_shared: BodyInfo::of(message).shared_body.is_some(),
    };
    encode(&record, bytes);
    bytes.extend_from_slice(&content.head);
    if !record.body_is_shared {
        bytes.extend_from_slice(&content.body);
    }
}

/// `shared_body` loads a body that is stored apart. If it finds none, the result is `None`.
pub(crate) fn decode_message(
    bytes: &[u8],
    shared_body: impl FnOnce(MessageId) -> Result<Option<Bytes>>,
) -> Result<Option<Message>> {
    let (record, content) = decode_prefix::<MessageV1<'_>>(bytes)?;
    if content.len() < record.head_bytes {
        return Err(JournalError::Damaged(format!("message {} is cut short", record.id)));
    }
    let body_id = record.body_id.unwrap_or(record.id);
    let mut body = Bytes::copy_from_slice(content);
    let head = body.split_to(record.head_bytes);
    if record.body_is_shared {
        let Some(shared) = shared_body(body_id)? else { return Ok(None) };
        body = shared;
    }
    Ok(Some(Message {
        id: record.id,
        body_id,
        envelope: Envelope {
            destination: record.destination.into_owned(),
            persistent: record.persistent,
            priority: record.priority,
            enqueued_at: record.enqueued_at,
            expires_at: record.expires_at,
            group: record.group,
            sender: record.sender,
        },
        content: Content { dialect: record.dialect, head, body },
        overlay: record.overlay.map(Cow::into_owned).unwrap_or_default(),
    }))
}
