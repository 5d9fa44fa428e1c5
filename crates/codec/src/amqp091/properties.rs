//! The content header frame, and the message properties in it.

use bytes::{BufMut, BytesMut};
use nom::Parser;
use nom::number::complete::{be_u8, be_u16, be_u64};

use super::Error;
use super::wire::{Parsed, expect_end, long_string, put_long_string, put_short_string, short_string};

pub(super) const BASIC_CLASS: u16 = 60;

/// The payload of a content header frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub body_size: u64,
    /// For [`BasicProperties::parse`].
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    pub fn parse(payload: &'a [u8]) -> Result<Self, Error> {
        let parsed: Parsed<'_, _> = (be_u16, be_u16, be_u64).parse(payload);
        let (properties, (class, _weight, body_size)) = parsed?;
        if class != BASIC_CLASS {
            return Err(Error::ContentClass(class));
        }
        Ok(Self { body_size, properties })
    }
}

/// Declares the properties in the order of their flags, from the highest bit down.
macro_rules! basic_properties {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $read:ident, $write:expr;)*) => {
        /// A message's properties. Strings stay bytes, because clients put binary ids in them.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct BasicProperties<'a> {
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        impl<'a> BasicProperties<'a> {
            /// Reads the flags and the list.
            pub fn parse(input: &'a [u8]) -> Result<Self, Error> {
                let (mut input, mut flags) = be_u16::<_, Error>(input)?;
                let mut properties = Self::default();
                $(
                    if flags & 0x8000 != 0 {
                        let parsed: Parsed<'_, _> = $read(input);
                        let (rest, value) = parsed?;
                        (input, properties.$name) = (rest, Some(value));
                    }
                    flags <<= 1;
                )*
                if flags != 0 {
                    return Err(Error::PropertyFlags);
                }
                expect_end(input)?;
                Ok(properties)
            }

            /// Writes the flags and the list.
            pub fn put(&self, out: &mut BytesMut) {
                let present = [$(self.$name.is_some()),*];
                out.put_u16(present.iter().enumerate().map(|(at, &is)| u16::from(is) << (15 - at)).sum());
                $(
                    if let Some(value) = self.$name {
                        $write(out, value);
                    }
                )*
            }
        }
    };
}

basic_properties! {
    content_type: &'a [u8] = short_string, put_short_string;
    content_encoding: &'a [u8] = short_string, put_short_string;
    /// For [`super::Table::parse`].
    headers: &'a [u8] = long_string, put_long_string;
    delivery_mode: u8 = be_u8, BytesMut::put_u8;
    priority: u8 = be_u8, BytesMut::put_u8;
    correlation_id: &'a [u8] = short_string, put_short_string;
    reply_to: &'a [u8] = short_string, put_short_string;
    /// Milliseconds, in decimal.
    expiration: &'a [u8] = short_string, put_short_string;
    message_id: &'a [u8] = short_string, put_short_string;
    /// Seconds since the Unix epoch.
    timestamp: u64 = be_u64, BytesMut::put_u64;
    /// The property `type`.
    kind: &'a [u8] = short_string, put_short_string;
    user_id: &'a [u8] = short_string, put_short_string;
    app_id: &'a [u8] = short_string, put_short_string;
    cluster_id: &'a [u8] = short_string, put_short_string;
}
