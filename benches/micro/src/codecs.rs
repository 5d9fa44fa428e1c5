//! Writing and reading messages of 1 KiB, as many at a time as one read of a busy socket brings.

use std::fmt::Debug;
use std::hint::black_box;

use belfry_codec::{amqp10, amqp091, stomp};
use bytes::{BufMut, BytesMut};
use criterion::{BatchSize, Criterion, Throughput};
use tokio_util::codec::Decoder;

const MESSAGES: u32 = 100;
const FRAME_MAX: u32 = 128 * 1024;

/// `read` looks into a frame as the protocol's handler would, and gives the bytes of body in it.
fn measure<D: Decoder<Error: Debug>>(
    criterion: &mut Criterion,
    protocol: &str,
    mut write: impl FnMut(u32, &mut BytesMut),
    mut decoder: D,
    read: impl Fn(D::Item) -> usize,
) {
    let mut group = criterion.benchmark_group(protocol);
    group.throughput(Throughput::Elements(MESSAGES.into()));
    let mut write_all = |out: &mut BytesMut| {
        out.clear();
        (0..MESSAGES).for_each(|number| write(number, out));
    };
    let mut wire = BytesMut::new();
    group.bench_function("write", |bencher| bencher.iter(|| write_all(black_box(&mut wire))));
    write_all(&mut wire);
    let mut read_all = |input: &mut BytesMut| {
        let bodies: usize = std::iter::from_fn(|| decoder.decode(input).unwrap()).map(&read).sum();
        assert!(bodies >= MESSAGES as usize * 1024 && input.is_empty());
    };
    group.bench_function("read", |bencher| {
        bencher.iter_batched_ref(|| wire.clone(), &mut read_all, BatchSize::PerIteration);
    });
}

pub(crate) fn stomp(criterion: &mut Criterion) {
    use stomp::{Command, FRAME_END, FrameDecoder, HeadWriter, Limits, Version};

    let body = crate::body();
    let write = |number: u32, out: &mut BytesMut| {
        HeadWriter::new(out, Command::Send, Version::V1_2)
            .header("destination", "/queue/orders")
            .header("region", "north")
            .number("receipt", number.into())
            .number("content-length", body.len() as u64)
            .end_head();
        out.put_slice(&body);
        out.put_slice(FRAME_END);
    };
    let mut decoder =
        FrameDecoder::new(Limits { header_bytes: 64 << 10, headers: 1000, body_bytes: 64 << 20 });
    decoder.set_version(Version::V1_2);
    measure(criterion, "stomp", write, decoder, |frame| {
        black_box((frame.header("destination").unwrap(), frame.header("receipt").unwrap()));
        frame.body.len()
    });
}

pub(crate) fn amqp091(criterion: &mut Criterion) {
    use amqp091::{BasicProperties, ContentHeader, FRAME_END, FrameDecoder, FrameKind, Method};

    let (body, mut headers, mut properties) = (crate::body(), BytesMut::new(), BytesMut::new());
    amqp091::put_entry(&mut headers, "region", &"north".into());
    let write = |_, out: &mut BytesMut| {
        Method::BasicPublish { exchange: "", key: "orders", mandatory: false, immediate: false }.put(out, 1);
        properties.clear();
        BasicProperties { headers: Some(&headers), delivery_mode: Some(2), ..Default::default() }
            .put(&mut properties);
        amqp091::put_content_header(out, 1, body.len(), &properties);
        for (prefix, part) in amqp091::body_frames(&body, 1, FRAME_MAX as usize) {
            out.put_slice(&prefix);
            out.put_slice(part);
            out.put_u8(FRAME_END);
        }
    };
    measure(criterion, "amqp091", write, FrameDecoder::new(FRAME_MAX as usize), |frame| {
        match frame.kind {
            FrameKind::Body => return frame.payload.len(),
            FrameKind::Header => {
                let header = ContentHeader::parse(&frame.payload).unwrap();
                let properties = BasicProperties::parse(header.properties).unwrap();
                black_box(amqp091::Table::parse(properties.headers.unwrap()).unwrap());
            }
            _ => {
                black_box(Method::parse(&frame.payload).unwrap());
            }
        }
        0
    });
}

pub(crate) fn amqp10(criterion: &mut Criterion) {
    use amqp10::{
        Binary, Compound, Encode, Frame, FrameDecoder, Header, Item, Section, ShortBinary, Transfer,
    };

    let mut sections = BytesMut::new();
    Header { durable: true, ..Header::default() }.encode(&mut sections);
    Section::ApplicationProperties.begin(&mut sections);
    let mut properties = Compound::map(&mut sections);
    properties.entry("region", "north");
    properties.finish();
    Section::Data.begin(&mut sections);
    Binary(&crate::body()).encode(&mut sections);
    let write = |number: u32, out: &mut BytesMut| {
        let delivery_tag = ShortBinary::new(&number.to_be_bytes());
        let mut transfer = Transfer { delivery_id: Some(number), delivery_tag, ..Transfer::default() };
        amqp10::write_transfer(0, &mut transfer, &mut &sections[..], FRAME_MAX, out);
    };
    measure(criterion, "amqp10", write, FrameDecoder::new(FRAME_MAX), |frame| {
        let Frame::Amqp { payload, .. } = frame else { panic!("{frame:?} was not written") };
        let mut rest = &payload[..];
        while !rest.is_empty() {
            let (section, after) = Item::read(rest).unwrap();
            section.validate().unwrap();
            black_box(Section::of(&section).unwrap());
            rest = after;
        }
        payload.len()
    });
}
