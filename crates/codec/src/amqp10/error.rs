//! The error of decoding an AMQP value.

/// Why bytes are not the AMQP value that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a value is cut short")]
    Truncated,
    #[error("0x{0:02x} is not the code of any type")]
    UnknownCode(u8),
    #[error("a list, map or array claims {0} items, which is not what it holds")]
    WrongCount(u32),
    #[error("a map has a key without a value")]
    OddMap,
    #[error("values are nested deeper than the limit of {}", super::MAX_DEPTH)]
    TooDeep,
    #[error("a string or symbol is not valid UTF-8")]
    NotUtf8,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("the field {0} must be {1}")]
    WrongField(&'static str, &'static str),
    #[error("the mandatory field {0} is missing")]
    MissingField(&'static str),
    #[error("there are bytes after the last value")]
    TrailingBytes,
}
