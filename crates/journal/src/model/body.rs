//! Whether a message's body is stored with it or apart from it.

use belfry_message::{Message, MessageId};

/// A larger body is stored once, apart from the messages that refer to it. The limit is part of the format,
/// because a deletion works out from the length whether there is a body to release.
const MAX_INLINE_BODY: usize = 16 * 1024;

/// What must be known about a stored message to delete it without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BodyInfo {
    pub body_bytes: u64,
    /// The id of the body, if it is stored apart.
    pub shared_body: Option<MessageId>,
}

impl BodyInfo {
    pub fn of(message: &Message) -> Self {
        let length = message.content.body.len();
        Self { body_bytes: length as u64, shared_body: (length > MAX_INLINE_BODY).then_some(message.body_id) }
    }
}
