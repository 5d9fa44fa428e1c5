//! Each version's spelling of the four bytes that have a meaning in a header line.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};

use super::{Command, Version};

/// How one frame's headers are spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelling {
    /// CONNECT and CONNECTED, which come before a version is agreed.
    Literal,
    Of(Version),
}

impl Spelling {
    pub(super) fn of(command: Command, version: Version) -> Self {
        match command {
            Command::Connect | Command::Connected => Self::Literal,
            // The standard can be read both ways: stomp.py escapes this synonym of CONNECT, and others do not.
            Command::Stomp => Self::Of(Version::V1_2),
            _ => Self::Of(version),
        }
    }

    fn has_escapes(self) -> bool {
        !matches!(self, Self::Literal | Self::Of(Version::V1_0))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Name,
    Value,
}

fn escaped_by(letter: u8) -> Option<u8> {
    match letter {
        b'\\' => Some(b'\\'),
        b'c' => Some(b':'),
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        _ => None,
    }
}

/// The text that a name or value in 1.2's spelling stands for.
pub(super) fn text(escaped: &[u8]) -> Cow<'_, str> {
    if !escaped.contains(&b'\\') {
        return str::from_utf8(escaped).map_or_else(|_| String::from_utf8_lossy(escaped), Cow::Borrowed);
    }
    let mut plain = Vec::with_capacity(escaped.len());
    let mut bytes = escaped.iter().copied();
    while let Some(byte) = bytes.next() {
        plain.push(if byte == b'\\' { bytes.next().and_then(escaped_by).unwrap_or(byte) } else { byte });
    }
    String::from_utf8_lossy(&plain).into_owned().into()
}

/// Appends a name or value that a peer wrote, in 1.2's spelling.
///
/// Some clients escape nothing, so a backslash that begins no escape stands for itself, as in ActiveMQ.
pub(super) fn respell(given: &[u8], spelling: Spelling, out: &mut BytesMut) {
    let mut rest = given;
    while spelling.has_escapes()
        && let Some(backslash) = memchr::memchr(b'\\', rest)
    {
        write(&rest[..backslash], Spelling::Of(Version::V1_2), Part::Value, out);
        rest = &rest[backslash + 1..];
        match rest.first().copied() {
            Some(b'r') if spelling == Spelling::Of(Version::V1_1) => out.put_slice(br"\\"),
            Some(letter) if escaped_by(letter).is_some() => {
                out.put_slice(&[b'\\', letter]);
                rest = &rest[1..];
            }
            _ => out.put_slice(br"\\"),
        }
    }
    write(rest, Spelling::Of(Version::V1_2), Part::Value, out);
}

/// Appends `plain` so that it cannot end its name, its line or its frame.
///
/// Where a version has no spelling for a byte that would, it gets 1.2's. No version has one for NUL.
#[inline]
pub(super) fn write(plain: &[u8], spelling: Spelling, part: Part, out: &mut BytesMut) {
    let mut written = 0;
    for (index, &byte) in plain.iter().enumerate() {
        let replacement = match byte {
            b'\\' if spelling.has_escapes() => r"\\",
            b':' if spelling.has_escapes() || part == Part::Name => r"\c",
            b'\n' => r"\n",
            b'\r' if spelling != Spelling::Of(Version::V1_1) => r"\r",
            0 => "\u{fffd}",
            _ => continue,
        };
        out.extend_from_slice(&plain[written..index]);
        out.extend_from_slice(replacement.as_bytes());
        written = index + 1;
    }
    out.extend_from_slice(&plain[written..]);
}
