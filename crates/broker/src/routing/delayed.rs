//! Holding a message that reaches a delayed exchange through a binding, or as a dead letter.

use std::iter::once;

use belfry_message::{Directives, Expiry, Message, Name, Timestamp};
use belfry_scheduler::Schedule;

use crate::filter::Subject;
use crate::jobs::NewJob;
use crate::{Broker, Refusal};

const DELAY: &str = "x-delay";

/// The jobs that hold a message at the delayed exchanges on its way. A bad `x-delay` gives a refusal.
pub(crate) type Delayed = Vec<Result<NewJob, Refusal>>;

impl Broker {
    /// Gives `None` if the message is to pass through at once.
    pub(super) fn delay_at(
        &self,
        exchange: &Name,
        subject: &Subject<'_>,
        now: Timestamp,
    ) -> Option<Result<NewJob, Refusal>> {
        let delay = subject.view().property(DELAY)?.clone();
        let directives: Directives = once((DELAY.to_owned(), delay)).collect();
        let schedule =
            Schedule::from_directives(&directives, true, &self.config.scheduler, now).transpose()?;
        Some(schedule.map_err(Refusal::invalid).map(|schedule| {
            let mut message = Message::clone(subject.message);
            let envelope = &mut message.envelope;
            envelope.destination = envelope.destination.on_exchange(exchange.clone());
            let expiry =
                envelope.expires_at.map_or(Expiry::Never, |at| Expiry::After(at.since(envelope.enqueued_at)));
            let destination = envelope.destination.clone();
            NewJob::new(message, &[destination], schedule, expiry, &directives, true)
        }))
    }
}
