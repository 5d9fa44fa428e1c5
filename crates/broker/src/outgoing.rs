//! Reading what a client's send asks for.

pub(crate) mod directives;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use belfry_message::{Address, Draft, Envelope, Expiry, Message, Now, Overlay, Timestamp};
use belfry_scheduler::{Schedule, ignores_schedule};
use smallvec::SmallVec;

use crate::duplicates::DuplicateCheck;
use crate::jobs::{NewJob, Request};
use crate::{Access, Broker, ClientKey, Refusal, is_scheduler};

/// A send that has been checked, and not yet routed.
pub struct Outgoing {
    pub(crate) intent: Intent,
    pub(crate) duplicate: Option<Box<DuplicateCheck>>,
    footprint: usize,
    expiry: Expiry,
}

/// One for each destination.
pub(crate) type Copies = SmallVec<[Arc<Message>; 1]>;

pub(crate) enum Intent {
    Publish(Copies),
    Schedule(Box<NewJob>),
    Manage(Box<(Request, Access)>),
}

impl Outgoing {
    pub fn footprint(&self) -> usize {
        self.footprint
    }

    /// A message in a transaction enters its queues at the commit, and its time to live counts from then.
    pub(crate) fn restart_clock(&mut self, now: Timestamp) {
        let Intent::Publish(messages) = &mut self.intent else { return };
        for message in messages {
            let envelope = &mut Arc::make_mut(message).envelope;
            envelope.enqueued_at = now;
            if let Expiry::After(time_to_live) = self.expiry {
                envelope.expires_at = Some(now.saturating_add(time_to_live));
            }
        }
    }
}

impl Broker {
    pub fn interpret(
        &self,
        destinations: &[Address],
        draft: Draft,
        client: ClientKey,
        access: &Access,
        now: Now,
    ) -> Result<Outgoing, Refusal> {
        let [first, others @ ..] = destinations else {
            return Err(Refusal::invalid("the message has no destination"));
        };
        let mut delayed_exchange = false;
        for destination in destinations {
            delayed_exchange |= self.check_destination(destination)?;
        }
        let Draft { persistent, priority, expiry, group, directives, content } = draft;
        let id = self.next_id();
        let envelope = Envelope {
            destination: first.clone(),
            persistent,
            priority,
            enqueued_at: now.wall,
            expires_at: match expiry {
                Expiry::Never => None,
                Expiry::At { deadline, .. } => Some(deadline),
                Expiry::After(time_to_live) => Some(now.wall.saturating_add(time_to_live)),
            },
            group,
            sender: Some(client.sender),
        };
        let mut message = Message { id, body_id: id, envelope, content, overlay: Overlay::default() };
        let footprint = message.footprint();

        if destinations.iter().any(is_scheduler) {
            let request = Request::parse(&message, others, &directives, &self.config.scheduler, now.wall)?;
            if let Request::Browse { recipient, .. } = &request {
                access.check_send(&recipient.address)?;
            }
            return Ok(Outgoing {
                intent: Intent::Manage(Box::new((request, access.clone()))),
                duplicate: None,
                footprint,
                expiry,
            });
        }
        let (mut duplicate, mut schedule) = (None, None);
        if !directives.is_empty() {
            directives::check_send(&directives, delayed_exchange)?;
            duplicate = DuplicateCheck::take(&mut message, destinations, &directives, &self.policies())?;
            schedule =
                Schedule::from_directives(&directives, delayed_exchange, &self.config.scheduler, now.wall)
                    .map_err(Refusal::invalid)?;
            if ignores_schedule(&directives) {
                self.note_ignored_schedule(first);
            }
        }
        let intent = match schedule {
            Some(schedule) => {
                self.make_queues(destinations, now);
                let job = NewJob::new(message, destinations, schedule, expiry, &directives, delayed_exchange);
                Intent::Schedule(Box::new(job))
            }
            None => Intent::Publish(copies(message, others)),
        };
        Ok(Outgoing { intent, duplicate, footprint, expiry })
    }

    /// Makes the queues that a send will need later, so that they count against the limit now.
    pub fn make_queues(&self, destinations: &[Address], now: Now) {
        let is_queue = |address: &&Address| matches!(address, Address::Queue(_)) && !is_scheduler(address);
        destinations
            .iter()
            .filter(is_queue)
            .for_each(|queue| drop(self.queue_on_first_use(queue.name(), now)));
    }

    /// The shortest time that any of the destinations lets a transaction hold work.
    pub fn transaction_timeout_for(&self, destinations: &[Address]) -> Option<Duration> {
        destinations.iter().filter_map(|destination| self.transaction_timeout(destination.name())).min()
    }

    fn note_ignored_schedule(&self, destination: &Address) {
        let count = self.ignored_schedules.fetch_add(1, Ordering::Relaxed) + 1;
        // A sender that does this usually does it for every message, which must not fill the log.
        if count.is_power_of_two() {
            tracing::warn!(
                destination = ?destination.to_string(),
                count,
                "sent at once, in spite of AMQ_SCHEDULED_*, because the sender set scheduledJobId; BELFRY_JOB_ID names a job"
            );
        }
    }
}

/// The message for its own destination, and one with the same id for each of the others.
pub(crate) fn copies(message: Message, others: &[Address]) -> Copies {
    let mut copies = SmallVec::from_buf([Arc::new(message)]);
    for destination in others {
        let mut copy = Message::clone(&copies[0]);
        copy.envelope.destination = destination.clone();
        copies.push(Arc::new(copy));
    }
    copies
}
