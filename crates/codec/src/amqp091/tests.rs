//! Tests of AMQP 0-9-1 frames: known encodings, and random input that is cut or damaged.

use belfry_message::{Properties, Value};
use bytes::{BufMut, Bytes, BytesMut};
use fastrand::Rng;
use tokio_util::codec::Decoder;

use super::*;

fn written(write: impl FnOnce(&mut BytesMut)) -> BytesMut {
    let mut out = BytesMut::new();
    write(&mut out);
    out
}

fn put_body(out: &mut BytesMut, channel: u16, body: &[u8], frame_max: usize) {
    for (prefix, part) in body_frames(body, channel, frame_max) {
        out.extend_from_slice(&[&prefix[..], part, &[FRAME_END]].concat());
    }
}

fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Frame>, Error> {
    let (mut decoder, mut input, mut frames) =
        (FrameDecoder::new(FRAME_MIN_BYTES), BytesMut::new(), Vec::new());
    for piece in pieces {
        input.extend_from_slice(piece);
        while let Some(frame) = decoder.decode(&mut input)? {
            frames.push(frame);
        }
    }
    Ok(frames)
}

fn random_text(rng: &mut Rng) -> String {
    (0..rng.usize(..12)).map(|_| rng.char(..)).collect()
}

/// Only of the types that are written as they are given.
fn random_value(rng: &mut Rng, depth: usize) -> Value {
    match rng.u8(..if depth < 3 { 10 } else { 8 }) {
        0 => Value::Null,
        1 => Value::Bool(rng.bool()),
        2 => Value::I32(rng.i32(..)),
        3 => Value::I64(rng.i64(..)),
        4 => Value::F64(rng.f64()),
        5 => Value::Timestamp(i64::from(rng.u32(..)) * 1000),
        6 => Value::Text(random_text(rng)),
        7 => Value::Binary(random_text(rng).into()),
        8 => Value::List((0..rng.usize(..4)).map(|_| random_value(rng, depth + 1)).collect()),
        _ => Value::Map(random_table(rng, depth + 1)),
    }
}

fn random_table(rng: &mut Rng, depth: usize) -> Properties {
    (0..rng.usize(..5)).map(|_| (random_text(rng), random_value(rng, depth))).collect()
}

fn random_method<'a>(rng: &mut Rng, name: &'a str) -> Method<'a> {
    let [first, second, third, fourth, no_wait] = std::array::from_fn(|_| rng.bool());
    let (tag, arguments) = (rng.u64(..), random_table(rng, 0));
    match rng.u8(..6) {
        0 => Method::BasicPublish { exchange: name, key: name, mandatory: first, immediate: second },
        1 => Method::BasicDeliver { consumer: name, tag, redelivered: first, exchange: "", key: name },
        2 => Method::BasicNack { tag, multiple: first, requeue: second },
        3 => Method::ConnectionOpen { virtual_host: name },
        4 => Method::ChannelClose { code: 404, text: name, cause: MethodId { class: 50, method: 10 } },
        _ => Method::QueueDeclare {
            queue: name,
            passive: first,
            durable: second,
            exclusive: third,
            auto_delete: fourth,
            no_wait,
            arguments,
        },
    }
}

fn random_stream(rng: &mut Rng, method: &Method<'_>) -> BytesMut {
    let headers =
        written(|out| random_table(rng, 0).iter().for_each(|(name, value)| put_entry(out, name, value)));
    let properties = BasicProperties { headers: Some(&headers), priority: Some(3), ..Default::default() };
    let body = random_text(rng) + "\u{ce}";
    written(|out| {
        method.put(out, 7);
        put_content_header(out, 7, body.len(), &written(|out| properties.put(out)));
        put_body(out, 7, body.as_bytes(), FRAME_MIN_BYTES);
        out.extend_from_slice(&HEARTBEAT);
    })
}

fn read_through(frame: &Frame) -> Result<(), Error> {
    if frame.kind == FrameKind::Method {
        Method::parse(&frame.payload)?;
    } else if frame.kind == FrameKind::Header {
        let properties = BasicProperties::parse(ContentHeader::parse(&frame.payload)?.properties)?;
        let table = Table::parse(properties.headers.unwrap_or_default())?;
        table.to_properties();
        written(|out| table.iter().for_each(|(name, field)| field.put_entry(out, name)));
    }
    Ok(())
}

#[test]
fn frames_survive_a_cut_at_every_byte() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let name = random_text(rng);
        let method = random_method(rng, &name);
        let stream = random_stream(rng, &method);
        let whole = decode([&stream[..]]).unwrap();
        let kinds: Vec<_> = whole.iter().map(|frame| frame.kind).collect();
        assert_eq!(kinds, [FrameKind::Method, FrameKind::Header, FrameKind::Body, FrameKind::Heartbeat]);
        assert_eq!(Method::parse(&whole[0].payload).unwrap(), method, "seed {seed}");
        for cut in 0..stream.len() {
            assert_eq!(decode([&stream[..cut], &stream[cut..]]).unwrap(), whole, "seed {seed}, cut {cut}");
        }
        assert_eq!(decode(stream.chunks(1)).unwrap(), whole, "seed {seed}");
    }
}

#[test]
fn a_payload_that_is_cut_short_is_an_error() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let method = random_method(rng, "name");
        for frame in &decode([&random_stream(rng, &method)[..]]).unwrap()[..2] {
            read_through(frame).unwrap();
            for cut in 0..frame.payload.len() {
                let short = Frame { payload: frame.payload.slice(..cut), ..*frame };
                assert!(matches!(read_through(&short), Err(Error::Truncated)), "seed {seed}, cut {cut}");
            }
        }
    }
}

#[test]
fn damage_is_refused_or_read_but_never_panics() {
    let mut refused = 0;
    for seed in 0..10_000 {
        let rng = &mut Rng::with_seed(seed);
        let method = random_method(rng, "name");
        let mut stream = random_stream(rng, &method);
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..stream.len());
            stream[at] = if rng.bool() { rng.u8(..) } else { rng.choice(*b"AFSDTLV\0\xff").unwrap() };
        }
        let result = decode([&stream[..]]).and_then(|frames| frames.iter().try_for_each(read_through));
        refused += usize::from(result.is_err());
    }
    assert!((1000..10_000).contains(&refused), "{refused} streams were refused");
}

#[test]
fn methods_have_the_layout_of_the_specification() {
    let declare = Method::QueueDeclare {
        queue: "q",
        passive: false,
        durable: true,
        exclusive: false,
        auto_delete: true,
        no_wait: true,
        arguments: vec![("a".into(), Value::Bool(true))],
    };
    let expected = b"\x01\0\x02\0\0\0\x11\0\x32\0\x0a\0\0\x01q\x1a\0\0\0\x04\x01at\x01\xce";
    assert_eq!(&written(|out| declare.put(out, 2))[..], expected);
    assert_eq!(&written(|out| Method::ChannelOpenOk.put(out, 1))[7..], b"\0\x14\0\x0b\0\0\0\0\xce");
}

#[test]
fn properties_have_the_layout_of_the_specification() {
    let bytes = b"\x90\x44\x03a/b\x02\0\0\0\0\0\0\0\x09\x01c";
    let properties = BasicProperties {
        content_type: Some(b"a/b"),
        delivery_mode: Some(2),
        timestamp: Some(9),
        cluster_id: Some(b"c"),
        ..Default::default()
    };
    assert_eq!(BasicProperties::parse(bytes).unwrap(), properties);
    assert_eq!(&written(|out| properties.put(out))[..], bytes);
    assert!(matches!(BasicProperties::parse(b"\0\x01"), Err(Error::PropertyFlags)));
}

#[test]
fn every_field_type_is_read_as_clients_mean_it() {
    let cases: [(&[u8], Value); 19] = [
        (b"t\x01", Value::Bool(true)),
        (b"V", Value::Null),
        (b"b\xff", Value::I8(-1)),
        (b"B\xff", Value::U8(255)),
        (b"s\xff\xfe", Value::I16(-2)),
        (b"U\xff\xfe", Value::I16(-2)),
        (b"u\xff\xfe", Value::U16(65534)),
        (b"I\xff\xff\xff\xff", Value::I32(-1)),
        (b"i\xff\xff\xff\xff", Value::U32(u32::MAX)),
        (b"l\xff\xff\xff\xff\xff\xff\xff\xff", Value::I64(-1)),
        (b"L\xff\xff\xff\xff\xff\xff\xff\xff", Value::I64(-1)),
        (b"f\x3f\xc0\0\0", Value::F32(1.5)),
        (b"d\x3f\xf8\0\0\0\0\0\0", Value::F64(1.5)),
        (b"D\x02\0\0\0\x7d", Value::F64(1.25)),
        (b"T\0\0\0\0\0\0\0\x02", Value::Timestamp(2000)),
        (b"S\0\0\0\x02hi", "hi".into()),
        (b"S\0\0\0\x01\xff", Value::Binary(Bytes::from_static(b"\xff"))),
        (b"x\0\0\0\x02hi", Value::Binary("hi".into())),
        (b"A\0\0\0\x03Vt\0", Value::List(vec![Value::Null, Value::Bool(false)])),
    ];
    for (field, value) in cases {
        let entry = [b"\x01k", field].concat();
        assert_eq!(Table::parse(&entry).unwrap().to_properties(), [("k".to_owned(), value)]);
    }
    assert!(matches!(Table::parse(b"\x01kZ"), Err(Error::FieldType(b'Z'))));
}

#[test]
fn codes_that_some_clients_cannot_read_are_rewritten_at_any_depth() {
    let table = Table::parse(b"\x01aF\0\0\0\x13\x01bA\0\0\0\x0cL\0\0\0\0\0\0\0LU\0U\x01cu\0\x01").unwrap();
    assert!(!table.is_portable());
    let mended = written(|out| table.iter().for_each(|(name, field)| field.put_entry(out, name)));
    assert_eq!(&mended[..], b"\x01aF\0\0\0\x13\x01bA\0\0\0\x0cl\0\0\0\0\0\0\0Ls\0U\x01cu\0\x01");
    assert!(Table::parse(&mended).unwrap().is_portable());
}

#[test]
fn values_are_written_in_types_that_all_clients_agree_on() {
    let cases = [
        (Value::I8(-1), Value::I32(-1)),
        (Value::U16(65535), Value::I32(65535)),
        (Value::U32(u32::MAX), Value::I64(u32::MAX.into())),
        (Value::U64(7), Value::I64(7)),
        (Value::U64(u64::MAX), "18446744073709551615".into()),
        (Value::F32(1.5), Value::F64(1.5)),
        (Value::Timestamp(2999), Value::Timestamp(2000)),
        (Value::Uuid([0; 16]), "00000000-0000-0000-0000-000000000000".into()),
    ];
    for (given, expected) in cases {
        let entry = written(|out| put_entry(out, "k", &given));
        assert_eq!(Table::parse(&entry).unwrap().to_properties()[0].1, expected);
    }
}

#[test]
fn a_name_that_is_too_long_goes_into_the_value() {
    let long = "k".repeat(256);
    let entry = written(|out| put_entry(out, &long, &Value::Null));
    let (name, value) = Table::parse(&entry).unwrap().to_properties().remove(0);
    assert!(name.starts_with("x-long-name-"), "{name}");
    assert_eq!(value, Value::List(vec![long.into(), Value::Null]));
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| {
        let value = (1..depth).fold(Value::Null, |inner, _| Value::List(vec![inner]));
        written(|out| put_entry(out, "k", &value))
    };
    assert!(Table::parse(&nested(MAX_DEPTH)).is_ok());
    assert!(matches!(Table::parse(&nested(MAX_DEPTH + 1)), Err(Error::TooDeep)));
}

#[test]
fn an_oversized_frame_is_refused_before_its_payload_arrives() {
    let prefix = |size: usize| {
        written(|out| out.put_slice(&[b"\x03\0\x01", &(size as u32).to_be_bytes()[..]].concat()))
    };
    assert_eq!(decode([&prefix(FRAME_MIN_BYTES)[..]]).unwrap(), []);
    assert!(matches!(decode([&prefix(FRAME_MIN_BYTES + 1)[..]]), Err(Error::FrameTooLarge { .. })));
    assert!(matches!(decode([&prefix(0)[..], b"\0"]), Err(Error::FrameEnd(0))));
}

#[test]
fn a_body_is_cut_to_frames_that_count_their_framing() {
    let sizes = |length: usize| {
        let frames = decode([&written(|out| put_body(out, 1, &vec![0; length], 4096))[..]]).unwrap();
        frames.iter().map(|frame| frame.payload.len()).collect::<Vec<_>>()
    };
    assert_eq!([sizes(0), sizes(4088), sizes(4089)], [vec![], vec![4088], vec![4088, 1]]);
}

#[test]
fn a_long_reply_text_is_cut_between_characters() {
    let text = "é".repeat(200);
    let frame = written(|out| {
        Method::ChannelClose { code: 404, text: &text, cause: MethodId::default() }.put(out, 1)
    });
    let expected = Method::ChannelClose { code: 404, text: &text[..254], cause: MethodId::default() };
    assert_eq!(Method::parse(&frame[7..frame.len() - 1]).unwrap(), expected);
}
