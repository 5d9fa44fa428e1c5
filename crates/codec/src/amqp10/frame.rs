//! Protocol headers and frames.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use super::{Decode, DecodeError, Encode, Item, Performative, Sasl, Transfer};

pub const HEADER_AMQP: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
pub const HEADER_SASL: [u8; 8] = *b"AMQP\x03\x01\x00\x00";

/// Every peer accepts frames of this size.
pub const MIN_MAX_FRAME_SIZE: u32 = 512;

const FRAME_HEADER_BYTES: usize = 8;
const TYPE_AMQP: u8 = 0;
const TYPE_SASL: u8 = 1;

/// One unit of the stream: a protocol header or a frame.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// A protocol header, of whatever version.
    Header([u8; 8]),
    Sasl(Sasl),
    /// Only a transfer has a payload. It shares the buffer that it was read into.
    Amqp {
        channel: u16,
        performative: Performative,
        payload: Bytes,
    },
    Heartbeat,
}

/// Why bytes are not a frame. The connection cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {size} bytes is larger than the limit of {limit}")]
    TooLarge { size: u32, limit: u32 },
    #[error("a frame of {size} bytes says that its body begins at byte {offset}")]
    BadOffset { size: u32, offset: usize },
    #[error("{0} is not a type of frame")]
    UnknownType(u8),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Cuts a stream into frames.
///
/// It recognises a protocol header anywhere. No frame begins with "AMQP", which as a size is over a gigabyte.
#[derive(Clone, Copy, Debug)]
pub struct FrameDecoder {
    max_frame_size: u32,
}

impl FrameDecoder {
    pub fn new(max_frame_size: u32) -> Self {
        Self { max_frame_size }
    }
}

impl Decoder for FrameDecoder {
    type Item = Frame;
    type Error = FrameError;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, FrameError> {
        let Some(&header) = input.first_chunk::<FRAME_HEADER_BYTES>() else { return Ok(None) };
        if header.starts_with(b"AMQP") {
            input.advance(FRAME_HEADER_BYTES);
            return Ok(Some(Frame::Header(header)));
        }
        let mut fields = &header[..];
        let (size, offset) = (fields.get_u32(), usize::from(fields.get_u8()) * 4);
        let (kind, channel) = (fields.get_u8(), fields.get_u16());
        let end = size as usize;
        if size > self.max_frame_size {
            return Err(FrameError::TooLarge { size, limit: self.max_frame_size });
        } else if !(FRAME_HEADER_BYTES..=end).contains(&offset) {
            return Err(FrameError::BadOffset { size, offset });
        } else if kind > TYPE_SASL {
            return Err(FrameError::UnknownType(kind));
        }
        let Some(body) = input.get(offset..end) else { return Ok(None) };
        if body.is_empty() {
            input.advance(end);
            return Ok(Some(Frame::Heartbeat));
        }

        let (item, after) = Item::read(body)?;
        let payload_size = after.len();
        let mut frame = match kind {
            TYPE_SASL => Frame::Sasl(Sasl::decode(item)?),
            _ => Frame::Amqp { channel, performative: Performative::decode(item)?, payload: Bytes::new() },
        };
        input.advance(end - payload_size);
        match &mut frame {
            _ if payload_size == 0 => {}
            Frame::Amqp { performative: Performative::Transfer(_), payload, .. } => {
                *payload = input.split_to(payload_size).freeze();
            }
            _ => return Err(DecodeError::TrailingBytes.into()),
        }
        Ok(Some(frame))
    }
}

/// Writes one frame without a payload.
#[inline]
pub fn write_frame(channel: u16, performative: &impl Encode, out: &mut BytesMut) {
    let start = begin_frame(TYPE_AMQP, channel, performative, out);
    finish_frame(start, 0, out);
}

pub fn write_sasl(body: &impl Encode, out: &mut BytesMut) {
    let start = begin_frame(TYPE_SASL, 0, body, out);
    finish_frame(start, 0, out);
}

pub fn write_heartbeat(out: &mut BytesMut) {
    out.extend_from_slice(&[0, 0, 0, 8, 2, TYPE_AMQP, 0, 0]);
}

/// Writes one transfer frame with as much of `payload` as fits, and sets `more` if some is left.
#[inline]
pub fn write_transfer(
    channel: u16,
    transfer: &mut Transfer,
    payload: &mut impl Buf,
    max_frame_size: u32,
    out: &mut BytesMut,
) {
    let size = begin_transfer(channel, transfer, payload.remaining(), max_frame_size, out);
    out.put(payload.take(size));
}

/// Like [`write_transfer`], but leaves the payload to the caller, and says how much of it must follow.
#[inline]
pub fn begin_transfer(
    channel: u16,
    transfer: &mut Transfer,
    payload_size: usize,
    max_frame_size: u32,
    out: &mut BytesMut,
) -> usize {
    let room = |start: usize, out: &BytesMut| (max_frame_size as usize).saturating_sub(out.len() - start);
    transfer.more = false;
    let start = begin_frame(TYPE_AMQP, channel, transfer, out);
    if payload_size > room(start, out) {
        out.truncate(start);
        transfer.more = true;
        begin_frame(TYPE_AMQP, channel, transfer, out);
    }
    let size = payload_size.min(room(start, out));
    finish_frame(start, size, out);
    size
}

#[inline]
fn begin_frame(kind: u8, channel: u16, body: &impl Encode, out: &mut BytesMut) -> usize {
    let start = out.len();
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[0, 0, 0, 0, 2, kind, high, low]);
    body.encode(out);
    start
}

#[inline]
fn finish_frame(start: usize, to_follow: usize, out: &mut BytesMut) {
    let size =
        u32::try_from(out.len() - start + to_follow).expect("a frame is cut to a size that fits 32 bits");
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}
