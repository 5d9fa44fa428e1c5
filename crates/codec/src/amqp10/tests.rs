//! Tests of AMQP 1.0 frames: known encodings, and random input that is cut or damaged.

use bytes::{Buf, Bytes, BytesMut};
use fastrand::Rng;
use tokio_util::codec::Decoder;

use super::*;

fn bytes_of(value: &(impl Encode + ?Sized)) -> Vec<u8> {
    let mut out = BytesMut::new();
    value.encode(&mut out);
    out.to_vec()
}

fn item(bytes: &[u8]) -> Item<'_> {
    let (item, rest) = Item::read(bytes).unwrap();
    assert_eq!(rest, []);
    item
}

fn check(bytes: &[u8]) -> Result<(), DecodeError> {
    Item::read(bytes)?.0.validate()
}

/// A value as text, so that one table can state what each encoding means.
fn describe(item: Item<'_>) -> String {
    let all = |items: Items<'_>| items.map(|item| describe(item.unwrap())).collect::<Vec<_>>().join(" ");
    match (item.descriptor(), item.datum().unwrap()) {
        (Some(descriptor), _) => format!("{descriptor:x?}:{}", describe(item.described())),
        (_, Datum::List(items)) => format!("[{}]", all(items)),
        (_, Datum::Map(items)) => format!("{{{}}}", all(items)),
        (_, Datum::Array(items)) => format!("<{}>", all(items)),
        (_, datum) => format!("{datum:?}"),
    }
}

const ENCODINGS: &[(&[u8], &str)] = &[
    (b"\x40", "Null"),
    (b"\x41", "Bool(true)"),
    (b"\x42", "Bool(false)"),
    (b"\x56\x01", "Bool(true)"),
    (b"\x56\x00", "Bool(false)"),
    (b"\x50\xff", "Ubyte(255)"),
    (b"\x60\x01\x02", "Ushort(258)"),
    (b"\x43", "Uint(0)"),
    (b"\x52\xff", "Uint(255)"),
    (b"\x70\xff\xff\xff\xff", "Uint(4294967295)"),
    (b"\x44", "Ulong(0)"),
    (b"\x53\xff", "Ulong(255)"),
    (b"\x80\0\0\0\x01\0\0\0\0", "Ulong(4294967296)"),
    (b"\x51\xff", "Byte(-1)"),
    (b"\x61\xff\xfe", "Short(-2)"),
    (b"\x54\xfd", "Int(-3)"),
    (b"\x71\xff\xff\xff\xfc", "Int(-4)"),
    (b"\x55\xfb", "Long(-5)"),
    (b"\x81\xff\xff\xff\xff\xff\xff\xff\xfa", "Long(-6)"),
    (b"\x72\x3f\xc0\0\0", "Float(1.5)"),
    (b"\x82\x40\x04\0\0\0\0\0\0", "Double(2.5)"),
    (b"\x74\x01\x02\x03\x04", "Decimal([1, 2, 3, 4])"),
    (b"\x84\0\0\0\0\0\0\0\x01", "Decimal([0, 0, 0, 0, 0, 0, 0, 1])"),
    (b"\x94\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01", "Decimal([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1])"),
    (b"\x73\0\x01\xf5\x14", "Char('🔔')"),
    (b"\x83\0\0\0\0\0\0\x03\xe8", "Timestamp(1000)"),
    (b"\x98\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x07", "Uuid([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7])"),
    (b"\xa0\x02\0\xff", "Binary([0, 255])"),
    (b"\xb0\0\0\0\x01\x09", "Binary([9])"),
    (b"\xa1\x02\xc3\xa9", "String(\"é\")"),
    (b"\xb1\0\0\0\x01a", "String(\"a\")"),
    (b"\xa3\x01a", "Symbol(\"a\")"),
    (b"\xb3\0\0\0\x01a", "Symbol(\"a\")"),
    (b"\x45", "[]"),
    (b"\xc0\x03\x02\x40\x41", "[Null Bool(true)]"),
    (b"\xd0\0\0\0\x05\0\0\0\x01\x45", "[[]]"),
    (b"\xc1\x03\x02\x43\x44", "{Uint(0) Ulong(0)}"),
    (b"\xd1\0\0\0\x04\0\0\0\0", "{}"),
    (b"\xe0\x04\x02\x50\x01\x02", "<Ubyte(1) Ubyte(2)>"),
    (b"\xe0\x02\x02\x41", "<Bool(true) Bool(true)>"),
    (b"\xe0\x01\x00", "<>"),
    (b"\xf0\0\0\0\x08\0\0\0\x02\xa3\x01a\x00", "<Symbol(\"a\") Symbol(\"\")>"),
    (b"\xe0\x06\x01\x00\x53\x24\x50\x07", "<Code(24):Ubyte(7)>"),
    (b"\xe0\x06\x01\xe0\x03\x01\x50\x07", "<<Ubyte(7)>>"),
    (b"\x00\x53\x24\x45", "Code(24):[]"),
    (b"\x00\x80\0\0\0\0\0\0\0\x24\x45", "Code(24):[]"),
    (b"\x00\xa3\x12amqp:accepted:list\x45", "Code(24):[]"),
    (b"\x00\xa3\x01x\x40", "Unknown:Null"),
    (b"\x00\x53\x77\x00\x53\x31\x45", "Code(77):Code(31):[]"),
];

#[test]
fn every_encoding_is_read_and_written_back_as_it_came() {
    for (bytes, meaning) in ENCODINGS {
        assert_eq!(check(bytes), Ok(()), "{meaning}");
        assert_eq!(describe(item(bytes)), *meaning);
        assert_eq!(bytes_of(&item(bytes)), *bytes, "{meaning}");
        for cut in 0..bytes.len() {
            assert_eq!(Item::read(&bytes[..cut]), Err(DecodeError::Truncated), "{meaning} cut at {cut}");
        }
    }
}

#[test]
fn values_are_written_in_their_shortest_encoding() {
    assert_eq!(bytes_of(&0_u32), b"\x43");
    assert_eq!(bytes_of(&255_u32), b"\x52\xff");
    assert_eq!(bytes_of(&256_u32), b"\x70\0\0\x01\0");
    assert_eq!(bytes_of(&-128_i64), b"\x55\x80");
    assert_eq!(bytes_of(&128_i32), b"\x71\0\0\0\x80");
    assert_eq!(bytes_of(&"a".repeat(255))[..2], *b"\xa1\xff");
    assert_eq!(bytes_of(&"a".repeat(256))[..5], *b"\xb1\0\0\x01\0");
    assert_eq!(bytes_of(&Accepted {}), b"\x00\x53\x24\x45");
    assert_eq!(bytes_of(&Detach { handle: 1, ..Detach::default() }), b"\x00\x53\x16\xc0\x03\x01\x52\x01");
    assert_eq!(bytes_of(&vec![Symbol::from("ab")]), b"\xe0\x05\x01\xa3\x02ab");
}

#[test]
fn a_list_widens_when_it_outgrows_one_byte() {
    for length in 240..270 {
        let text = "a".repeat(length);
        let mut out = BytesMut::new();
        let mut list = Compound::list(&mut out);
        list.entry(&text, &false);
        list.finish();
        assert_eq!(check(&out), Ok(()));
        assert_eq!(describe(item(&out)), format!("[String({text:?}) Bool(false)]"));
        let symbols = vec![Symbol(text), "b".into()];
        assert_eq!(Decode::decode(item(&bytes_of(&symbols))), Ok(symbols));
    }
}

#[test]
fn bad_values_are_refused_with_their_fault() {
    let faults: &[(&[u8], DecodeError)] = &[
        (b"\x57\x00", DecodeError::UnknownCode(0x57)),
        (b"\x56\x02", DecodeError::Expected("a boolean of 0 or 1")),
        (b"\x73\0\0\xd8\0", DecodeError::Expected("a Unicode character")),
        (b"\xa1\x01\xff", DecodeError::NotUtf8),
        (b"\xc1\x02\x01\x40", DecodeError::OddMap),
        (b"\xc0\x03\x01\x40\x40", DecodeError::WrongCount(1)),
        (b"\xd0\0\0\0\x05\xff\xff\xff\xff\x40", DecodeError::WrongCount(u32::MAX)),
        (b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40", DecodeError::WrongCount(u32::MAX)),
        (b"\xf0\0\0\0\x06\0\0\x01\0\x50\x01", DecodeError::WrongCount(256)),
        (b"\xb0\xff\xff\xff\xff", DecodeError::Truncated),
        (b"\x00\x00\x00\x00", DecodeError::UnknownCode(0)),
    ];
    for (bytes, fault) in faults {
        assert_eq!(check(bytes), Err(*fault), "{bytes:x?}");
    }
}

#[test]
fn nesting_is_limited() {
    let nested = |depth: usize| {
        (1..depth).fold(vec![0x45], |inner, _| {
            let size = u32::try_from(inner.len() + 4).unwrap();
            [&[0xd0][..], &size.to_be_bytes(), &[0, 0, 0, 1], &inner].concat()
        })
    };
    assert_eq!(check(&nested(MAX_DEPTH)), Ok(()));
    assert_eq!(check(&nested(MAX_DEPTH + 1)), Err(DecodeError::TooDeep));
    assert_eq!(check(&b"\x00\x44".repeat(100_000)), Err(DecodeError::TooDeep));
}

#[test]
fn fields_may_be_cut_short_widened_or_given_singly() {
    let open = Open::decode(item(
        b"\x00\xa3\x0eamqp:open:list\xc0\x0f\x09\xa1\x01c\x40\x50\x07\x40\x40\x40\x40\x40\xa3\x01x",
    ));
    let expected = Open {
        container_id: "c".into(),
        max_frame_size: Some(7),
        desired_capabilities: vec!["x".into()],
        ..Open::default()
    };
    assert_eq!(open, Ok(expected));
}

#[test]
fn a_bad_field_is_named() {
    let error = |bytes| Performative::decode(item(bytes)).unwrap_err().to_string();
    assert_eq!(error(b"\x00\x53\x16\x45"), "the mandatory field Detach.handle is missing");
    assert_eq!(error(b"\x00\x53\x16\xc0\x02\x01\x41"), "the field Detach.handle must be a uint");
    assert_eq!(error(b"\x00\x53\x24\x45"), "expected a performative");
}

fn text(rng: &mut Rng) -> String {
    let length = if rng.u8(..8) == 0 { rng.usize(250..300) } else { rng.usize(..12) };
    (0..length).map(|_| rng.alphanumeric()).collect()
}

fn number(rng: &mut Rng) -> u32 {
    rng.u32(..) >> rng.u32(..32)
}

fn maybe<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    rng.bool().then(|| make(rng))
}

fn symbols(rng: &mut Rng) -> Vec<Symbol> {
    (0..rng.u8(..3)).map(|_| Symbol(text(rng))).collect()
}

fn fields(rng: &mut Rng) -> Fields {
    (0..rng.u8(..3)).fold(Fields::default(), |fields, _| {
        fields.with(&text(rng), &item(ENCODINGS[rng.usize(..ENCODINGS.len())].0))
    })
}

fn error(rng: &mut Rng) -> Box<Error> {
    Box::new(Error { condition: Symbol(text(rng)), description: maybe(rng, text), info: fields(rng) })
}

fn outcome(rng: &mut Rng) -> Outcome {
    match rng.u8(..4) {
        0 => Outcome::ACCEPTED,
        1 => Outcome::Released(Released {}),
        2 => Outcome::Rejected(Rejected { error: maybe(rng, error) }),
        _ => Outcome::Modified(Modified {
            delivery_failed: rng.bool(),
            undeliverable_here: rng.bool(),
            message_annotations: fields(rng),
        }),
    }
}

fn state(rng: &mut Rng) -> DeliveryState {
    let txn_id = rng.u64(..).to_be_bytes().into();
    match rng.u8(..4) {
        0 => DeliveryState::Declared(Declared { txn_id }),
        1 => DeliveryState::Transactional(TransactionalState { txn_id, outcome: maybe(rng, outcome) }),
        _ => outcome(rng).into(),
    }
}

fn attach(rng: &mut Rng) -> Attach {
    let source = Source {
        address: maybe(rng, text),
        durable: Durability::UnsettledState,
        filter: fields(rng),
        default_outcome: maybe(rng, outcome),
        capabilities: symbols(rng),
        ..Source::default()
    };
    let target = match rng.bool() {
        true => {
            TargetKind::Node(Target { address: maybe(rng, text), dynamic: rng.bool(), ..Target::default() })
        }
        false => TargetKind::Coordinator(Coordinator { capabilities: symbols(rng) }),
    };
    Attach {
        name: text(rng),
        handle: number(rng),
        source: maybe(rng, |_| source),
        target: maybe(rng, |_| target),
        max_message_size: maybe(rng, |rng| rng.u64(..)),
        ..Attach::default()
    }
}

fn performative(rng: &mut Rng) -> Performative {
    match rng.u8(..9) {
        0 => Performative::Open(Box::new(Open {
            container_id: text(rng),
            offered_capabilities: symbols(rng),
            properties: fields(rng),
            ..Open::default()
        })),
        1 => Performative::Begin(Box::new(Begin {
            remote_channel: maybe(rng, |rng| rng.u16(..)),
            incoming_window: number(rng),
            ..Begin::default()
        })),
        2 => Performative::Attach(Box::new(attach(rng))),
        3 => Performative::Flow(Flow {
            next_incoming_id: maybe(rng, number),
            link_credit: maybe(rng, number),
            drain: rng.bool(),
            ..Flow::default()
        }),
        4 => Performative::Transfer(Transfer {
            handle: number(rng),
            delivery_tag: maybe(rng, |rng| ShortBinary::new(&[7; 32][..rng.usize(..=32)]).unwrap()),
            settled: maybe(rng, Rng::bool),
            state: maybe(rng, state),
            ..Transfer::default()
        }),
        5 => Performative::Disposition(Disposition {
            role: Role::Receiver,
            first: number(rng),
            state: maybe(rng, state),
            ..Disposition::default()
        }),
        6 => {
            Performative::Detach(Detach { handle: number(rng), closed: rng.bool(), error: maybe(rng, error) })
        }
        7 => Performative::End(End { error: maybe(rng, error) }),
        _ => Performative::Close(Close { error: maybe(rng, error) }),
    }
}

/// A client's side of a connection, as bytes and as the frames that they stand for.
fn random_stream(rng: &mut Rng) -> (BytesMut, Vec<Frame>) {
    let init =
        SaslInit { mechanism: "PLAIN".into(), initial_response: Some("\0a\0b".into()), hostname: None };
    let mut out = BytesMut::from(&HEADER_SASL[..]);
    write_sasl(&init, &mut out);
    out.extend_from_slice(&HEADER_AMQP);
    write_heartbeat(&mut out);
    let mut frames = vec![
        Frame::Header(HEADER_SASL),
        Frame::Sasl(Sasl::Init(init)),
        Frame::Header(HEADER_AMQP),
        Frame::Heartbeat,
    ];
    for _ in 0..4 {
        let (channel, mut performative, mut payload) = (rng.u16(..), performative(rng), Bytes::new());
        if let Performative::Transfer(transfer) = &mut performative {
            payload = text(rng).into();
            write_transfer(channel, transfer, &mut payload.clone(), u32::MAX, &mut out);
        } else {
            write_frame(channel, &performative, &mut out);
        }
        frames.push(Frame::Amqp { channel, performative, payload });
    }
    (out, frames)
}

fn decode_all<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Frame>, FrameError> {
    let (mut decoder, mut input, mut frames) = (FrameDecoder::new(1 << 16), BytesMut::new(), Vec::new());
    for read in reads {
        input.extend_from_slice(read);
        while let Some(frame) = decoder.decode(&mut input)? {
            frames.push(frame);
        }
    }
    Ok(frames)
}

#[test]
fn frames_survive_a_cut_at_every_byte() {
    for seed in 0..60 {
        let (bytes, frames) = random_stream(&mut Rng::with_seed(seed));
        assert_eq!(decode_all(bytes.chunks(1)).unwrap(), frames, "seed {seed}");
        for cut in 0..bytes.len() {
            let (first, second) = bytes.split_at(cut);
            assert_eq!(decode_all([first, second]).unwrap(), frames, "seed {seed}, cut {cut}");
        }
    }
}

#[test]
fn damaged_frames_are_refused_or_read_but_never_panic() {
    let mut refused = 0;
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut bytes, _) = random_stream(rng);
        for _ in 0..rng.u8(1..4) {
            let place = rng.usize(..bytes.len());
            bytes[place] = if rng.bool() { rng.u8(..) } else { ENCODINGS[rng.usize(..ENCODINGS.len())].0[0] };
        }
        refused += usize::from(decode_all([&bytes[..]]).is_err());
    }
    assert!(refused > 5_000, "only {refused} were refused, so the damage is too mild to test anything");
}

#[test]
fn whatever_passes_validation_can_be_read_in_full() {
    for seed in 0..50_000 {
        let rng = &mut Rng::with_seed(seed);
        let mut bytes = ENCODINGS[rng.usize(..ENCODINGS.len())].0.to_vec();
        bytes.extend_from_slice(ENCODINGS[rng.usize(..ENCODINGS.len())].0);
        let place = rng.usize(..bytes.len());
        bytes[place] = rng.u8(..);
        if check(&bytes).is_ok() {
            let (item, rest) = Item::read(&bytes).unwrap();
            assert_ne!(describe(item), "", "seed {seed}");
            assert_eq!(bytes_of(&item), bytes[..bytes.len() - rest.len()], "seed {seed}");
        }
    }
}

#[test]
fn a_bad_frame_header_is_refused_before_its_body_arrives() {
    let error = |header: &[u8]| decode_all([header]).unwrap_err().to_string();
    assert_eq!(error(b"\0\x01\0\x01\x02\0\0\0"), "a frame of 65537 bytes is larger than the limit of 65536");
    assert_eq!(error(b"\0\0\0\x04\x02\0\0\0"), "a frame of 4 bytes says that its body begins at byte 8");
    assert_eq!(error(b"\0\0\0\x10\x01\0\0\0"), "a frame of 16 bytes says that its body begins at byte 4");
    assert_eq!(error(b"\0\0\0\x10\x02\x02\0\0"), "2 is not a type of frame");
}

#[test]
fn an_extended_header_is_skipped() {
    let frames = decode_all([&b"\0\0\0\x10\x03\0\0\x05skip\x00\x53\x17\x45"[..]]).unwrap();
    let performative = Performative::End(End::default());
    assert_eq!(frames, [Frame::Amqp { channel: 5, performative, payload: Bytes::new() }]);
}

#[test]
fn a_payload_is_cut_to_the_frame_size() {
    for size in (0..1200).map(|size| size + 400) {
        let message: Vec<u8> = (0..size).map(|index: u32| index.to_le_bytes()[0]).collect();
        let (mut rest, mut joined) = (&message[..], Vec::new());
        while rest.has_remaining() {
            let mut out = BytesMut::new();
            write_transfer(0, &mut Transfer::default(), &mut rest, MIN_MAX_FRAME_SIZE, &mut out);
            assert!(out.len() <= 512);
            let [Frame::Amqp { performative: Performative::Transfer(transfer), payload, .. }] =
                &decode_all([&out[..]]).unwrap()[..]
            else {
                panic!("not one transfer")
            };
            assert_eq!(transfer.more, rest.has_remaining());
            joined.extend_from_slice(payload);
        }
        assert_eq!(joined, message);
    }
}
