//! The type system: finding where a value ends, and what it holds.

use super::{DecodeError, Descriptor};

/// How deep lists, maps and arrays may be nested.
pub const MAX_DEPTH: usize = 64;

/// Limits the count of an array whose elements take no bytes, such as `null`. Its size cannot.
const MAX_EMPTY_ELEMENTS: u32 = 1 << 16;

const DESCRIBED: u8 = 0x00;
pub(super) const NULL: u8 = 0x40;

type Parsed<'a, T> = Result<(&'a [u8], T), DecodeError>;

/// One AMQP value, not yet decoded, borrowed from the bytes that it was read from.
///
/// Reading one takes constant time. Only [`Item::validate`] checks the values that are nested in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    constructor: Constructor<'a>,
    /// What follows the constructor and, for a type of varying width, the size.
    data: &'a [u8],
}

/// What an [`Item`] holds, whichever of its type's encodings it came in.
#[derive(Clone, Debug, PartialEq)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// The 4, 8 or 16 bytes of an IEEE 754 decimal.
    Decimal(&'a [u8]),
    Char(char),
    Timestamp(i64),
    Uuid([u8; 16]),
    Binary(&'a [u8]),
    String(&'a str),
    Symbol(&'a str),
    List(Items<'a>),
    /// Keys and values in turn.
    Map(Items<'a>),
    Array(Items<'a>),
}

/// The items of a list, map or array. Iteration ends after an error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Items<'a> {
    remaining: u32,
    rest: &'a [u8],
    /// The elements of an array share one constructor.
    element: Option<Constructor<'a>>,
}

/// What precedes a value's data and gives its type: any descriptors, then a format code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Constructor<'a> {
    /// Every descriptor as it was encoded, outermost first. Empty for a primitive value.
    descriptors: &'a [u8],
    code: u8,
}

/// How many bytes a value takes, which the upper half of its format code tells.
enum Width {
    Fixed(usize),
    SizedByU8,
    SizedByU32,
}

impl Width {
    #[inline(always)]
    fn of(code: u8) -> Result<Self, DecodeError> {
        Ok(match code {
            0x40..=0x45 => Self::Fixed(0),
            0x50..=0x56 => Self::Fixed(1),
            0x60 | 0x61 => Self::Fixed(2),
            0x70..=0x74 => Self::Fixed(4),
            0x80..=0x84 => Self::Fixed(8),
            0x94 | 0x98 => Self::Fixed(16),
            0xa0 | 0xa1 | 0xa3 | 0xc0 | 0xc1 | 0xe0 => Self::SizedByU8,
            0xb0 | 0xb1 | 0xb3 | 0xd0 | 0xd1 | 0xf0 => Self::SizedByU32,
            _ => return Err(DecodeError::UnknownCode(code)),
        })
    }
}

#[inline(always)]
fn data(code: u8, input: &[u8]) -> Parsed<'_, &[u8]> {
    match Width::of(code)? {
        Width::Fixed(bytes) => take(input, bytes),
        Width::SizedByU8 => be_u8(input).and_then(|(rest, size)| take(rest, size.into())),
        Width::SizedByU32 => be_u32(input).and_then(|(rest, size)| take(rest, size as usize)),
    }
}

// These run dozens of times for each message. nom's equivalents are not inlined across crates.
#[inline]
fn take(input: &[u8], bytes: usize) -> Parsed<'_, &[u8]> {
    input.split_at_checked(bytes).map(|(taken, rest)| (rest, taken)).ok_or(DecodeError::Truncated)
}

#[inline]
fn be_u8(input: &[u8]) -> Parsed<'_, u8> {
    input.split_first().map(|(byte, rest)| (rest, *byte)).ok_or(DecodeError::Truncated)
}

#[inline]
fn be_u32(input: &[u8]) -> Parsed<'_, u32> {
    input
        .split_first_chunk()
        .map(|(bytes, rest)| (rest, u32::from_be_bytes(*bytes)))
        .ok_or(DecodeError::Truncated)
}

#[inline(always)]
fn constructor(input: &[u8]) -> Parsed<'_, Constructor<'_>> {
    match input {
        [code, rest @ ..] if *code != DESCRIBED => Ok((rest, Constructor { descriptors: &[], code: *code })),
        [_, 0x53, _, code, rest @ ..] if *code != DESCRIBED => {
            Ok((rest, Constructor { descriptors: &input[..3], code: *code }))
        }
        _ => constructor_with_any_descriptors(input),
    }
}

fn constructor_with_any_descriptors(input: &[u8]) -> Parsed<'_, Constructor<'_>> {
    let mut rest = input;
    for _ in 0..=MAX_DEPTH {
        let (after, code) = be_u8(rest)?;
        if code != DESCRIBED {
            return Ok((after, Constructor { descriptors: &input[..input.len() - rest.len()], code }));
        }
        let (after, code) = be_u8(after)?;
        (rest, _) = data(code, after)?;
    }
    Err(DecodeError::TooDeep)
}

impl<'a> Constructor<'a> {
    #[inline(always)]
    fn item(self, input: &'a [u8]) -> Parsed<'a, Item<'a>> {
        let (rest, data) = data(self.code, input)?;
        Ok((rest, Item { constructor: self, data }))
    }

    #[inline]
    fn descriptor(self) -> Option<Descriptor> {
        Some(match self.descriptors {
            [] => return None,
            [_, 0x53, code, ..] => Descriptor::Code((*code).into()),
            [_, rest @ ..] => match Item::read(rest).and_then(|(item, _)| item.datum()) {
                Ok(Datum::Ulong(code)) => Descriptor::Code(code),
                Ok(Datum::Symbol(name)) => Descriptor::of_symbol(name.as_bytes()),
                _ => Descriptor::Unknown,
            },
        })
    }
}

/// The descriptor and format code that `input` begins with. The value itself may be cut short.
pub(super) fn peek(input: &[u8]) -> Result<(Option<Descriptor>, u8), DecodeError> {
    let (_, constructor) = constructor(input)?;
    Ok((constructor.descriptor(), constructor.code))
}

impl<'a> Item<'a> {
    /// The value that `input` begins with, and the bytes after it.
    #[inline(always)]
    pub fn read(input: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        let (rest, constructor) = constructor(input)?;
        let (rest, item) = constructor.item(rest)?;
        Ok((item, rest))
    }

    /// The outermost descriptor, if the value is described.
    #[inline]
    pub fn descriptor(&self) -> Option<Descriptor> {
        self.constructor.descriptor()
    }

    /// The value that the outermost descriptor describes, which may be described in its turn.
    pub fn described(mut self) -> Self {
        if let [_, rest @ ..] = self.constructor.descriptors {
            self.constructor.descriptors = Item::read(rest).map_or(&[], |(_, inner)| inner);
        }
        self
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        self.constructor.code == NULL
    }

    /// The bytes of a string or symbol, unchecked. Comparing names this way costs least.
    #[inline]
    pub fn text_bytes(&self) -> Option<&'a [u8]> {
        matches!(self.constructor.code, 0xa1 | 0xb1 | 0xa3 | 0xb3).then_some(self.data)
    }

    /// The number, if the value is of an unsigned type. This and the next two cost less than [`Self::datum`].
    #[inline(always)]
    pub(super) fn unsigned(&self) -> Option<u64> {
        Some(match (self.constructor.code, self.data) {
            (0x43 | 0x44, _) => 0,
            (0x50 | 0x52 | 0x53, [byte]) => (*byte).into(),
            (0x60, data) => u16::from_be_bytes(data.try_into().ok()?).into(),
            (0x70, data) => u32::from_be_bytes(data.try_into().ok()?).into(),
            (0x80, data) => u64::from_be_bytes(data.try_into().ok()?),
            _ => return None,
        })
    }

    #[inline(always)]
    pub(super) fn boolean(&self) -> Option<bool> {
        match (self.constructor.code, self.data) {
            (0x41, _) | (0x56, [1]) => Some(true),
            (0x42, _) | (0x56, [0]) => Some(false),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn list(&self) -> Result<Option<Items<'a>>, DecodeError> {
        match self.constructor.code {
            0x45 => Ok(Some(Items::default())),
            0xc0 | 0xd0 => self.items().map(Some),
            _ => Ok(None),
        }
    }

    /// The error for a value of another type than `expected`. Being malformed is the worse fault.
    #[cold]
    pub(super) fn is_not(&self, expected: &'static str) -> DecodeError {
        self.datum().err().unwrap_or(DecodeError::Expected(expected))
    }

    /// The value beneath any descriptors.
    #[inline]
    pub fn datum(&self) -> Result<Datum<'a>, DecodeError> {
        let data = self.data;
        let text = || str::from_utf8(data).map_err(|_| DecodeError::NotUtf8);
        Ok(match self.constructor.code {
            NULL => Datum::Null,
            0x41 => Datum::Bool(true),
            0x42 => Datum::Bool(false),
            0x43 => Datum::Uint(0),
            0x44 => Datum::Ulong(0),
            0x45 => Datum::List(Items::default()),
            0x50 => Datum::Ubyte(u8::from_be_bytes(fixed(data)?)),
            0x51 => Datum::Byte(i8::from_be_bytes(fixed(data)?)),
            0x52 => Datum::Uint(u8::from_be_bytes(fixed(data)?).into()),
            0x53 => Datum::Ulong(u8::from_be_bytes(fixed(data)?).into()),
            0x54 => Datum::Int(i8::from_be_bytes(fixed(data)?).into()),
            0x55 => Datum::Long(i8::from_be_bytes(fixed(data)?).into()),
            0x56 => match data {
                [0] => Datum::Bool(false),
                [1] => Datum::Bool(true),
                _ => return Err(DecodeError::Expected("a boolean of 0 or 1")),
            },
            0x60 => Datum::Ushort(u16::from_be_bytes(fixed(data)?)),
            0x61 => Datum::Short(i16::from_be_bytes(fixed(data)?)),
            0x70 => Datum::Uint(u32::from_be_bytes(fixed(data)?)),
            0x71 => Datum::Int(i32::from_be_bytes(fixed(data)?)),
            0x72 => Datum::Float(f32::from_be_bytes(fixed(data)?)),
            0x73 => Datum::Char(
                char::from_u32(u32::from_be_bytes(fixed(data)?))
                    .ok_or(DecodeError::Expected("a Unicode character"))?,
            ),
            0x74 | 0x84 | 0x94 => Datum::Decimal(data),
            0x80 => Datum::Ulong(u64::from_be_bytes(fixed(data)?)),
            0x81 => Datum::Long(i64::from_be_bytes(fixed(data)?)),
            0x82 => Datum::Double(f64::from_be_bytes(fixed(data)?)),
            0x83 => Datum::Timestamp(i64::from_be_bytes(fixed(data)?)),
            0x98 => Datum::Uuid(fixed(data)?),
            0xa0 | 0xb0 => Datum::Binary(data),
            0xa1 | 0xb1 => Datum::String(text()?),
            0xa3 | 0xb3 => Datum::Symbol(text()?),
            0xc0 | 0xd0 => Datum::List(self.items()?),
            0xc1 | 0xd1 => match self.items()? {
                items if items.remaining % 2 == 0 => Datum::Map(items),
                _ => return Err(DecodeError::OddMap),
            },
            0xe0 | 0xf0 => Datum::Array(self.elements()?),
            code => return Err(DecodeError::UnknownCode(code)),
        })
    }

    /// Checks everything inside the value, in time proportional to its bytes.
    pub fn validate(&self) -> Result<(), DecodeError> {
        self.validate_within(MAX_DEPTH)
    }

    fn validate_within(&self, depth: usize) -> Result<(), DecodeError> {
        let (Datum::List(mut items) | Datum::Map(mut items) | Datum::Array(mut items)) = self.datum()? else {
            return Ok(());
        };
        let depth = depth.checked_sub(1).ok_or(DecodeError::TooDeep)?;
        let claimed = items.remaining;
        // Elements without bytes are all alike, so there is nothing to learn from walking them.
        if !items.has_empty_elements() {
            items.try_for_each(|item| item?.validate_within(depth))?;
        }
        if items.rest.is_empty() { Ok(()) } else { Err(DecodeError::WrongCount(claimed)) }
    }

    #[inline]
    fn count(&self) -> Parsed<'a, u32> {
        match self.constructor.code {
            0xc0 | 0xc1 | 0xe0 => be_u8(self.data).map(|(rest, count)| (rest, count.into())),
            _ => be_u32(self.data),
        }
    }

    #[inline(always)]
    fn items(&self) -> Result<Items<'a>, DecodeError> {
        let (rest, remaining) = self.count()?;
        if remaining as usize > rest.len() {
            return Err(DecodeError::WrongCount(remaining));
        }
        Ok(Items { remaining, rest, element: None })
    }

    fn elements(&self) -> Result<Items<'a>, DecodeError> {
        let (rest, remaining) = self.count()?;
        // Some encoders leave the constructor out of an empty array.
        if remaining == 0 && rest.is_empty() {
            return Ok(Items::default());
        }
        let (rest, element) = constructor(rest)?;
        Width::of(element.code)?;
        let items = Items { remaining, rest, element: Some(element) };
        let most = if items.has_empty_elements() { MAX_EMPTY_ELEMENTS as usize } else { rest.len() };
        if remaining as usize > most { Err(DecodeError::WrongCount(remaining)) } else { Ok(items) }
    }

    /// The parts from which the value can be written again as it came.
    pub(super) fn parts(&self) -> (&'a [u8], u8, &'a [u8]) {
        (self.constructor.descriptors, self.constructor.code, self.data)
    }
}

#[inline]
fn fixed<const N: usize>(data: &[u8]) -> Result<[u8; N], DecodeError> {
    data.try_into().map_err(|_| DecodeError::Truncated)
}

impl<'a> Items<'a> {
    /// How many items remain according to the encoded count, which may be wrong.
    pub fn claimed(&self) -> usize {
        self.remaining as usize
    }

    /// A map's entries.
    pub fn pairs(mut self) -> impl Iterator<Item = Result<(Item<'a>, Item<'a>), DecodeError>> {
        std::iter::from_fn(move || {
            let key = self.next()?;
            Some(key.and_then(|key| Ok((key, self.next().ok_or(DecodeError::OddMap)??))))
        })
    }

    fn has_empty_elements(&self) -> bool {
        self.element.is_some_and(|element| matches!(Width::of(element.code), Ok(Width::Fixed(0))))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Result<Item<'a>, DecodeError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        let read = match self.element {
            Some(element) => element.item(self.rest).map(|(rest, item)| (item, rest)),
            None => Item::read(self.rest),
        };
        match read {
            Ok((item, rest)) => {
                self.rest = rest;
                Some(Ok(item))
            }
            Err(error) => {
                self.remaining = 0;
                Some(Err(error))
            }
        }
    }
}
