//! Where a forwarder's messages come from.

use std::sync::Arc;

use belfry_message::{Address, Draft, Message};
use belfry_session::{Event, Outcome, Refusal, TransactionId};
use sha2::{Digest, Sha256};

use crate::Stop;
use crate::link::Link;

pub(super) trait Source: Send {
    /// What a message is settled by.
    type Handle: Send + Sync;

    /// Cancelling this loses nothing.
    fn next(
        &mut self,
        link: &mut Link,
        want: Want,
    ) -> impl Future<Output = Result<Arrival<Self::Handle>, Stop>> + Send;

    /// Makes the acknowledgement part of a transaction here, if it can be.
    fn accept_in(&mut self, link: &mut Link, transaction: TransactionId, handle: &Self::Handle) -> bool;

    /// What must be stored here before the message is settled so.
    fn letter(&self, handle: &Self::Handle, outcome: &Outcome) -> Result<Option<(Address, Draft)>, Refusal>;

    fn settle(&mut self, link: &mut Link, parcel: Parcel<Self::Handle>, outcome: Outcome);

    /// Returns once all that was settled has taken effect.
    fn close(self, link: &mut Link) -> impl Future<Output = ()> + Send;
}

#[derive(Clone, Copy)]
pub(super) struct Want {
    pub(super) places: usize,
    /// Asks for [`Arrival::Empty`] if there is no message.
    pub(super) is_last_call: bool,
}

pub(super) enum Arrival<H> {
    Message(Parcel<H>),
    Empty,
    /// One of the link's that is not the source's own.
    Event(Event),
}

pub(super) struct Parcel<H> {
    pub(super) handle: H,
    pub(super) message: Arc<Message>,
    /// The broker's id for it.
    pub(super) id: String,
    pub(super) idempotency_key: String,
    pub(super) failures: u32,
}

/// Opaque text that differs when any part does.
pub(super) fn digest(parts: &[&[u8]]) -> String {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| {
        hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    });
    hex::encode(&hash.finalize()[..16])
}
