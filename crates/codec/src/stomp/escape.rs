//! How each version escapes the four special bytes of a header: backslash, colon, CR and LF.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};

use super::{Command, Version, scan};

/// The escaping rules for one frame's headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Escaping {
    /// No escapes. It is for CONNECT and CONNECTED, which come before a version is agreed.
    Literal,
    Of(Version),
}

impl Escaping {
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

/// Which half of a header line is being written. A colon must always be escaped in a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Name,
    Value,
}

/// The byte that a backslash and this letter stand for.
fn unescaped_byte(letter: u8) -> Option<u8> {
    match letter {
        b'\\' => Some(b'\\'),
        b'c' => Some(b':'),
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        _ => None,
    }
}

/// Decodes a name or value that is escaped as in 1.2.
pub(super) fn unescape(escaped: &[u8]) -> Cow<'_, str> {
    if scan::find(b'\\', escaped).is_none() {
        return str::from_utf8(escaped).map_or_else(|_| String::from_utf8_lossy(escaped), Cow::Borrowed);
    }
    let mut plain = Vec::with_capacity(escaped.len());
    let mut bytes = escaped.iter().copied();
    while let Some(byte) = bytes.next() {
        plain.push(if byte == b'\\' { bytes.next().and_then(unescaped_byte).unwrap_or(byte) } else { byte });
    }
    String::from_utf8_lossy(&plain).into_owned().into()
}

/// Appends a name or value that a peer wrote, escaped as in 1.2.
///
/// Some clients escape nothing, so a backslash that begins no escape stands for itself, as in ActiveMQ.
pub(super) fn normalize(given: &[u8], escaping: Escaping, out: &mut BytesMut) {
    let mut rest = given;
    while escaping.has_escapes()
        && let Some(backslash) = memchr::memchr(b'\\', rest)
    {
        write(&rest[..backslash], Escaping::Of(Version::V1_2), Part::Value, out);
        rest = &rest[backslash + 1..];
        match rest.first().copied() {
            Some(b'r') if escaping == Escaping::Of(Version::V1_1) => out.put_slice(br"\\"),
            Some(letter) if unescaped_byte(letter).is_some() => {
                out.put_slice(&[b'\\', letter]);
                rest = &rest[1..];
            }
            _ => out.put_slice(br"\\"),
        }
    }
    write(rest, Escaping::Of(Version::V1_2), Part::Value, out);
}

/// Appends `plain`, escaped so that it cannot end its name, its line or its frame.
///
/// Where a version lacks an escape that this needs, 1.2's is used. NUL has none, and becomes U+FFFD.
#[inline(always)]
pub(super) fn write(plain: &[u8], escaping: Escaping, part: Part, out: &mut BytesMut) {
    match scan::find_special(plain) {
        None => out.extend_from_slice(plain),
        Some(_) => write_special(plain, escaping, part, out),
    }
}

/// A colon in a value.
#[inline]
pub(super) fn write_colon(escaping: Escaping, out: &mut BytesMut) {
    if escaping.has_escapes() { out.extend_from_slice(br"\c") } else { out.extend_from_slice(b":") }
}

fn write_special(plain: &[u8], escaping: Escaping, part: Part, out: &mut BytesMut) {
    let mut written = 0;
    for (index, &byte) in plain.iter().enumerate() {
        let replacement = match byte {
            b'\\' if escaping.has_escapes() => r"\\",
            b':' if escaping.has_escapes() || part == Part::Name => r"\c",
            b'\n' => r"\n",
            b'\r' if escaping != Escaping::Of(Version::V1_1) => r"\r",
            0 => "\u{fffd}",
            _ => continue,
        };
        out.extend_from_slice(&plain[written..index]);
        out.extend_from_slice(replacement.as_bytes());
        written = index + 1;
    }
    out.extend_from_slice(&plain[written..]);
}
