//! An open connection: each frame to its session call, and each event to its frame.

use std::borrow::Cow;
use std::collections::HashMap;

use belfry_codec::stomp::{Command, Frame, Header, Version};
use belfry_edge::{Closed, Output};
use belfry_session::{Departure, Event, Session, Ticket, TransactionId};

use crate::message_ids::MessageIds;
use crate::refusal::{Refusal, check_length};
use crate::replies::Replies;
use crate::sending::Sender;
use crate::subscribing::Subscriptions;
use crate::temporaries::Temporaries;
use crate::terms::Terms;

const MAX_OPEN_TRANSACTIONS: usize = 4096;

pub(crate) struct Conversation {
    pub session: Session,
    pub version: Version,
    pub subscriptions: Subscriptions,
    pub temporaries: Temporaries,
    pub message_ids: MessageIds,
    /// A delivery that is done once it is written has not been written yet.
    pub has_unwritten: bool,
    pub sender: Sender,
    transactions: HashMap<String, TransactionId>,
    replies: Replies,
    state: State,
}

enum State {
    Open,
    /// A browser must see what its client has just sent, so its SUBSCRIBE waits for this ticket.
    CatchingUp(Ticket, Frame),
    CaughtUp(Frame),
    /// A DISCONNECT waits for deliveries to be written, or they would be returned as well.
    Leaving(Frame),
    /// The session is closed, and this ticket is the last.
    Left(Ticket),
}

impl Conversation {
    pub(crate) fn new(session: Session, version: Version) -> Self {
        Self {
            session,
            version,
            subscriptions: Subscriptions::default(),
            temporaries: Temporaries::default(),
            message_ids: MessageIds::default(),
            has_unwritten: false,
            transactions: HashMap::new(),
            sender: Sender::default(),
            replies: Replies::default(),
            state: State::Open,
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !matches!(self.state, State::Open | State::CaughtUp(_)) || self.replies.is_full()
    }

    /// Carries out a frame that had to wait. That is not done at the event which ends its wait,
    /// because answers still come after the session has closed.
    pub(crate) fn resume(&mut self) {
        if let State::CaughtUp(frame) = &self.state {
            let frame = frame.clone();
            self.state = State::Open;
            self.answer(&frame);
        }
    }

    pub(crate) fn receive(&mut self, frame: &Frame) {
        match frame.command {
            Command::Disconnect => {
                self.end_all_subscriptions();
                self.state = State::Leaving(frame.clone());
                self.leave_if_written();
            }
            Command::Subscribe if Terms(frame).may_browse() && !self.session.is_idle() => {
                let ticket = self.replies.issue(None);
                self.session.answer_in_turn(ticket);
                self.state = State::CatchingUp(ticket, frame.clone());
            }
            _ => self.answer(frame),
        }
    }

    pub(crate) fn leave_if_written(&mut self) {
        if let State::Leaving(frame) = &self.state
            && !self.has_unwritten
        {
            self.session.close(Departure::Left);
            let ticket = self.replies.issue(receipt_of(frame));
            self.session.confirm(ticket);
            self.state = State::Left(ticket);
        }
    }

    fn answer(&mut self, frame: &Frame) {
        let receipt = receipt_of(frame);
        match self.carry_out(frame, receipt.map(|_| self.replies.next_ticket())) {
            Ok(()) if receipt.is_none() => {}
            Ok(()) => _ = self.replies.issue(receipt),
            Err(refusal) => self.session.refuse_in_turn(self.replies.issue(receipt), refusal.for_session()),
        }
    }

    /// Hands the ticket to the session, unless it fails.
    fn carry_out(&mut self, frame: &Frame, ticket: Option<Ticket>) -> Result<(), Refusal> {
        match frame.command {
            Command::Send => return self.send(frame, ticket),
            Command::Subscribe => return self.subscribe(frame, ticket),
            Command::Commit => {
                let transaction = self.take_transaction(frame)?;
                self.session.commit(transaction, ticket)?;
                return Ok(());
            }
            Command::Ack | Command::Nack => self.acknowledge(frame)?,
            Command::Unsubscribe => self.unsubscribe(frame)?,
            Command::Begin => self.begin(frame)?,
            Command::Abort => {
                let transaction = self.take_transaction(frame)?;
                self.session.rollback(transaction)?;
            }
            Command::Connect | Command::Stomp => return Err(Refusal::AlreadyConnected),
            command => return Err(Refusal::ServersCommand(command)),
        }
        match ticket {
            // Nothing in a transaction is promised before its commit.
            Some(ticket) if frame.header("transaction").is_some() => self.session.answer_in_turn(ticket),
            Some(ticket) => self.session.confirm(ticket),
            None => {}
        }
        Ok(())
    }

    fn begin(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let name = required_name(frame, "transaction")?.into_owned();
        if self.transactions.contains_key(&name) {
            return Err(Refusal::TransactionExists(name));
        } else if self.transactions.len() == MAX_OPEN_TRANSACTIONS {
            return Err(Refusal::TooMany(MAX_OPEN_TRANSACTIONS, "open transactions"));
        }
        self.transactions.insert(name, self.session.begin());
        Ok(())
    }

    fn take_transaction(&mut self, frame: &Frame) -> Result<TransactionId, Refusal> {
        let name = required_name(frame, "transaction")?;
        self.transactions.remove(&*name).ok_or_else(|| Refusal::UnknownTransaction(name.into()))
    }

    /// The open transaction that a `transaction` header names.
    pub(crate) fn transaction(&self, header: Option<Header<'_>>) -> Result<Option<TransactionId>, Refusal> {
        let Some(header) = header else { return Ok(None) };
        let name = check_length("transaction", header.value())?;
        self.transactions
            .get(&*name)
            .map(|id| Some(*id))
            .ok_or_else(|| Refusal::UnknownTransaction(name.into()))
    }

    pub(crate) fn doom(&mut self, transaction: Option<TransactionId>, refusal: &Refusal) {
        if let Some(transaction) = transaction {
            self.session.doom(transaction, &refusal.for_session());
        }
    }

    pub(crate) fn handle(&mut self, event: Event, out: &mut Output) -> Result<(), Closed> {
        match event {
            Event::Delivery(delivery) => self.deliver(&delivery, out),
            Event::Outcome { ticket: Some(ticket), result } if matches!(self.state, State::Left(last) if last == ticket) =>
            {
                self.replies.answer_last(ticket, result, self.version, out);
                return Err(Closed::InOrder("the client disconnected".into()));
            }
            Event::Outcome { ticket: Some(ticket), result } => {
                self.replies.answer(ticket, result, self.version, out);
                self.go_on_after(ticket);
            }
            Event::Outcome { ticket: None, result: Err(refusal) } => {
                self.replies.refuse_unasked(refusal, self.version, out);
            }
            Event::Browsed(consumer) => self.end_browse(consumer, out),
            Event::ConsumerEnded { consumer, reason } => self.report_end(consumer, &reason, out),
            Event::Outcome { ticket: None, result: Ok(_) } | Event::Drained(_) | Event::Room => {}
        }
        Ok(())
    }

    fn go_on_after(&mut self, answered: Ticket) {
        if let State::CatchingUp(ticket, frame) = &self.state
            && *ticket == answered
        {
            self.state = State::CaughtUp(frame.clone());
        }
    }
}

fn receipt_of(frame: &Frame) -> Option<Header<'_>> {
    frame.headers().find(|header| header.escaped_name() == b"receipt")
}

fn required_name<'a>(frame: &'a Frame, header: &'static str) -> Result<Cow<'a, str>, Refusal> {
    check_length(header, frame.header(header).ok_or(Refusal::MissingHeader(frame.command, header))?)
}
