//! Delivery states and outcomes, and the messages that control transactions.

use super::composite::{composite, one_of};
use super::{Encoded, Error, Fields, ShortBinary};

one_of! {
    /// What a transfer or a disposition says about a delivery.
    pub enum DeliveryState = "a delivery state" {
        Received(Received),
        Accepted(Accepted),
        Rejected(Rejected),
        Released(Released),
        Modified(Modified),
        Declared(Declared),
        Transactional(TransactionalState),
    }
}

one_of! {
    /// A final delivery state.
    pub enum Outcome = "an outcome" {
        Accepted(Accepted),
        Rejected(Rejected),
        Released(Released),
        Modified(Modified),
    }
}

one_of! {
    /// The body of a message to a transaction coordinator.
    pub enum TransactionControl = "a declare or a discharge" {
        Declare(Declare),
        Discharge(Discharge),
    }
}

composite! {
    /// How much of a message has arrived, for resuming a link.
    pub struct Received = 0x23 {
        section_number: u32,
        section_offset: u64,
    }

    /// The receiver has processed the message.
    pub struct Accepted = 0x24 {}

    /// The message is invalid, and cannot be processed.
    pub struct Rejected = 0x25 {
        error: Option<Box<Error>>,
    }

    /// The receiver gives the message back unprocessed.
    pub struct Released = 0x26 {}

    /// The receiver gives the message back, and may count that as a failed delivery.
    pub struct Modified = 0x27 {
        delivery_failed: bool,
        undeliverable_here: bool,
        message_annotations: Fields,
    }

    /// Begins a transaction.
    pub struct Declare = 0x31 {
        /// Set for a distributed transaction.
        global_id: Option<Encoded>,
    }

    /// Commits a transaction, or with `fail` rolls it back.
    pub struct Discharge = 0x32 {
        txn_id: ShortBinary,
        fail: bool,
    }

    /// The answer to [`Declare`], with the new transaction's id.
    pub struct Declared = 0x33 {
        txn_id: ShortBinary,
    }

    /// Makes a transfer or an outcome part of a transaction.
    pub struct TransactionalState = 0x34 {
        txn_id: ShortBinary,
        outcome: Option<Outcome>,
    }
}

impl Outcome {
    pub const ACCEPTED: Self = Self::Accepted(Accepted {});
}

impl DeliveryState {
    pub const ACCEPTED: Self = Self::Accepted(Accepted {});
}

impl From<Outcome> for DeliveryState {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Accepted(accepted) => Self::Accepted(accepted),
            Outcome::Rejected(rejected) => Self::Rejected(rejected),
            Outcome::Released(released) => Self::Released(released),
            Outcome::Modified(modified) => Self::Modified(modified),
        }
    }
}
