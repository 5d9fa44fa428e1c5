//! From any message to a MESSAGE frame.

use belfry_codec::stomp::{HeadWriter, Headers};
use belfry_message::{Address, DEFAULT_PRIORITY, Dialect, Message, Timestamp, Value};
use bytes::Bytes;
use memchr::memrchr;

use super::{convert, could_pose_as_reserved, is_reserved};
use crate::{Attempt, View};

/// The connection that gets a MESSAGE. It has private names for its own temporary destinations.
pub trait Recipient {
    /// Whether [`Self::private_name`] can give anything. If not, stored headers are copied whole.
    fn has_private_names(&self) -> bool;

    /// The connection's name for a temporary destination that it owns, such as `/temp-queue/a`.
    fn private_name(&self, address: &Address) -> Option<&str>;
}

/// Writes the headers that describe a message, ends the head, and returns the body. The caller has begun the
/// frame with `subscription` and `ack`.
///
/// The `message-id` is the sender's id if there is one, and otherwise the broker's. `replace_id` is given the
/// sender's id, and may return another to show instead.
pub fn write_message(
    head: &mut HeadWriter<'_>,
    message: &Message,
    attempt: Attempt,
    recipient: &impl Recipient,
    replace_id: impl FnOnce(Option<&str>) -> Option<String>,
) -> Bytes {
    write_envelope(head, message, attempt, recipient);
    let (body, senders_id) = if message.content.dialect == Dialect::Stomp {
        write_stomp_content(head, message, recipient);
        (message.content.body.clone(), None)
    } else {
        convert::write(head, message, View::of(message), recipient)
    };
    let replacement = replace_id(senders_id.as_deref());
    if let (Some(_), Some(id)) = (&replacement, &senders_id) {
        head.field("amqp-message-id", &[id]);
    }
    match replacement.as_ref().or(senders_id.as_ref()) {
        Some(id) => head.field("message-id", &[id]),
        None => head.numbers("message-id", [("ID:", message.id.run), (":", message.id.sequence)]),
    };
    head.end_head();
    body
}

fn write_envelope(
    head: &mut HeadWriter<'_>,
    message: &Message,
    attempt: Attempt,
    recipient: &impl Recipient,
) {
    let envelope = &message.envelope;
    match (recipient.private_name(&envelope.destination), &envelope.destination) {
        (Some(name), _) => head.field("destination", &[name]),
        (None, Address::Queue(name)) => head.field("destination", &["/queue/", name]),
        (None, Address::Topic(name)) if !name.is_empty() => head.field("destination", &["/topic/", name]),
        (None, address) if address.name().is_empty() && !address.exchange_name().is_empty() => {
            head.field("destination", &["/exchange/", &Address::escape_exchange(address.exchange_name())])
        }
        (None, address) => head.field("destination", &[&address.to_string()]),
    };
    head.number("expires", envelope.expires_at.map_or(0, Timestamp::as_millis));
    head.number("priority", envelope.priority.unwrap_or(DEFAULT_PRIORITY).into());
    head.number("JMSXDeliveryCount", attempt.delivery_count().into());
    if envelope.persistent {
        head.lines(Headers::stored(b"persistent:true\n"));
    }
    if attempt.redelivered {
        head.lines(Headers::stored(b"redelivered:true\n"));
    }
}

fn write_stomp_content(head: &mut HeadWriter<'_>, message: &Message, recipient: &impl Recipient) {
    let (overlay, envelope) = (&message.overlay, &message.envelope);
    let (lines, timestamp) = split_timestamp(&message.content.head);
    if timestamp.is_empty() || (overlay.retimed && envelope.expires_at.is_some()) {
        head.number("timestamp", envelope.enqueued_at.as_millis());
    } else {
        head.lines(Headers::stored(timestamp));
    }
    if overlay.is_empty() && !recipient.has_private_names() {
        head.lines(Headers::stored(lines));
        return;
    }
    for header in Headers::stored(lines) {
        match header.escaped_name() {
            b"expiration" if envelope.expires_at.is_none() => {}
            b"amqp-message-id" if overlay.renamed => {}
            name if !is_reserved(name) && overlay.properties.covers(&header.name()) => {}
            b"reply-to" => {
                let given = header.value();
                let address = Address::parse_prefixed(&given).ok().flatten();
                let private_name = address.and_then(|address| recipient.private_name(&address));
                head.field("reply-to", &[private_name.unwrap_or(&given)]);
            }
            _ => {
                head.lines(Headers::stored(header.line()));
            }
        }
    }
    for (name, value) in overlay.properties.additions() {
        write_property(head, name, value);
    }
}

/// Splits off the `timestamp` line, which is the last of the stored lines if it is there.
fn split_timestamp(lines: &[u8]) -> (&[u8], &[u8]) {
    let last = memrchr(b'\n', &lines[..lines.len().saturating_sub(1)]).map_or(0, |end| end + 1);
    lines.split_at(if lines[last..].starts_with(b"timestamp:") { last } else { lines.len() })
}

/// Writes a property as a header, unless it is null or could pose as one of the broker's.
pub(super) fn write_property(head: &mut HeadWriter<'_>, name: &str, value: &Value) {
    let text = value.as_text().unwrap_or_default();
    if could_pose_as_reserved(name.as_bytes(), text.as_bytes()) {
        return;
    }
    match value {
        Value::Null => {}
        Value::Text(text) => {
            head.header(name, text);
        }
        _ => {
            head.header(name, &value.to_string());
        }
    }
}
