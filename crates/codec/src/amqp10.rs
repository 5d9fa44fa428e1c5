//! AMQP 1.0: the type system, frames, performatives, SASL and the sections of a message.
//!
//! There is no tree of values. An [`Item`] is one value left in place in its bytes, and a composite
//! type reads its fields straight from them, so transfers, dispositions and flows allocate nothing.

mod composite;
mod decode;
mod delivery_state;
mod descriptor;
mod encode;
mod error;
mod frame;
mod item;
mod owned;
mod performative;
mod sasl;
mod section;
mod terminus;
#[cfg(test)]
mod tests;

pub use decode::Decode;
pub use delivery_state::{
    Accepted, Declare, Declared, DeliveryState, Discharge, Modified, Outcome, Received, Rejected, Released,
    TransactionControl, TransactionalState,
};
pub use descriptor::Descriptor;
pub use encode::{
    Binary, Compound, Described, EmptyList, Encode, Millis, write_binary_prefix, write_string_prefix,
};
pub use error::DecodeError;
pub use frame::{
    Frame, FrameDecoder, FrameError, HEADER_AMQP, HEADER_SASL, MIN_MAX_FRAME_SIZE, begin_transfer,
    write_frame, write_heartbeat, write_sasl, write_transfer,
};
pub use item::{Datum, Item, Items, MAX_DEPTH};
pub use owned::{Encoded, Fields, ShortBinary, Symbol, Unused};
pub use performative::{
    Attach, Begin, Close, Detach, Disposition, End, Error, Flow, Open, Performative, ReceiverSettleMode,
    Role, SenderSettleMode, Transfer,
};
pub use sasl::{Sasl, SaslChallenge, SaslCode, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse};
pub use section::{Header, MessageProperties, Section};
pub use terminus::{Coordinator, Durability, Source, Target, TargetKind};
