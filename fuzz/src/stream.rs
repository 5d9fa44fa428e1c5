//! Checks that every frame decoder must pass.

use std::fmt::Debug;

use bytes::BytesMut;
use tokio_util::codec::Decoder;

/// Decodes the frames before the first error, and checks that it makes no difference how the bytes are cut
/// into reads.
pub fn frames<D: Decoder<Item: PartialEq + Debug>>(decoder: impl Fn() -> D, input: &[u8]) -> Vec<D::Item> {
    let at_once = decode(decoder(), input, usize::MAX);
    assert_eq!(at_once, decode(decoder(), input, 1 + input.len() % 7));
    at_once.0
}

/// Reads back what Belfry wrote as one frame.
pub fn only_frame<D: Decoder<Error: Debug>>(mut decoder: D, mut written: BytesMut) -> D::Item {
    let frame = decoder.decode(&mut written).expect("the frame is valid").expect("the frame is whole");
    assert!(matches!(decoder.decode(&mut written), Ok(None)) && written.is_empty(), "{written:?} follows");
    frame
}

/// Returns the frames, and whether decoding ended in an error.
fn decode<D: Decoder>(mut decoder: D, input: &[u8], read_size: usize) -> (Vec<D::Item>, bool) {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for read in input.chunks(read_size) {
        buffer.extend_from_slice(read);
        while let Some(frame) = decoder.decode(&mut buffer).transpose() {
            let Ok(frame) = frame else { return (frames, true) };
            frames.push(frame);
        }
    }
    (frames, false)
}
