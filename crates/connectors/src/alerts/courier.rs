//! Takes one recipient's alerts from their queue, in order, for as long as that takes.

use std::fmt;
use std::time::Duration;

use belfry_message::Address;
use belfry_session::{AckScope, Event, Outcome, Source, Subscribe};
use belfry_vhost::now;
use lettre::message::Mailbox;

use super::board::Board;
use super::notice::Notice;
use super::{QUEUE_PREFIX, Smtp, webhook};
use crate::endpoint::Endpoint;
use crate::{Context, Stop};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Each has a queue of its own, so that none can hold up another.
#[derive(Clone, Debug)]
pub(super) enum Recipient {
    Mail(Mailbox, Box<Smtp>),
    Webhook(Endpoint),
}

pub(super) enum Undelivered {
    Later(String),
    /// Trying again cannot help.
    Refused(String),
}

impl Recipient {
    pub(super) fn queue(&self, alert: &str) -> Address {
        Address::Queue(match self {
            Self::Mail(to, _) => format!("{QUEUE_PREFIX}{alert}.{}", to.email).into(),
            Self::Webhook(_) => format!("{QUEUE_PREFIX}{alert}.webhook").into(),
        })
    }

    /// Returns once it is interrupted.
    pub(super) async fn serve(&self, queue: Address, context: &Context, board: &Board<'_>) {
        let mut pause = FIRST_PAUSE;
        loop {
            match self.deliver_next(&queue, context, board).await {
                Ok(()) => pause = FIRST_PAUSE,
                Err(Stop::Fault(fault)) => {
                    let fault = format!("{self}: {fault}");
                    context.failed(&fault);
                    board.set_retry(&queue, Some((now().wall.saturating_add(pause), fault)));
                    let Ok(()) = context.pause(pause).await else { return };
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                Err(Stop::Interrupted | Stop::Deactivate { .. }) => return,
            }
        }
    }

    /// No policy can make the alert leave its queue unsent: the early ack stops its ack timeout, and
    /// after a failure the link gives it back with no attempt counted.
    async fn deliver_next(&self, queue: &Address, context: &Context, board: &Board<'_>) -> Result<(), Stop> {
        let mut link = context.link()?;
        let terms = Subscribe { uses_credit: true, ..Subscribe::default() };
        let consumer = link.subscribe(&Source::Addresses(vec![queue.clone()]), terms)?;
        link.set_credit(consumer, 1);
        let delivery = loop {
            match context.unless_interrupted(tokio::time::timeout(FIRST_PAUSE, link.event())).await? {
                Ok(Event::Delivery(delivery)) => break delivery,
                Ok(Event::ConsumerEnded { .. }) => return Ok(()),
                Ok(_) => {}
                // An operator may have deleted the alert that was failing.
                Err(_) => board.set_retry(queue, None),
            }
        };
        let transaction = link.begin();
        link.settle(delivery.id, AckScope::One, Outcome::Accept, Some(transaction))?;
        match self.deliver(&delivery.message.content.body, context).await {
            Ok(()) => context.count(|counters| counters.messages += 1),
            Err(Undelivered::Later(cause)) => return Err(Stop::Fault(cause)),
            Err(Undelivered::Refused(cause)) => {
                context.failed(format_args!("{self}: an alert was given up: {cause}"));
                context.count(|counters| counters.given_up += 1);
            }
        }
        link.finish(transaction).await?;
        board.set_retry(queue, None);
        Ok(())
    }

    async fn deliver(&self, json: &[u8], context: &Context) -> Result<(), Undelivered> {
        let notice: Notice = serde_json::from_slice(json)
            .map_err(|error| Undelivered::Refused(format!("the message is not an alert: {error}")))?;
        match self {
            Self::Mail(to, smtp) => smtp.send(&notice, to, context.default_zone()).await,
            Self::Webhook(endpoint) => webhook::post(&notice, endpoint).await,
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
