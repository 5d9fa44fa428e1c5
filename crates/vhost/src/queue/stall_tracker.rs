//! Whether a queue's consumers keep taking its messages, which decides its share of memory.

use std::time::Duration;

use belfry_message::Timestamp;

/// A queue whose consumers take nothing for this long gives up memory to the others. The time is short,
/// because a busy queue without memory soon has a backlog on disk.
const STALLED_AFTER: Duration = Duration::from_millis(50);

/// Tracks how long all of a queue's consumers have been without credit.
#[derive(Default)]
pub(super) struct StallTracker {
    /// When the last consumer ran out of credit.
    full_since: Option<Timestamp>,
    /// The end of the last stall.
    resumed_at: Option<Timestamp>,
}

impl StallTracker {
    pub(super) fn note(&mut self, is_full: bool, now: Timestamp) {
        if !is_full && self.is_stalled(now) {
            self.resumed_at = Some(now);
        }
        self.full_since = is_full.then(|| self.full_since.unwrap_or(now));
    }

    /// When it will count as stalled, if no consumer has room by then.
    pub(super) fn stalls_at(&self) -> Option<Timestamp> {
        self.full_since.map(|since| since.saturating_add(STALLED_AFTER))
    }

    pub(super) fn is_stalled(&self, now: Timestamp) -> bool {
        self.stalls_at().is_some_and(|at| at <= now)
    }

    /// Whether the last stall ended so recently that another may follow, as it does after each message to a
    /// slow consumer.
    pub(super) fn has_just_resumed(&self, now: Timestamp) -> bool {
        self.resumed_at.is_some_and(|at| (at..at.saturating_add(2 * STALLED_AFTER)).contains(&now))
    }
}
