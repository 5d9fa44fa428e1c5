//! Tests of parsing, storing and delivering AMQP 0-9-1 messages.

use std::time::Duration;

use belfry_codec::amqp091::put_entry;
use belfry_message::{Draft, Envelope, Expiry, Fingerprint, Message, MessageId, Overlay, Properties};
use bytes::BytesMut;

use super::*;
use crate::Attempt;

fn head(properties: BasicProperties<'_>, headers: &[(&str, Value)]) -> BytesMut {
    let (mut head, mut table) = (BytesMut::new(), BytesMut::new());
    headers.iter().for_each(|(name, value)| put_entry(&mut table, name, value));
    let headers = properties.headers.or((!table.is_empty()).then_some(&table));
    BasicProperties { headers, ..properties }.put(&mut head);
    head
}

fn draft(head: &[u8]) -> Draft {
    ParsedHeader::read(head, 10).unwrap().into_draft("body".into())
}

fn message(head: &[u8]) -> Message {
    let id = MessageId { run: 1, sequence: 2 };
    let envelope = Envelope {
        destination: Address::Queue("q".into()),
        persistent: true,
        priority: None,
        enqueued_at: Timestamp::from_millis(50_000),
        expires_at: None,
        group: None,
        sender: None,
    };
    Message { id, body_id: id, envelope, content: draft(head).content, overlay: Overlay::default() }
}

fn headers(head: &[u8]) -> Properties {
    Table::parse(BasicProperties::parse(head).unwrap().headers.unwrap()).unwrap().to_properties()
}

fn named<const N: usize>(entries: [(&str, Value); N]) -> Properties {
    entries.map(|(name, value)| (name.to_owned(), value)).into()
}

#[test]
fn the_envelope_is_lifted_out_of_the_properties() {
    let properties = BasicProperties {
        delivery_mode: Some(2),
        priority: Some(7),
        expiration: Some(b"1500"),
        ..Default::default()
    };
    let draft = draft(&head(
        properties,
        &[("JMSXGroupID", "g".into()), ("x-delay", Value::I32(5)), ("a", Value::Null)],
    ));
    assert_eq!((draft.persistent, draft.priority), (true, Some(7)));
    assert_eq!(draft.expiry, Expiry::After(Duration::from_millis(1500)));
    assert_eq!(draft.group, Some(Fingerprint::of("g")));
    assert_eq!(draft.control_headers.iter().collect::<Vec<_>>(), [("x-delay", &Value::I32(5))]);
}

#[test]
fn bad_properties_are_refused_by_name() {
    let refusal = |head: BytesMut| ParsedHeader::read(&head, 2).unwrap_err().to_string();
    for expiration in ["", "-1", "1.5", "soon"] {
        let properties = BasicProperties { expiration: Some(expiration.as_bytes()), ..Default::default() };
        assert!(refusal(head(properties, &[])).starts_with("invalid expiration"), "{expiration:?}");
    }
    assert!(refusal(head(Default::default(), &[("CC", "a".into())])).starts_with("invalid header CC"));
    assert!(
        refusal(head(Default::default(), &["a", "b", "c"].map(|name| (name, Value::Null))))
            .contains("limit of 2")
    );
}

#[test]
fn untouched_content_goes_out_byte_for_byte() {
    let properties = BasicProperties {
        headers: Some(b"\x01\xffD\x02\0\0\0\x07"),
        correlation_id: Some(b"\xfe"),
        ..Default::default()
    };
    let head = head(properties, &[]);
    let message = message(&head);
    let output = Rendered::of(&message, Attempt::default());
    assert_eq!((&*output.properties, &*output.body), (&head[..], &b"body"[..]));
}

#[test]
fn blind_copies_route_but_are_not_stored() {
    let keys = |key: &str| Value::List(vec![key.into(), Value::I32(1)]);
    let head = head(Default::default(), &[("CC", keys("a")), ("BCC", keys("b"))]);
    assert_eq!(ParsedHeader::read(&head, 10).unwrap().more_keys(), ["a".into(), "b".into()]);
    assert_eq!(headers(&draft(&head).content.head), named([("CC", keys("a"))]));
}

#[test]
fn a_direct_reply_address_leads_to_its_temporary_queue() {
    let head =
        head(BasicProperties { reply_to: Some(DIRECT_REPLY_TO.as_bytes()), ..Default::default() }, &[]);
    let mut parsed = ParsedHeader::read(&head, 10).unwrap();
    assert!(parsed.wants_direct_reply());
    parsed.reply_directly_to("t1");
    let queue = Address::TemporaryQueue("t1".into());
    assert_eq!(routing_key(&queue), "amq.rabbitmq.reply-to.t1");
    assert_eq!(view(&parsed.into_draft(Bytes::new()).content).reply_to, Some(ReplyTo::Address(queue)));
}

#[test]
fn the_overlay_edits_headers_and_leaves_the_rest() {
    let properties =
        BasicProperties { message_id: Some(b"mine"), app_id: Some(b"app"), ..Default::default() };
    let given = [("kept", Value::I32(1)), ("hidden", Value::Null), ("x-delivery-count", Value::I32(9))];
    let mut message = message(&head(properties, &given));
    message.overlay.properties.hide("hidden");
    message.overlay.properties.set("added", "yes");
    message.overlay.renamed = true;
    let output = Rendered::of(&message, Attempt { redelivered: true, deliveries: 3, failures: 2 });
    let expected = [("kept", Value::I32(1)), ("added", "yes".into()), ("x-delivery-count", Value::I64(2))];
    assert_eq!(headers(&output.properties), named(expected));
    let properties = BasicProperties::parse(&output.properties).unwrap();
    assert_eq!((properties.message_id, properties.app_id), (Some(&b"ID:1:2"[..]), Some(&b"app"[..])));
}

#[test]
fn retiming_replaces_or_removes_the_expiration() {
    let given = BasicProperties { expiration: Some(b"10"), timestamp: Some(7), ..Default::default() };
    let mut message = message(&head(given, &[]));
    message.overlay.retimed = true;
    let expected = BasicProperties { expiration: None, ..given };
    assert_eq!(Rendered::of(&message, Attempt::default()).properties, &head(expected, &[])[..]);
    message.envelope.expires_at = Some(Timestamp::from_millis(53_000));
    let expected = BasicProperties { expiration: Some(b"3000"), timestamp: Some(50), ..given };
    assert_eq!(Rendered::of(&message, Attempt::default()).properties, &head(expected, &[])[..]);
}

#[test]
fn the_view_has_every_property_in_its_place() {
    let properties = BasicProperties {
        content_type: Some(b"text/plain"),
        correlation_id: Some(b"\xff"),
        reply_to: Some(b"replies"),
        message_id: Some(b"m"),
        timestamp: Some(3),
        kind: Some(b"order"),
        app_id: Some(b"shop"),
        ..Default::default()
    };
    let given = [("JMSXGroupID", "g".into()), ("JMSXGroupSeq", Value::I64(4)), ("n", Value::I32(1))];
    let expected = View {
        message_id: Some("m".into()),
        correlation_id: Some(Value::Binary(Bytes::from_static(b"\xff"))),
        reply_to: Some(ReplyTo::Verbatim("replies".into())),
        content_type: Some("text/plain".into()),
        subject: Some("order".into()),
        group_id: Some("g".into()),
        group_sequence: Some(4),
        app_id: Some("shop".into()),
        created_at: Some(Timestamp::from_millis(3000)),
        properties: named([("n", Value::I32(1))]),
        body: Body::Text("body".into()),
        ..View::default()
    };
    assert_eq!(View::of(&message(&head(properties, &given))), expected);
}

#[test]
fn a_reply_queue_whose_name_looks_like_an_address_stays_that_queue() {
    for name in ["/topic/a", "queue://a", "amq.rabbitmq.reply-to.a"] {
        let lines = format!("reply-to:/queue/{}\n", name.replace(':', r"\c"));
        let content = Content::new(belfry_message::Dialect::Stomp, lines.as_bytes(), Bytes::new());
        let request = Message { content, ..message(b"\0\0") };
        let delivered = message(&Rendered::of(&request, Attempt::default()).properties);
        assert_eq!(View::of(&delivered).reply_to, Some(ReplyTo::Address(Address::Queue(name.into()))));
    }
}
