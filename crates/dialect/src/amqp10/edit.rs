//! Editing stored AMQP 1.0 content.

use belfry_codec::amqp10::{Encode, MessageProperties, Section, write_binary_prefix, write_string_prefix};
use belfry_message::{Content, Dialect, Message, Value};
use bytes::BytesMut;

use super::JMS_MESSAGE_TYPE;
use super::convert::encode_id;
use super::stored::Head;
use super::value::TypedValue;
use crate::{Body, View};

/// The body stays in the kind of section that it came in. A footer is dropped, since it describes the old
/// body.
pub(crate) fn replace_body(message: &mut Message, body: Body) {
    if View::of(message).body == Body::Empty {
        // JMS would not look for a body in a message that is annotated as having none.
        message.overlay.annotations.hide(JMS_MESSAGE_TYPE);
    }
    let old = &message.content;
    let prefix = Head::of(&old.head).body_prefix;
    let (section, was_string) =
        Section::peek(if prefix.is_empty() { &old.body } else { prefix }).unwrap_or((Section::Value, true));
    let mut head = BytesMut::from(&old.head[..old.head.len() - prefix.len()]);
    let body = match body {
        Body::Text(text) if section != Section::Data => {
            Section::Value.begin(&mut head);
            write_string_prefix(text.len(), &mut head);
            text
        }
        Body::Text(bytes) | Body::Binary(bytes) => {
            if section == Section::Value && !was_string { section } else { Section::Data }.begin(&mut head);
            write_binary_prefix(bytes.len(), &mut head);
            bytes
        }
        Body::Structured(value) => {
            let mut encoded = BytesMut::new();
            let is_sequence = section == Section::Sequence && matches!(value, Value::List(_));
            if is_sequence { section } else { Section::Value }.begin(&mut encoded);
            TypedValue(&value).encode(&mut encoded);
            encoded.freeze()
        }
        Body::Empty => Default::default(),
    };
    message.content = Content::new(Dialect::Amqp10, &head, body);
}

pub(crate) fn head_with_correlation_id(old: &[u8], id: &Value) -> BytesMut {
    let (old, id, mut head) = (Head::of(old), encode_id(id), BytesMut::new());
    old.annotations.iter().for_each(|section| section.encode(&mut head));
    MessageProperties { correlation_id: Some(id.item()), ..old.fields() }.encode(&mut head);
    old.application_properties.iter().for_each(|section| section.encode(&mut head));
    head.extend_from_slice(old.body_prefix);
    head
}
