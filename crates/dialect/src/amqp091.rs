//! AMQP 0-9-1 content.
//!
//! # Stored layout
//!
//! `Content.head` is the payload of the content header frame from its property flags on: two bytes
//! of flags, then each property that is present, as class `basic` encodes it. `Content.body` is the
//! body frames' payloads, joined. The head differs from what the client sent in three ways only:
//!
//! - the header `BCC` is gone;
//! - the field types `L` and `U` have become `l` and `s`;
//! - a `reply-to` of `amq.rabbitmq.reply-to` has a dot and a temporary queue's name appended.

mod parse;
#[cfg(test)]
mod tests;
mod write;

use belfry_codec::amqp091::{BasicProperties, Table};
use belfry_message::{Address, Content, Timestamp, Value};
use bytes::{Bytes, BytesMut};

pub use parse::{ParsedHeader, Refusal};
pub use write::{Rendered, routing_key};

use crate::jms::typed_id;
use crate::{Body, ReplyTo, View, jms_id};

/// The name that a client consumes from, and gives as `reply-to`, to get replies without a queue.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

const GROUP_ID: &str = "JMSXGroupID";
const GROUP_SEQUENCE: &str = "JMSXGroupSeq";

/// Reads a `reply-to`, or a routing key on the default exchange, as an address. `None` is a plain name.
pub fn prefixed_address(text: &str) -> Option<Address> {
    match text.strip_prefix(DIRECT_REPLY_TO).and_then(|rest| rest.strip_prefix('.')) {
        Some(name) => Some(Address::TemporaryQueue(name.into())),
        None => Address::parse_prefixed(text).ok()?,
    }
}

pub(crate) fn view(content: &Content) -> View {
    let (properties, headers) = stored(content);
    let mut view = View {
        message_id: properties.message_id.map(id),
        correlation_id: properties.correlation_id.map(id).map(|id| match id {
            Value::Text(text) => typed_id(text),
            binary => binary,
        }),
        reply_to: text(properties.reply_to)
            .filter(|name| !name.is_empty())
            .map(|name| prefixed_address(&name).map_or(ReplyTo::Verbatim(name), ReplyTo::Address)),
        content_type: text(properties.content_type),
        content_encoding: text(properties.content_encoding),
        subject: text(properties.kind),
        user_id: text(properties.user_id),
        app_id: text(properties.app_id),
        created_at: properties.timestamp.map(|seconds| Timestamp::from_millis(seconds.saturating_mul(1000))),
        body: body(&properties, &content.body),
        ..View::default()
    };
    for (name, value) in headers.map(Table::to_properties).unwrap_or_default() {
        match (name.as_str(), value.as_integer().and_then(|number| i32::try_from(number).ok())) {
            (GROUP_ID, _) => view.group_id = group_name(&value),
            (GROUP_SEQUENCE, Some(sequence)) => view.group_sequence = Some(sequence),
            _ => view.properties.push((name, value)),
        }
    }
    view
}

pub(crate) fn may_name_sender(content: &Content) -> bool {
    const REPLY_TO_OR_USER_ID: u16 = 1 << 9 | 1 << 4;
    content.head.first_chunk().is_none_or(|flags| u16::from_be_bytes(*flags) & REPLY_TO_OR_USER_ID != 0)
}

pub(crate) fn head_with_correlation_id(content: &Content, id: &Value) -> BytesMut {
    let id = match id {
        Value::Binary(bytes) => bytes.clone(),
        other => Bytes::from(jms_id(other, false)),
    };
    let mut head = BytesMut::new();
    BasicProperties { correlation_id: Some(&id), ..stored(content).0 }.put(&mut head);
    head
}

/// The properties and the header table of stored content.
fn stored(content: &Content) -> (BasicProperties<'_>, Option<Table<'_>>) {
    const CHECKED: &str = "a head is checked before it is stored";
    let properties = BasicProperties::parse(&content.head).expect(CHECKED);
    (properties, properties.headers.map(|headers| Table::parse(headers).expect(CHECKED)))
}

fn group_name(value: &Value) -> Option<String> {
    Some(value.to_string()).filter(|name| !name.is_empty())
}

fn text(property: Option<&[u8]>) -> Option<String> {
    property.map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

fn id(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| Value::Binary(Bytes::copy_from_slice(bytes)), Value::from)
}

/// A body is bytes unless its content type is `text/*` and it is valid UTF-8.
fn body(properties: &BasicProperties<'_>, body: &Bytes) -> Body {
    let called_text = properties.content_type.is_some_and(|name| name.starts_with(b"text/"));
    if called_text && str::from_utf8(body).is_ok() {
        Body::Text(body.clone())
    } else {
        Body::Binary(body.clone())
    }
}
