//! The transaction coordinator.

use belfry_codec::amqp10::{Declared, DeliveryState, Discharge, Role, ShortBinary, TransactionControl};
use belfry_dialect::amqp10::transaction_control;
use belfry_session::{AckScope, Failure, Outcome, Refusal, RefusalKind, TransactionId};
use belfry_transport::Output;
use rustc_hash::FxHashSet;

use crate::channel::low_half;
use crate::connection::{Answer, Connection};
use crate::fault::{Breach, Condition, Fault};
use crate::link::{LinkId, Target};
use crate::producing::Receipt;
use crate::wire::settlement;

const MAX_TRANSACTIONS: usize = 8192;

pub(crate) struct Transaction {
    coordinator: LinkId,
    /// The channel and number of each delivery whose outcome came unsettled.
    pub unsettled: Vec<(u16, u64)>,
    /// The client's deliveries that have named it, and have neither arrived whole nor been aborted.
    pub unfinished_sends: u64,
}

/// A request to the coordinator that waits for its turn to be answered.
pub(crate) enum Control {
    Declare(TransactionId),
    Commit(TransactionId, Transaction),
    Rollback,
}

impl Connection {
    pub(crate) fn known_transaction(&self, txn_id: &ShortBinary) -> Result<TransactionId, Fault> {
        let id = txn_id.as_bytes().try_into().ok().map(|bytes| TransactionId(u64::from_be_bytes(bytes)));
        id.filter(|id| self.transactions.contains_key(id))
            .ok_or_else(|| Condition::UnknownTransaction.because("the transaction is unknown, or has ended"))
    }

    pub(crate) fn open_transaction(&mut self, txn_id: &ShortBinary) -> Option<&mut Transaction> {
        let id = self.known_transaction(txn_id).ok()?;
        self.transactions.get_mut(&id)
    }

    pub(crate) fn control(
        &mut self,
        receipt: Receipt,
        payload: &[u8],
        out: &mut Output,
    ) -> Result<(), Breach> {
        let (id, transaction) = match self.read_control(receipt.link, payload) {
            Ok(Control::Commit(id, transaction)) => (id, transaction),
            Ok(control) => {
                self.session.answer_in_turn(self.answers.push(Answer::Control(receipt, Box::new(control))));
                return Ok(());
            }
            Err(fault) => return self.refuse_control(receipt, fault, out),
        };
        if transaction.unfinished_sends > 0 {
            self.session.mark_rollback_only(
                id,
                &Refusal::new(RefusalKind::Invalid, "a message in it did not arrive whole"),
            );
        }
        let confirm_id =
            self.answers.push(Answer::Control(receipt, Box::new(Control::Commit(id, transaction))));
        if let Err(refusal) = self.session.commit(id, Some(confirm_id)) {
            self.session.refuse_in_turn(confirm_id, refusal);
        }
        Ok(())
    }

    /// Carries out a declare or a rollback. A commit is only taken off the list.
    fn read_control(&mut self, coordinator: LinkId, payload: &[u8]) -> Result<Control, Fault> {
        match transaction_control(payload)? {
            TransactionControl::Declare(declare) if declare.global_id.is_some() => {
                Err(Condition::NotImplemented.because("there are no distributed transactions"))
            }
            TransactionControl::Declare(_) if self.transactions.len() >= MAX_TRANSACTIONS => {
                Err(Condition::ResourceLimitExceeded
                    .because(format_args!("a connection may have {MAX_TRANSACTIONS} open transactions")))
            }
            TransactionControl::Declare(_) => {
                let id = self.session.begin();
                self.transactions
                    .insert(id, Transaction { coordinator, unsettled: Vec::new(), unfinished_sends: 0 });
                Ok(Control::Declare(id))
            }
            TransactionControl::Discharge(Discharge { txn_id, fail }) => {
                let id = self.known_transaction(&txn_id)?;
                let transaction = self.transactions.remove(&id).expect("it was just found");
                if !fail {
                    return Ok(Control::Commit(id, transaction));
                }
                self.roll_back(id, &transaction);
                Ok(Control::Rollback)
            }
        }
    }

    pub(crate) fn tell_control(
        &mut self,
        receipt: Receipt,
        control: Control,
        result: Result<(), Refusal>,
        out: &mut Output,
    ) -> Result<(), Breach> {
        let state = match control {
            Control::Declare(id) => DeliveryState::Declared(Declared { txn_id: id.0.to_be_bytes().into() }),
            Control::Rollback => DeliveryState::ACCEPTED,
            Control::Commit(id, transaction) => {
                // Whether the commit worked or not, they are no longer the client's.
                for (channel, number) in transaction.unsettled {
                    if let Some(unsettled) =
                        self.channels.get_mut(&channel).map(|channel| &mut channel.unsettled)
                        && unsettled.get(&number).is_some_and(|delivery| delivery.transaction == Some(id))
                    {
                        unsettled.remove(&number);
                        self.wire.put(
                            channel,
                            &settlement(Role::Sender, low_half(number), low_half(number), None),
                            out,
                        );
                    }
                }
                if let Err(refusal) = result {
                    return self.refuse_control(receipt, self.failed_commit(refusal), out);
                }
                DeliveryState::ACCEPTED
            }
        };
        self.tell_state(receipt, state, out);
        Ok(())
    }

    fn failed_commit(&self, refusal: Refusal) -> Fault {
        let fault = Fault::from(refusal);
        let condition = match fault.condition {
            Condition::TransactionTimeout => Condition::TransactionTimeout,
            // Qpid JMS takes any condition to mean a rollback but the standard one, which it reports as "in doubt".
            _ if self.peer.is_qpid_jms => Condition::PreconditionFailed,
            _ => Condition::TransactionRollback,
        };
        Fault { condition, ..fault }
    }

    fn refuse_control(&mut self, receipt: Receipt, fault: Fault, out: &mut Output) -> Result<(), Breach> {
        match self
            .channel(receipt.link.channel)
            .producer(receipt.link.handle)
            .map(|producer| &producer.target)
        {
            Some(Target::Coordinator { takes_rejections: false }) => Err(fault.ends_link(receipt.link)),
            _ => self.tell_outcome(receipt, None, Err(fault), out),
        }
    }

    /// Rolls back the transactions of the coordinators that `is_lost` picks.
    pub(crate) fn roll_back_where(&mut self, is_lost: impl Fn(LinkId) -> bool) {
        let lost: Vec<_> =
            self.transactions.extract_if(|_, transaction| is_lost(transaction.coordinator)).collect();
        lost.iter().for_each(|(id, transaction)| self.roll_back(*id, transaction));
    }

    /// What the client has not settled stays with it. It has forgotten the rest, which has failed.
    fn roll_back(&mut self, id: TransactionId, transaction: &Transaction) {
        let mut kept = FxHashSet::default();
        for (channel, number) in &transaction.unsettled {
            if let Some(unsettled) =
                self.channels.get_mut(channel).and_then(|channel| channel.unsettled.get_mut(number))
                && unsettled.transaction.take_if(|holder| *holder == id).is_some()
            {
                kept.insert(unsettled.delivery);
            }
        }
        let failure = Failure { error: Some("the transaction was rolled back".to_owned()), delay: None };
        for delivery in
            self.session.rollback(id).into_iter().flatten().filter(|delivery| !kept.contains(delivery))
        {
            self.session.settle(delivery, AckScope::One, Outcome::Fail(failure.clone()), None).ok();
        }
    }
}
