//! Keeping a message's last attempt for a consumer that has not failed it.
//!
//! A broken consumer fails at once and so is always free, while a healthy one is busy. Without this
//! rule, the broken one would use up every attempt.

use belfry_journal::Position;

use super::QueueState;
use super::consumers::Role;
use super::entries::{Entry, Phase};
use super::selecting::SelectorInput;
use crate::inbox::ConsumerId;

impl QueueState {
    /// Remembers that the consumer which has the message has failed it.
    pub(super) fn note_failed_by_holder(&mut self, position: Position) {
        if self.settings.max_attempts.is_some()
            && let Phase::Out { consumer, .. } = self.entries[position].phase
            && let Some(consumer) = self.consumers.by_id.get_mut(&consumer)
        {
            consumer.failed.insert(position.offset());
        }
    }

    pub(super) fn forget_failures(&mut self, position: Position, entry: &Entry) {
        if entry.state.is_some() {
            for consumer in self.consumers.by_id.values_mut() {
                consumer.failed.remove(position.offset());
            }
        }
    }

    /// After a purge, only the messages in memory are left.
    pub(super) fn forget_purged_failures(&mut self) {
        for consumer in self.consumers.by_id.values_mut().filter(|consumer| !consumer.failed.is_empty()) {
            let left = self.entries.iter().map(|(position, _)| position.offset());
            consumer.failed = left.filter(|offset| consumer.failed.contains(*offset)).collect();
        }
    }

    /// The consumer that is to have the message in place of `next`, if that has failed it and only one
    /// attempt is left.
    pub(super) fn consumer_for_last_attempt(
        &self,
        position: Position,
        next: ConsumerId,
    ) -> Option<ConsumerId> {
        let (entry, offset) = (&self.entries[position], position.offset());
        let is_last = entry.state.as_ref()?.failures.saturating_add(1) >= self.settings.max_attempts?;
        if !is_last || !self.consumers.by_id[&next].failed.contains(offset) {
            return None;
        }
        let subject = SelectorInput::new(entry.message.as_ref()?, entry.attempt());
        let others = self.consumers.by_id.iter().filter(|(id, consumer)| {
            let selector = self.windows[&consumer.window].selector.as_ref();
            consumer.role == Role::Consumer
                && !consumer.failed.contains(offset)
                && self.consumers.is_served(**id)
                && selector.is_none_or(|selector| subject.matches(selector))
        });
        let soonest =
            others.min_by_key(|(_, other)| (other.blocked.is_some(), other.rank(), other.reserved.len()));
        soonest.map(|(id, _)| *id)
    }
}
