use std::borrow::Cow;

use belfry_message::{
    Address, Content, Dialect, Envelope, Fingerprint, Message, MessageId, Overlay, Timestamp,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::JournalError;
use crate::error::Result;
use crate::records::encode;

/// A larger body is stored once, and messages refer to it. This is part of the format: a
/// deletion works out from the length whether there is a body to release.
const MAX_INLINE_BODY: usize = 16 * 1024;

/// What must be known about a stored message to delete it without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BodyInfo {
    pub body_bytes: u64,
    pub shared_body: Option<MessageId>,
}

impl BodyInfo {
    pub fn of(message: &Message) -> Self {
        let length = message.content.body.len();
        Self { body_bytes: length as u64, shared_body: (length > MAX_INLINE_BODY).then_some(message.body_id) }
    }
}

/// The start of a stored message. Its head follows, and then its body unless that is shared.
#[derive(Serialize, Deserialize)]
struct MessageRecord<'a> {
    id: MessageId,
    /// Absent where it equals `id`.
    body_id: Option<MessageId>,
    destination: Cow<'a, Address>,
    persistent: bool,
    priority: Option<u8>,
    enqueued_at: Timestamp,
    expires_at: Option<Timestamp>,
    group: Option<Fingerprint>,
    sender: Option<Fingerprint>,
    overlay: Option<Cow<'a, Overlay>>,
    dialect: Dialect,
    head_bytes: usize,
    body_is_shared: bool,
}

pub(crate) fn encode_message(message: &Message, bytes: &mut Vec<u8>) {
    let Message { id, body_id, envelope, content, overlay } = message;
    let record = MessageRecord {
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

/// Gives `None` if the message refers to a body that `shared_body` does not find.
pub(crate) fn decode_message(
    bytes: &[u8],
    shared_body: impl FnOnce(MessageId) -> Result<Option<Bytes>>,
) -> Result<Option<Message>> {
    let (record, content) =
        postcard::take_from_bytes::<MessageRecord<'_>>(bytes).map_err(crate::error::unreadable_record)?;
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
