use std::sync::atomic::Ordering;

use belfry_journal::QueueKind;
use belfry_message::{Name, Timestamp};

use crate::Broker;

/// A broker at one moment. Counters start from zero with each start.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// Named queues and durable subscriptions: not those that end with a connection.
    pub queues: Vec<QueueStats>,
    pub scheduled_jobs: u64,
    /// Jobs that do not fire because they could not be read from the store.
    pub jobs_set_aside: u64,
    /// Messages that reached no queue.
    pub unrouted: u64,
    /// Sends that repeated a duplicate id.
    pub duplicates: u64,
    /// Sends whose schedule was ignored because their sender set `scheduledJobId`.
    pub ignored_schedules: u64,
}

#[derive(Clone, Debug, Default)]
pub struct QueueStats {
    pub name: Name,
    /// `queue`, `dead-letters`, `declared`, `subscription` or `temporary`.
    pub kind: &'static str,
    pub paused: bool,
    /// It delivers nothing, because its stored data is damaged.
    pub is_set_aside: bool,
    /// It is a dead-letter queue, or has been sent a dead letter since it was last empty.
    pub holds_dead_letters: bool,
    /// An expired message becomes a dead letter.
    pub dead_letters_expired: bool,
    /// Its messages are there to expire into an exchange, and nobody consumes them.
    pub is_delaying: bool,
    pub ready: u64,
    pub in_flight: u64,
    pub retrying: u64,
    pub held: u64,
    /// Jobs addressed to this queue.
    pub scheduled: u64,
    pub body_bytes: u64,
    pub consumers: usize,
    /// When the oldest message that is ready or in flight came in.
    pub oldest: Option<Timestamp>,
    pub counters: QueueCounters,
}

/// Every message that is enqueued is still there, or was counted by exactly one of
/// `acknowledged`, `expired`, `dead_lettered` and `dropped`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueCounters {
    pub enqueued: u64,
    pub delivered: u64,
    pub redelivered: u64,
    pub acknowledged: u64,
    pub expired: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
    pub ack_timeouts: u64,
    /// Times that a message has been put on hold.
    pub holds: u64,
}

impl Broker {
    pub fn stats(&self) -> Stats {
        let lasting = self.queues_by_id.iter().filter(|queue| match queue.record.kind {
            QueueKind::Subscription(_) => queue.durable,
            _ => queue.owner.is_none(),
        });
        let lasting: Vec<_> = lasting.map(|queue| queue.clone()).collect();
        let mut queues: Vec<_> = lasting.iter().map(|queue| queue.stats()).collect();
        queues.sort_by(|left, right| left.name.cmp(&right.name));
        let jobs = self.jobs.lock();
        queues.iter_mut().for_each(|queue| queue.scheduled = jobs.count_for(&queue.name));
        Stats {
            queues,
            scheduled_jobs: jobs.count,
            jobs_set_aside: jobs.set_aside,
            unrouted: self.unrouted.load(Ordering::Relaxed),
            duplicates: self.duplicates.load(Ordering::Relaxed),
            ignored_schedules: self.ignored_schedules.load(Ordering::Relaxed),
        }
    }
}
