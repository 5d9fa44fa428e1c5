//! The metrics of a whole virtual host.

use std::sync::atomic::Ordering;

use belfry_journal::QueueKind;

use super::Operator;
use crate::queue::QueueStats;

/// A snapshot of a virtual host's metrics. Counters start from zero with each start.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// Named queues and durable subscriptions. Queues that end with a connection are left out.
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

impl Operator<'_> {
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
