//! From any message to the properties and body that an AMQP 0-9-1 consumer gets.

use std::borrow::Cow;

use belfry_codec::amqp091::{BasicProperties, SHORT_STRING_BYTES, put_entry};
use belfry_message::{Address, Dialect, Envelope, Message, Timestamp, Value};
use bytes::{Bytes, BytesMut};

use super::{DIRECT_REPLY_TO, GROUP_ID, GROUP_SEQUENCE, prefixed_address, stored};
use crate::jms::jms_id;
use crate::{Attempt, ReplyTo, View};

const DELIVERY_COUNT: &str = "x-delivery-count";

/// A message as a 0-9-1 consumer gets it.
#[derive(Debug)]
pub struct Rendered<'a> {
    /// The flags and the property list of the content header.
    pub properties: Cow<'a, [u8]>,
    pub body: Bytes,
}

impl<'a> Rendered<'a> {
    pub fn of(message: &'a Message, attempt: Attempt) -> Self {
        let content = &message.content;
        let failures = (attempt.redelivered || attempt.failures > 0).then_some(attempt.failures);
        if content.dialect != Dialect::Amqp091 {
            return converted(message, failures);
        }
        let properties = if message.overlay.is_empty() && failures.is_none() {
            Cow::Borrowed(&content.head[..])
        } else {
            Cow::Owned(properties_with_overlay(message, failures))
        };
        Self { properties, body: content.body.clone() }
    }
}

/// The routing key that a delivery shows.
pub fn routing_key(destination: &Address) -> Cow<'_, str> {
    match destination {
        Address::TemporaryQueue(name) => format!("{DIRECT_REPLY_TO}.{name}").into(),
        _ => Cow::Borrowed(destination.name()),
    }
}

/// The stored properties of an AMQP 0-9-1 message, with the overlay and the delivery count applied.
fn properties_with_overlay(message: &Message, failures: Option<u32>) -> Vec<u8> {
    let Message { envelope, overlay, .. } = message;
    let (mut properties, table) = stored(&message.content);

    let mut headers = BytesMut::new();
    for (name, field) in table.iter().flat_map(|table| table.iter()) {
        let replaced = str::from_utf8(name).is_ok_and(|name| {
            overlay.properties.covers(name) || (failures.is_some() && name == DELIVERY_COUNT)
        });
        if !replaced {
            field.put_entry(&mut headers, name);
        }
    }
    for (name, value) in overlay.properties.additions() {
        put_entry(&mut headers, name, value);
    }
    put_failures(&mut headers, failures);
    properties.headers = (table.is_some() || !headers.is_empty()).then_some(&headers);

    let id = overlay.renamed.then(|| message.id.to_string());
    properties.message_id = bytes(&id).or(properties.message_id);
    let expiration = time_to_live(envelope);
    if overlay.retimed {
        properties.expiration = bytes(&expiration);
        if expiration.is_some() {
            properties.timestamp = properties.timestamp.and(Some(seconds(envelope.enqueued_at)));
        }
    }
    encoded(&properties)
}

/// Converts a message that came by another protocol.
fn converted(message: &Message, failures: Option<u32>) -> Rendered<'static> {
    let envelope = &message.envelope;
    let view = View::of(message);

    let mut headers = BytesMut::new();
    // Annotations that only tell JMS how to read an AMQP 1.0 message mean nothing here.
    let annotations = view.annotations.iter().filter(|(name, _)| {
        name.starts_with("x-") && !name.starts_with("x-opt-jms-") && view.property(name).is_none()
    });
    for (name, value) in view.properties.iter().chain(annotations) {
        if failures.is_none() || name != DELIVERY_COUNT {
            put_entry(&mut headers, name, value);
        }
    }
    if let Some(group) = &view.group_id {
        put_entry(&mut headers, GROUP_ID, &group.as_str().into());
    }
    if let Some(sequence) = view.group_sequence {
        put_entry(&mut headers, GROUP_SEQUENCE, &Value::I32(sequence));
    }
    put_failures(&mut headers, failures);

    let (implied_type, body) = (view.body.implied_type(), view.body.to_bytes());

    // A value that is too long for its property goes into a header, because truncating would corrupt it.
    let mut short = |header: &str, value: Option<String>| match value {
        Some(text) if text.len() > SHORT_STRING_BYTES => {
            put_entry(&mut headers, header, &text.into());
            None
        }
        fitting => fitting,
    };
    let message_id = view.message_id.map_or_else(|| message.id.to_string(), |id| jms_id(&id, false));
    let message_id = short("x-message-id", Some(message_id));
    // A responder echoes these bytes, and a requester must find its own id in them.
    let binary_correlation_id = match &view.correlation_id {
        Some(Value::Binary(id)) if id.len() <= SHORT_STRING_BYTES => Some(&id[..]),
        _ => None,
    };
    let correlation_id = view.correlation_id.as_ref().filter(|_| binary_correlation_id.is_none());
    let correlation_id = short("x-correlation-id", correlation_id.map(|id| jms_id(id, false)));
    let reply_to = short("x-reply-to", view.reply_to.map(reply_key));
    let content_type = short("x-content-type", view.content_type.or(implied_type.map(String::from)));
    let content_encoding = short("x-content-encoding", view.content_encoding);
    let kind = short("x-type", view.subject);
    let user_id = short("x-user-id", view.user_id);
    let app_id = short("x-app-id", view.app_id);
    let expiration = time_to_live(envelope);

    let properties = BasicProperties {
        content_type: bytes(&content_type),
        content_encoding: bytes(&content_encoding),
        headers: (!headers.is_empty()).then_some(&headers),
        delivery_mode: Some(if envelope.persistent { 2 } else { 1 }),
        priority: envelope.priority,
        correlation_id: binary_correlation_id.or(bytes(&correlation_id)),
        reply_to: bytes(&reply_to),
        expiration: bytes(&expiration),
        message_id: bytes(&message_id),
        timestamp: view.created_at.map(seconds),
        kind: bytes(&kind),
        user_id: bytes(&user_id),
        app_id: bytes(&app_id),
        cluster_id: None,
    };
    Rendered { properties: encoded(&properties).into(), body }
}

/// The routing key with which a responder reaches `reply_to` through the default exchange.
fn reply_key(reply_to: ReplyTo) -> String {
    match reply_to {
        ReplyTo::Verbatim(name) => name,
        ReplyTo::Address(Address::Queue(name)) if prefixed_address(&name).is_none() => name.to_string(),
        ReplyTo::Address(queue @ Address::TemporaryQueue(_)) => routing_key(&queue).into(),
        ReplyTo::Address(other) => other.to_string(),
    }
}

fn put_failures(headers: &mut BytesMut, failures: Option<u32>) {
    if let Some(failures) = failures {
        put_entry(headers, DELIVERY_COUNT, &Value::U32(failures));
    }
}

fn time_to_live(envelope: &Envelope) -> Option<String> {
    envelope.expires_at.map(|deadline| deadline.since(envelope.enqueued_at).as_millis().to_string())
}

fn seconds(time: Timestamp) -> u64 {
    time.as_millis() / 1000
}

fn bytes(text: &Option<String>) -> Option<&[u8]> {
    text.as_deref().map(str::as_bytes)
}

fn encoded(properties: &BasicProperties<'_>) -> Vec<u8> {
    let mut out = BytesMut::new();
    properties.put(&mut out);
    out.into()
}
