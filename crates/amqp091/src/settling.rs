//! Delivery tags, acknowledgements and transactions.

use std::collections::BTreeMap;

use belfry_codec::amqp091::{Method, MethodId};
use belfry_session::{AckScope, ConsumerId, DeliveryId, Failure, Outcome, Session, TransactionId};
use belfry_transport::Output;

use crate::answers::Answer;
use crate::channel::{Channel, Mode};
use crate::client::Client;
use crate::fault::{Code, Fault};

/// A get finds a failed message where it has gone. One write stores the failure, and a second the
/// dead letters that come of it.
const WRITES_AFTER_FAILURE: u8 = 2;

/// The deliveries that a channel's client has yet to settle, by tag.
#[derive(Default)]
pub(crate) struct Unacked {
    by_tag: BTreeMap<u64, DeliveryId>,
    last_tag: u64,
}

impl Unacked {
    /// Gives the delivery's tag.
    pub(crate) fn add(&mut self, id: DeliveryId, no_ack: bool) -> u64 {
        self.last_tag += 1;
        if !no_ack {
            self.by_tag.insert(self.last_tag, id);
        }
        self.last_tag
    }

    pub(crate) fn take_consumers(&mut self) -> impl Iterator<Item = ConsumerId> {
        std::mem::take(&mut self.by_tag).into_values().map(|id| id.consumer)
    }
}

pub(crate) struct Transaction {
    pub(crate) id: TransactionId,
    /// Tags that a rollback makes good again.
    settled: Vec<(u64, DeliveryId)>,
}

impl Transaction {
    fn begin(session: &mut Session) -> Self {
        Self { id: session.begin(), settled: Vec::new() }
    }

    pub(crate) fn roll_back(self, session: &mut Session, unacked: &mut Unacked) {
        // A late refusal can fail a channel after the session has closed, which rolled back already.
        session.rollback(self.id).ok();
        unacked.by_tag.extend(self.settled);
    }
}

impl Channel {
    pub(crate) fn settle(
        &mut self,
        client: &mut Client,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    ) -> Result<(), Fault> {
        if !matches!(outcome, Outcome::Accept) {
            client.writes_before_get = WRITES_AFTER_FAILURE;
        }
        let unacked = &mut self.unacked.by_tag;
        let mut settle = |tag, id| {
            let transaction = match &mut self.mode {
                Mode::Transacted(transaction) => {
                    transaction.settled.push((tag, id));
                    Some(transaction.id)
                }
                _ => None,
            };
            // A transaction that timed out has returned its deliveries, whose tags are still good.
            client.session.settle(id, AckScope::One, outcome.clone(), transaction).ok();
        };
        let unknown = || Fault::precondition(format_args!("unknown delivery tag {tag}"));
        if !multiple {
            settle(tag, unacked.remove(&tag).ok_or_else(unknown)?);
        } else if tag != 0 && !unacked.contains_key(&tag) {
            return Err(unknown());
        } else {
            while let Some(oldest) = unacked.first_entry().filter(|oldest| tag == 0 || *oldest.key() <= tag) {
                settle(*oldest.key(), oldest.remove());
            }
        }
        Ok(())
    }

    /// It is no part of a transaction.
    pub(crate) fn recover(&mut self, client: &mut Client, requeue: bool) -> Result<(), Fault> {
        if !requeue {
            return Err(Code::NotImplemented.because("requeue=false"));
        }
        client.writes_before_get = WRITES_AFTER_FAILURE;
        for id in std::mem::take(&mut self.unacked.by_tag).into_values() {
            client.session.settle(id, AckScope::One, Outcome::Fail(Failure::default()), None).ok();
        }
        Ok(())
    }

    pub(crate) fn select_transactions(&mut self, client: &mut Client) -> Result<(), Fault> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Transacted(Transaction::begin(&mut client.session)),
            Mode::Confirming { .. } => {
                return Err(Fault::precondition("cannot switch from confirm to tx mode"));
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn commit(
        &mut self,
        client: &mut Client,
        request: MethodId,
        out: &mut Output,
    ) -> Result<(), Fault> {
        let ended = self.next_transaction(client)?;
        let unrouted = client.session.commit(ended.id, Some(client.answers.next_confirm_id()))?;
        client
            .answers
            .owe(self.number, Answer::reply(request, |out| Method::TxCommitOk.put(out, self.number)));
        unrouted.iter().for_each(|message| self.put_return(client, message, out));
        Ok(())
    }

    pub(crate) fn rollback(&mut self, client: &mut Client) -> Result<(), Fault> {
        self.next_transaction(client)?.roll_back(&mut client.session, &mut self.unacked);
        Ok(())
    }

    /// Begins one, and gives the one before.
    fn next_transaction(&mut self, client: &mut Client) -> Result<Transaction, Fault> {
        match &mut self.mode {
            Mode::Transacted(current) => {
                Ok(std::mem::replace(current, Transaction::begin(&mut client.session)))
            }
            _ => Err(Fault::precondition("channel is not transactional")),
        }
    }
}
