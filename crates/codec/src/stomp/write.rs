use bytes::BytesMut;
use memchr::memchr;

use super::escape::{self, Part, Spelling};
use super::{Command, Headers, Version};

/// What follows a body. The line feed is optional, but clients that read by lines wait for it.
pub const FRAME_END: &[u8] = b"\0\n";

/// Writes a frame's command and headers. The body is the caller's, so a large one need not be copied.
pub struct HeadWriter<'a> {
    out: &'a mut BytesMut,
    spelling: Spelling,
}

impl<'a> HeadWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut BytesMut, command: Command, version: Version) -> Self {
        out.extend_from_slice(command.as_str().as_bytes());
        out.extend_from_slice(b"\n");
        Self { out, spelling: Spelling::of(command, version) }
    }

    pub fn header(&mut self, name: &str, value: &str) -> &mut Self {
        write_header(name, &[value], self.spelling, self.out);
        self
    }

    /// A header of the protocol's own, whose name needs no escaping, with a value given in pieces.
    #[inline]
    pub fn field(&mut self, name: &'static str, value: &[&str]) -> &mut Self {
        self.out.extend_from_slice(name.as_bytes());
        write_value(value, self.spelling, self.out);
        self
    }

    #[inline]
    pub fn number(&mut self, name: &'static str, value: u64) -> &mut Self {
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b":");
        self.out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
        self.out.extend_from_slice(b"\n");
        self
    }

    /// Lines that were decoded or stored. They are copied whole unless the peer spells them otherwise.
    #[inline]
    pub fn lines(&mut self, lines: Headers<'_>) -> &mut Self {
        if self.spelling == Spelling::Of(Version::V1_2) || memchr(b'\\', lines.as_bytes()).is_none() {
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
    write_header(name, &[value], Spelling::Of(Version::V1_2), out);
}

fn write_header(name: &str, value: &[&str], spelling: Spelling, out: &mut BytesMut) {
    escape::write(name.as_bytes(), spelling, Part::Name, out);
    write_value(value, spelling, out);
}

#[inline]
fn write_value(value: &[&str], spelling: Spelling, out: &mut BytesMut) {
    out.extend_from_slice(b":");
    for piece in value {
        escape::write(piece.as_bytes(), spelling, Part::Value, out);
    }
    out.extend_from_slice(b"\n");
}
