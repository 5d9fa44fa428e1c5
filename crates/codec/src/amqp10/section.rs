//! The sections of a message.

use bytes::BytesMut;

use super::composite::composite;
use super::encode::write_descriptor;
use super::item::peek;
use super::{Binary, DecodeError, Descriptor, Item, Millis, Symbol};

/// The kinds of section in a message, in the order in which they must come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Header = 0x70,
    DeliveryAnnotations,
    MessageAnnotations,
    Properties,
    ApplicationProperties,
    Data,
    Sequence,
    Value,
    Footer,
}

impl Section {
    /// The kind of section that `item` is.
    #[inline]
    pub fn of(item: &Item<'_>) -> Result<Self, DecodeError> {
        Self::described_by(item.descriptor())
    }

    /// The section that `input` begins with, and whether it holds a string. Only the constructor
    /// is read, so the rest may be elsewhere.
    pub fn peek(input: &[u8]) -> Result<(Self, bool), DecodeError> {
        let (descriptor, code) = peek(input)?;
        Ok((Self::described_by(descriptor)?, matches!(code, 0xa1 | 0xb1)))
    }

    #[inline]
    fn described_by(descriptor: Option<Descriptor>) -> Result<Self, DecodeError> {
        Ok(match descriptor {
            Some(Descriptor::Code(0x70)) => Self::Header,
            Some(Descriptor::Code(0x71)) => Self::DeliveryAnnotations,
            Some(Descriptor::Code(0x72)) => Self::MessageAnnotations,
            Some(Descriptor::Code(0x73)) => Self::Properties,
            Some(Descriptor::Code(0x74)) => Self::ApplicationProperties,
            Some(Descriptor::Code(0x75)) => Self::Data,
            Some(Descriptor::Code(0x76)) => Self::Sequence,
            Some(Descriptor::Code(0x77)) => Self::Value,
            Some(Descriptor::Code(0x78)) => Self::Footer,
            _ => return Err(DecodeError::Expected("a section of a message")),
        })
    }

    /// Writes the descriptor. The section's value is to follow.
    pub fn begin(self, out: &mut BytesMut) {
        write_descriptor(self as u64, out);
    }
}

composite! {
    /// The header section: how the message is to be delivered.
    pub struct Header = 0x70 {
        durable: bool,
        priority: Option<u8>,
        /// Milliseconds.
        ttl: Option<u32>,
        first_acquirer: bool,
        delivery_count: Option<u32>,
    }

    /// The properties section: the standard's own fields of a message.
    pub struct MessageProperties<'a> = 0x73 {
        message_id: Option<Item<'a>>,
        user_id: Option<Binary<'a>>,
        to: Option<&'a str>,
        subject: Option<&'a str>,
        reply_to: Option<&'a str>,
        correlation_id: Option<Item<'a>>,
        content_type: Option<Symbol<&'a str>>,
        content_encoding: Option<Symbol<&'a str>>,
        absolute_expiry_time: Option<Millis>,
        creation_time: Option<Millis>,
        group_id: Option<&'a str>,
        group_sequence: Option<u32>,
        reply_to_group_id: Option<&'a str>,
    }
}
