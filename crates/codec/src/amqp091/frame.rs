//! Frames: cutting a stream into them, and writing those that carry content.

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use super::Error;
use super::properties::BASIC_CLASS;
use super::wire::put_sized;

pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";

/// A whole heartbeat frame.
pub const HEARTBEAT: [u8; 8] = [FrameKind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, FRAME_END];

/// The frame size that every peer must accept.
pub const FRAME_MIN_BYTES: usize = 4096;

pub const FRAME_END: u8 = 0xCE;
const PREFIX_BYTES: usize = 7;

/// Whether a connection that begins with these bytes speaks 0-9-1. Clients of 0-9 are served too.
pub fn is_protocol_header(header: &[u8]) -> bool {
    header == PROTOCOL_HEADER || header == b"AMQP\x01\x01\x00\x09"
}

/// One frame, with its payload still encoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: Bytes,
}

/// A frame's type, with its number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

/// Cuts what follows the protocol header into frames.
#[derive(Clone, Copy, Debug)]
pub struct FrameDecoder {
    frame_max: usize,
}

impl FrameDecoder {
    pub fn new(frame_max: usize) -> Self {
        Self { frame_max }
    }
}

impl Decoder for FrameDecoder {
    type Item = Frame;
    type Error = Error;

    #[inline]
    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, Error> {
        let Some(&[kind, high, low, size @ ..]) = input.first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let (channel, size) = (u16::from_be_bytes([high, low]), u32::from_be_bytes(size));
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(Error::FrameType(other)),
        };
        // The limit should count the framing too, but some clients fill it with payload alone.
        let size = size as usize;
        if size > self.frame_max {
            return Err(Error::FrameTooLarge { size, limit: self.frame_max });
        }
        match input.get(PREFIX_BYTES + size) {
            None => return Ok(None),
            Some(&FRAME_END) => {}
            Some(&other) => return Err(Error::FrameEnd(other)),
        }
        input.advance(PREFIX_BYTES);
        let payload = input.split_to(size).freeze();
        input.advance(1);
        Ok(Some(Frame { kind, channel, payload }))
    }
}

#[inline]
pub(super) fn put_frame(
    out: &mut BytesMut,
    kind: FrameKind,
    channel: u16,
    write: impl FnOnce(&mut BytesMut),
) {
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[kind as u8, high, low]);
    put_sized(out, write);
    out.extend_from_slice(&[FRAME_END]);
}

/// `properties` are the flags and the list, as [`super::BasicProperties::put`] writes them.
pub fn put_content_header(out: &mut BytesMut, channel: u16, body_size: usize, properties: &[u8]) {
    put_frame(out, FrameKind::Header, channel, |out| {
        let [high, low] = BASIC_CLASS.to_be_bytes();
        out.extend_from_slice(&[high, low, 0, 0]);
        out.extend_from_slice(&(body_size as u64).to_be_bytes());
        out.extend_from_slice(properties);
    });
}

/// Cuts a body into as many frames as `frame_max` demands, and none if it is empty. Each is a prefix
/// and a part that is not copied, for the caller to write and to follow with [`FRAME_END`].
#[inline]
pub fn body_frames(
    body: &[u8],
    channel: u16,
    frame_max: usize,
) -> impl Iterator<Item = ([u8; PREFIX_BYTES], &[u8])> {
    body.chunks(frame_max.max(FRAME_MIN_BYTES) - PREFIX_BYTES - 1).map(move |part| {
        let mut prefix = [FrameKind::Body as u8; PREFIX_BYTES];
        prefix[1..3].copy_from_slice(&channel.to_be_bytes());
        prefix[3..].copy_from_slice(&(part.len() as u32).to_be_bytes());
        (prefix, part)
    })
}
