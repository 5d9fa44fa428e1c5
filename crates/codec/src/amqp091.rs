//! AMQP 0-9-1, with the extensions and the field types that RabbitMQ's clients use.
//!
//! [`FrameDecoder`] cuts a stream into frames. [`Method`] and [`BasicProperties`] borrow from a
//! frame's payload, so publishing, delivering and acknowledging allocate nothing here.

mod frame;
mod method;
mod properties;
mod table;
#[cfg(test)]
mod tests;
mod wire;

pub use frame::{
    FRAME_END, FRAME_MIN_BYTES, Frame, FrameDecoder, FrameKind, HEARTBEAT, PROTOCOL_HEADER, body_frames,
    is_protocol_header, put_content_header,
};
pub use method::{Method, MethodId};
pub use properties::{BasicProperties, ContentHeader};
pub use table::{Field, MAX_DEPTH, Table, put_entry};
pub use wire::SHORT_STRING_BYTES;

/// Why bytes are not AMQP 0-9-1. The connection cannot go on after any of these.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("unknown frame type {0}")]
    FrameType(u8),
    #[error("a frame of {size} bytes is larger than the limit of {limit}")]
    FrameTooLarge { size: usize, limit: usize },
    #[error("a frame ends with byte {0:#04x} instead of 0xce")]
    FrameEnd(u8),
    #[error("unknown method {} of class {}", .0.method, .0.class)]
    UnknownMethod(MethodId),
    #[error("a content header is for class {0}, but only class 60 has content")]
    ContentClass(u16),
    #[error("a content header has flags for properties that do not exist")]
    PropertyFlags,
    #[error("unknown field type {:?} in a table", char::from(*.0))]
    FieldType(u8),
    #[error("tables and arrays are nested deeper than the limit of {MAX_DEPTH}")]
    TooDeep,
    #[error("a name is not valid UTF-8")]
    NotUtf8,
    #[error("a frame ends in the middle of a field")]
    Truncated,
    #[error("a frame has {0} bytes after its last field")]
    Trailing(usize),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
