//! The primitive types, read and written.

use bytes::BytesMut;
use nom::error::{ErrorKind, ParseError};
use nom::multi::length_data;
use nom::number::complete::{be_u8, be_u32};
use nom::{IResult, Parser};

use super::Error;

/// The most that a short string holds.
pub const SHORT_STRING_BYTES: usize = 255;

pub(super) type Parsed<'a, T> = IResult<&'a [u8], T, Error>;

/// nom's own parsers fail here only by running out of input.
impl ParseError<&[u8]> for Error {
    fn from_error_kind(_: &[u8], _: ErrorKind) -> Self {
        Self::Truncated
    }

    fn append(_: &[u8], _: ErrorKind, error: Self) -> Self {
        error
    }
}

impl From<nom::Err<Error>> for Error {
    fn from(error: nom::Err<Error>) -> Self {
        match error {
            nom::Err::Incomplete(_) => Self::Truncated,
            nom::Err::Error(error) | nom::Err::Failure(error) => error,
        }
    }
}

pub(super) fn expect_end(rest: &[u8]) -> Result<(), Error> {
    if rest.is_empty() { Ok(()) } else { Err(Error::Trailing(rest.len())) }
}

#[inline]
pub(super) fn short_string(input: &[u8]) -> Parsed<'_, &[u8]> {
    length_data(be_u8).parse(input)
}

pub(super) fn long_string(input: &[u8]) -> Parsed<'_, &[u8]> {
    length_data(be_u32).parse(input)
}

/// What does not fit is cut off.
#[inline]
pub(super) fn put_short_string(out: &mut BytesMut, bytes: &[u8]) {
    let bytes = &bytes[..bytes.len().min(SHORT_STRING_BYTES)];
    out.extend_from_slice(&[bytes.len() as u8]);
    out.extend_from_slice(bytes);
}

/// What does not fit is cut off, between characters.
#[inline]
pub(super) fn put_short_text(out: &mut BytesMut, text: &str) {
    let mut end = text.len().min(SHORT_STRING_BYTES);
    while !text.is_char_boundary(end) {
        end -= 1;
    }
    put_short_string(out, &text.as_bytes()[..end]);
}

pub(super) fn put_long_string(out: &mut BytesMut, bytes: &[u8]) {
    put_sized(out, |out| out.extend_from_slice(bytes));
}

/// Puts a 32-bit length before whatever `write` adds.
#[inline]
pub(super) fn put_sized(out: &mut BytesMut, write: impl FnOnce(&mut BytesMut)) {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    write(out);
    let size = u32::try_from(out.len() - start).expect("frames and headers are limited to far below 4 GiB");
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
}
