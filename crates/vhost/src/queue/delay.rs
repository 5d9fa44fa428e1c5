//! Recognising a delay queue, whose messages are meant to expire, so that alerts can leave it out.

use super::QueueState;
use crate::policy::{DeadLetterTarget, OnExpired};

impl QueueState {
    pub(super) fn dead_letters_on_expiry(&self) -> bool {
        self.settings.on_expired == OnExpired::DeadLetter
    }

    /// AMQP 0-9-1 applications delay a message by letting it expire into an exchange, from a queue that
    /// nobody consumes. Only the lack of consumers shows this, since a work queue may have the same
    /// arguments.
    pub(super) fn is_delaying(&self) -> bool {
        let mut heads = self.levels.keys().filter_map(|level| self.entries.first_in(*level));
        self.dead_letters_on_expiry()
            && matches!(self.settings.dead_letters, DeadLetterTarget::Exchange { .. })
            && self.consumer_count() == 0
            && self.counters.delivered == 0
            && (self.settings.time_to_live.is_some()
                || self.counters.expired > 0
                || heads.any(|(_, entry)| entry.expires_at.is_some()))
    }
}
