//! What becomes of a delivery, and the messages that control transactions.

use super::composite::{composite, one_of};
use super::{Encoded, Error, Fields, ShortBinary};

one_of! {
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
    pub struct Received = 0x23 {
        section_number: u32,
        section_offset: u64,
    }

    pub struct Accepted = 0x24 {}

    pub struct Rejected = 0x25 {
        error: Option<Box<Error>>,
    }

    pub struct Released = 0x26 {}

    pub struct Modified = 0x27 {
        delivery_failed: bool,
        undeliverable_here: bool,
        message_annotations: Fields,
    }

    pub struct Declare = 0x31 {
        /// Set for a distributed transaction.
        global_id: Option<Encoded>,
    }

    pub struct Discharge = 0x32 {
        txn_id: ShortBinary,
        fail: bool,
    }

    pub struct Declared = 0x33 {
        txn_id: ShortBinary,
    }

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
