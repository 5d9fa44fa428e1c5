//! From an address to queues. Topics, temporary topics and exchanges are all exchanges here.

mod bindings;
mod delayed;
mod exchange;
mod headers;
mod topic_tree;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use belfry_dialect::Attempt;
use belfry_journal::QueueKind;
use belfry_message::{Address, Message, Name, Now};
use smallvec::SmallVec;

pub(crate) use self::delayed::Delayed;
use self::exchange::Leads;
pub(crate) use self::exchange::{Exchange, Manner, Route};
pub(crate) use self::headers::HeaderMatch;
use crate::arrivals::{Placement, Placements};
use crate::clients::is_generated;
use crate::filter::Subject;
use crate::{Broker, QueueRef, Refusal, RefusalKind, is_scheduler};

pub(crate) const ORIGINAL_DESTINATION: &str = "original-destination";

/// A queue that a message has reached, and whether by way of a virtual topic.
type Reached = SmallVec<[(QueueRef, bool); 4]>;

/// Says whether the delayed exchange of this name holds the message.
type Holds<'a> = dyn FnMut(&Name, &Subject<'_>) -> bool + 'a;

impl Broker {
    pub(crate) fn exchange_named(&self, name: &str) -> Option<Arc<Exchange>> {
        self.exchanges.get(name).map(|exchange| exchange.clone())
    }

    /// Whether a client may send there. Says whether it is a delayed exchange.
    pub fn check_destination(&self, address: &Address) -> Result<bool, Refusal> {
        let exists = match address {
            Address::Queue(_) if is_scheduler(address) => true,
            Address::Queue(name) if !is_generated(name) => self.check_room_for(name).map(|()| true)?,
            Address::Queue(name) | Address::TemporaryQueue(name) => self.queues.contains_key(name),
            Address::Topic(_) => true,
            Address::TemporaryTopic(name) => {
                self.exchange_named(name).is_some_and(|exchange| exchange.owner.is_some())
            }
            Address::Exchange { exchange, .. } if exchange.is_empty() => true,
            Address::Exchange { exchange: name, .. } => match self.exchanges.get(name) {
                Some(exchange) if exchange.record.internal => {
                    let text = format!("cannot publish to internal {}", self.describe("exchange", name));
                    return Err(Refusal::new(RefusalKind::Reserved, text));
                }
                Some(exchange) => return Ok(exchange.record.delayed),
                None => false,
            },
        };
        if exists { Ok(false) } else { Err(self.missing_destination(address)) }
    }

    /// Adds a placement for each queue that the message's destination leads to, and gives the
    /// message back if there is none. No delayed exchange holds it.
    pub(crate) fn route(
        &self,
        message: Arc<Message>,
        placements: &mut Placements,
        now: Now,
    ) -> Option<Arc<Message>> {
        self.route_or_delay(message, placements, None, now)
    }

    /// With `delayed`, a delayed exchange on the way adds a job to it and routes no further.
    pub(crate) fn route_or_delay(
        &self,
        message: Arc<Message>,
        placements: &mut Placements,
        mut delayed: Option<&mut Delayed>,
        now: Now,
    ) -> Option<Arc<Message>> {
        if let Address::Queue(name) = &message.envelope.destination
            && let Some(queue) = self.queue_on_first_use(name, now)
        {
            placements.push(Placement::new(queue, message));
            return None;
        }
        let mut is_delayed = false;
        let mut holds = |exchange: &Name, subject: &Subject<'_>| {
            let Some(delayed) = &mut delayed else { return false };
            let Some(job) = self.delay_at(exchange, subject, now.wall) else { return false };
            // A dead letter cannot be refused, so one with a bad delay is routed at once.
            let holds = job.is_ok();
            delayed.push(job);
            is_delayed |= holds;
            holds
        };
        let reached = self.reach(&message.envelope.destination, Some(&message), &mut holds, now);
        if reached.is_empty() && !is_delayed {
            self.unrouted.fetch_add(1, Ordering::Relaxed);
            return Some(message);
        }
        placements.extend(reached.into_iter().map(|(queue, is_virtual)| {
            let mut message = message.clone();
            if is_virtual {
                let Message { envelope, overlay, .. } = Arc::make_mut(&mut message);
                overlay.properties.set(ORIGINAL_DESTINATION, envelope.destination.to_string());
                envelope.destination = Address::Queue(queue.name().clone());
            }
            Placement::new(queue, message)
        }));
        None
    }

    /// The queues that any message sent there may reach.
    pub(crate) fn reachable(&self, destination: &Address, now: Now) -> impl Iterator<Item = QueueRef> {
        self.reach(destination, None, &mut |_, _| false, now).into_iter().map(|(queue, _)| queue)
    }

    fn reach(
        &self,
        destination: &Address,
        message: Option<&Message>,
        holds: &mut Holds<'_>,
        now: Now,
    ) -> Reached {
        let directly = |queue| (queue, false);
        let more_keys = match destination {
            Address::Exchange { more_keys: Some(keys), .. } => &**keys,
            _ => &[],
        };
        let keys: SmallVec<[&Name; 1]> = [destination.name()].into_iter().chain(more_keys).collect();
        let mut reached = match destination {
            Address::Queue(name) => self.queue_on_first_use(name, now).map(directly).into_iter().collect(),
            Address::TemporaryTopic(name) => self.follow(name, &keys, message, holds),
            _ if destination.exchange_name().is_empty() => {
                keys.iter().filter_map(|name| self.queue_named(name)).map(directly).collect()
            }
            _ => self.follow(destination.exchange_name(), &keys, message, holds),
        };
        if reached.len() > 1 {
            // A queue gets one copy, however many routes lead to it.
            reached.sort_by_key(|(queue, _)| queue.id());
            reached.dedup_by_key(|(queue, _)| queue.id());
        }
        reached
    }

    fn follow(
        &self,
        first: &str,
        keys: &[&Name],
        message: Option<&Message>,
        holds: &mut Holds<'_>,
    ) -> Reached {
        let subject = message.map(|message| Subject::new(message, Attempt::default()));
        let mut reached = Reached::new();
        // Each exchange is visited once, so cycles end.
        let mut exchanges: SmallVec<[Arc<Exchange>; 2]> = self.exchange_named(first).into_iter().collect();
        let mut visited = 0;
        while let Some(exchange) = exchanges.get(visited) {
            visited += 1;
            if exchange.record.delayed
                && subject.as_ref().is_some_and(|subject| holds(&exchange.record.name, subject))
            {
                continue;
            }
            let (mut onward, mut matched) = (Vec::new(), false);
            exchange.for_each_match(keys, subject.as_ref(), |route| {
                matched = true;
                match &route.leads {
                    Leads::Queue(queue) if subject.as_ref().is_some_and(|subject| !wants(queue, subject)) => {
                    }
                    Leads::Queue(queue) => {
                        reached.push((queue.clone(), route.manner == Manner::VirtualTopic))
                    }
                    Leads::Exchange(name) => onward.push(name.clone()),
                }
            });
            onward.extend(exchange.record.alternate.clone().filter(|_| !matched));
            for name in onward {
                if !exchanges.iter().any(|exchange| exchange.record.name == name) {
                    exchanges.extend(self.exchange_named(&name));
                }
            }
        }
        reached
    }
}

fn wants(queue: &QueueRef, subject: &Subject<'_>) -> bool {
    let QueueKind::Subscription(subscription) = &queue.record.kind else { return true };
    !crate::clients::skips(subscription, subject.message.envelope.sender)
        && queue.selector.as_ref().is_none_or(|selector| subject.matches(selector))
}
