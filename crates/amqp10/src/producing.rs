//! Receiving messages from the client: transfer frames, link credit and outcomes.

use belfry_codec::amqp10::{DeliveryState, Outcome, Rejected, ShortBinary, TransactionalState, Transfer};
use belfry_dialect::amqp10::{HeadLimits, Incoming};
use belfry_session::{Refusal, RefusalKind, SendOptions};
use belfry_transport::Output;
use bytes::Bytes;

use crate::address::ParsedAddress;
use crate::connection::{Connection, PendingReply};
use crate::fault::{Condition, Fault, ScopedFault};
use crate::link::{DeliveryHeader, LinkEndpoint, LinkId, Target};

/// The link credit that a producer gets. It is also how far one producer can overfill a blocking queue.
const CREDIT: u32 = 1000;

/// Credit is renewed early, so that a producer with a deep pipeline never runs dry.
const RENEW_AT: u32 = CREDIT * 3 / 4;

/// Identifies a delivery from the client, so that Belfry can settle it later.
#[derive(Clone, Copy)]
pub(crate) struct IncomingDelivery {
    pub link: LinkId,
    pub id: u32,
    /// The client sent it presettled, and expects no outcome.
    pub settled: bool,
}

impl Connection {
    pub(crate) fn transfer(
        &mut self,
        link: LinkId,
        transfer: Transfer,
        payload: Bytes,
        out: &mut Output,
    ) -> Result<(), ScopedFault> {
        if self.channel(link.channel).count_incoming_frame() {
            self.put_flow(link.channel, None, out);
        }
        self.note_transaction(link, &transfer);
        match self.link_endpoint(link)? {
            LinkEndpoint::Producer(_) => {}
            LinkEndpoint::Closing => return Ok(()),
            LinkEndpoint::Consumer(_) => {
                return Err(Condition::IllegalState
                    .because("a transfer came from the receiving end of a link")
                    .ends_link(link));
            }
        }
        let is_aborted = transfer.aborted;
        let assembled = self.assemble(link, transfer, payload).map_err(|fault| fault.ends_link(link))?;
        let Some((header, payload)) = assembled else { return Ok(()) };
        if let Some(transaction) = header.transaction.as_ref().and_then(|id| self.open_transaction(id)) {
            transaction.unfinished_sends = transaction.unfinished_sends.saturating_sub(1);
        }
        if is_aborted { Ok(()) } else { self.handle_delivery(link, header, &payload, out) }
    }

    /// Counts a delivery as unfinished in its transaction. This comes first, so that any later error fails
    /// the commit.
    fn note_transaction(&mut self, link: LinkId, transfer: &Transfer) {
        let Some(DeliveryState::Transactional(state)) = &transfer.state else { return };
        let partial = self.channel(link.channel).producer(link.handle).and_then(|link| link.partial.as_ref());
        if partial.is_none_or(|partial| partial.0.transaction.is_none())
            && let Some(transaction) = self.open_transaction(&state.txn_id)
        {
            transaction.unfinished_sends += 1;
        }
    }

    /// Adds a transfer frame to its delivery. Returns the delivery once it is complete or aborted.
    fn assemble(
        &mut self,
        link: LinkId,
        transfer: Transfer,
        payload: Bytes,
    ) -> Result<Option<(DeliveryHeader, Bytes)>, Fault> {
        let Some(producer) =
            self.channels.get_mut(&link.channel).and_then(|channel| channel.producer(link.handle))
        else {
            return Ok(None);
        };
        let (mut header, mut earlier) = match producer.partial.take() {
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
                    DeliveryHeader {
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
            header.transaction.get_or_insert(state.txn_id);
        }
        if transfer.aborted {
            return Ok(Some((header, Bytes::new())));
        } else if transfer.resume {
            return Err(Condition::NotImplemented.because("deliveries cannot be resumed"));
        } else if transfer.delivery_id.is_some_and(|id| id != header.id) {
            return Err(
                Condition::InvalidField.because("a delivery began before the one before it had ended")
            );
        } else if size > limit {
            return Err(Condition::MessageSizeExceeded
                .because(format_args!("a message is larger than max_message_size, {limit} bytes")));
        }
        header.settled |= transfer.settled == Some(true);
        if earlier.is_empty() && !transfer.more {
            return Ok(Some((header, payload)));
        }

        if transfer.more && self.partial_bytes + size > limit.saturating_mul(2) {
            let text = "the unfinished messages of a connection may hold twice max_message_size";
            return Err(Condition::ResourceLimitExceeded.because(text));
        }
        earlier.extend_from_slice(&payload);
        if !transfer.more {
            return Ok(Some((header, earlier.into_boxed_slice().into())));
        }
        self.partial_bytes += size;
        producer.partial = Some(Box::new((header, earlier)));
        Ok(None)
    }

    /// Acts on a complete delivery: a request to the coordinator, or a message to send.
    fn handle_delivery(
        &mut self,
        link: LinkId,
        header: DeliveryHeader,
        payload: &Bytes,
        out: &mut Output,
    ) -> Result<(), ScopedFault> {
        let incoming = IncomingDelivery { link, id: header.id, settled: header.settled };
        if let LinkEndpoint::Producer(producer) = self.link_endpoint(link)?
            && matches!(producer.target, Target::Coordinator { .. })
        {
            return self.handle_control(incoming, payload, out);
        }
        let Some(txn_id) = header.transaction else {
            let options =
                SendOptions { confirm_id: Some(self.pending_replies.next_id()), ..SendOptions::default() };
            return match self.send(link, header.format, payload, options) {
                Ok(()) => {
                    self.pending_replies.push(PendingReply::Send(incoming));
                    Ok(())
                }
                refused => self.put_outcome(incoming, None, refused, out),
            };
        };
        let transaction = match self.known_transaction(&txn_id) {
            Ok(transaction) => transaction,
            Err(fault) => return self.put_outcome(incoming, None, Err(fault), out),
        };
        let sent = self.send(
            link,
            header.format,
            payload,
            SendOptions { transaction: Some(transaction), ..SendOptions::default() },
        );
        if let Err(fault) = &sent {
            self.session
                .mark_rollback_only(transaction, &Refusal::new(RefusalKind::Invalid, &fault.description));
        }
        self.put_outcome(incoming, Some(txn_id), sent, out)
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
        if let Some(Target::Destinations(addresses, required_queues)) =
            producer.map(|producer| &producer.target)
        {
            required_queues.check(&self.session)?;
            self.session.send(addresses, draft, SendOptions { has_credit: true, ..options })?;
        } else {
            // A relay's credit is for any destination, so it cannot hold back sends to a full one.
            let to = to.ok_or_else(|| {
                Condition::InvalidField.because("a message needs a `to` if its link's target has no address")
            })?;
            let parsed = ParsedAddress::parse(to, to_kind, &mut self.session)?;
            parsed.required_queues.check(&self.session)?;
            self.session.send(&parsed.addresses, draft, options)?;
        }
        Ok(())
    }

    /// Settles a delivery as accepted or rejected. If a presettled one is refused, its link is closed
    /// instead.
    pub(crate) fn put_outcome(
        &mut self,
        incoming: IncomingDelivery,
        txn_id: Option<ShortBinary>,
        result: Result<(), Fault>,
        out: &mut Output,
    ) -> Result<(), ScopedFault> {
        let outcome = match result {
            _ if !self.is_attached(incoming.link) && incoming.settled => return Ok(()),
            Ok(()) => Outcome::ACCEPTED,
            Err(fault) if incoming.settled => return Err(fault.ends_link(incoming.link)),
            Err(fault) => Outcome::Rejected(Rejected { error: self.writer.error(fault) }),
        };
        let state = match txn_id {
            Some(txn_id) => {
                DeliveryState::Transactional(TransactionalState { txn_id, outcome: Some(outcome) })
            }
            None => outcome.into(),
        };
        self.put_state(incoming, state, out);
        Ok(())
    }

    pub(crate) fn put_state(&mut self, incoming: IncomingDelivery, state: DeliveryState, out: &mut Output) {
        if !incoming.settled && !self.channel(incoming.link.channel).is_ending {
            self.writer.settle(incoming.link.channel, incoming.id, state, out);
        }
    }

    fn is_attached(&mut self, link: LinkId) -> bool {
        self.channel(link.channel).producer(link.handle).is_some()
    }

    /// Renews the credit of the producers that are low on it, unless a destination is full.
    pub(crate) fn grant_credit(&mut self, out: &mut Output) {
        while let Some(link) = self.low_on_credit.pop() {
            let Some(producer) =
                self.channels.get_mut(&link.channel).and_then(|channel| channel.producer(link.handle))
            else {
                continue;
            };
            let is_full = |address| !self.session.has_room(address);
            // Asking for room would create a required queue that has been deleted.
            if let Target::Destinations(addresses, required_queues) = &producer.target
                && required_queues.check(&self.session).is_ok()
                && addresses.iter().any(is_full)
            {
                self.waiting_for_queue.push(link);
            } else {
                (producer.credit, producer.wants_credit) = (CREDIT, false);
                self.put_flow(link.channel, Some(link.handle), out);
            }
        }
    }
}
