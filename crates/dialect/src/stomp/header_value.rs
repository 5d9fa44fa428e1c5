//! Reading a header's value as a number, a duration or a flag.

use std::str::FromStr;
use std::time::Duration;

use belfry_codec::stomp::Header;

/// How much of a bad value an error repeats.
const EXCERPT_CHARACTERS: usize = 60;

/// A header whose value is not what it must be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name} must be {expected}, not {value:?}")]
pub struct BadHeader {
    name: String,
    value: String,
    expected: &'static str,
}

impl BadHeader {
    pub fn new(header: Header<'_>, expected: &'static str) -> Self {
        let value = header.value().chars().take(EXCERPT_CHARACTERS).collect();
        Self { name: header.name().into_owned(), value, expected }
    }
}

/// `expected` completes the sentence "`name` must be".
pub fn parse_number<T: FromStr>(header: Header<'_>, expected: &'static str) -> Result<T, BadHeader> {
    header.value().trim_ascii().parse().map_err(|_| BadHeader::new(header, expected))
}

pub fn parse_duration(header: Header<'_>) -> Result<Duration, BadHeader> {
    parse_number(header, "a number of milliseconds").map(Duration::from_millis)
}

/// Reads `true` or `false` in any case, or `1` or `0`. Python writes `True`, and PHP writes `1`.
pub fn parse_flag(header: Header<'_>) -> Result<bool, BadHeader> {
    match header.escaped_value().trim_ascii() {
        value if value.eq_ignore_ascii_case(b"true") => Ok(true),
        value if value.eq_ignore_ascii_case(b"false") => Ok(false),
        b"1" => Ok(true),
        b"0" => Ok(false),
        _ => Err(BadHeader::new(header, "true or false")),
    }
}
