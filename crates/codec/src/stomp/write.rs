//! Writing a frame's command and headers, escaped for the peer's version.

use bytes::BytesMut;
use memchr::memchr;

use super::escape::{self, Escaping, Part};
use super::{Command, Headers, Version};

/// What follows a body. The line feed is optional, but clients that read by lines wait for it.
pub const FRAME_END: &[u8] = b"\0\n";

/// Writes a frame's command and headers. The body is the caller's, so a large one need not be copied.
pub struct HeadWriter<'a> {
    out: &'a mut BytesMut,
    escaping: Escaping,
}

impl<'a> HeadWriter<'a> {
    #[inline(always)]
    pub fn new(out: &'a mut BytesMut, command: Command, version: Version) -> Self {
        out.extend_from_slice(command.as_str().as_bytes());
        out.extend_from_slice(b"\n");
        Self { out, escaping: Escaping::of(command, version) }
    }

    /// A header with any name. The name and the value are both escaped.
    pub fn header(&mut self, name: &str, value: &str) -> &mut Self {
        write_header(name, &[value], self.escaping, self.out);
        self
    }

    /// A header of the protocol's own, whose name needs no escaping, with a value given in pieces.
    #[inline(always)]
    pub fn field(&mut self, name: &'static str, value: &[&str]) -> &mut Self {
        self.out.extend_from_slice(name.as_bytes());
        write_value(value, self.escaping, self.out);
        self
    }

    /// Like [`Self::field`], with a number as the value.
    #[inline(always)]
    pub fn number(&mut self, name: &'static str, value: u64) -> &mut Self {
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b":");
        write_number(value, self.out);
        self.out.extend_from_slice(b"\n");
        self
    }

    /// Like [`Self::field`], with a value that is each of the numbers after its text. Of the bytes that need
    /// escaping, a text may have only a colon at its end.
    #[inline(always)]
    pub fn numbers(&mut self, name: &'static str, parts: [(&'static str, u64); 2]) -> &mut Self {
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b":");
        let [first, second] = parts;
        self.text_and_number(first);
        self.text_and_number(second);
        self.out.extend_from_slice(b"\n");
        self
    }

    #[inline(always)]
    fn text_and_number(&mut self, (text, number): (&str, u64)) {
        self.out.extend_from_slice(text.as_bytes().strip_suffix(b":").unwrap_or(text.as_bytes()));
        if text.as_bytes().ends_with(b":") {
            escape::write_colon(self.escaping, self.out);
        }
        write_number(number, self.out);
    }

    /// Headers that were decoded or stored. They are copied whole unless the peer escapes them differently.
    #[inline]
    pub fn lines(&mut self, lines: Headers<'_>) -> &mut Self {
        if self.escaping == Escaping::Of(Version::V1_2) || memchr(b'\\', lines.as_bytes()).is_none() {
            self.out.extend_from_slice(lines.as_bytes());
        } else {
            for header in lines {
                self.header(&header.name(), &header.value());
            }
        }
        self
    }

    /// Ends the headers. The body and [`FRAME_END`] must follow.
    #[inline]
    pub fn end_head(&mut self) {
        self.out.extend_from_slice(b"\n");
    }

    /// Ends a frame that has no body.
    #[inline]
    pub fn end_frame(&mut self) {
        self.end_head();
        self.out.extend_from_slice(FRAME_END);
    }
}

/// Appends a line for [`Headers::stored`] to read.
pub fn write_stored_header(name: &str, value: &str, out: &mut BytesMut) {
    write_header(name, &[value], Escaping::Of(Version::V1_2), out);
}

#[inline]
fn write_number(number: u64, out: &mut BytesMut) {
    match u8::try_from(number) {
        Ok(digit @ 0..10) => out.extend_from_slice(&[b'0' + digit]),
        _ => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    }
}

fn write_header(name: &str, value: &[&str], escaping: Escaping, out: &mut BytesMut) {
    escape::write(name.as_bytes(), escaping, Part::Name, out);
    write_value(value, escaping, out);
}

#[inline(always)]
fn write_value(value: &[&str], escaping: Escaping, out: &mut BytesMut) {
    out.extend_from_slice(b":");
    for piece in value {
        escape::write(piece.as_bytes(), escaping, Part::Value, out);
    }
    out.extend_from_slice(b"\n");
}
