//! The client's outcomes for what it was sent.

use std::time::Duration;

use belfry_codec::amqp10::{self as amqp, DeliveryState, Disposition, Modified, Rejected, Role};
use belfry_dialect::amqp10::properties_of;
use belfry_message::{Properties, Value};
use belfry_session::{AckScope, DeliveryId, Failure, Outcome, Refusal, RefusalKind, Session};
use belfry_transport::Output;

use crate::channel::{Unsettled, low_half};
use crate::connection::Connection;
use crate::fault::{Breach, Condition, Fault, shortened};
use crate::leaving::find_detached;
use crate::link::LinkId;
use crate::wire::settlement;

const RETRY_DELAY: &str = "BELFRY_RETRY_DELAY";

/// One disposition can cover very many messages, and each gets a copy of these.
const MAX_ANNOTATION_BYTES: usize = 4096;
const MAX_ANNOTATION_VALUES: usize = 64;
const MAX_ERROR_BYTES: usize = 1024;

/// An outcome in the broker's terms.
#[derive(Clone)]
pub(crate) struct Verdict {
    pub outcome: Outcome,
    annotations: Properties,
}

impl Verdict {
    fn failed(error: &str) -> Self {
        let outcome = Outcome::Fail(Failure { error: Some(error.to_owned()), delay: None });
        Self { outcome, annotations: Properties::new() }
    }

    pub(crate) fn annotate(&self, delivery: DeliveryId, session: &mut Session) {
        if !self.annotations.is_empty() {
            session.annotate(delivery, self.annotations.clone());
        }
    }
}

pub(crate) fn verdict(outcome: &amqp::Outcome) -> Result<Verdict, Fault> {
    let plain = |outcome| Ok(Verdict { outcome, annotations: Properties::new() });
    match outcome {
        amqp::Outcome::Accepted(_) => plain(Outcome::Accept),
        amqp::Outcome::Released(_) => plain(Outcome::Release),
        amqp::Outcome::Rejected(Rejected { error }) => {
            let error = error.as_ref().map(|error| match &error.description {
                Some(description) => format!("{}: {description}", error.condition.0),
                None => error.condition.0.clone(),
            });
            plain(Outcome::Reject(Failure {
                error: error.map(|text| shortened(text, MAX_ERROR_BYTES)),
                delay: None,
            }))
        }
        amqp::Outcome::Modified(modified) => modified_verdict(modified),
    }
}

fn modified_verdict(modified: &Modified) -> Result<Verdict, Fault> {
    let fields = &modified.message_annotations;
    let annotations =
        properties_of(fields, MAX_ANNOTATION_VALUES).filter(|_| fields.size() <= MAX_ANNOTATION_BYTES);
    let mut annotations = annotations.ok_or_else(|| {
        let text = format_args!(
            "an outcome's annotations may hold {MAX_ANNOTATION_VALUES} values in {MAX_ANNOTATION_BYTES} bytes"
        );
        Condition::ResourceLimitExceeded.because(text)
    })?;
    let delay = annotations.extract_if(.., |(name, _)| name == RETRY_DELAY).last();
    let failure = Failure { error: None, delay: delay.map(|(_, value)| retry_delay(&value)).transpose()? };
    let outcome = match modified {
        Modified { undeliverable_here: true, .. } if failure.delay.is_some() => {
            let text = format_args!(
                "a message that is undeliverable-here is not retried, so it takes no {RETRY_DELAY}"
            );
            return Err(Condition::InvalidField.because(text));
        }
        Modified { undeliverable_here: true, .. } => Outcome::Undeliverable(failure),
        Modified { delivery_failed: true, .. } => Outcome::Fail(failure),
        // Only a failed attempt has a delay.
        _ if failure.delay.is_some() => Outcome::Fail(failure),
        _ => Outcome::Release,
    };
    Ok(Verdict { outcome, annotations })
}

fn retry_delay(value: &Value) -> Result<Duration, Fault> {
    let millis = value
        .as_integer()
        .or_else(|| value.as_text()?.parse().ok())
        .and_then(|millis| millis.try_into().ok());
    millis.map(Duration::from_millis).ok_or_else(|| {
        Condition::InvalidField
            .because(format_args!("{RETRY_DELAY} must be a whole number of milliseconds, not '{value}'"))
    })
}

/// The outcome without the text and annotations that an answer need not repeat.
fn bare(outcome: &amqp::Outcome) -> amqp::Outcome {
    match *outcome {
        amqp::Outcome::Rejected(_) => amqp::Outcome::Rejected(Rejected::default()),
        amqp::Outcome::Modified(Modified { delivery_failed, undeliverable_here, .. }) => {
            amqp::Outcome::Modified(Modified { delivery_failed, undeliverable_here, ..Modified::default() })
        }
        _ => outcome.clone(),
    }
}

impl Connection {
    fn restart_timeouts(&mut self, number: u16, first: u32, last: u32) {
        let Some(channel) = self.channels.get(&number) else { return };
        for (_, unsettled) in channel.unsettled.range(channel.numbers(first, last)) {
            // AMQP has no way to tell the client that it is too late.
            self.session.extend(unsettled.delivery, None).ok();
        }
    }

    /// Ids that are settled already, or whose link has gone, are passed over. A transaction that
    /// accepts one cannot commit.
    pub(crate) fn disposition(
        &mut self,
        number: u16,
        disposition: Disposition,
        out: &mut Output,
    ) -> Result<(), Breach> {
        let Disposition { role, first, last, settled, state, .. } = disposition;
        let is_progress = matches!(state, Some(DeliveryState::Received(_)));
        let (txn_id, outcome) = match state {
            Some(DeliveryState::Accepted(outcome)) => (None, Some(amqp::Outcome::Accepted(outcome))),
            Some(DeliveryState::Rejected(outcome)) => (None, Some(amqp::Outcome::Rejected(outcome))),
            Some(DeliveryState::Released(outcome)) => (None, Some(amqp::Outcome::Released(outcome))),
            Some(DeliveryState::Modified(outcome)) => (None, Some(amqp::Outcome::Modified(outcome))),
            Some(DeliveryState::Transactional(state)) => (Some(state.txn_id), state.outcome),
            Some(DeliveryState::Received(_) | DeliveryState::Declared(_)) | None => (None, None),
        };
        // Belfry settles the client's own deliveries as it answers them, and keeps nothing of them.
        if role == Role::Sender {
            return Ok(());
        } else if outcome.is_none() && !settled {
            if is_progress {
                self.restart_timeouts(number, first, last.unwrap_or(first));
            }
            return Ok(());
        }
        let transaction = txn_id.map(|txn_id| self.known_transaction(&txn_id)).transpose();
        let terms =
            transaction.and_then(|transaction| Ok((transaction, outcome.as_ref().map(verdict).transpose()?)));

        let Some(channel) = self.channels.get_mut(&number) else { return Ok(()) };
        // Outside a transaction, Qpid JMS releases a link's oldest delivery when its listener has thrown. When
        // it releases its prefetch, it has detached already or holds an older message.
        let may_be_exception = self.peer.is_qpid_jms
            && !channel.is_transacted
            && matches!(outcome, Some(amqp::Outcome::Released(_)));
        let (mut next, end) = channel.numbers(first, last.unwrap_or(first)).into_inner();
        let (mut to_confirm, mut missing) = (None, end - next + 1);
        while next <= end
            && let Some((&found, &unsettled)) = channel.unsettled.range(next..=end).next()
        {
            (next, missing) = (found + 1, missing - 1);
            let (delivery, handle) = (unsettled.delivery, unsettled.handle);
            // It has its outcome, and all that can still change is what a rollback does to it.
            if unsettled.transaction.is_some() {
                if settled {
                    channel.unsettled.remove(&found);
                }
                continue;
            }
            let link = LinkId { channel: number, handle };
            let (transaction, verdict) =
                terms.as_ref().map_err(|fault| match channel.links.contains_key(&handle) {
                    true => fault.clone().ends_link(link),
                    false => fault.clone().ends_channel(number),
                })?;
            let implied = match verdict {
                Some(_) if may_be_exception && channel.is_oldest_of_link(found, handle) => {
                    Some(Verdict::failed("the JMS listener threw an exception, or released the message"))
                }
                Some(_) => None,
                None => {
                    let consumer = channel.consumer(handle).map(|consumer| &*consumer);
                    let consumer = consumer.or_else(|| find_detached(&self.detached, delivery.consumer));
                    let default = consumer.and_then(|consumer| consumer.default_outcome.clone());
                    Some(default.unwrap_or_else(|| Verdict::failed("it was settled without an outcome")))
                }
            };
            let verdict = implied.as_ref().or(verdict.as_ref()).expect("an absent outcome is implied");
            verdict.annotate(delivery, &mut self.session);
            if let Some(consumer) = channel.consumer(handle) {
                consumer.latest_settled = consumer.latest_settled.max(Some(delivery.number));
            }
            // The only refusal is for one that a timed-out transaction has given back already.
            self.session.settle(delivery, AckScope::One, verdict.outcome.clone(), *transaction).ok();
            if let Some(open) = transaction.filter(|_| !settled).and_then(|id| self.transactions.get_mut(&id))
            {
                channel.unsettled.insert(found, Unsettled { transaction: *transaction, ..unsettled });
                open.unsettled.push((number, found));
            } else {
                channel.unsettled.remove(&found);
                to_confirm = Some((to_confirm.map_or(found, |(first, _)| first), found));
            }
        }
        if let Ok((Some(transaction), Some(Verdict { outcome: Outcome::Accept, .. }))) = terms
            && missing > 0
        {
            let text = "it accepts a delivery that is settled already, or went back when its link closed";
            self.session.mark_rollback_only(transaction, &Refusal::new(RefusalKind::UnknownDelivery, text));
        }
        if let Some((first, last)) = to_confirm.filter(|_| !settled) {
            let state = outcome.as_ref().map(|outcome| bare(outcome).into());
            self.wire.put(number, &settlement(Role::Sender, low_half(first), low_half(last), state), out);
        }
        Ok(())
    }
}
