//! Tests of parsing, storing and delivering STOMP messages.

use std::time::Duration;

use belfry_codec::stomp::{Command, HeadWriter, Headers, Version};
use belfry_message::{
    Address, Draft, Envelope, Expiry, Fingerprint, Message, MessageId, Overlay, Timestamp, Value,
};
use bytes::{Bytes, BytesMut};

use super::*;
use crate::{Attempt, Body, ReplyTo, View};

/// Knows the temporary queue `t1` as `/temp-queue/mine`, if it is the owner.
struct Client {
    is_owner: bool,
}

impl Recipient for Client {
    fn has_private_names(&self) -> bool {
        self.is_owner
    }

    fn private_name(&self, address: &Address) -> Option<&str> {
        (self.is_owner && *address == Address::TemporaryQueue("t1".into())).then_some("/temp-queue/mine")
    }
}

const OTHER_CLIENT: Client = Client { is_owner: false };

fn draft(headers: &str, body: &'static [u8]) -> Result<Draft, BadHeader> {
    SendParser::default().read(Headers::stored(headers.as_bytes())).into_draft(Bytes::from_static(body), None)
}

fn message(headers: &str, body: &'static [u8]) -> Message {
    let draft = draft(headers, body).unwrap();
    let id = MessageId { run: 1, sequence: 2 };
    let envelope = Envelope {
        destination: Address::Queue("a".into()),
        persistent: draft.persistent,
        priority: draft.priority,
        enqueued_at: Timestamp::from_millis(1000),
        expires_at: None,
        group: draft.group,
        sender: None,
    };
    Message { id, body_id: id, envelope, content: draft.content, overlay: Overlay::default() }
}

fn lines(version: Version, write: impl FnOnce(&mut HeadWriter<'_>)) -> Vec<String> {
    let mut out = BytesMut::new();
    write(&mut HeadWriter::new(&mut out, Command::Message, version));
    let mut lines: Vec<_> =
        str::from_utf8(&out).unwrap().trim_end().lines().skip(1).map(String::from).collect();
    lines.sort();
    lines
}

fn delivered(message: &Message, version: Version, client: &Client) -> Vec<String> {
    lines(version, |head| drop(write_message(head, message, Attempt::default(), client, |_| None)))
}

fn delivered_converted(view: View) -> (Vec<String>, Bytes, Option<String>) {
    let mut result = Default::default();
    let lines =
        lines(Version::V1_2, |head| result = convert::write(head, &message("", b""), view, &OTHER_CLIENT));
    (lines, result.0, result.1)
}

#[test]
fn the_stored_form_is_fixed() {
    let headers =
        "JMSTimestamp:5\ndestination:a\nb:x\\cy\nb:2\nJMSType:t\ncontent-length:2\nreceipt:1\nack:9\n";
    assert_eq!(
        draft(headers, b"hi").unwrap().content.head,
        "b:x\\cy\ntype:t\ncontent-length:2\ntimestamp:5\n"
    );
}

#[test]
fn headers_set_the_envelope() {
    let plain = draft("", b"").unwrap();
    assert_eq!((plain.persistent, plain.priority, plain.expiry), (true, None, Expiry::Never));
    let full =
        draft("persistent:False\npriority:300\nexpires:900000000000\ntimestamp:4\nJMSXGroupID:a\\cb\n", b"")
            .unwrap();
    assert_eq!(
        (full.persistent, full.priority, full.group),
        (false, Some(255), Some(Fingerprint::of("a:b")))
    );
    let (deadline, sent_at) = (Timestamp::from_millis(900_000_000_000), Some(Timestamp::from_millis(4)));
    assert_eq!(full.expiry, Expiry::At { deadline, sent_at });
    let relative = draft("expires:0\nexpiration:20\nJMSDeliveryMode:NON_PERSISTENT\n", b"").unwrap();
    assert_eq!((relative.persistent, relative.expiry), (false, Expiry::After(Duration::from_millis(20))));
}

#[test]
fn a_bad_value_is_refused_by_its_name() {
    for name in
        ["priority", "expires", "expiration", "persistent", "timestamp", "JMSXGroupSeq", "amq-msg-type"]
    {
        let error = draft(&format!("{name}:soon\n"), b"").unwrap_err().to_string();
        assert!(error.starts_with(name) && error.ends_with("not \"soon\""), "{error}");
    }
}

#[test]
fn control_headers_are_lifted_and_kept() {
    let draft = draft("AMQ_SCHEDULED_DELAY:5\nAMQ_SCHEDULED_DELAY:6\nother:1\n", b"").unwrap();
    assert_eq!(
        draft.control_headers.iter().collect::<Vec<_>>(),
        [("AMQ_SCHEDULED_DELAY", &Value::from("5"))]
    );
    assert_eq!(draft.content.head, "AMQ_SCHEDULED_DELAY:5\nother:1\n");
}

#[test]
fn a_delivery_can_be_sent_on_as_it_is() {
    let first = delivered(&message("k:a\\nb\npriority:7\n", b"x"), Version::V1_2, &OTHER_CLIENT);
    let expected = "JMSXDeliveryCount:1 destination:/queue/a expires:0 k:a\\nb message-id:ID\\c1\\c2 \
                    persistent:true priority:7 timestamp:1000";
    assert_eq!(first.join(" "), expected);
    assert_eq!(delivered(&message(&(first.join("\n") + "\n"), b"x"), Version::V1_2, &OTHER_CLIENT), first);
}

#[test]
fn the_first_version_gets_no_escapes_that_it_can_do_without() {
    let lines = delivered(&message("path:C\\c\\\\x\n", b""), Version::V1_0, &OTHER_CLIENT);
    assert!(lines.contains(&"path:C:\\x".into()) && lines.contains(&"message-id:ID:1:2".into()), "{lines:?}");
}

#[test]
fn the_overlay_is_applied() {
    let mut message = message("AMQ_SCHEDULED_DELAY:5\nkept:1\nset:old\ntimestamp:4\n", b"");
    message.overlay.properties.hide("AMQ_SCHEDULED_DELAY");
    message.overlay.properties.set("set", Value::U32(2));
    message.overlay.retimed = true;
    message.envelope.expires_at = Some(Timestamp::from_millis(3000));
    let expected = "JMSXDeliveryCount:1 destination:/queue/a expires:3000 kept:1 message-id:ID:1:2 \
                    persistent:true priority:4 set:2 timestamp:1000";
    assert_eq!(delivered(&message, Version::V1_0, &OTHER_CLIENT).join(" "), expected);
}

#[test]
fn only_the_owner_sees_its_own_name_for_a_temporary_queue() {
    let message = message("reply-to:/remote-temp-queue/t1\n", b"");
    let shown = |client| delivered(&message, Version::V1_2, client);
    assert!(shown(&Client { is_owner: true }).contains(&"reply-to:/temp-queue/mine".into()));
    assert!(shown(&OTHER_CLIENT).contains(&"reply-to:/remote-temp-queue/t1".into()));
}

#[test]
fn content_length_tells_bytes_from_text() {
    let body = |headers, body| View::of(&message(headers, body)).body;
    assert_eq!(body("", b"a"), Body::Text("a".into()));
    assert_eq!(body("content-length:1\n", b"a"), Body::Binary("a".into()));
    assert_eq!(body("amq-msg-type:bytes\n", b"a"), Body::Binary("a".into()));
    assert_eq!(body("content-length:2\namq-msg-type:text\n", b"a\0"), Body::Text("a\0".into()));
    assert_eq!(body("", b"\xff"), Body::Binary(Bytes::from_static(b"\xff")));
}

#[test]
fn the_view_has_fields_apart_from_properties() {
    let headers =
        "correlation-id:ID\\cAMQP_ULONG\\c7\nreply-to:/topic/r\ntype:t\nJMSXGroupID:g\nJMSXGroupSeq:3\nk:v\n";
    let expected = View {
        correlation_id: Some(Value::U64(7)),
        reply_to: Some(ReplyTo::Address(Address::Topic("r".into()))),
        subject: Some("t".into()),
        group_id: Some("g".into()),
        group_sequence: Some(3),
        properties: vec![("k".into(), "v".into())],
        body: Body::Text(Bytes::new()),
        ..View::default()
    };
    assert_eq!(View::of(&message(headers, b"")), expected);
}

#[test]
fn foreign_properties_cannot_pose_as_the_frames_own_headers() {
    let properties =
        [("content-length", "0"), (" ack", "1"), ("type", "second"), ("", "x"), ("a\nb", "c\n\nd\0")];
    let mut properties: Vec<_> = properties.map(|(name, value)| (name.to_owned(), value.into())).into();
    properties.push(("n".into(), Value::I32(-5)));
    let view =
        View { subject: Some("t".into()), properties, body: Body::Binary("ab".into()), ..View::default() };
    let expected = "a\\nb:c\\n\\nd\u{fffd} content-length:2 n:-5 timestamp:1000 type:t";
    assert_eq!(delivered_converted(view).0.join(" "), expected);
}

#[test]
fn a_structured_body_becomes_json() {
    let map = vec![("a".into(), Value::List(vec![Value::I8(1), Value::Null, "\0".into()]))];
    let (lines, body, _) =
        delivered_converted(View { body: Body::Structured(Value::Map(map)), ..View::default() });
    assert_eq!(lines, ["content-type:application/json", "timestamp:1000"]);
    assert_eq!(body, r#"{"a":[1,null,"\u0000"]}"#);
}

#[test]
fn only_a_unique_id_of_the_senders_becomes_the_message_id() {
    let with_id = |id: &str| delivered_converted(View { message_id: Some(id.into()), ..View::default() });
    assert_eq!(with_id("ID:jms-1").2.as_deref(), Some("ID:jms-1"));
    let (lines, _, id) = with_id("order");
    assert_eq!((lines[0].as_str(), id), ("amqp-message-id:order", None));
}

#[test]
fn a_property_of_another_protocol_is_no_reply_address() {
    let named = |name: &str| vec![(name.to_owned(), Value::from("/queue/bank"))];
    let view = View { properties: named("reply-to"), annotations: named(" reply-to"), ..View::default() };
    assert_eq!(delivered_converted(view).0, ["timestamp:1000"]);
}
