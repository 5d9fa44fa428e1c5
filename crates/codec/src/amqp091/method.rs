//! Method frames: every method with its fields, and how each type of field is read and written.

use belfry_message::Properties;
use bytes::BytesMut;
use nom::number::complete::{be_u8, be_u16, be_u32, be_u64};

use super::Error;
use super::frame::{FrameKind, put_frame};
use super::table::{Table, put_table};
use super::wire::{Parsed, expect_end, long_string, put_long_string, put_short_text, short_string};

/// A method's class and number. A close uses it to name the method that failed, or zeros for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId {
    pub class: u16,
    pub method: u16,
}

/// Declares each method once: its numbers, and its fields in wire order. Reserved fields are given
/// as types in brackets, before or after the others; they are skipped, and written empty.
macro_rules! methods {
    ($(
        $class:literal $method:literal $name:ident
        $([$($before:ty),*])? $({ $($field:ident: $type:ty),* } $([$($after:ty),*])?)?;
    )*) => {
        /// The payload of a method frame: one command or reply of the protocol.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Method<'a> {
            $($name $({ $($field: $type),* })?,)*
        }

        impl<'a> Method<'a> {
            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$name { .. } => MethodId { class: $class, method: $method },)*
                }
            }

            /// Reads the payload of a method frame.
            pub fn parse(payload: &'a [u8]) -> Result<Self, Error> {
                let reader = &mut Reader { input: payload, bits: NO_BITS };
                let method = match (u16::read(reader)?, u16::read(reader)?) {
                    $(($class, $method) => {
                        $($(<$before>::read(reader)?;)*)?
                        let method = Self::$name $({ $($field: Argument::read(reader)?),* })?;
                        $($($(<$after>::read(reader)?;)*)?)?
                        method
                    })*
                    (class, method) => return Err(Error::UnknownMethod(MethodId { class, method })),
                };
                expect_end(reader.input)?;
                Ok(method)
            }

            /// Writes a whole frame. A short string that is too long is cut.
            #[inline]
            pub fn put(&self, out: &mut BytesMut, channel: u16) {
                put_frame(out, FrameKind::Method, channel, |out| {
                    let writer = &mut Writer { out, next_bit: 0 };
                    match self {
                        $(Self::$name $({ $($field),* })? => {
                            u32::write(&(($class << 16) + $method), writer);
                            $($(<$before>::default().write(writer);)*)?
                            $($($field.write(writer);)* $($(<$after>::default().write(writer);)*)?)?
                        })*
                    }
                });
            }
        }
    };
}

methods! {
    10 10 ConnectionStart {
        major: u8, minor: u8, properties: Properties, mechanisms: &'a [u8], locales: &'a [u8]
    };
    10 11 ConnectionStartOk { properties: Properties, mechanism: &'a str, response: &'a [u8], locale: &'a str };
    10 20 ConnectionSecure { challenge: &'a [u8] };
    10 21 ConnectionSecureOk { response: &'a [u8] };
    10 30 ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 31 ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 40 ConnectionOpen { virtual_host: &'a str } [&str, bool];
    10 41 ConnectionOpenOk [&str];
    10 50 ConnectionClose { code: u16, text: &'a str, cause: MethodId };
    10 51 ConnectionCloseOk;
    10 60 ConnectionBlocked { reason: &'a str };
    10 61 ConnectionUnblocked;
    10 70 ConnectionUpdateSecret { secret: &'a [u8], reason: &'a str };
    10 71 ConnectionUpdateSecretOk;

    20 10 ChannelOpen [&str];
    20 11 ChannelOpenOk [&[u8]];
    20 20 ChannelFlow { active: bool };
    20 21 ChannelFlowOk { active: bool };
    20 40 ChannelClose { code: u16, text: &'a str, cause: MethodId };
    20 41 ChannelCloseOk;

    30 10 AccessRequest [&str, u8];
    30 11 AccessRequestOk { ticket: u16 };

    40 10 ExchangeDeclare [u16] {
        exchange: &'a str, kind: &'a str, passive: bool, durable: bool, auto_delete: bool, internal: bool,
        no_wait: bool, arguments: Properties
    };
    40 11 ExchangeDeclareOk;
    40 20 ExchangeDelete [u16] { exchange: &'a str, if_unused: bool, no_wait: bool };
    40 21 ExchangeDeleteOk;
    40 30 ExchangeBind [u16] {
        destination: &'a str, source: &'a str, key: &'a str, no_wait: bool, arguments: Properties
    };
    40 31 ExchangeBindOk;
    40 40 ExchangeUnbind [u16] {
        destination: &'a str, source: &'a str, key: &'a str, no_wait: bool, arguments: Properties
    };
    40 51 ExchangeUnbindOk;

    50 10 QueueDeclare [u16] {
        queue: &'a str, passive: bool, durable: bool, exclusive: bool, auto_delete: bool, no_wait: bool,
        arguments: Properties
    };
    50 11 QueueDeclareOk { queue: &'a str, messages: u32, consumers: u32 };
    50 20 QueueBind [u16] { queue: &'a str, exchange: &'a str, key: &'a str, no_wait: bool, arguments: Properties };
    50 21 QueueBindOk;
    50 30 QueuePurge [u16] { queue: &'a str, no_wait: bool };
    50 31 QueuePurgeOk { messages: u32 };
    50 40 QueueDelete [u16] { queue: &'a str, if_unused: bool, if_empty: bool, no_wait: bool };
    50 41 QueueDeleteOk { messages: u32 };
    50 50 QueueUnbind [u16] { queue: &'a str, exchange: &'a str, key: &'a str, arguments: Properties };
    50 51 QueueUnbindOk;

    60 10 BasicQos { prefetch_size: u32, prefetch_count: u16, global: bool };
    60 11 BasicQosOk;
    60 20 BasicConsume [u16] {
        queue: &'a str, consumer: &'a str, no_local: bool, no_ack: bool, exclusive: bool, no_wait: bool,
        arguments: Properties
    };
    60 21 BasicConsumeOk { consumer: &'a str };
    60 30 BasicCancel { consumer: &'a str, no_wait: bool };
    60 31 BasicCancelOk { consumer: &'a str };
    60 40 BasicPublish [u16] { exchange: &'a str, key: &'a str, mandatory: bool, immediate: bool };
    60 50 BasicReturn { code: u16, text: &'a str, exchange: &'a str, key: &'a str };
    60 60 BasicDeliver { consumer: &'a str, tag: u64, redelivered: bool, exchange: &'a str, key: &'a str };
    60 70 BasicGet [u16] { queue: &'a str, no_ack: bool };
    60 71 BasicGetOk { tag: u64, redelivered: bool, exchange: &'a str, key: &'a str, messages: u32 };
    60 72 BasicGetEmpty [&str];
    60 80 BasicAck { tag: u64, multiple: bool };
    60 90 BasicReject { tag: u64, requeue: bool };
    60 100 BasicRecoverAsync { requeue: bool };
    60 110 BasicRecover { requeue: bool };
    60 111 BasicRecoverOk;
    60 120 BasicNack { tag: u64, multiple: bool, requeue: bool };

    85 10 ConfirmSelect { no_wait: bool };
    85 11 ConfirmSelectOk;

    90 10 TxSelect;
    90 11 TxSelectOk;
    90 20 TxCommit;
    90 21 TxCommitOk;
    90 30 TxRollback;
    90 31 TxRollbackOk;
}

/// Neighbouring flags share a byte. Its unread bits are kept below a marker bit, so the marker
/// alone means that the next flag starts a new byte.
const NO_BITS: u16 = 1;

/// Reads the fields of one method in order.
struct Reader<'a> {
    input: &'a [u8],
    /// The flags of the current byte that are still unread: see [`NO_BITS`].
    bits: u16,
}

impl<'a> Reader<'a> {
    fn take<T>(&mut self, parser: impl FnOnce(&'a [u8]) -> Parsed<'a, T>) -> Result<T, Error> {
        let (rest, value) = parser(self.input)?;
        *self = Self { input: rest, bits: NO_BITS };
        Ok(value)
    }
}

/// Writes the fields of one method in order.
struct Writer<'a> {
    out: &'a mut BytesMut,
    /// Where in the last byte the next flag goes, or zero if it starts a new one.
    next_bit: u8,
}

impl Writer<'_> {
    fn bytes(&mut self) -> &mut BytesMut {
        self.next_bit = 0;
        self.out
    }
}

/// A type that a method's field can have.
trait Argument<'a>: Sized {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error>;
    fn write(&self, writer: &mut Writer<'_>);
}

macro_rules! integer_arguments {
    ($($type:ty: $read:ident),*) => {$(
        impl Argument<'_> for $type {
            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
                reader.take($read)
            }

            #[inline]
            fn write(&self, writer: &mut Writer<'_>) {
                writer.bytes().extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}

integer_arguments!(u8: be_u8, u16: be_u16, u32: be_u32, u64: be_u64);

impl Argument<'_> for bool {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        if reader.bits == NO_BITS {
            reader.bits = 0x100 | u16::from(reader.take(be_u8)?);
        }
        let flag = reader.bits & 1 != 0;
        reader.bits >>= 1;
        Ok(flag)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        match writer.out.last_mut() {
            Some(byte) if writer.next_bit != 0 => *byte |= writer.next_bit * u8::from(*self),
            _ => {
                writer.out.extend_from_slice(&[(*self).into()]);
                writer.next_bit = 1;
            }
        }
        writer.next_bit <<= 1;
    }
}

impl<'a> Argument<'a> for &'a str {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        str::from_utf8(reader.take(short_string)?).map_err(|_| Error::NotUtf8)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        put_short_text(writer.bytes(), self);
    }
}

impl<'a> Argument<'a> for &'a [u8] {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        reader.take(long_string)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        put_long_string(writer.bytes(), self);
    }
}

impl Argument<'_> for Properties {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Table::parse(reader.take(long_string)?)?.to_properties())
    }

    fn write(&self, writer: &mut Writer<'_>) {
        put_table(writer.bytes(), self);
    }
}

impl Argument<'_> for MethodId {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self { class: u16::read(reader)?, method: u16::read(reader)? })
    }

    fn write(&self, writer: &mut Writer<'_>) {
        self.class.write(writer);
        self.method.write(writer);
    }
}
