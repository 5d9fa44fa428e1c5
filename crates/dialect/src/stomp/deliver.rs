//! From any message to a MESSAGE frame.

use belfry_codec::stomp::{HeadWriter, Headers};
use belfry_message::{Address, DEFAULT_PRIORITY, Dialect, Message, Timestamp, Value};
use bytes::Bytes;
use memchr::memrchr;

use super::{foreign, is_reserved, would_mislead};
use crate::{Attempt, View};

/// What a MESSAGE says that depends on who gets it.
pub trait Recipient {
    /// Whether [`Self::own_name`] may give anything.
    fn has_own_names(&self) -> bool;

    /// The recipient's private spelling of a temporary destination that it owns.
    fn own_name(&self, address: &Address) -> Option<&str>;
}

/// Writes the headers that describe a message, and ends the head. The caller has begun the frame
/// with `subscription` and `ack`.
///
/// The `message-id` is the sender's id, which `replace_id` is given, or else the broker's. `replace_id`
/// may return another to show instead. The result is the body.
pub fn write_message(
    head: &mut HeadWriter<'_>,
    message: &Message,
    attempt: Attempt,
    recipient: &impl Recipient,
    replace_id: impl FnOnce(Option<&str>) -> Option<String>,
) -> Bytes {
    write_envelope(head, message, attempt, recipient);
    let (body, senders_id) = if message.content.dialect == Dialect::Stomp {
        write_own_content(head, message, recipient);
        (message.content.body.clone(), None)
    } else {
        foreign::write(head, message, View::of(message), recipient)
    };
    let replacement = replace_id(senders_id.as_deref());
    if let (Some(_), Some(id)) = (&replacement, &senders_id) {
        head.field("amqp-message-id", &[id]);
    }
    match replacement.as_ref().or(senders_id.as_ref()) {
        Some(id) => head.field("message-id", &[id]),
        None => {
            let (mut run, mut sequence) = (itoa::Buffer::new(), itoa::Buffer::new());
            head.field(
                "message-id",
                &["ID:", run.format(message.id.run), ":", sequence.format(message.id.sequence)],
            )
        }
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
    match (recipient.own_name(&envelope.destination), &envelope.destination) {
        (Some(name), _) => head.field("destination", &[name]),
        (None, Address::Queue(name)) => head.field("destination", &["/queue/", name]),
        (None, Address::Topic(name)) if !name.is_empty() => head.field("destination", &["/topic/", name]),
        (None, address) if address.name().is_empty() && !address.exchange_name().is_empty() => {
            head.field("destination", &["/exchange/", &address.exchange_name().replace('/', "%2F")])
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

fn write_own_content(head: &mut HeadWriter<'_>, message: &Message, recipient: &impl Recipient) {
    let (overlay, envelope) = (&message.overlay, &message.envelope);
    let (lines, timestamp) = split_timestamp(&message.content.head);
    if timestamp.is_empty() || (overlay.retimed && envelope.expires_at.is_some()) {
        head.number("timestamp", envelope.enqueued_at.as_millis());
    } else {
        head.lines(Headers::stored(timestamp));
    }
    if overlay.is_empty() && !recipient.has_own_names() {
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
                let own_name = address.and_then(|address| recipient.own_name(&address));
                head.field("reply-to", &[own_name.unwrap_or(&given)]);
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

/// Parts stored lines from the `timestamp` line that may end them.
fn split_timestamp(lines: &[u8]) -> (&[u8], &[u8]) {
    let last = memrchr(b'\n', &lines[..lines.len().saturating_sub(1)]).map_or(0, |end| end + 1);
    lines.split_at(if lines[last..].starts_with(b"timestamp:") { last } else { lines.len() })
}

/// Leaves out what STOMP cannot say, and what a client would take for the broker's word.
pub(super) fn write_property(head: &mut HeadWriter<'_>, name: &str, value: &Value) {
    let text = value.as_text().unwrap_or_default();
    if would_mislead(name.as_bytes(), text.as_bytes()) {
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
