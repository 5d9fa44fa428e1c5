//! An open connection: each frame to its session call, and each event to its frame.

use std::borrow::Cow;
use std::collections::HashMap;

use belfry_codec::stomp::{Command, Frame, Header, Version};
use belfry_session::{CloseReason, ConfirmId, Event, Session, TransactionId};
use belfry_transport::{Closed, Output};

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
    CatchingUp(ConfirmId, Frame),
    CaughtUp(Frame),
    /// A DISCONNECT waits for deliveries to be written, or they would be returned as well.
    Leaving(Frame),
    /// The session is closed, and this ticket is the last.
    Left(ConfirmId),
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
                let confirm_id = self.replies.issue(None);
                self.session.answer_in_turn(confirm_id);
                self.state = State::CatchingUp(confirm_id, frame.clone());
            }
            _ => self.answer(frame),
        }
    }

    pub(crate) fn leave_if_written(&mut self) {
        if let State::Leaving(frame) = &self.state
            && !self.has_unwritten
        {
            self.session.close(CloseReason::Left);
            let confirm_id = self.replies.issue(receipt_of(frame));
            self.session.confirm(confirm_id);
            self.state = State::Left(confirm_id);
        }
    }

    fn answer(&mut self, frame: &Frame) {
        let receipt = receipt_of(frame);
        match self.carry_out(frame, receipt.map(|_| self.replies.next_confirm_id())) {
            Ok(()) if receipt.is_none() => {}
            Ok(()) => _ = self.replies.issue(receipt),
            Err(refusal) => self.session.refuse_in_turn(self.replies.issue(receipt), refusal.for_session()),
        }
    }

    /// Hands the ticket to the session, unless it fails.
    fn carry_out(&mut self, frame: &Frame, confirm_id: Option<ConfirmId>) -> Result<(), Refusal> {
        match frame.command {
            Command::Send => return self.send(frame, confirm_id),
            Command::Subscribe => return self.subscribe(frame, confirm_id),
            Command::Commit => {
                let transaction = self.take_transaction(frame)?;
                self.session.commit(transaction, confirm_id)?;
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
        match confirm_id {
            // Nothing in a transaction is promised before its commit.
            Some(confirm_id) if frame.header("transaction").is_some() => {
                self.session.answer_in_turn(confirm_id)
            }
            Some(confirm_id) => self.session.confirm(confirm_id),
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

    pub(crate) fn mark_rollback_only(&mut self, transaction: Option<TransactionId>, refusal: &Refusal) {
        if let Some(transaction) = transaction {
            self.session.mark_rollback_only(transaction, &refusal.for_session());
        }
    }

    pub(crate) fn handle(&mut self, event: Event, out: &mut Output) -> Result<(), Closed> {
        match event {
            Event::Delivery(delivery) => self.deliver(&delivery, out),
            Event::Outcome { confirm_id: Some(confirm_id), result } if matches!(self.state, State::Left(last) if last == confirm_id) =>
            {
                self.replies.answer_last(confirm_id, result, self.version, out);
                return Err(Closed::Normal("the client disconnected".into()));
            }
            Event::Outcome { confirm_id: Some(confirm_id), result } => {
                self.replies.answer(confirm_id, result, self.version, out);
                self.go_on_after(confirm_id);
            }
            Event::Outcome { confirm_id: None, result: Err(refusal) } => {
                self.replies.refuse_unasked(refusal, self.version, out);
            }
            Event::Browsed(consumer) => self.end_browse(consumer, out),
            Event::ConsumerEnded { consumer, reason } => self.report_end(consumer, &reason, out),
            Event::Outcome { confirm_id: None, result: Ok(_) } | Event::Drained(_) | Event::Room => {}
        }
        Ok(())
    }

    fn go_on_after(&mut self, answered: ConfirmId) {
        if let State::CatchingUp(confirm_id, frame) = &self.state
            && *confirm_id == answered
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
