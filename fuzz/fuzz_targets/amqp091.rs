//! What an AMQP 0-9-1 client sends after the protocol header.
#![no_main]

use belfry_codec::amqp091::{ContentHeader, FrameDecoder, FrameKind, Method};
use belfry_dialect::amqp091::ParsedHeader;
use belfry_fuzz::{deliver_everywhere, frames, only_frame};
use bytes::{Bytes, BytesMut};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut frames = frames(|| FrameDecoder::new(4096), input).into_iter().peekable();
    while let Some(frame) = frames.next() {
        if frame.kind == FrameKind::Method {
            read_method(&frame.payload);
        } else if let Ok(header) = ContentHeader::parse(&frame.payload) {
            let body = frames.next_if(|frame| frame.kind == FrameKind::Body);
            read_content(header.properties, body.map(|frame| frame.payload).unwrap_or_default());
        }
    }
    // Also unframed, where a mutation need not get the frame's size right.
    read_method(input);
    read_content(input, Bytes::from_static(b"body"));
});

/// Compared as bytes, since a table may hold a NaN.
fn read_method(payload: &[u8]) {
    let Ok(method) = Method::parse(payload) else { return };
    let once = written(&method);
    assert_eq!(written(&Method::parse(&once).expect("the method is valid")), once);
}

fn written(method: &Method<'_>) -> Bytes {
    let mut out = BytesMut::new();
    method.put(&mut out, 1);
    only_frame(FrameDecoder::new(out.len()), out).payload
}

fn read_content(properties: &[u8], body: Bytes) {
    let Ok(mut parsed) = ParsedHeader::read(properties, 32) else { return };
    if parsed.wants_direct_reply() {
        parsed.reply_directly_to("replies");
    }
    deliver_everywhere(parsed.into_draft(body));
}
