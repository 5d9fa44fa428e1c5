//! What a STOMP client sends, read as each version.
#![no_main]

use belfry_codec::stomp::{Command, FRAME_END, Frame, FrameDecoder, HeadWriter, Limits, Version};
use belfry_dialect::stomp::SendParser;
use belfry_fuzz::{deliver_everywhere, frames, only_frame};
use bytes::BytesMut;

/// Low, so that short inputs reach them.
const LIMITS: Limits = Limits { header_bytes: 1024, headers: 32, body_bytes: 512 };

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for version in Version::ALL {
        let frames = frames(|| decoder(LIMITS, version), input);
        for frame in frames.into_iter().filter(|frame| frame.command == Command::Send) {
            write_and_read(&frame);
            if let Ok(draft) =
                SendParser::default().read(frame.headers()).into_draft(frame.body.clone(), None)
            {
                deliver_everywhere(draft);
            }
        }
    }
});

fn decoder(limits: Limits, version: Version) -> FrameDecoder {
    let mut decoder = FrameDecoder::new(limits);
    decoder.set_version(version);
    decoder
}

/// Checks that a frame survives being written as 1.2, which can express the headers of every version.
fn write_and_read(frame: &Frame) {
    let mut out = BytesMut::new();
    let mut head = HeadWriter::new(&mut out, frame.command, Version::V1_2);
    for header in frame.headers() {
        head.header(&header.name(), &header.value());
    }
    head.end_head();
    out.extend_from_slice(&frame.body);
    out.extend_from_slice(FRAME_END);
    let limits = Limits { header_bytes: out.len(), ..LIMITS };
    assert_eq!(only_frame(decoder(limits, Version::V1_2), out), *frame);
}
