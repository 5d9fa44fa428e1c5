//! Values that outlive the frame that they came in.

use bytes::{Bytes, BytesMut};

use super::{Binary, Compound, Datum, Decode, DecodeError, Encode, Item};

/// AMQP's `symbol`, which clients keep apart from a string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Symbol<T = String>(pub T);

impl From<&str> for Symbol {
    fn from(name: &str) -> Self {
        Self(name.to_owned())
    }
}

impl PartialEq<&str> for Symbol {
    fn eq(&self, name: &&str) -> bool {
        self.0 == *name
    }
}

/// One valid AMQP value of any type, in its encoded form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded(Bytes);

impl Encoded {
    pub fn of(value: &(impl Encode + ?Sized)) -> Self {
        let mut bytes = BytesMut::new();
        value.encode(&mut bytes);
        Self(bytes.freeze())
    }

    pub fn item(&self) -> Item<'_> {
        Item::read(&self.0).expect("the bytes came from encoding a value").0
    }
}

impl Decode<'_> for Encoded {
    fn decode(item: Item<'_>) -> Result<Self, DecodeError> {
        item.validate()?;
        Ok(Self::of(&item))
    }
}

impl Encode for Encoded {
    fn encode(&self, out: &mut BytesMut) {
        out.extend_from_slice(&self.0);
    }
}

/// A map with symbols for keys: properties, error information, filters and annotations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(pub Vec<(Symbol, Encoded)>);

impl Fields {
    #[must_use]
    pub fn with(mut self, key: &str, value: &(impl Encode + ?Sized)) -> Self {
        self.0.push((key.into(), Encoded::of(value)));
        self
    }

    /// The bytes in all keys and values.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(key, value)| key.0.len() + value.0.len()).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Item<'_>)> {
        self.0.iter().map(|(key, value)| (key.0.as_str(), value.item()))
    }
}

impl Decode<'_> for Fields {
    fn decode(item: Item<'_>) -> Result<Self, DecodeError> {
        let Datum::Map(items) = item.datum()? else { return Err(DecodeError::Expected("a map")) };
        let mut fields = Vec::new();
        for pair in items.pairs() {
            let (key, value) = pair?;
            // Numeric annotation keys are reserved, and none is defined.
            if !matches!(key.datum()?, Datum::Ulong(_)) {
                let key =
                    Symbol::decode(key).map_err(|_| DecodeError::Expected("a map with symbols for keys"))?;
                fields.push((key, Encoded::decode(value)?));
            }
        }
        Ok(Self(fields))
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }
}

impl Encode for Fields {
    fn encode(&self, out: &mut BytesMut) {
        let mut map = Compound::map(out);
        self.0.iter().for_each(|(key, value)| map.entry(key, value));
        map.finish();
    }

    fn is_default(&self) -> bool {
        self.0.is_empty()
    }
}

/// A delivery tag or a transaction id: at most 32 bytes, held inline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShortBinary {
    length: u8,
    bytes: [u8; 32],
}

impl ShortBinary {
    /// `None` if there are more than 32 bytes.
    #[inline]
    pub fn new(given: &[u8]) -> Option<Self> {
        let mut bytes = [0; 32];
        bytes.get_mut(..given.len())?.copy_from_slice(given);
        Some(Self { length: given.len().try_into().ok()?, bytes })
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

impl<const N: usize> From<[u8; N]> for ShortBinary {
    #[inline]
    fn from(given: [u8; N]) -> Self {
        const { assert!(N <= 32) };
        let mut bytes = [0; 32];
        bytes[..N].copy_from_slice(&given);
        Self { length: N as u8, bytes }
    }
}

impl Decode<'_> for ShortBinary {
    #[inline]
    fn decode(item: Item<'_>) -> Result<Self, DecodeError> {
        Self::new(Binary::decode(item)?.0).ok_or(DecodeError::Expected("binary of at most 32 bytes"))
    }
}

impl Encode for ShortBinary {
    #[inline]
    fn encode(&self, out: &mut BytesMut) {
        Binary(self.as_bytes()).encode(out);
    }
}

/// A field that is skipped when read and never written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unused;

impl Decode<'_> for Unused {
    fn decode(_: Item<'_>) -> Result<Self, DecodeError> {
        Ok(Self)
    }

    fn absent() -> Option<Self> {
        Some(Self)
    }
}

impl Encode for Unused {
    fn encode(&self, out: &mut BytesMut) {
        ().encode(out);
    }

    fn is_default(&self) -> bool {
        true
    }
}
