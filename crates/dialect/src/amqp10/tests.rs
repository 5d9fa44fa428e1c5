//! Tests of parsing, storing and delivering AMQP 1.0 messages.

use std::time::Duration;

use belfry_codec::amqp10::{
    Compound, Decode, Encode, Header, Item, MessageProperties, Millis, Section, Symbol,
};
use belfry_message::{
    Address, Content, Dialect, Draft, Envelope, Expiry, Message, MessageId, Overlay, Timestamp, Value,
};
use bytes::{Bytes, BytesMut};

use super::*;
use crate::{Attempt, Body, ReplyTo, View};

const LIMITS: HeadLimits = HeadLimits { max_bytes: 1024, max_entries: 8 };
const NOW: Timestamp = Timestamp::from_millis(5000);
const TEXT: &[u8] = b"\x00\x53\x77\xa1\x02hi";
const DATA: &[u8] = b"\x00\x53\x75\xa0\x02hi";
const FOOTER: &[u8] = b"\x00\x53\x78\xc1\x01\x00";

/// Properties, application properties and a body in encodings that Belfry would never choose.
const ODD_BARE: &[u8] = b"\x00\xa3\x14amqp:properties:list\xd0\0\0\0\x0c\0\0\0\x03\xb1\0\0\0\x01m\x40\x40\
    \x00\x80\0\0\0\0\0\0\0\x74\xd1\0\0\0\x0c\0\0\0\x02\xa1\x01n\x71\0\0\0\x01\
    \x00\x53\x77\xb1\0\0\0\x02hi";

fn encoded(value: &impl Encode) -> Vec<u8> {
    let mut out = BytesMut::new();
    value.encode(&mut out);
    out.to_vec()
}

fn map(section: Section, entries: &[(&str, Value)]) -> Vec<u8> {
    let mut out = BytesMut::new();
    section.begin(&mut out);
    let mut map = Compound::map(&mut out);
    entries.iter().for_each(|(name, value)| write::write_entry(section, name, value, &mut map));
    map.finish();
    out.to_vec()
}

fn draft(sections: &[&[u8]]) -> Result<Draft, MessageError> {
    Incoming::read(&sections.concat().into(), LIMITS).map(|incoming| incoming.draft)
}

fn message_with(content: Content) -> Message {
    let envelope = Envelope {
        destination: Address::Topic("t".into()),
        persistent: false,
        priority: None,
        enqueued_at: NOW,
        expires_at: None,
        group: None,
        sender: None,
    };
    let id = MessageId { run: 1, sequence: 2 };
    Message { id, body_id: id, envelope, content, overlay: Overlay::default() }
}

fn message(sections: &[&[u8]]) -> Message {
    message_with(draft(sections).unwrap().content)
}

/// The header, and all that follows it.
fn deliver(message: &Message, attempt: Attempt) -> (Header, Vec<u8>) {
    let mut out = BytesMut::new();
    let body = write_message(message, attempt, NOW, &mut out);
    let (header, head) = Item::read(&out).unwrap();
    (Header::decode(header).unwrap(), [head, &body].concat())
}

fn payload(message: &Message) -> Vec<u8> {
    deliver(message, Attempt::default()).1
}

#[test]
fn the_stored_layout_does_not_change() {
    let check = |sections: &[&[u8]], head: &[u8], body: &[u8]| {
        let content = draft(sections).unwrap().content;
        assert_eq!((&content.head[..], &content.body[..]), (head, body));
    };
    let properties = b"\x00\x53\x73\x45";
    check(
        &[b"\x00\x53\x70\x45", b"\x00\x53\x71\xc1\x01\x00", properties, TEXT],
        b"\x00\x53\x73\x45\x00\x53\x77\xa1\x02",
        b"hi",
    );
    check(&[DATA], b"\x00\x53\x75\xa0\x02", b"hi");
    check(&[properties, DATA, DATA], properties, &[DATA, DATA].concat());
    check(&[TEXT, FOOTER], b"", &[TEXT, FOOTER].concat());
    check(&[properties], properties, b"");
    check(&[], b"", b"");
}

#[test]
fn the_bare_message_is_unchanged_when_only_annotations_are_edited() {
    let annotations = map(Section::MessageAnnotations, &[("x-opt-delivery-delay", Value::I64(5))]);
    let mut message = message(&[&annotations, ODD_BARE]);
    assert_eq!(payload(&message), [&annotations, ODD_BARE].concat());

    message.overlay.annotations.hide("x-opt-delivery-delay");
    message.overlay.annotations.set("scheduledJobId", "j");
    message.overlay.retimed = true;
    message.envelope.expires_at = Some(Timestamp::from_millis(9000));
    let edited = map(Section::MessageAnnotations, &[("scheduledJobId", "j".into())]);
    assert_eq!(payload(&message), [&edited, ODD_BARE].concat());

    message.overlay.retimed = false;
    message.overlay.properties.hide("absent");
    assert_eq!(payload(&message), [&edited, ODD_BARE].concat());
}

#[test]
fn an_overlay_edits_properties_id_and_times() {
    let absolute_expiry_time = Some(Millis(1_800_000_000_000));
    let fields = MessageProperties { subject: Some("s"), absolute_expiry_time, ..Default::default() };
    let properties =
        map(Section::ApplicationProperties, &[("AMQ_SCHEDULED_DELAY", Value::U32(1)), ("n", Value::I16(2))]);
    let mut fired = message(&[&encoded(&fields), &properties, TEXT]);
    fired.overlay = Overlay { renamed: true, retimed: true, ..Overlay::default() };
    fired.overlay.properties.hide("AMQ_SCHEDULED_DELAY");
    fired.overlay.properties.set("scheduledJobId", "j");
    fired.envelope.expires_at = Some(Timestamp::from_millis(1_900_000_000_000));

    let payload = payload(&fired);
    let expiry = Expiry::At { deadline: Timestamp::from_millis(1_900_000_000_000), sent_at: Some(NOW) };
    assert_eq!(draft(&[&payload]).unwrap().expiry, expiry);
    let view = View::of(&message(&[&payload]));
    assert_eq!((view.message_id, view.subject), (Some("ID:1:2".into()), Some("s".into())));
    assert_eq!(view.properties, [("n".into(), Value::I16(2)), ("scheduledJobId".into(), "j".into())]);
    assert_eq!(view.body, Body::Text("hi".into()));
}

#[test]
fn the_header_tells_of_earlier_deliveries_and_the_time_left() {
    let mut message = message(&[TEXT]);
    message.envelope.expires_at = Some(Timestamp::from_millis(5700));
    let (header, _) = deliver(&message, Attempt { redelivered: true, deliveries: 0, failures: 0 });
    assert_eq!((header.delivery_count, header.ttl), (Some(1), Some(700)));
    message.envelope.expires_at = Some(Timestamp::MAX);
    assert_eq!(deliver(&message, Attempt::default()).0, Header::default());
}

#[test]
fn expiry_comes_from_the_absolute_time_before_the_time_to_live() {
    let expiry = |ttl, deadline| {
        let fields = MessageProperties { absolute_expiry_time: Some(Millis(deadline)), ..Default::default() };
        draft(&[&encoded(&Header { ttl: Some(ttl), ..Header::default() }), &encoded(&fields)]).unwrap().expiry
    };
    let at = Timestamp::from_millis;
    assert_eq!(expiry(0, 0), Expiry::Never);
    assert_eq!(expiry(30, 0), Expiry::After(Duration::from_millis(30)));
    assert_eq!(
        expiry(30, 1_800_000_000_100),
        Expiry::At { deadline: at(1_800_000_000_100), sent_at: Some(at(1_800_000_000_070)) }
    );
}

#[test]
fn control_headers_and_the_relay_address_are_lifted() {
    let annotations = [("x-opt-jms-dest", Value::I8(1)), ("x-opt-delivery-time", Value::Timestamp(9))];
    let payload = Bytes::from(
        [
            map(Section::MessageAnnotations, &annotations),
            encoded(&MessageProperties { to: Some("news"), ..Default::default() }),
            map(
                Section::ApplicationProperties,
                &[("AMQ_SCHEDULED_CRON", "@daily".into()), ("n", Value::Null)],
            ),
        ]
        .concat(),
    );
    let incoming = Incoming::read(&payload, LIMITS).unwrap();
    assert_eq!((incoming.to, incoming.to_kind), (Some("news"), Some(NodeKind::Topic)));
    let control_headers: Vec<_> = incoming.draft.control_headers.iter().collect();
    assert_eq!(
        control_headers,
        [("x-opt-delivery-time", &Value::Timestamp(9)), ("AMQ_SCHEDULED_CRON", &"@daily".into())]
    );
}

#[test]
fn a_bad_message_is_refused_with_its_fault() {
    let fault = |sections: &[&[u8]]| draft(sections).unwrap_err();
    assert_eq!(fault(&[TEXT, TEXT]), MessageError::Misplaced(Section::Value));
    assert_eq!(fault(&[DATA, TEXT]), MessageError::Misplaced(Section::Value));
    assert_eq!(fault(&[DATA, b"\x00\x53\x73\x45"]), MessageError::Misplaced(Section::Properties));
    assert_eq!(fault(&[b"\x00\x53\x75\x41"]), MessageError::Misplaced(Section::Data));
    assert_eq!(
        fault(&[b"\x00\x53\x77\xa1\x01\xff"]).to_string(),
        "the message cannot be decoded: a string or symbol is not valid UTF-8"
    );
    assert_eq!(
        fault(&[b"hello"]).to_string(),
        "the message cannot be decoded: 0x68 is not the code of any type"
    );
    let properties = |entries: &[(&str, Value)]| map(Section::ApplicationProperties, entries);
    assert_eq!(fault(&[&properties(&[("a", "x".repeat(1024).into())])]), MessageError::HeadTooLarge(1024));
    assert_eq!(fault(&[&properties(&vec![("a", Value::Null); 9])]), MessageError::TooManyEntries(8));
}

#[test]
fn text_stays_text_and_bytes_stay_bytes() {
    let body = |sections: &[&[u8]]| View::of(&message(sections)).body;
    let typed = |text| encoded(&MessageProperties { content_type: Some(Symbol(text)), ..Default::default() });
    let jms_bytes = map(Section::MessageAnnotations, &[(JMS_MESSAGE_TYPE, Value::I8(jms_type::BYTES))]);
    assert_eq!(body(&[TEXT]), Body::Text("hi".into()));
    assert_eq!(body(&[TEXT, FOOTER]), Body::Text("hi".into()));
    assert_eq!(body(&[b"\x00\x53\x77\xa1\x00"]), Body::Text("".into()));
    assert_eq!(body(&[DATA]), Body::Binary("hi".into()));
    assert_eq!(body(&[DATA, DATA]), Body::Binary("hihi".into()));
    assert_eq!(body(&[&typed("Application/LD+JSON; charset=utf-8"), DATA]), Body::Text("hi".into()));
    assert_eq!(body(&[&jms_bytes, &typed("text/plain"), DATA]), Body::Binary("hi".into()));
    assert_eq!(body(&[&typed("text/plain"), b"\x00\x53\x75\xa0\x01\xff"]), Body::Binary(b"\xff"[..].into()));
    assert_eq!(body(&[b"\x00\x53\x77\x40"]), Body::Empty);
    let sequence = b"\x00\x53\x76\xc0\x02\x01\x41";
    assert_eq!(body(&[sequence, sequence]), Body::Structured(Value::List(vec![Value::Bool(true); 2])));
}

#[test]
fn a_small_body_of_very_many_values_is_not_expanded() {
    let nulls = b"\xf0\0\0\0\x05\0\x01\0\0\x40".repeat(20);
    let list = [&b"\x00\x53\x77\xc0\xc9\x14"[..], &nulls].concat();
    assert_eq!(View::of(&message(&[&list])).body, Body::Binary(list.into()));
}

#[test]
fn a_message_of_another_protocol_keeps_its_fields() {
    let head = "correlation-id:c\nreply-to:/topic/r\ntype:order\nJMSXGroupID:g\nJMSXGroupSeq:-1\ncontent-type:é\nn:1\n";
    let foreign = message_with(Content::new(Dialect::Stomp, head.as_bytes(), "hi".into()));
    let payload = Bytes::from(payload(&foreign));
    let incoming = Incoming::read(&payload, LIMITS).unwrap();
    assert_eq!((incoming.to, incoming.to_kind), (Some("topic://t"), Some(NodeKind::Topic)));
    let expected = View {
        message_id: Some("ID:1:2".into()),
        correlation_id: Some("c".into()),
        reply_to: Some(ReplyTo::Address(Address::Topic("r".into()))),
        subject: Some("order".into()),
        group_id: Some("g".into()),
        group_sequence: Some(-1),
        created_at: Some(NOW),
        properties: vec![("n".into(), "1".into()), ("content-type".into(), "é".into())],
        body: Body::Text("hi".into()),
        ..View::default()
    };
    assert_eq!(View::of(&message_with(incoming.draft.content)), expected);
}

#[test]
fn whatever_is_taken_in_can_be_viewed_edited_and_taken_in_again() {
    let annotations =
        map(Section::MessageAnnotations, &[("x-opt-delivery-delay", Value::List(vec![Value::U8(1)]))]);
    let original = [b"\x00\x53\x70\xc0\x02\x01\x41", &annotations[..], ODD_BARE].concat();
    let mut accepted = 0;
    for (index, byte) in (0..original.len()).flat_map(|index| (0..=255).map(move |byte| (index, byte))) {
        let mut damaged = original.clone();
        damaged[index] = byte;
        let Ok(Draft { content, .. }) = draft(&[&damaged]) else { continue };
        accepted += 1;
        let mut edited = message_with(content);
        edited.overlay.properties.set("added", "yes");
        let (before, after) = (View::of(&edited), View::of(&message(&[&payload(&edited)])));
        assert_eq!(format!("{before:?}"), format!("{after:?}"), "byte {index} as {byte}");
    }
    assert!(accepted > original.len());
}

#[test]
fn addresses_are_read_in_every_spelling() {
    let read = |text, kind| parse_address(text, kind).unwrap();
    assert_eq!(read("a", NodeKind::Topic), Address::Topic("a".into()));
    assert_eq!(read("queue://a", NodeKind::Topic), Address::Queue("a".into()));
    assert_eq!(read("queue:///topic/a", NodeKind::Queue), Address::Topic("a".into()));
    assert_eq!(read("queue://temp-queue://a", NodeKind::Queue), Address::TemporaryQueue("a".into()));
    assert_eq!(read("/queues/a%2Fb%20%C3%A9", NodeKind::Queue), Address::Queue("a/b é".into()));
    assert_eq!(read("/queue/a%20b", NodeKind::Queue), Address::Queue("a%20b".into()));
    assert_eq!(read("/exchanges/amq.topic/a.%23", NodeKind::Queue), Address::Topic("a.#".into()));
    for (exchange, key) in [("x/y", "a b/%"), ("x", "")] {
        let address = Address::exchange(exchange.into(), key.into());
        assert_eq!(parse_address(&spell_address(&address), NodeKind::Queue), Ok(address));
    }
    assert_eq!(parse_address("/queues/%ff", NodeKind::Queue), Err(belfry_message::AddressError::NotUtf8));
    assert!(parse_address("/queues/a%0Ab", NodeKind::Queue).is_err());
}

#[test]
fn a_name_that_looks_like_an_address_is_spelled_so_that_it_stays_a_name() {
    let names = ["/topic/a", "queue://a", "temp-queue://a", "/queues/a%20b", "/exchanges/e/k", "/queue/"];
    let addresses =
        names.into_iter().flat_map(|name| [Address::Queue(name.into()), Address::Topic(name.into())]);
    for address in addresses.chain([Address::Topic("".into())]) {
        let spelled = spell_address(&address);
        // JMS puts its own prefix before a reply address.
        for text in [format!("{QUEUE_PREFIX}{spelled}"), spelled] {
            assert_eq!(parse_address(&text, NodeKind::Queue), Ok(address.clone()), "{text}");
        }
    }
}
