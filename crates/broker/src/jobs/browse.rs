use std::ops::{Range, RangeInclusive};

use belfry_journal::{Batch, DueKey, JobPage, JournalError, PageLimit, StoredJob, Work};
use belfry_message::{Address, Message, Now, Timestamp, Value};

use super::JOB_ID;
use super::firing::plan_of;
use crate::arrivals::{Arrivals, Placements};
use crate::routing::ORIGINAL_DESTINATION;
use crate::{Access, Broker};

const PAGE: PageLimit = PageLimit { messages: 256, bytes: 1 << 20 };

/// Sends a message for each job in a window, a page at a time: running jobs soonest first, then
/// paused ones.
pub(super) struct Browse {
    reply_to: Address,
    access: Access,
    /// What is left to read, last first.
    ranges: Vec<Range<DueKey>>,
}

impl Browse {
    pub(super) fn new(reply_to: Address, due: &RangeInclusive<Timestamp>, access: Access) -> Self {
        Self {
            reply_to,
            access,
            ranges: [true, false].map(|paused| DueKey::between(paused, *due.start(), *due.end())).into(),
        }
    }

    pub(super) fn read_page(mut self, broker: &Broker) {
        let is_wanted = !broker.is_stopping() && broker.check_destination(&self.reply_to).is_ok();
        let Some(range) = self.ranges.pop().filter(|_| is_wanted) else { return };
        let end = range.end;
        broker.journal.read(
            move |reader| reader.jobs(range, PAGE),
            move |broker, JobPage { mut jobs, next }, _| {
                jobs.retain(|job| {
                    self.access.owns_job(&job.record.destinations)
                        && !broker.jobs.lock().has_swept(&job.record)
                });
                self.ranges.extend(next.map(|next| next..end));
                broker.journal.submit(Replies { browse: self, jobs, arrivals: Arrivals::default() });
            },
        );
    }

    fn reply(&self, broker: &Broker, job: &StoredJob, now: Timestamp) -> Result<Message, JournalError> {
        let (mut reply, record) = (Message::clone(&job.message), &job.record);
        reply.id = broker.next_id();
        reply.overlay.renamed = true;
        let envelope = &mut reply.envelope;
        reply.overlay.retimed = envelope.expires_at.take().is_some();
        (envelope.destination, envelope.enqueued_at) = (self.reply_to.clone(), now);
        (envelope.persistent, envelope.group, envelope.sender) = (false, None, None);

        let destinations: Vec<_> = record.destinations.iter().map(Address::to_string).collect();
        let properties = &mut reply.overlay.properties;
        plan_of(record)?.headers().into_iter().for_each(|(name, value)| properties.set(&name, value));
        properties.set(JOB_ID, &*record.id);
        properties.set(ORIGINAL_DESTINATION, destinations.join(","));
        properties.set("BELFRY_NEXT_TIME", Value::I64(record.due.as_millis().cast_signed()));
        properties.set("BELFRY_PAUSED", Value::Bool(record.paused));
        Ok(reply)
    }
}

struct Replies {
    browse: Browse,
    jobs: Vec<StoredJob>,
    arrivals: Arrivals,
}

impl Work<Broker> for Replies {
    fn prepare(&mut self, broker: &Broker, batch: &mut Batch, now: Now) -> Result<(), JournalError> {
        let mut placements = Placements::new();
        for job in &self.jobs {
            broker.route(self.browse.reply(broker, job, now.wall)?.into(), &mut placements, now);
        }
        placements.into_iter().try_for_each(|placement| self.arrivals.add(broker, placement, batch, now))
    }

    fn written(self: Box<Self>, broker: &Broker, now: Now) {
        self.arrivals.arrive(broker, now);
        self.browse.read_page(broker);
    }
}
