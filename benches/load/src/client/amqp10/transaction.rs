//! One transaction after another, on a link to the coordinator.

use anyhow::{Context, Result};

use super::frames::*;
use super::types::Field::{self, Binary, Bool, List, Symbol, Uint};
use super::types::{Value, describe};
use super::{Amqp10, disposition};
use crate::client::Event;

pub(super) const COORDINATOR_TARGET: Field = List(COORDINATOR, &[Symbol("amqp:local-transactions")]);

/// The open transaction, and the requests that are under way for it.
#[derive(Default)]
pub(super) struct Transaction {
    /// Empty until the first one is declared.
    pub(super) id: Vec<u8>,
    /// Declares and discharges that have no answer yet.
    unanswered: usize,
    committing: bool,
}

impl Amqp10 {
    /// Declares the first transaction, once the coordinator has given credit.
    pub(super) fn begin(&mut self, out: &mut Vec<u8>) {
        if self.transaction.id.is_empty() && self.transaction.unanswered == 0 {
            self.ask_coordinator(List(DECLARE, &[]), out);
        }
    }

    pub(super) fn discharge(&mut self, acks: usize, out: &mut Vec<u8>) {
        let id = self.transaction.id.clone();
        let accepted = List(TRANSACTIONAL_STATE, &[Binary(&id), List(ACCEPTED, &[])]);
        for delivery in self.unacked.drain(..acks) {
            write(out, DISPOSITION, &disposition(delivery, accepted));
        }
        self.transaction.committing = true;
        self.ask_coordinator(List(DISCHARGE, &[Binary(&id), Bool(false)]), out);
        self.ask_coordinator(List(DECLARE, &[]), out);
    }

    /// The state of a send within the transaction, or an answer of the coordinator.
    pub(super) fn handle_transactional(&mut self, state: Value) -> Result<Event<'static>> {
        match state.descriptor.and_then(|code| u8::try_from(code).ok()) {
            Some(TRANSACTIONAL_STATE) => {
                let [_, outcome] = state.fields()?;
                return expect_accepted(outcome).map(|()| Event::Nothing);
            }
            Some(DECLARED) => {
                let [id] = state.fields()?;
                self.transaction.id = id.content()?.to_vec();
            }
            _ => expect_accepted(state)?,
        }
        self.transaction.unanswered = self
            .transaction
            .unanswered
            .checked_sub(1)
            .context("the broker accepted a message outside its transaction")?;
        Ok(match self.transaction {
            Transaction { unanswered: 1.., .. } => Event::Nothing,
            Transaction { committing: true, .. } => Event::Committed,
            _ => Event::Ready,
        })
    }

    fn ask_coordinator(&mut self, request: Field, out: &mut Vec<u8>) {
        let (handle, id) = (self.links.len() as u32, self.next_delivery);
        write_frame(out, TRANSFER, &[Uint(handle), Uint(id), Binary(&id.to_be_bytes()), Uint(0)], |out| {
            describe(out, VALUE);
            request.write(out);
        });
        self.next_delivery += 1;
        self.next_outgoing += 1;
        self.transaction.unanswered += 1;
    }
}
