//! From any message to a transfer's payload.

use belfry_codec::amqp10::{Compound, Encode, Encoded, Header, Item, Millis, Section, Symbol};
use belfry_message::{Dialect, Edits, Message, Timestamp, Value};
use bytes::{Bytes, BytesMut};

use super::convert::write_converted;
use super::parse::timestamp;
use super::stored::{Head, entries};
use super::value::{PropertyValue, TypedValue};
use crate::Attempt;

/// Writes the beginning of the payload to `out`, and returns the rest, so that no body is copied.
pub fn write_message(message: &Message, attempt: Attempt, now: Timestamp, out: &mut BytesMut) -> Bytes {
    let envelope = &message.envelope;
    let delivery_count = attempt.delivery_count() - 1;
    let header = Header {
        durable: envelope.persistent,
        priority: envelope.priority,
        // The time that is left. Zero would mean that the message never expires.
        ttl: envelope.expires_at.and_then(|deadline| deadline.since(now).as_millis().max(1).try_into().ok()),
        first_acquirer: false,
        delivery_count: (delivery_count > 0).then_some(delivery_count),
    };
    header.encode(out);

    if message.content.dialect != Dialect::Amqp10 {
        return write_converted(message, out);
    } else if message.overlay.is_empty() {
        out.extend_from_slice(&message.content.head);
    } else {
        write_edited_head(message, out);
    }
    message.content.body.clone()
}

/// Writes the head with the overlay applied. What the overlay does not touch is written as it came.
fn write_edited_head(message: &Message, out: &mut BytesMut) {
    let (head, overlay) = (Head::of(&message.content.head), &message.overlay);
    write_edited_map(Section::MessageAnnotations, head.annotations, &overlay.annotations, out);

    let mut fields = head.fields();
    // A time to live is in the header, so restarting it is no reason to change the bare message.
    let retimed = overlay.retimed
        && (timestamp(fields.absolute_expiry_time).is_some() || !overlay.properties.is_empty());
    if overlay.renamed || retimed {
        let id = Encoded::of(&message.id.to_string());
        if overlay.renamed {
            fields.message_id = Some(id.item());
        }
        if retimed {
            fields.absolute_expiry_time = message.envelope.expires_at.map(millis);
            if fields.absolute_expiry_time.is_some() {
                fields.creation_time = Some(millis(message.envelope.enqueued_at));
            }
        }
        fields.encode(out);
    } else if let Some(properties) = head.properties {
        properties.encode(out);
    }

    write_edited_map(Section::ApplicationProperties, head.application_properties, &overlay.properties, out);
    out.extend_from_slice(head.body_prefix);
}

fn write_edited_map(section: Section, original: Option<Item<'_>>, edits: &Edits, out: &mut BytesMut) {
    let is_covered = |key: &Item<'_>| {
        key.text_bytes().and_then(|name| str::from_utf8(name).ok()).is_some_and(|name| edits.covers(name))
    };
    if edits.additions().next().is_none() && !entries(original).any(|(key, _)| is_covered(&key)) {
        return original.iter().for_each(|original| original.encode(out));
    }
    section.begin(out);
    let mut map = Compound::map(out);
    entries(original).filter(|(key, _)| !is_covered(key)).for_each(|(key, value)| map.entry(&key, &value));
    edits.additions().for_each(|(name, value)| write_entry(section, name, value, &mut map));
    map.finish();
}

pub(super) fn write_entry(section: Section, name: &str, value: &Value, map: &mut Compound<'_>) {
    match section {
        Section::ApplicationProperties => map.entry(name, &PropertyValue(value)),
        _ => map.entry(&Symbol(name), &TypedValue(value)),
    }
}

pub(super) fn millis(time: Timestamp) -> Millis {
    Millis(time.as_millis().try_into().unwrap_or(i64::MAX))
}
