//! Delivers one recipient's alerts from their queue, in order, retrying without limit.

use std::fmt;
use std::time::Duration;

use belfry_message::Address;
use belfry_session::{AckScope, Event, Outcome, Source, Subscribe};
use belfry_vhost::now;
use lettre::message::Mailbox;

use super::notification::Notification;
use super::status::AlertStatus;
use super::{QUEUE_PREFIX, Smtp, webhook};
use crate::config::Endpoint;
use crate::runtime::{Context, Exit};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Where alerts are sent. Each recipient has its own queue, so that none can delay another.
#[derive(Clone, Debug)]
pub(super) enum Recipient {
    Mail(Mailbox, Box<Smtp>),
    Webhook(Endpoint),
}

/// Why an alert was not sent.
pub(super) enum SendError {
    /// The alert stays in its queue, and is tried again.
    Temporary(String),
    /// Trying again cannot help, so the alert is dropped.
    Permanent(String),
}

impl Recipient {
    /// The queue where this recipient's alerts wait.
    pub(super) fn queue(&self, alert: &str) -> Address {
        Address::Queue(match self {
            Self::Mail(to, _) => format!("{QUEUE_PREFIX}{alert}.{}", to.email).into(),
            Self::Webhook(_) => format!("{QUEUE_PREFIX}{alert}.webhook").into(),
        })
    }

    /// Delivers from `queue` until it is interrupted.
    pub(super) async fn run_sender(&self, queue: Address, context: &Context, status: &AlertStatus<'_>) {
        let mut pause = FIRST_PAUSE;
        loop {
            match self.deliver_next(&queue, context, status).await {
                Ok(()) => pause = FIRST_PAUSE,
                Err(Exit::Failed(error)) => {
                    let error = format!("{self}: {error}");
                    context.record_failure(&error);
                    status.set_retry(&queue, Some((now().wall.saturating_add(pause), error)));
                    let Ok(()) = context.pause(pause).await else { return };
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                Err(Exit::Interrupted | Exit::Deactivate { .. }) => return,
            }
        }
    }

    /// Waits for one alert and sends it. No policy can remove the alert unsent: the ack in an open
    /// transaction stops its ack timeout, and after a failure the session returns it with no attempt
    /// counted.
    async fn deliver_next(
        &self,
        queue: &Address,
        context: &Context,
        status: &AlertStatus<'_>,
    ) -> Result<(), Exit> {
        let mut session = context.open_session()?;
        let terms = Subscribe { uses_credit: true, ..Subscribe::default() };
        let consumer = session.subscribe(&Source::Addresses(vec![queue.clone()]), terms)?;
        session.set_credit(consumer, 1);
        let delivery = loop {
            match context.unless_interrupted(tokio::time::timeout(FIRST_PAUSE, session.event())).await? {
                Ok(Event::Delivery(delivery)) => break delivery,
                Ok(Event::ConsumerEnded { .. }) => return Ok(()),
                Ok(_) => {}
                // An operator may have deleted the alert that was failing.
                Err(_) => status.set_retry(queue, None),
            }
        };
        let transaction = session.begin();
        session.settle(delivery.id, AckScope::One, Outcome::Accept, Some(transaction))?;
        match self.deliver(&delivery.message.content.body, context).await {
            Ok(()) => context.update_counters(|counters| counters.messages += 1),
            Err(SendError::Temporary(cause)) => return Err(Exit::Failed(cause)),
            Err(SendError::Permanent(cause)) => {
                context.record_failure(format_args!("{self}: an alert was given up: {cause}"));
                context.update_counters(|counters| counters.given_up += 1);
            }
        }
        session.commit_and_wait(transaction).await?;
        status.set_retry(queue, None);
        Ok(())
    }

    async fn deliver(&self, json: &[u8], context: &Context) -> Result<(), SendError> {
        let notification: Notification = serde_json::from_slice(json)
            .map_err(|error| SendError::Permanent(format!("the message is not an alert: {error}")))?;
        match self {
            Self::Mail(to, smtp) => smtp.send(&notification, to, context.default_zone()).await,
            Self::Webhook(endpoint) => webhook::post(&notification, endpoint).await,
        }
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mail(to, _) => to.email.fmt(formatter),
            // A webhook's path is usually its password.
            Self::Webhook(endpoint) => formatter.write_str(&endpoint.expose().origin().ascii_serialization()),
        }
    }
}
