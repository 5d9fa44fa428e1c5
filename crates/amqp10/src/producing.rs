//! Messages from the client: frames, credit and outcomes.

use belfry_codec::amqp10::{DeliveryState, Outcome, Rejected, ShortBinary, TransactionalState, Transfer};
use belfry_dialect::amqp10::{HeadLimits, Incoming};
use belfry_session::{Refusal, RefusalKind, SendOptions};
use belfry_transport::Output;
use bytes::Bytes;

use crate::connection::{Answer, Connection};
use crate::fault::{Breach, Condition, Fault};
use crate::link::{Arrival, LinkEnd, LinkId, Target};
use crate::node::Node;

/// Also the most by which one producer can overfill a queue that blocks.
const CREDIT: u32 = 1000;

/// Credit is renewed early, so that a producer with a deep pipeline never runs dry.
const RENEW_AT: u32 = CREDIT * 3 / 4;

/// Where an outcome for one of the client's deliveries goes.
#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    pub link: LinkId,
    pub id: u32,
    /// The client has forgotten the delivery, and takes no outcome.
    pub settled: bool,
}

impl Connection {
    pub(crate) fn transfer(
        &mut self,
        link: LinkId,
        transfer: Transfer,
        payload: Bytes,
        out: &mut Output,
    ) -> Result<(), Breach> {
        if self.channel(link.channel).count_incoming_frame() {
            self.put_flow(link.channel, None, out);
        }
        self.note_transaction(link, &transfer);
        match self.link_end(link)? {
            LinkEnd::Producer(_) => {}
            LinkEnd::Closing => return Ok(()),
            LinkEnd::Consumer(_) => {
                return Err(Condition::IllegalState
                    .because("a transfer came from the receiving end of a link")
                    .ends_link(link));
            }
        }
        let is_aborted = transfer.aborted;
        let assembled = self.assemble(link, transfer, payload).map_err(|fault| fault.ends_link(link))?;
        let Some((arrival, payload)) = assembled else { return Ok(()) };
        if let Some(transaction) = arrival.transaction.as_ref().and_then(|id| self.open_transaction(id)) {
            transaction.unfinished_sends = transaction.unfinished_sends.saturating_sub(1);
        }
        if is_aborted { Ok(()) } else { self.arrive(link, arrival, &payload, out) }
    }

    /// Counts a delivery that joins a transaction, before anything can go wrong with it.
    fn note_transaction(&mut self, link: LinkId, transfer: &Transfer) {
        let Some(DeliveryState::Transactional(state)) = &transfer.state else { return };
        let partial = self.channel(link.channel).producer(link.handle).and_then(|link| link.partial.as_ref());
        if partial.is_none_or(|partial| partial.0.transaction.is_none())
            && let Some(transaction) = self.open_transaction(&state.txn_id)
        {
            transaction.unfinished_sends += 1;
        }
    }

    /// Gives a delivery once its last frame has come.
    fn assemble(
        &mut self,
        link: LinkId,
        transfer: Transfer,
        payload: Bytes,
    ) -> Result<Option<(Arrival, Bytes)>, Fault> {
        let Some(producer) =
            self.channels.get_mut(&link.channel).and_then(|channel| channel.producer(link.handle))
        else {
            return Ok(None);
        };
        let (mut arrival, mut earlier) = match producer.partial.take() {
            Some(partial) => *partial,
            None => {
                let id = transfer.delivery_id.ok_or_else(|| {
                    Condition::InvalidField.because("a delivery's first frame needs a delivery-id")
                })?;
                producer.credit = (producer.credit.checked_sub(1)).ok_or_else(|| {
                    Condition::TransferLimitExceeded.because("a message was sent without credit")
                })?;
                producer.delivery_count = producer.delivery_count.wrapping_add(1);
                if producer.credit <= RENEW_AT && !std::mem::replace(&mut producer.wants_credit, true) {
                    self.low_on_credit.push(link);
                }
                (
                    Arrival {
                        id,
                        format: transfer.message_format.unwrap_or(0),
                        settled: false,
                        transaction: None,
                    },
                    Vec::new(),
                )
            }
        };
        self.partial_bytes -= earlier.len();
        let (size, limit) = (earlier.len() + payload.len(), self.limits.max_message_size);
        if let Some(DeliveryState::Transactional(state)) = transfer.state {
            arrival.transaction.get_or_insert(state.txn_id);
        }
        if transfer.aborted {
            return Ok(Some((arrival, Bytes::new())));
        } else if transfer.resume {
            return Err(Condition::NotImplemented.because("deliveries cannot be resumed"));
        } else if transfer.delivery_id.is_some_and(|id| id != arrival.id) {
            return Err(
                Condition::InvalidField.because("a delivery began before the one before it had ended")
            );
        } else if size > limit {
            return Err(Condition::MessageSizeExceeded
                .because(format_args!("a message is larger than max_message_size, {limit} bytes")));
        }
        arrival.settled |= transfer.settled == Some(true);
        if earlier.is_empty() && !transfer.more {
            return Ok(Some((arrival, payload)));
        }

        if transfer.more && self.partial_bytes + size > limit.saturating_mul(2) {
            let text = "the unfinished messages of a connection may hold twice max_message_size";
            return Err(Condition::ResourceLimitExceeded.because(text));
        }
        earlier.extend_from_slice(&payload);
        if !transfer.more {
            return Ok(Some((arrival, earlier.into_boxed_slice().into())));
        }
        self.partial_bytes += size;
        producer.partial = Some(Box::new((arrival, earlier)));
        Ok(None)
    }

    fn arrive(
        &mut self,
        link: LinkId,
        arrival: Arrival,
        payload: &Bytes,
        out: &mut Output,
    ) -> Result<(), Breach> {
        let receipt = Receipt { link, id: arrival.id, settled: arrival.settled };
        if let LinkEnd::Producer(producer) = self.link_end(link)?
            && matches!(producer.target, Target::Coordinator { .. })
        {
            return self.control(receipt, payload, out);
        }
        let Some(txn_id) = arrival.transaction else {
            let options = SendOptions { confirm_id: Some(self.answers.next_id()), ..SendOptions::default() };
            return match self.send(link, arrival.format, payload, options) {
                Ok(()) => {
                    self.answers.push(Answer::Send(receipt));
                    Ok(())
                }
                refused => self.tell_outcome(receipt, None, refused, out),
            };
        };
        let transaction = match self.known_transaction(&txn_id) {
            Ok(transaction) => transaction,
            Err(fault) => return self.tell_outcome(receipt, None, Err(fault), out),
        };
        let sent = self.send(
            link,
            arrival.format,
            payload,
            SendOptions { transaction: Some(transaction), ..SendOptions::default() },
        );
        if let Err(fault) = &sent {
            self.session
                .mark_rollback_only(transaction, &Refusal::new(RefusalKind::Invalid, &fault.description));
        }
        self.tell_outcome(receipt, Some(txn_id), sent, out)
    }

    fn send(
        &mut self,
        link: LinkId,
        format: u32,
        payload: &Bytes,
        options: SendOptions,
    ) -> Result<(), Fault> {
        if format != 0 {
            return Err(Condition::NotImplemented
                .because(format_args!("the message format is {format}, and only 0 is known")));
        }
        let limits =
            HeadLimits { max_bytes: self.limits.max_header_size, max_entries: self.limits.max_headers };
        let Incoming { draft, to, to_kind } = Incoming::read(payload, limits)?;
        let producer = self.channels.get_mut(&link.channel).and_then(|channel| channel.producer(link.handle));
        if let Some(Target::Node(addresses, required_queues)) = producer.map(|producer| &producer.target) {
            required_queues.check(&self.session)?;
            self.session.send(addresses, draft, SendOptions { has_credit: true, ..options })?;
        } else {
            // A relay's credit is for any destination, so it cannot hold back sends to a full one.
            let to = to.ok_or_else(|| {
                Condition::InvalidField.because("a message needs a `to` if its link's target has no address")
            })?;
            let node = Node::read(to, to_kind, &mut self.session)?;
            node.required_queues.check(&self.session)?;
            self.session.send(&node.addresses, draft, options)?;
        }
        Ok(())
    }

    pub(crate) fn tell_outcome(
        &mut self,
        receipt: Receipt,
        txn_id: Option<ShortBinary>,
        result: Result<(), Fault>,
        out: &mut Output,
    ) -> Result<(), Breach> {
        let outcome = match result {
            _ if !self.is_attached(receipt.link) && receipt.settled => return Ok(()),
            Ok(()) => Outcome::ACCEPTED,
            Err(fault) if receipt.settled => return Err(fault.ends_link(receipt.link)),
            Err(fault) => Outcome::Rejected(Rejected { error: self.wire.error(fault) }),
        };
        let state = match txn_id {
            Some(txn_id) => {
                DeliveryState::Transactional(TransactionalState { txn_id, outcome: Some(outcome) })
            }
            None => outcome.into(),
        };
        self.tell_state(receipt, state, out);
        Ok(())
    }

    pub(crate) fn tell_state(&mut self, receipt: Receipt, state: DeliveryState, out: &mut Output) {
        if !receipt.settled && !self.channel(receipt.link.channel).is_ending {
            self.wire.settle(receipt.link.channel, receipt.id, state, out);
        }
    }

    fn is_attached(&mut self, link: LinkId) -> bool {
        self.channel(link.channel).producer(link.handle).is_some()
    }

    pub(crate) fn grant_credit(&mut self, out: &mut Output) {
        while let Some(link) = self.low_on_credit.pop() {
            let Some(producer) =
                self.channels.get_mut(&link.channel).and_then(|channel| channel.producer(link.handle))
            else {
                continue;
            };
            let is_full = |address| !self.session.has_room(address);
            // Asking for room would create a required queue that has been deleted.
            if let Target::Node(addresses, required_queues) = &producer.target
                && required_queues.check(&self.session).is_ok()
                && addresses.iter().any(is_full)
            {
                self.lacking_room.push(link);
            } else {
                (producer.credit, producer.wants_credit) = (CREDIT, false);
                self.put_flow(link.channel, Some(link.handle), out);
            }
        }
    }
}
