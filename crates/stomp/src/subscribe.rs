//! SUBSCRIBE and UNSUBSCRIBE.

use belfry_codec::stomp::{Command, Frame, Version};
use belfry_message::Name;
use belfry_session::{CloseReason, ConfirmId, ConsumerId, DeleteConditions, Source, Subscribe};

use crate::destination::{self, DestinationPart, RoutingType};
use crate::open_connection::OpenConnection;
use crate::refusal::{Refusal, check_length};
use crate::source::{Backlog, SubscribePlan};
use crate::subscribe_headers::{AckMode, SubscribeHeaders};
use crate::subscriptions::Subscription;
use crate::unsupported_headers;

impl OpenConnection {
    pub(crate) fn subscribe(&mut self, frame: &Frame, confirm_id: Option<ConfirmId>) -> Result<(), Refusal> {
        let (headers, bytes) = (SubscribeHeaders(frame), frame.headers().as_bytes().len());
        unsupported_headers::check_subscription(frame)?;
        let missing = Refusal::MissingHeader(Command::Subscribe, "destination");
        let destination = Name::from(frame.header("destination").ok_or(missing)?);
        let mut subscription = Subscription {
            id: headers.id()?.or_else(|| (self.version > Version::V1_0).then(|| destination.clone())),
            destination,
            ack: headers.ack_mode()?,
            backlog: None,
        };
        self.subscriptions.check_can_add(&subscription, bytes)?;
        let routing = headers.find(&["subscription-type"]).map(RoutingType::parse).transpose()?;
        let (parts, options) = destination::parse(&subscription.destination, routing)?;
        self.end_implicit_consumers(&parts);
        let addresses = self.addresses(&parts)?;
        let mut plan = self.plan(headers, addresses)?;
        if let ([DestinationPart::Existing(name)], Source::Addresses(_)) = (&parts[..], &plan.source) {
            plan = SubscribePlan::of(Source::ExistingQueue(name.clone()));
        }
        let consumer_options = Subscribe { confirm_id, ..headers.consumer(&plan.source, options)? };
        plan.check(&consumer_options)?;
        self.check_options_not_in_stored_name(&subscription.destination, &plan.source)?;
        let consumer = self.session.declare_and_subscribe(plan.queues, &mut plan.source, consumer_options)?;
        subscription.backlog = Backlog::of(&plan.source);
        self.subscriptions.add(consumer, subscription, bytes);
        Ok(())
    }

    /// With the headers that made a subscription durable, this also deletes the subscription and its backlog.
    pub(crate) fn unsubscribe(&mut self, frame: &Frame) -> Result<(), Refusal> {
        unsupported_headers::check_subscription(frame)?;
        let headers = SubscribeHeaders(frame);
        let named = headers.durable_name(self.session.client_id())?.map(Backlog::Subscription);
        let deletes_own = named.is_none() && headers.is_marked_durable()?;
        let (mut consumers, given) = match (headers.id()?, frame.header("destination")) {
            (Some(id), _) => (Vec::from_iter(self.subscriptions.consumer(&id)), Some(id)),
            (None, Some(destination)) => (
                self.subscriptions.matching(|other| *other.destination == *destination),
                Some(destination.into()),
            ),
            (None, None) => (Vec::new(), None),
        };
        if named.is_some() {
            consumers.extend(self.subscriptions.matching(|other| other.backlog == named));
        } else if consumers.is_empty() {
            let given = given.ok_or(Refusal::MissingHeader(Command::Unsubscribe, "id"))?;
            return Err(Refusal::UnknownSubscription(check_length("destination", given)?.to_string()));
        }
        let own: Vec<_> =
            consumers.into_iter().filter_map(|consumer| self.end_subscription(consumer)).collect();
        for backlog in own.into_iter().filter(|_| deletes_own).chain(named) {
            match backlog {
                Backlog::Subscription(name) => self.session.delete_subscription(&name)?,
                Backlog::Queue(name) => _ = self.session.delete_queue(&name, DeleteConditions::default())?,
            }
        }
        Ok(())
    }

    /// Ends a consumer, and returns what keeps collecting messages for it, if anything does.
    pub(crate) fn end_subscription(&mut self, consumer: ConsumerId) -> Option<Backlog> {
        let subscription = self.subscriptions.remove(consumer)?;
        match subscription.ack {
            // Its messages in flight are on their way to the socket, and must not also be requeued.
            AckMode::Auto => self.session.cancel(consumer),
            _ => self.session.close_consumers(&[consumer], CloseReason::Left),
        }
        subscription.backlog
    }

    pub(crate) fn end_all_subscriptions(&mut self) {
        let automatic = self.subscriptions.matching(|subscription| subscription.ack == AckMode::Auto);
        automatic.into_iter().for_each(|consumer| self.session.cancel(consumer));
        // In one call, so that none of them is sent the messages that another returns.
        let others = self.subscriptions.matching(|subscription| subscription.ack != AckMode::Auto);
        self.session.close_consumers(&others, CloseReason::Left);
    }
}
