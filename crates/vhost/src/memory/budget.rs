//! Dividing `queue_memory` among a virtual host's queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A queue with consumers may keep this much even when the others have used up the budget, so that it can
/// deliver.
const WORKING_MINIMUM: usize = 32 * 1024;

/// The memory that all queues share for messages.
#[derive(Debug)]
pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }
}

/// Whether a queue's consumers are taking messages, which decides its part of the budget.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    Moving,
    /// It has consumers, but none has had room for a while.
    Stalled,
    None,
}

/// One queue's part of the budget.
pub(crate) struct Share {
    budget: Arc<Budget>,
    used: usize,
}

impl Share {
    pub(crate) fn new(budget: Arc<Budget>) -> Self {
        Self { budget, used: 0 }
    }

    /// How many bytes the queue may keep. It is a fraction of what the other queues leave, so that none takes
    /// everything. Queues that are not moving share only the first half of the budget.
    pub(crate) fn memory_limit(&self, demand: Demand) -> usize {
        let limit = self.budget.limit;
        let others = self.budget.used.load(Ordering::Relaxed).saturating_sub(self.used);
        match demand {
            Demand::Moving => (limit.saturating_sub(others) / 4).max(WORKING_MINIMUM.min(limit)),
            // The stall may be a short pause, so the queue gives up little unless others need the memory.
            Demand::Stalled => (limit / 2).saturating_sub(others) / 4,
            Demand::None => (limit / 2).saturating_sub(others) / 32,
        }
    }

    /// What the queue may keep during a stall: enough that each message does not need a read of its own.
    pub(crate) fn kept_in_a_stall(&self) -> usize {
        self.memory_limit(Demand::Stalled).max(WORKING_MINIMUM)
    }

    pub(crate) fn report(&mut self, used: usize) {
        if used != self.used {
            self.budget.used.fetch_add(used.wrapping_sub(self.used), Ordering::Relaxed);
            self.used = used;
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.report(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalled_queues_leave_half_to_those_that_move() {
        let budget = Budget::new(64 << 20);
        let mut stalled: Vec<_> = (0..100).map(|_| Share::new(budget.clone())).collect();
        let mut fill = |demand| stalled.iter_mut().for_each(|share| share.report(share.memory_limit(demand)));
        let moving = Share::new(budget.clone());
        fill(Demand::Moving);
        assert_eq!(moving.memory_limit(Demand::Moving), WORKING_MINIMUM);
        fill(Demand::Stalled);
        assert!(moving.memory_limit(Demand::Moving) >= 8 << 20);
    }
}
