//! From an [`Item`] to a Rust type.

use bytes::Bytes;

use super::{Binary, Datum, DecodeError, Item, Millis, Symbol};

/// A type that can be read from one AMQP value.
pub trait Decode<'a>: Sized {
    fn decode(item: Item<'a>) -> Result<Self, DecodeError>;

    /// What a field of this type is when it is null or left out. `None` makes it mandatory.
    fn absent() -> Option<Self> {
        None
    }
}

impl<'a> Decode<'a> for Item<'a> {
    fn decode(item: Item<'a>) -> Result<Self, DecodeError> {
        Ok(item)
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    #[inline]
    fn decode(item: Item<'a>) -> Result<Self, DecodeError> {
        T::decode(item).map(Some)
    }

    #[inline]
    fn absent() -> Option<Self> {
        Some(None)
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Box<T> {
    fn decode(item: Item<'a>) -> Result<Self, DecodeError> {
        T::decode(item).map(Box::new)
    }
}

impl Decode<'_> for bool {
    #[inline]
    fn decode(item: Item<'_>) -> Result<Self, DecodeError> {
        item.boolean().ok_or_else(|| item.is_not("a boolean"))
    }

    fn absent() -> Option<Self> {
        Some(false)
    }
}

/// Clients in languages with one number type pick widths freely, so any unsigned type that fits is read.
macro_rules! decode_unsigned {
    ($($rust:ty: $name:literal),*) => {$(
        impl Decode<'_> for $rust {
            #[inline]
            fn decode(item: Item<'_>) -> Result<Self, DecodeError> {
                let number = item.unsigned().ok_or_else(|| item.is_not($name))?;
                Self::try_from(number).map_err(|_| DecodeError::Expected($name))
            }
        }
    )*};
}

decode_unsigned!(u8: "a ubyte", u16: "a ushort", u32: "a uint", u64: "a ulong");

impl Decode<'_> for Millis {
    fn decode(item: Item<'_>) -> Result<Self, DecodeError> {
        match item.datum()? {
            Datum::Timestamp(millis) => Ok(Self(millis)),
            _ => Err(DecodeError::Expected("a timestamp")),
        }
    }
}

impl<'a> Decode<'a> for &'a str {
    fn decode(item: Item<'a>) -> Result<Self, DecodeError> {
        match item.datum()? {
            Datum::String(text) | Datum::Symbol(text) => Ok(text),
            _ => Err(DecodeError::Expected("a string")),
        }
    }
}

impl Decode<'_> for String {
    fn decode(item: Item<'_>) -> Result<Self, DecodeError> {
        <&str>::decode(item).map(str::to_owned)
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Symbol<T> {
    fn decode(item: Item<'a>) -> Result<Self, DecodeError> {
        match item.text_bytes() {
            Some(_) => T::decode(item).map(Symbol),
            None => Err(DecodeError::Expected("a symbol")),
        }
    }
}

/// A field that the standard calls `multiple`: an array, or one value standing for itself.
impl Decode<'_> for Vec<Symbol> {
    fn decode(item: Item<'_>) -> Result<Self, DecodeError> {
        match item.datum()? {
            Datum::Array(items) | Datum::List(items) => items.map(|item| Symbol::decode(item?)).collect(),
            _ => Ok(vec![Symbol::decode(item)?]),
        }
    }

    fn absent() -> Option<Self> {
        Some(Self::new())
    }
}

impl<'a> Decode<'a> for Binary<'a> {
    #[inline]
    fn decode(item: Item<'a>) -> Result<Self, DecodeError> {
        match item.datum()? {
            Datum::Binary(bytes) => Ok(Self(bytes)),
            _ => Err(DecodeError::Expected("binary")),
        }
    }
}

impl Decode<'_> for Bytes {
    fn decode(item: Item<'_>) -> Result<Self, DecodeError> {
        Binary::decode(item).map(|Binary(bytes)| Self::copy_from_slice(bytes))
    }
}
