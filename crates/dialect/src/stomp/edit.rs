//! Editing stored STOMP content.

use belfry_codec::stomp::{Headers, write_stored_header};
use belfry_message::{Content, Dialect, Value};
use bytes::{Bytes, BytesMut};

use super::is_reserved;
use crate::jms_id;

pub(crate) fn replace_body(content: &mut Content, body: Bytes, is_text: bool) {
    let mut head = BytesMut::new();
    let has_nul = body.contains(&0);
    if is_text && has_nul {
        write_stored_header("amq-msg-type", "text", &mut head);
    }
    if !is_text || has_nul {
        write_stored_header("content-length", &body.len().to_string(), &mut head);
    }
    for header in Headers::stored(&content.head) {
        if !matches!(header.escaped_name(), b"content-length" | b"amq-msg-type") {
            head.extend_from_slice(header.line());
        }
    }
    *content = Content::new(Dialect::Stomp, &head, body);
}

pub(crate) fn head_with_correlation_id(old: &[u8], id: &Value) -> BytesMut {
    let mut head = BytesMut::new();
    write_stored_header("correlation-id", &jms_id(id, false), &mut head);
    for header in Headers::stored(old).into_iter().filter(|header| header.escaped_name() != b"correlation-id")
    {
        head.extend_from_slice(header.line());
    }
    head
}

/// Whether a consumer would take a property of this name for one of the message's own headers.
pub(crate) fn is_header(name: &str) -> bool {
    is_reserved(name.as_bytes())
        || matches!(
            name,
            "amqp-message-id"
                | "app-id"
                | "content-encoding"
                | "content-type"
                | "correlation-id"
                | "expiration"
                | "reply-to"
                | "type"
                | "JMSXGroupID"
                | "JMSXGroupSeq"
        )
}
