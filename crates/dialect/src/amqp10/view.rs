//! From stored content to the neutral view.

use belfry_codec::amqp10::{Datum, Decode, Item, MessageProperties, Section};
use belfry_message::{Content, Properties, Value};
use bytes::Bytes;

use super::address::parse_prefixed;
use super::parse::timestamp;
use super::stored::{Head, entries};
use super::value::ValueConverter;
use super::{JMS_DESTINATION, JMS_MESSAGE_TYPE, JMS_REPLY_TO, NodeKind, jms_type, parse_address};
use crate::view::media_type;
use crate::{Body, ReplyTo, View};

/// The content type of a body that no other protocol can hold, and which is passed on encoded.
const ENCODED_BODY: &str = "message/vnd.amqp.sections";

pub(crate) fn view(content: &Content) -> View {
    let head = Head::of(&content.head);
    let fields = head.fields();
    let mut converter = ValueConverter::for_bytes(content.head.len());
    let mut convert =
        |section| entries(section).filter_map(|entry| converter.entry(entry)).collect::<Properties>();
    let properties = convert(head.application_properties);
    let mut annotations = convert(head.annotations);
    let mut take = |wanted: &str| {
        let index = annotations.iter().position(|(name, _)| name == wanted)?;
        annotations.remove(index).1.as_integer()
    };
    let (message_type, reply_kind, _) = (take(JMS_MESSAGE_TYPE), take(JMS_REPLY_TO), take(JMS_DESTINATION));

    let mut content_type = fields.content_type.map(|symbol| symbol.0).filter(|text| !text.is_empty());
    let data_is_text = match message_type {
        Some(number) => number == jms_type::TEXT.into(),
        None => content_type.is_some_and(is_textual),
    };
    let body = match Section::peek(head.body_prefix) {
        Ok((_, true)) => Body::Text(content.body.clone()),
        Ok((section, false)) => data(content.body.clone(), data_is_text && section == Section::Data),
        Err(_) => encoded_body(&content.body, data_is_text).unwrap_or_else(|| {
            content_type = Some(ENCODED_BODY);
            Body::Binary(content.body.clone())
        }),
    };

    let id = |id: Option<Item<'_>>| ValueConverter::new(1).value(id?);
    View {
        message_id: id(fields.message_id),
        correlation_id: id(fields.correlation_id),
        reply_to: fields.reply_to.map(|text| reply_to(text, reply_kind.and_then(NodeKind::of_annotation))),
        content_type: content_type.map(str::to_owned),
        content_encoding: fields.content_encoding.map(|symbol| symbol.0.to_owned()),
        subject: fields.subject.map(str::to_owned),
        group_id: fields.group_id.map(str::to_owned),
        // Proton writes a sequence of zero into messages that have no group.
        group_sequence: fields
            .group_sequence
            .filter(|&sequence| sequence != 0 || fields.group_id.is_some())
            .map(u32::cast_signed),
        user_id: fields
            .user_id
            .filter(|id| !id.0.is_empty())
            .map(|id| String::from_utf8_lossy(id.0).into_owned()),
        app_id: None,
        created_at: timestamp(fields.creation_time),
        properties,
        annotations,
        body,
    }
}

pub(crate) fn may_name_sender(content: &Content) -> bool {
    Head::of(&content.head).properties.is_some_and(|properties| {
        MessageProperties::decode(properties).is_ok_and(|fields| {
            fields.reply_to.is_some() || fields.user_id.is_some_and(|id| !id.0.is_empty())
        })
    })
}

fn reply_to(text: &str, kind: Option<NodeKind>) -> ReplyTo {
    let address = match kind {
        Some(kind) => parse_address(text, kind).ok(),
        None => parse_prefixed(text).ok().flatten(),
    };
    address.map_or_else(|| ReplyTo::Verbatim(text.to_owned()), ReplyTo::Address)
}

/// The content types for which JMS takes a data section to be text.
fn is_textual(content_type: &str) -> bool {
    match media_type(content_type).split_once('/') {
        Some(("text", _)) => true,
        Some(("application", subtype)) => {
            matches!(
                subtype.rsplit('+').next(),
                Some("json" | "xml" | "xml-dtd" | "javascript" | "ecmascript")
            )
        }
        _ => false,
    }
}

fn data(bytes: Bytes, is_text: bool) -> Body {
    if is_text && str::from_utf8(&bytes).is_ok() { Body::Text(bytes) } else { Body::Binary(bytes) }
}

/// `None` if the body holds too many values to convert.
fn encoded_body(encoded: &Bytes, data_is_text: bool) -> Option<Body> {
    let mut converter = ValueConverter::for_body();
    let (mut joined, mut sequence) = (None::<Vec<u8>>, None::<Vec<Value>>);
    let mut rest = &encoded[..];
    while let Ok((item, after)) = Item::read(rest) {
        rest = after;
        match (Section::of(&item).ok()?, item.datum().ok()?) {
            (Section::Footer, _) | (_, Datum::Null) => {}
            (Section::Data, Datum::Binary(bytes)) => joined.get_or_insert_default().extend_from_slice(bytes),
            (Section::Sequence, Datum::List(items)) => {
                sequence.get_or_insert_default().extend(converter.list(items)?)
            }
            (_, Datum::Binary(bytes)) => return Some(Body::Binary(encoded.slice_ref(bytes))),
            (_, Datum::String(text) | Datum::Symbol(text)) => {
                return Some(Body::Text(encoded.slice_ref(text.as_bytes())));
            }
            _ => return converter.value(item).map(Body::Structured),
        }
    }
    Some(match (joined, sequence) {
        (Some(bytes), _) => data(bytes.into(), data_is_text),
        (_, Some(items)) => Body::Structured(Value::List(items)),
        _ => Body::Empty,
    })
}
