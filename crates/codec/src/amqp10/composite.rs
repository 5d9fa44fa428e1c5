//! Macros that declare the standard's composite types, with their encoding and decoding.

use super::{Decode, DecodeError, Descriptor, Item, Items};

/// A described list, with its fields in the standard's order. A field's Rust type says whether it
/// is mandatory: see [`Decode::absent`].
macro_rules! composite {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident $(<$life:lifetime>)? = $code:literal {
            $($(#[$field_meta:meta])* $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name $(<$life>)? {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl $(<$life>)? $crate::amqp10::composite::Composite for $name $(<$life>)? {
            const CODE: u64 = $code;
        }

        impl<'a> $crate::amqp10::Decode<'a> for $name $(<$life>)? {
            #[inline]
            fn decode(item: $crate::amqp10::Item<'a>) -> Result<Self, $crate::amqp10::DecodeError> {
                let _fields = &mut $crate::amqp10::composite::fields(item, $code, stringify!($name))?;
                Ok(Self {
                    $($field: $crate::amqp10::composite::field(
                        _fields,
                        concat!(stringify!($name), ".", stringify!($field)),
                    )?,)*
                })
            }
        }

        impl $(<$life>)? $crate::amqp10::Encode for $name $(<$life>)? {
            #[inline]
            fn encode(&self, out: &mut ::bytes::BytesMut) {
                $crate::amqp10::encode::write_descriptor($code, out);
                #[allow(unused_mut, reason = "some types have no fields")]
                let mut list = $crate::amqp10::Compound::list(out);
                $(list.field(&self.$field);)*
                list.finish();
            }
        }
    )*};
}

/// One of several composite types, told apart by the descriptor.
macro_rules! one_of {
    ($(#[$meta:meta])* pub enum $name:ident = $expected:literal { $($variant:ident($type:ty),)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub enum $name {
            $($variant($type),)*
        }

        impl $crate::amqp10::Decode<'_> for $name {
            #[inline]
            fn decode(item: $crate::amqp10::Item<'_>) -> Result<Self, $crate::amqp10::DecodeError> {
                match item.descriptor() {
                    $(Some($crate::amqp10::Descriptor::Code(
                        <$type as $crate::amqp10::composite::Composite>::CODE
                    )) => $crate::amqp10::Decode::decode(item).map(Self::$variant),)*
                    _ => Err($crate::amqp10::DecodeError::Expected($expected)),
                }
            }
        }

        impl $crate::amqp10::Encode for $name {
            #[inline]
            fn encode(&self, out: &mut ::bytes::BytesMut) {
                match self {
                    $(Self::$variant(value) => $crate::amqp10::Encode::encode(value, out),)*
                }
            }
        }
    };
}

/// A primitive type restricted to a few values. `absent` is the field's default, if it has one.
macro_rules! choice {
    (
        $(#[$meta:meta])*
        pub enum $name:ident: $wire:ty = $expected:literal, absent $absent:expr;
        $($(#[$variant_meta:meta])* $variant:ident = $value:literal,)*
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)*
        }

        impl $crate::amqp10::Decode<'_> for $name {
            #[inline]
            fn decode(item: $crate::amqp10::Item<'_>) -> Result<Self, $crate::amqp10::DecodeError> {
                match <$wire>::decode(item) {
                    $(Ok($value) => Ok(Self::$variant),)*
                    _ => Err($crate::amqp10::DecodeError::Expected($expected)),
                }
            }

            fn absent() -> Option<Self> {
                $absent
            }
        }

        impl $crate::amqp10::Encode for $name {
            #[inline]
            fn encode(&self, out: &mut ::bytes::BytesMut) {
                let value: $wire = match self {
                    $(Self::$variant => $value,)*
                };
                $crate::amqp10::Encode::encode(&value, out);
            }
        }
    };
}

pub(super) use {choice, composite, one_of};

/// A composite type, which is known on the wire by its descriptor's code.
pub(super) trait Composite {
    const CODE: u64;
}

impl<T: Composite> Composite for Box<T> {
    const CODE: u64 = T::CODE;
}

/// The fields of `item`, which must be a list with the descriptor `code`.
#[inline(always)]
pub(super) fn fields<'a>(item: Item<'a>, code: u64, name: &'static str) -> Result<Items<'a>, DecodeError> {
    match item.list()? {
        Some(items) if item.descriptor() == Some(Descriptor::Code(code)) => Ok(items),
        _ => Err(item.is_not(name)),
    }
}

/// Decodes the next field. `name` is for the error.
#[inline(always)]
pub(super) fn field<'a, T: Decode<'a>>(fields: &mut Items<'a>, name: &'static str) -> Result<T, DecodeError> {
    match fields.next().transpose()? {
        Some(item) if !item.is_null() => T::decode(item).map_err(|error| match error {
            DecodeError::Expected(expected) => DecodeError::WrongField(name, expected),
            other => other,
        }),
        _ => T::absent().ok_or(DecodeError::MissingField(name)),
    }
}
