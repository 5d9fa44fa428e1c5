//! A decoded frame and its headers.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;

use super::{escape, scan};

/// One frame. A small frame is a slice of the buffer that it was read into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub command: Command,
    pub(super) lines: Bytes,
    pub body: Bytes,
}

impl Frame {
    #[inline]
    pub fn headers(&self) -> Headers<'_> {
        Headers(&self.lines)
    }

    /// The first value given for `name`.
    pub fn header(&self, name: &str) -> Option<Cow<'_, str>> {
        self.headers().get(name)
    }
}

/// Lines of `name:value\n` in UTF-8, escaped as in STOMP 1.2, so that each has exactly one colon.
#[derive(Clone, Copy, Debug)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    /// Wraps lines that came from [`Header::line`] or [`super::write_stored_header`].
    pub fn stored(lines: &'a [u8]) -> Self {
        Self(lines)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The first value given for `name`, which must be one that needs no escaping.
    #[inline]
    pub fn get(mut self, name: &str) -> Option<Cow<'a, str>> {
        self.find(|header| header.escaped_name() == name.as_bytes()).map(Header::value)
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        let colon = scan::find(b':', self.0)?;
        let (line, rest) = self.0.split_at(colon + scan::find(b'\n', &self.0[colon..])? + 1);
        self.0 = rest;
        Some(Header { line, colon })
    }
}

/// One line of [`Headers`].
#[derive(Clone, Copy, Debug)]
pub struct Header<'a> {
    line: &'a [u8],
    colon: usize,
}

impl<'a> Header<'a> {
    /// The whole line, with its line feed.
    #[inline]
    pub fn line(self) -> &'a [u8] {
        self.line
    }

    #[inline]
    pub fn escaped_name(self) -> &'a [u8] {
        &self.line[..self.colon]
    }

    #[inline]
    pub fn escaped_value(self) -> &'a [u8] {
        &self.line[self.colon + 1..self.line.len() - 1]
    }

    pub fn name(self) -> Cow<'a, str> {
        escape::unescape(self.escaped_name())
    }

    pub fn value(self) -> Cow<'a, str> {
        escape::unescape(self.escaped_value())
    }
}

/// A version of the STOMP protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V1_0,
    V1_1,
    V1_2,
}

impl Version {
    /// Oldest first.
    pub const ALL: [Self; 3] = [Self::V1_0, Self::V1_1, Self::V1_2];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::V1_0 => "1.0",
            Self::V1_1 => "1.1",
            Self::V1_2 => "1.2",
        }
    }
}

/// The first line of a frame, from a client or from the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Send,
    Ack,
    Nack,
    Begin,
    Commit,
    Abort,
    Subscribe,
    Unsubscribe,
    Connect,
    Stomp,
    Disconnect,
    Connected,
    Message,
    Receipt,
    Error,
}

impl Command {
    /// The most frequent first.
    pub(super) const ALL: [Self; 15] = [
        Self::Send,
        Self::Ack,
        Self::Message,
        Self::Receipt,
        Self::Nack,
        Self::Begin,
        Self::Commit,
        Self::Abort,
        Self::Subscribe,
        Self::Unsubscribe,
        Self::Connect,
        Self::Stomp,
        Self::Disconnect,
        Self::Connected,
        Self::Error,
    ];

    #[inline]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Send => "SEND",
            Self::Ack => "ACK",
            Self::Nack => "NACK",
            Self::Begin => "BEGIN",
            Self::Commit => "COMMIT",
            Self::Abort => "ABORT",
            Self::Subscribe => "SUBSCRIBE",
            Self::Unsubscribe => "UNSUBSCRIBE",
            Self::Connect => "CONNECT",
            Self::Stomp => "STOMP",
            Self::Disconnect => "DISCONNECT",
            Self::Connected => "CONNECTED",
            Self::Message => "MESSAGE",
            Self::Receipt => "RECEIPT",
            Self::Error => "ERROR",
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}
