use std::collections::VecDeque;

use belfry_broker::{Admission, Patience, Refusal, RefusalKind, Ticket, Unit};
use belfry_message::{Address, Draft, Message};

use crate::consumer::Consumer;
use crate::{Session, TransactionId, permission};

#[derive(Clone, Copy, Debug, Default)]
pub struct SendOptions {
    /// Asks for an [`crate::Event::Outcome`]: once the message is safe, or in a transaction, once
    /// all earlier tickets have had theirs.
    pub ticket: Option<Ticket>,
    pub transaction: Option<TransactionId>,
    /// Gives the message back if it reaches no queue.
    pub mandatory: bool,
    /// The sender is slowed by credit (see [`Session::has_room`]), so this send never waits.
    pub has_credit: bool,
}

/// Units that have not been submitted yet.
#[derive(Default)]
pub(crate) struct Outbox {
    admitted: Vec<Unit>,
    admitted_bytes: usize,
    /// The first waits for room in a queue, and the others keep their order behind it.
    blocked: VecDeque<(Unit, bool)>,
}

impl Outbox {
    pub(crate) fn bytes(&self) -> usize {
        self.admitted_bytes
    }

    pub(crate) fn is_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    pub(crate) fn blocked_bytes(&self) -> usize {
        self.blocked.iter().map(|(unit, _)| unit.footprint()).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.admitted.is_empty() && self.blocked.is_empty()
    }
}

impl Session {
    /// Sends one message to each destination. An error here means that nothing was stored, the
    /// ticket gets no answer, and the transaction, if any, will not commit. What only a queue or
    /// the disk can refuse comes as an event. The result is a `mandatory` message that was not
    /// routed; in a transaction, [`Self::commit`] gives those.
    pub fn send(
        &mut self,
        destinations: &[Address],
        draft: Draft,
        options: SendOptions,
    ) -> Result<Option<Message>, Refusal> {
        let outgoing = permission::to_send(&self.access, destinations, &draft.content)
            .and_then(|()| self.broker.interpret(destinations, draft, self.client, &self.access, self.now));
        if let Some(transaction) = options.transaction {
            self.send_in(transaction, destinations, outgoing, options.mandatory)?;
            options.ticket.into_iter().for_each(|ticket| self.answer_in_turn(ticket));
            return Ok(None);
        }
        let mut unit = Unit::new(options.ticket);
        let unrouted = unit.add(&self.broker, outgoing?, self.now);
        self.enqueue(unit, options.ticket, options.has_credit);
        Ok(unrouted.filter(|_| options.mandatory))
    }

    /// Whether this client may send there, and the exchange or the temporary destination exists.
    pub fn check_destination(&self, address: &Address) -> Result<(), Refusal> {
        permission::to_address(&self.access, address)?;
        self.broker.check_destination(address).map(drop)
    }

    /// Whether a sender should be given more credit. After a no, [`crate::Event::Room`] comes when
    /// it is worth asking again. It makes a queue that is not there yet.
    pub fn has_room(&self, address: &Address) -> bool {
        self.broker.has_room(address, &self.inbox, self.now)
    }

    /// Answers once every earlier request has taken effect and is on disk: sends, acks,
    /// subscriptions and declarations. All tickets are answered in the order given.
    pub fn confirm(&mut self, ticket: Ticket) {
        if !self.settlements.is_empty() {
            self.flush();
        }
        let unit = Unit::new(Some(ticket));
        let unit = if std::mem::take(&mut self.has_unsynced) { unit.synced() } else { unit };
        self.enqueue(unit, Some(ticket), false);
    }

    /// Answers after all earlier tickets, and asks nothing of the disk.
    pub fn answer_in_turn(&mut self, ticket: Ticket) {
        self.enqueue(Unit::new(Some(ticket)), Some(ticket), false);
    }

    /// Answers once the journal has written what it has now, this client's settlements included.
    pub fn answer_after_writes(&mut self, ticket: Ticket) {
        self.flush();
        self.enqueue(Unit::new(Some(ticket)).after_writes(), Some(ticket), false);
    }

    /// Makes a refusal, the protocol's own or one that a call gave, come as an event after the
    /// answers to all earlier tickets.
    pub fn refuse_in_turn(&mut self, ticket: Ticket, refusal: Refusal) {
        self.enqueue(Unit::new(Some(ticket)).refused(refusal), Some(ticket), false);
    }

    pub(crate) fn enqueue(&mut self, unit: Unit, ticket: Option<Ticket>, has_credit: bool) {
        self.unanswered += usize::from(ticket.is_some());
        if self.outbox.is_blocked() {
            self.outbox.blocked.push_back((unit, has_credit));
        } else {
            self.admit(unit, has_credit);
        }
    }

    /// Says whether the unit is out of the way.
    fn admit(&mut self, mut unit: Unit, has_credit: bool) -> bool {
        let patience = || match has_credit {
            true => Patience::Overshoot,
            false if self.consumers.values().any(Consumer::may_owe_acks) => Patience::Refuse,
            false => Patience::Wait,
        };
        match self.broker.admit(&mut unit, &self.inbox, patience, self.now) {
            Admission::Admitted => self.push_admitted(unit),
            Admission::Refused(refusal) => {
                self.fail_all(unit.accepts().iter().copied(), &refusal);
                self.push_admitted(unit.refused(refusal));
            }
            Admission::Wait => {
                self.outbox.blocked.push_front((unit, has_credit));
                return false;
            }
        }
        true
    }

    pub(crate) fn push_admitted(&mut self, unit: Unit) {
        self.outbox.admitted_bytes += unit.footprint();
        self.outbox.admitted.push(unit);
    }

    pub(crate) fn retry_blocked(&mut self) {
        while let Some((unit, has_credit)) = self.outbox.blocked.pop_front()
            && self.admit(unit, has_credit)
        {}
    }

    pub(crate) fn abandon_blocked(&mut self) {
        while let Some((unit, _)) = self.outbox.blocked.pop_front() {
            self.give_back(unit.accepts().iter().copied(), None);
            let refusal = Refusal::new(
                RefusalKind::Full,
                "the connection ended while a queue was full, or the broker was",
            );
            self.push_admitted(unit.refused(refusal));
        }
    }

    pub(crate) fn submit_outbox(&mut self) {
        if !self.outbox.admitted.is_empty() {
            self.broker.submit(&self.inbox, &mut self.outbox.admitted, self.now);
            self.outbox.admitted_bytes = 0;
            self.refresh(None);
        }
    }
}
