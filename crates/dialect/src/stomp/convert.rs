//! Converting a message that came by another protocol to the headers and body of a MESSAGE.

use belfry_codec::stomp::HeadWriter;
use belfry_message::{Message, Value};
use bytes::Bytes;
use memchr::memchr;
use rustc_hash::FxHashSet;

use super::write::{Recipient, write_property};
use crate::jms::jms_id;
use crate::json::to_json;
use crate::{Body, ReplyTo, View};

/// Returns the body, and the sender's id if it can serve as `message-id`.
pub(super) fn write(
    head: &mut HeadWriter<'_>,
    message: &Message,
    view: View,
    recipient: &impl Recipient,
) -> (Bytes, Option<String>) {
    head.number("timestamp", view.created_at.unwrap_or(message.envelope.enqueued_at).as_millis());
    if let Some(user) = &view.user_id {
        head.field("JMSXUserID", &[user]);
    }

    // Clients acknowledge by `message-id`, so it takes only an id that is meant to be unique.
    // Any other goes where RabbitMQ puts it.
    let (unique_id, other_id) = match &view.message_id {
        Some(Value::Text(id)) if id.starts_with("ID:") && id.bytes().all(|byte| byte.is_ascii_graphic()) => {
            (Some(id.clone()), None)
        }
        Some(id @ Value::Uuid(_)) => (Some(jms_id(id, true)), None),
        other => (None, other.as_ref().map(|id| jms_id(id, false))),
    };
    let reply_to = view.reply_to.map(|reply_to| match reply_to {
        ReplyTo::Address(address) => {
            recipient.private_name(&address).map_or_else(|| address.to_string(), Into::into)
        }
        ReplyTo::Verbatim(text) => text,
    });
    let content_type = match view.body {
        Body::Structured(_) => Some("application/json".to_owned()),
        _ => view.content_type,
    };
    let mut written = FxHashSet::default();
    for (name, value) in [
        ("amqp-message-id", other_id),
        ("correlation-id", view.correlation_id.map(|id| jms_id(&id, false))),
        ("reply-to", reply_to),
        ("content-type", content_type),
        ("content-encoding", view.content_encoding),
        ("type", view.subject),
        ("app-id", view.app_id),
        ("JMSXGroupID", view.group_id),
        ("JMSXGroupSeq", view.group_sequence.map(|number| number.to_string())),
    ] {
        if let Some(value) = value {
            head.field(name, &[&value]);
            written.insert(name);
        }
    }
    // The JMS mapping's own annotations say only what the frame already shows.
    let annotations = view.annotations.iter().filter(|(name, _)| !name.starts_with("x-opt-jms-"));
    for (name, value) in view.properties.iter().chain(annotations) {
        // A property must not set `reply-to`, because that would bypass the check of the sender's rights.
        if name.trim_ascii() != "reply-to" && written.insert(name) {
            write_property(head, name, value);
        }
    }
    (write_body_type(head, view.body), unique_id)
}

/// STOMP clients of JMS brokers tell bytes from text by the presence of `content-length`.
fn write_body_type(head: &mut HeadWriter<'_>, body: Body) -> Bytes {
    match body {
        Body::Empty => Bytes::new(),
        Body::Text(text) if memchr(0, &text).is_none() => text,
        Body::Text(text) => {
            head.field("amq-msg-type", &["text"]).number("content-length", text.len() as u64);
            text
        }
        Body::Binary(bytes) => {
            head.number("content-length", bytes.len() as u64);
            bytes
        }
        Body::Structured(value) => to_json(&value).into(),
    }
}
