//! ACK and NACK.

use std::cmp::Reverse;
use std::time::Duration;

use belfry_codec::stomp::{Command, Frame, Header, Version};
use belfry_dialect::stomp::{BadHeader, parse_flag, parse_number};
use belfry_session::{ConsumerId, DeliveryId, Failure, Outcome, Reach, TransactionId};

use crate::conversation::Conversation;
use crate::refusal::{Refusal, check_length};
use crate::subscribing::END_OF_BROWSE;
use crate::terms::AckMode;

/// How much of a NACK's `message` is kept with the failure.
const MAX_ERROR_CHARACTERS: usize = 1024;

#[derive(Default)]
struct Fields<'a> {
    id: Option<Header<'a>>,
    message_id: Option<Header<'a>>,
    subscription: Option<Header<'a>>,
    transaction: Option<Header<'a>>,
    requeue: Option<Header<'a>>,
    delay: Option<Header<'a>>,
    error: Option<Header<'a>>,
}

impl<'a> Fields<'a> {
    fn read(frame: &'a Frame) -> Self {
        let mut fields = Self::default();
        for header in frame.headers() {
            let field = match header.escaped_name() {
                b"id" => &mut fields.id,
                b"message-id" => &mut fields.message_id,
                b"subscription" => &mut fields.subscription,
                b"transaction" => &mut fields.transaction,
                b"requeue" => &mut fields.requeue,
                b"BELFRY_RETRY_DELAY" => &mut fields.delay,
                b"message" => &mut fields.error,
                _ => continue,
            };
            field.get_or_insert(header);
        }
        fields
    }

    fn failure(&self) -> Result<Outcome, BadHeader> {
        let delay = self.delay.map(|header| parse_number(header, "a number of milliseconds")).transpose()?;
        let failure = Failure {
            error: self.error.map(|header| header.value().chars().take(MAX_ERROR_CHARACTERS).collect()),
            delay: delay.map(Duration::from_millis),
        };
        Ok(if self.requeue.map_or(Ok(true), parse_flag)? {
            Outcome::Fail(failure)
        } else {
            Outcome::Reject(failure)
        })
    }
}

impl Conversation {
    pub(crate) fn acknowledge(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let fields = Fields::read(frame);
        let transaction = self.transaction(fields.transaction)?;
        self.settle_named(frame.command, &fields, transaction)
            .inspect_err(|refusal| self.doom(transaction, refusal))
    }

    /// Clients mix up the versions' ways of naming a delivery, so each is taken in every version.
    fn settle_named(
        &mut self,
        command: Command,
        fields: &Fields<'_>,
        transaction: Option<TransactionId>,
    ) -> Result<(), Refusal> {
        let outcome = if command == Command::Ack { Outcome::Accept } else { fields.failure()? };
        let (name, header) = match self.version {
            Version::V1_2 => ("id", fields.id.or(fields.message_id)),
            _ => ("message-id", fields.message_id.or(fields.id)),
        };
        let given = header.ok_or(Refusal::MissingHeader(command, name))?.value();
        let exact = parse_ack_id(&given);
        if exact.is_some_and(|id| self.settle(id, &outcome, transaction)) || given == END_OF_BROWSE {
            return Ok(());
        }
        let subscription = fields.subscription.map(Header::value);
        let mut candidates = self.deliveries_of(&given, subscription.as_deref());
        if candidates.any(|id| self.settle(id, &outcome, transaction)) {
            return Ok(());
        }

        let given = check_length(name, given)?.into_owned();
        if !self.subscriptions.has_ended(exact.map(|id| id.consumer), subscription.as_deref()) {
            return Err(Refusal::UnknownDelivery(given));
        }
        // An ack that crosses its UNSUBSCRIBE is let pass, as in ActiveMQ: many clients hang up on
        // an ERROR. But a transaction must not commit without it.
        transaction.map_or(Ok(()), |_| Err(Refusal::Unsubscribed(given)))
    }

    /// Says whether the delivery was waiting for this.
    fn settle(&mut self, id: DeliveryId, outcome: &Outcome, transaction: Option<TransactionId>) -> bool {
        let reach = match self.subscriptions.ack_mode(id.consumer) {
            Some(AckMode::Client) => Reach::AndEarlier,
            Some(AckMode::ClientIndividual) => Reach::One,
            Some(AckMode::Auto) | None => return false,
        };
        self.session.is_unsettled(id) && self.session.settle(id, reach, outcome.clone(), transaction).is_ok()
    }

    /// What a `message-id` may mean, the most likely first.
    fn deliveries_of(
        &mut self,
        message_id: &str,
        subscription: Option<&str>,
    ) -> impl Iterator<Item = DeliveryId> + use<> {
        let mut found = self.message_ids.find(message_id, &self.session);
        if let Some(subscription) = subscription {
            let consumer = self.subscriptions.consumer(subscription);
            found.retain(|(id, _)| Some(id.consumer) == consumer);
        }
        // A redelivery goes before the delivery that timed out. Not so for a cumulative ack, which
        // would then cover messages that the client may not have come to.
        let is_individual =
            |id: DeliveryId| self.subscriptions.ack_mode(id.consumer) == Some(AckMode::ClientIndividual);
        found.sort_by_key(|&(id, earlier)| Reverse(if is_individual(id) { earlier } else { 0 }));
        found.into_iter().map(|(id, _)| id)
    }
}

/// Reads a MESSAGE's `ack` header back.
fn parse_ack_id(text: &str) -> Option<DeliveryId> {
    let (consumer, number) = text.split_once('-')?;
    Some(DeliveryId { consumer: ConsumerId(consumer.parse().ok()?), number: number.parse().ok()? })
}
