//! SUBSCRIBE, UNSUBSCRIBE and MESSAGE.

use std::collections::{BTreeMap, HashMap, VecDeque};

use belfry_codec::stomp::{Command, FRAME_END, Frame, HeadWriter, Version};
use belfry_dialect::stomp::write_message;
use belfry_message::Name;
use belfry_session::{CloseReason, ConfirmId, ConsumerId, DeleteConditions, Delivery, Source, Subscribe};
use belfry_transport::Output;

use crate::conversation::Conversation;
use crate::destination::{self, Part, Routing};
use crate::refusal::{Refusal, check_length};
use crate::replies::write_error;
use crate::source::{Kept, Plan};
use crate::terms::{AckMode, Terms};
use crate::unsupported;

const MAX_SUBSCRIPTIONS: usize = 1 << 14;

/// For the headers of all of them together, since selectors and composites can be long.
const MAX_SUBSCRIBED_BYTES: usize = 16 << 20;

/// How many ended subscriptions are remembered, for acks that were on their way.
const REMEMBERED_ENDS: usize = 64;

/// The `message-id` of the frame that ends a browse.
pub(crate) const END_OF_BROWSE: &str = "0";

pub(crate) struct Subscription {
    /// Without one from the client it is the destination, or in 1.0 there is none.
    pub id: Option<Name>,
    /// As the client wrote it.
    pub destination: Name,
    pub ack: AckMode,
    pub kept: Option<Kept>,
}

impl Subscription {
    fn key(&self) -> &Name {
        self.id.as_ref().unwrap_or(&self.destination)
    }
}

#[derive(Default)]
pub(crate) struct Subscriptions {
    by_consumer: BTreeMap<ConsumerId, Subscription>,
    /// Those that the client asked for, each with the size of its headers.
    by_key: HashMap<Name, (ConsumerId, usize)>,
    bytes: usize,
    ended: VecDeque<(ConsumerId, Name)>,
}

impl Subscriptions {
    /// Adds one that the client cannot name.
    pub(crate) fn add_implied(&mut self, consumer: ConsumerId, subscription: Subscription) {
        self.by_consumer.insert(consumer, subscription);
    }

    pub(crate) fn consumer(&self, id: &str) -> Option<ConsumerId> {
        self.by_key.get(id).map(|(consumer, _)| *consumer)
    }

    pub(crate) fn ack_mode(&self, consumer: ConsumerId) -> Option<AckMode> {
        self.by_consumer.get(&consumer).map(|subscription| subscription.ack)
    }

    pub(crate) fn has_ended(&self, consumer: Option<ConsumerId>, id: Option<&str>) -> bool {
        match (consumer, id) {
            (Some(consumer), _) => self.ended.iter().any(|(ended, _)| *ended == consumer),
            (None, Some(id)) => self.consumer(id).is_none() && self.ended.iter().any(|(_, key)| **key == *id),
            (None, None) => false,
        }
    }

    fn such_that(&self, test: impl Fn(&Subscription) -> bool) -> Vec<ConsumerId> {
        self.by_consumer
            .iter()
            .filter(|(_, subscription)| test(subscription))
            .map(|(consumer, _)| *consumer)
            .collect()
    }

    fn remove(&mut self, consumer: ConsumerId) -> Option<Subscription> {
        let subscription = self.by_consumer.remove(&consumer)?;
        if self.consumer(subscription.key()) == Some(consumer) {
            self.bytes -= self.by_key.remove(subscription.key()).map_or(0, |(_, bytes)| bytes);
        }
        if subscription.ack != AckMode::Auto {
            self.ended.truncate(REMEMBERED_ENDS - 1);
            self.ended.push_front((consumer, subscription.key().clone()));
        }
        Some(subscription)
    }
}

impl Conversation {
    pub(crate) fn subscribe(&mut self, frame: &Frame, confirm_id: Option<ConfirmId>) -> Result<(), Refusal> {
        let (terms, bytes) = (Terms(frame), frame.headers().as_bytes().len());
        unsupported::check_subscription(frame)?;
        let missing = Refusal::MissingHeader(Command::Subscribe, "destination");
        let destination = Name::from(frame.header("destination").ok_or(missing)?);
        let mut subscription = Subscription {
            id: terms.id()?.or_else(|| (self.version > Version::V1_0).then(|| destination.clone())),
            destination,
            ack: terms.ack_mode()?,
            kept: None,
        };
        if self.subscriptions.consumer(subscription.key()).is_some() {
            return Err(Refusal::SubscriptionExists(subscription.key().to_string()));
        } else if self.subscriptions.by_key.len() == MAX_SUBSCRIPTIONS {
            return Err(Refusal::TooMany(MAX_SUBSCRIPTIONS, "subscriptions"));
        } else if self.subscriptions.bytes + bytes > MAX_SUBSCRIBED_BYTES {
            return Err(Refusal::TooMany(MAX_SUBSCRIBED_BYTES, "bytes in the headers of its subscriptions"));
        }
        let routing = terms.find(&["subscription-type"]).map(Routing::parse).transpose()?;
        let (parts, options) = destination::parse(&subscription.destination, routing)?;
        self.end_implied_consumers(&parts);
        let addresses = self.addresses(&parts)?;
        let mut plan = self.plan(terms, addresses)?;
        if let ([Part::Existing(name)], Source::Addresses(_)) = (&parts[..], &plan.source) {
            plan = Plan::of(Source::ExistingQueue(name.clone()));
        }
        let wanted = Subscribe { confirm_id, ..terms.consumer(&plan.source, options)? };
        plan.check(&wanted)?;
        self.check_not_advisory(&parts, &plan.source)?;
        self.check_options_are_no_name(&subscription.destination, &plan.source)?;
        let consumer = self.session.declare_and_subscribe(plan.queues, &mut plan.source, wanted)?;
        subscription.kept = Kept::of(&plan.source);
        self.subscriptions.by_key.insert(subscription.key().clone(), (consumer, bytes));
        self.subscriptions.bytes += bytes;
        self.subscriptions.by_consumer.insert(consumer, subscription);
        Ok(())
    }

    /// With the headers that made a subscription durable, this also deletes what it has kept.
    pub(crate) fn unsubscribe(&mut self, frame: &Frame) -> Result<(), Refusal> {
        unsupported::check_subscription(frame)?;
        let terms = Terms(frame);
        let named = terms.durable_name(self.session.client_id())?.map(Kept::Subscription);
        let deletes_own = named.is_none() && terms.is_marked_durable()?;
        let (mut consumers, given) = match (terms.id()?, frame.header("destination")) {
            (Some(id), _) => (Vec::from_iter(self.subscriptions.consumer(&id)), Some(id)),
            (None, Some(destination)) => (
                self.subscriptions.such_that(|other| *other.destination == *destination),
                Some(destination.into()),
            ),
            (None, None) => (Vec::new(), None),
        };
        if named.is_some() {
            consumers.extend(self.subscriptions.such_that(|other| other.kept == named));
        } else if consumers.is_empty() {
            let given = given.ok_or(Refusal::MissingHeader(Command::Unsubscribe, "id"))?;
            return Err(Refusal::UnknownSubscription(check_length("destination", given)?.to_string()));
        }
        let own: Vec<_> =
            consumers.into_iter().filter_map(|consumer| self.end_subscription(consumer)).collect();
        for kept in own.into_iter().filter(|_| deletes_own).chain(named) {
            match kept {
                Kept::Subscription(name) => self.session.delete_subscription(&name)?,
                Kept::Queue(name) => _ = self.session.delete_queue(&name, DeleteConditions::default())?,
            }
        }
        Ok(())
    }

    /// Gives what outlives it.
    pub(crate) fn end_subscription(&mut self, consumer: ConsumerId) -> Option<Kept> {
        let subscription = self.subscriptions.remove(consumer)?;
        match subscription.ack {
            // What it holds is on its way to the socket, and must not be returned as well.
            AckMode::Auto => self.session.cancel(consumer),
            _ => self.session.close_consumers(&[consumer], CloseReason::Left),
        }
        subscription.kept
    }

    pub(crate) fn end_all_subscriptions(&mut self) {
        let automatic = self.subscriptions.such_that(|subscription| subscription.ack == AckMode::Auto);
        automatic.into_iter().for_each(|consumer| self.session.cancel(consumer));
        // In one call, so that none is handed what another gives back.
        let others = self.subscriptions.such_that(|subscription| subscription.ack != AckMode::Auto);
        self.session.close_consumers(&others, CloseReason::Left);
    }

    pub(crate) fn deliver(&mut self, delivery: &Delivery, out: &mut Output) {
        let subscription = &self.subscriptions.by_consumer[&delivery.id.consumer];
        let mut head = HeadWriter::new(out, Command::Message, self.version);
        if let Some(id) = &subscription.id {
            head.field("subscription", &[id]);
        }
        let awaits_ack = subscription.ack != AckMode::Auto;
        if awaits_ack && self.version == Version::V1_2 {
            let (mut consumer, mut number) = (itoa::Buffer::new(), itoa::Buffer::new());
            head.field(
                "ack",
                &[consumer.format(delivery.id.consumer.0), "-", number.format(delivery.id.number)],
            );
        }
        let body =
            write_message(&mut head, &delivery.message, delivery.attempt, &self.temporaries, |senders_id| {
                awaits_ack.then(|| self.message_ids.add(delivery, senders_id, &self.session))?
            });
        out.put_body(&body);
        out.extend_from_slice(FRAME_END);
        self.has_unwritten |= !awaits_ack;
    }

    pub(crate) fn end_browse(&self, consumer: ConsumerId, out: &mut Output) {
        let Some(subscription) = self.subscriptions.by_consumer.get(&consumer) else { return };
        let mut head = HeadWriter::new(out, Command::Message, self.version);
        if let Some(id) = &subscription.id {
            head.field("subscription", &[id]);
        }
        if subscription.ack != AckMode::Auto && self.version == Version::V1_2 {
            head.field("ack", &[END_OF_BROWSE]);
        }
        head.field("destination", &[&subscription.destination]).field("message-id", &[END_OF_BROWSE]);
        head.field("browser", &["end"]).end_frame();
    }

    /// The subscription keeps its id until the client unsubscribes, so that doing so is no error.
    pub(crate) fn report_end(
        &self,
        consumer: ConsumerId,
        reason: &belfry_session::Refusal,
        out: &mut Output,
    ) {
        let Some(subscription) = self.subscriptions.by_consumer.get(&consumer) else { return };
        let message = format!("the subscription to {} has ended: {reason}", subscription.destination);
        write_error(&message, self.version, out, |head| {
            _ = head.field("subscription", &[subscription.key()])
        });
    }
}
