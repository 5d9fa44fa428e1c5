//! Just enough of AMQP 1.0's type system: any value can be skipped, and a few can be read or written.

use anyhow::{Result, bail, ensure};
use bytes::{Buf, BufMut};

const DESCRIBED: u8 = 0x00;
const NULL: u8 = 0x40;
const SMALL_ULONG: u8 = 0x53;
pub(super) const BINARY32: u8 = 0xb0;

/// A value as it lies on the wire, without its size.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub(super) descriptor: Option<u64>,
    constructor: u8,
    bytes: &'a [u8],
}

impl<'a> Value<'a> {
    const NULL: Self = Self { descriptor: None, constructor: NULL, bytes: &[] };

    #[inline(always)]
    pub(super) fn take(input: &mut &'a [u8]) -> Result<Self> {
        if input.first() != Some(&DESCRIBED) {
            return Self::take_primitive(input);
        }
        let descriptor = if let [_, SMALL_ULONG, code, ref rest @ ..] = **input {
            *input = rest;
            Some(code.into())
        } else {
            input.advance(1);
            Self::take_primitive(input)?.unsigned()
        };
        Ok(Self { descriptor, ..Self::take_primitive(input)? })
    }

    #[inline(always)]
    fn take_primitive(input: &mut &'a [u8]) -> Result<Self> {
        // The upper half of a constructor gives the width, whatever the type (part 1, section 1.2).
        let (constructor, size, rest) = match **input {
            [constructor @ 0x40..=0x4f, ref rest @ ..] => (constructor, 0, rest),
            [constructor @ 0x50..=0x9f, ref rest @ ..] => (constructor, 1 << ((constructor >> 4) - 5), rest),
            [constructor @ (0xa0..=0xaf | 0xc0..=0xcf | 0xe0..=0xef), size, ref rest @ ..] => {
                (constructor, usize::from(size), rest)
            }
            [constructor @ (0xb0..=0xbf | 0xd0..=0xdf | 0xf0..=0xff), a, b, c, d, ref rest @ ..] => {
                (constructor, u32::from_be_bytes([a, b, c, d]) as usize, rest)
            }
            _ => return Err(malformed()),
        };
        let (bytes, rest) = rest.split_at_checked(size).ok_or_else(malformed)?;
        *input = rest;
        Ok(Self { descriptor: None, constructor, bytes })
    }

    /// The first `N` fields of a list. Those that it leaves out are null.
    #[inline(always)]
    pub(super) fn fields<const N: usize>(self) -> Result<[Value<'a>; N]> {
        let mut rest = self.bytes;
        let count = match self.constructor {
            0x45 => 0,
            0xc0 => usize::from(rest.try_get_u8()?),
            0xd0 => rest.try_get_u32()? as usize,
            other => bail!("expected a list, found the constructor {other:#04x}"),
        };
        let mut fields = [Self::NULL; N];
        for field in fields.iter_mut().take(count) {
            *field = Self::take(&mut rest)?;
        }
        Ok(fields)
    }

    pub(super) fn is_null(self) -> bool {
        self.constructor == NULL
    }

    pub(super) fn is_true(self) -> bool {
        self.constructor == 0x41 || (self.constructor == 0x56 && self.bytes == [1])
    }

    #[inline(always)]
    fn unsigned(self) -> Option<u64> {
        match (self.constructor, self.bytes) {
            (0x70, &[a, b, c, d]) => Some(u32::from_be_bytes([a, b, c, d]).into()),
            (0x43 | 0x44 | 0x50 | 0x52 | SMALL_ULONG | 0x60 | 0x80, bytes) => {
                Some(bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn uint(self) -> Option<u32> {
        self.unsigned()?.try_into().ok()
    }

    /// The content of a binary, a string or a symbol.
    pub(super) fn content(self) -> Result<&'a [u8]> {
        ensure!(matches!(self.constructor >> 4, 0xa | 0xb), "expected a binary, a string or a symbol");
        Ok(self.bytes)
    }
}

#[cold]
fn malformed() -> anyhow::Error {
    anyhow::anyhow!("a value has an unknown constructor, or runs past its frame")
}

/// A value to write.
#[derive(Clone, Copy)]
pub(super) enum Field<'a> {
    Null,
    Bool(bool),
    Ubyte(u8),
    Uint(u32),
    Long(u64),
    Binary(&'a [u8]),
    Text(&'a str),
    Symbol(&'a str),
    List(u8, &'a [Field<'a>]),
    Map(u8, &'a [Field<'a>]),
    /// A source's filter set, with this JMS selector.
    Selector(&'a str),
}

impl Field<'_> {
    pub(super) fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(NULL),
            Self::Bool(value) => out.push(if value { 0x41 } else { 0x42 }),
            Self::Ubyte(value) => out.put_slice(&[0x50, value]),
            Self::Uint(0) => out.push(0x43),
            Self::Uint(value) => {
                out.push(0x70);
                out.put_u32(value);
            }
            Self::Long(value) => {
                out.push(0x81);
                out.put_u64(value);
            }
            Self::Binary(bytes) => variable(out, 0xa0, bytes),
            Self::Text(text) => variable(out, 0xa1, text.as_bytes()),
            Self::Symbol(text) => variable(out, 0xa3, text.as_bytes()),
            Self::List(descriptor, []) => {
                describe(out, descriptor);
                out.push(0x45);
            }
            Self::List(descriptor, items) => {
                describe(out, descriptor);
                compound(out, 0xd0, items.len(), |out| items.iter().for_each(|item| item.write(out)));
            }
            Self::Map(descriptor, items) => {
                describe(out, descriptor);
                compound(out, 0xd1, items.len(), |out| items.iter().for_each(|item| item.write(out)));
            }
            Self::Selector(text) => compound(out, 0xd1, 2, |out| {
                Self::Symbol("jms-selector").write(out);
                out.push(DESCRIBED);
                Self::Symbol("apache.org:selector-filter:string").write(out);
                Self::Text(text).write(out);
            }),
        }
    }
}

pub(super) fn describe(out: &mut Vec<u8>, descriptor: u8) {
    out.put_slice(&[DESCRIBED, SMALL_ULONG, descriptor]);
}

fn variable(out: &mut Vec<u8>, short_constructor: u8, bytes: &[u8]) {
    if let Ok(size) = u8::try_from(bytes.len()) {
        out.put_slice(&[short_constructor, size]);
    } else {
        out.push(short_constructor + 0x10);
        out.put_u32(bytes.len() as u32);
    }
    out.put_slice(bytes);
}

fn compound(out: &mut Vec<u8>, constructor: u8, count: usize, items: impl FnOnce(&mut Vec<u8>)) {
    out.push(constructor);
    out.put_u32(0);
    let start = out.len();
    out.put_u32(count as u32);
    items(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
}
