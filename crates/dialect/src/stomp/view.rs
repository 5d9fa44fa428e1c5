//! From stored content to the neutral view.

use belfry_codec::stomp::Headers;
use belfry_message::{Address, Content, Timestamp, Value};

use crate::jms::typed_id;
use crate::{Body, ReplyTo, View};

pub(crate) fn view(content: &Content) -> View {
    let mut view = View::default();
    let (mut has_length, mut marked_as_text) = (false, false);
    for header in Headers::stored(&content.head) {
        let text = || header.value().into_owned();
        match header.escaped_name() {
            b"content-length" => has_length = true,
            b"amq-msg-type" => marked_as_text = true,
            // The envelope has the resulting expiry time.
            b"expiration" => {}
            b"amqp-message-id" => view.message_id = Some(typed_id(text())),
            b"correlation-id" => view.correlation_id = Some(typed_id(text())),
            b"reply-to" => view.reply_to = Some(reply_to(text())),
            b"content-type" => view.content_type = Some(text()),
            b"content-encoding" => view.content_encoding = Some(text()),
            b"type" => view.subject = Some(text()),
            b"app-id" => view.app_id = Some(text()),
            b"JMSXGroupID" => view.group_id = Some(text()),
            b"JMSXGroupSeq" => view.group_sequence = header.value().trim_ascii().parse().ok(),
            b"timestamp" => view.created_at = header.value().parse().ok().map(Timestamp::from_millis),
            _ => view.properties.push((header.name().into_owned(), Value::Text(text()))),
        }
    }
    let body = content.body.clone();
    let is_text = (marked_as_text || !has_length) && str::from_utf8(&body).is_ok();
    view.body = if is_text { Body::Text(body) } else { Body::Binary(body) };
    view
}

pub(crate) fn may_name_sender(content: &Content) -> bool {
    Headers::stored(&content.head).any(|header| header.escaped_name() == b"reply-to")
}

fn reply_to(text: String) -> ReplyTo {
    match Address::parse_prefixed(&text) {
        Ok(Some(address)) => ReplyTo::Address(address),
        _ => ReplyTo::Verbatim(text),
    }
}
