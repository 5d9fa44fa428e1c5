//! What becomes of unsettled deliveries when their consumer detaches, ends or closes without an error.
//!
//! Some of them were only prefetched and must cost nothing. But one that makes its consumer leave has
//! to use up its attempts, or it would come back for ever.

use std::time::Duration;

use belfry_session::{AckScope, CloseReason, ConsumerId, DeliveryId, Failure, Outcome};
use belfry_transport::Output;
use rustc_hash::FxHashMap;

use crate::channel::Channel;
use crate::connection::Connection;
use crate::link::{Consumer, LinkEnd, LinkId};

/// A client may release what it had prefetched only once its detach has been answered.
const TIME_TO_RELEASE: Duration = Duration::from_secs(1);

/// A consumer whose link has gone, and whose deliveries can still be settled.
pub(crate) struct Detached {
    channel: u16,
    consumer: Consumer,
    deadline: Duration,
}

pub(crate) fn find_detached(detached: &[Detached], id: ConsumerId) -> Option<&Consumer> {
    detached.iter().map(|detached| &detached.consumer).find(|consumer| consumer.id == id)
}

impl Connection {
    /// Comes before the link is released.
    pub(crate) fn detach_consumer(&mut self, link: LinkId, is_durable: bool, out: &mut Output) {
        // Qpid JMS puts off its detach until all that the application has seen is settled.
        if self.peer.is_qpid_jms {
            return;
        }
        let Some(channel) = self.channels.get_mut(&link.channel) else { return };
        let Some(consumer) =
            channel.consumer(link.handle).filter(|consumer| !consumer.leaves_unmarked()).cloned()
        else {
            return;
        };
        channel.forget_partial_delivery(|owner| owner == consumer.id);
        if consumer.default_outcome.is_none() {
            return self.settle_left_over(link.channel, &[consumer]);
        }
        if !channel.unsettled.values().any(|unsettled| unsettled.delivery.consumer == consumer.id) {
            return;
        }
        channel.links.entry(link.handle).and_modify(|link| link.end = LinkEnd::Closing);
        self.accept_presettled();
        if is_durable {
            // The subscription must be free to be deleted, or taken up by another connection.
            self.session.cancel(consumer.id);
        } else {
            // It keeps its groups and its exclusivity, so that nothing overtakes what it holds.
            self.session.set_credit(consumer.id, 0);
        }
        self.consumers.remove(&consumer.id);
        let deadline = self.session.now().uptime + TIME_TO_RELEASE;
        self.detached.push(Detached { channel: link.channel, consumer, deadline });
        self.resume(link.channel, out);
    }

    /// Comes before the channel's links are released.
    pub(crate) fn end_consumers(&mut self, number: u16) {
        let channel = self.channel(number);
        channel.forget_partial_delivery(|_| true);
        let consumers = channel.links.values().filter_map(|link| match &link.end {
            LinkEnd::Consumer(consumer) => Some(consumer.clone()),
            _ => None,
        });
        let consumers: Vec<_> = consumers.collect();
        self.settle_left_over(number, &consumers);
    }

    pub(crate) fn detached_deadline(&self) -> Option<Duration> {
        self.detached.first().map(|detached| detached.deadline)
    }

    pub(crate) fn close_overdue_detached(&mut self) {
        let now = self.session.now().uptime;
        if self.detached_deadline().is_some_and(|deadline| deadline <= now) {
            self.close_detached_where(|detached| detached.deadline <= now);
        }
    }

    pub(crate) fn close_detached(&mut self, channel: u16) {
        self.close_detached_where(|detached| detached.channel == channel);
    }

    fn close_detached_where(&mut self, is_over: impl Fn(&Detached) -> bool) {
        let over: Vec<_> = self.detached.extract_if(.., |detached| is_over(detached)).collect();
        for Detached { channel, consumer, .. } in over {
            let id = consumer.id;
            self.settle_left_over(channel, &[consumer]);
            self.session.close_consumers(&[id], CloseReason::Detached);
            self.channel(channel).unsettled.retain(|_, unsettled| unsettled.delivery.consumer != id);
        }
    }

    /// What this leaves unsettled returns unmarked when its consumer is closed.
    fn settle_left_over(&mut self, number: u16, consumers: &[Consumer]) {
        let held = self.channel(number).unsettled_by_consumer();
        self.accept_presettled();
        let mut to_mark = Vec::new();
        for consumer in consumers {
            let Some(held) = held.get(&consumer.id) else { continue };
            let Some(default) = &consumer.default_outcome else {
                // The same rule applies as to a STOMP or AMQP 0-9-1 consumer.
                to_mark.extend((!self.peer.is_qpid_jms).then_some(consumer.id));
                continue;
            };
            let (settled, outcome) = match &default.outcome {
                // Qpid JMS leaves its whole prefetch unsettled at every end or close.
                Outcome::Fail(failure) if self.peer.is_qpid_jms => {
                    (consumer.probably_seen(held), left_without_answer(failure.delay))
                }
                Outcome::Fail(failure) => {
                    to_mark.push(consumer.id);
                    (&held[..1], left_without_answer(failure.delay))
                }
                Outcome::Reject(_) | Outcome::Undeliverable(_) => (&held[..], default.outcome.clone()),
                // A default of `accepted` would delete messages that the application has never seen.
                _ => continue,
            };
            for &delivery in settled {
                default.annotate(delivery, &mut self.session);
                // The only refusal is for one that a timed-out transaction has given back already.
                self.session.settle(delivery, AckScope::One, outcome.clone(), None).ok();
            }
        }
        // This marks what is left. The oldest also fails, unless its consumer has settled one since, as above.
        self.session.close_consumers(&to_mark, CloseReason::Left);
    }
}

/// As after a lost connection, the message is ready again at once and keeps its place.
fn left_without_answer(delay: Option<Duration>) -> Outcome {
    let error = Some("the consumer left without an answer".to_owned());
    Outcome::Fail(Failure { error, delay: Some(delay.unwrap_or_default()) })
}

impl Consumer {
    fn leaves_unmarked(&self) -> bool {
        let outcome = self.default_outcome.as_ref().map(|verdict| &verdict.outcome);
        matches!(outcome, Some(Outcome::Accept | Outcome::Release))
    }

    /// Those that it passed over to settle a later one, or its first if it has settled none.
    fn probably_seen<'a>(&self, held: &'a [DeliveryId]) -> &'a [DeliveryId] {
        let passed_over = |latest| held.partition_point(|delivery| delivery.number < latest);
        &held[..self.latest_settled.map_or(1, passed_over)]
    }
}

impl Channel {
    /// Oldest first, and without those whose outcome is in a transaction.
    fn unsettled_by_consumer(&self) -> FxHashMap<ConsumerId, Vec<DeliveryId>> {
        let mut held = FxHashMap::<_, Vec<_>>::default();
        for unsettled in self.unsettled.values().filter(|unsettled| unsettled.transaction.is_none()) {
            held.entry(unsettled.delivery.consumer).or_default().push(unsettled.delivery);
        }
        held
    }

    /// No application has seen a message of which only some frames were written.
    fn forget_partial_delivery(&mut self, is_leaving: impl Fn(ConsumerId) -> bool) {
        let partial = self.stalled.as_ref().map(|outgoing| outgoing.delivery());
        if let Some(last) = self.unsettled.last_entry()
            && partial == Some(last.get().delivery)
            && is_leaving(last.get().delivery.consumer)
        {
            last.remove();
        }
    }
}
