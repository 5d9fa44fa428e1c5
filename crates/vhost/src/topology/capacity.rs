//! The limits on how many destinations and bindings clients can create. They do not apply to what the broker
//! creates itself, such as a dead-letter queue.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Topology;
use crate::refusal::{Refusal, RefusalKind};

impl Topology<'_> {
    /// Updates the flag after each change, so that a send need not count.
    pub(crate) fn count_destinations(&self) {
        let count = self.queues_by_id.len() + self.exchanges.len();
        self.is_at_destination_limit.store(count >= self.config.max_destinations, Ordering::Relaxed);
    }

    pub(crate) fn check_room_for_destination(&self) -> Result<(), Refusal> {
        self.refuse_if(
            self.is_at_destination_limit.load(Ordering::Relaxed),
            "max_destinations",
            self.config.max_destinations,
        )
    }

    /// Checks the limit for a queue that may be created on first use.
    pub(crate) fn check_room_for(&self, queue: &str) -> Result<(), Refusal> {
        match self.is_at_destination_limit.load(Ordering::Relaxed) && !self.queues.contains_key(queue) {
            true => self.check_room_for_destination(),
            false => Ok(()),
        }
    }

    pub(crate) fn check_room_for_binding(&self) -> Result<(), Refusal> {
        let limit = self.config.max_bindings;
        self.refuse_if(Arc::strong_count(&self.binding_count) > limit, "max_bindings", limit)
    }

    fn refuse_if(&self, is_reached: bool, key: &str, limit: usize) -> Result<(), Refusal> {
        if is_reached {
            let text = format_args!("vhost '{}' has reached {key}, {limit}", self.config.name);
            return Err(Refusal::new(RefusalKind::TooLarge, text));
        }
        Ok(())
    }
}
