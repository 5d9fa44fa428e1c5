//! What becomes of a message that was delivered.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use belfry_journal::{HistoryEvent, Place, Status};
use belfry_message::{Fingerprint, Message, Name, Properties, Timestamp};

use super::entries::{Entry, Phase};
use super::{Cause, DeadLetter, QueueState, Synced};
use crate::settings::Overflow;
use crate::{ConsumerId, Lease, OnExhausted, OnExpired, Refusal};

/// What consumers say about a message is kept with it, so it is bounded.
const MAX_ERROR_CHARACTERS: usize = 1024;
const MAX_ANNOTATIONS: usize = 32;

/// A client whose clock is this far ahead still has its word taken that a message has expired.
const CLOCK_SKEW: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Settlement {
    Accept,
    /// Back to its place as if it had never left.
    Release,
    /// Back to its place, marked as redelivered.
    Return,
    /// The consumer says that it failed. A retry delay follows.
    Fail(Box<Failure>),
    /// The consumer went away or never answered. It counts as a failure, with no delay.
    Abandon(&'static str),
    /// The ack timeout passed. Only a consumer's oldest delivery is blamed.
    TimeOut {
        blamed: bool,
    },
    /// Exhausted at once.
    Reject(Box<Failure>),
    /// A rejection, or the client's way of saying that the message expired in its prefetch buffer.
    Undeliverable(Box<Failure>),
    Rule(Box<Ruling>),
    /// Adds message annotations for later deliveries, and settles nothing.
    Annotate(Box<Properties>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure {
    pub error: Option<String>,
    /// Replaces the policy's delay, this once.
    pub delay: Option<Duration>,
}

/// A failed attempt, and what the consumer's own rules make of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Ruling {
    pub error: String,
    /// The message's failed attempts, with this one.
    pub failures: u32,
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Retry(Duration),
    Hold,
    Drop,
    DeadLetter {
        /// The queue may have let go of the content.
        message: Arc<Message>,
        /// In place of the policy's.
        queue: Option<Name>,
        /// It was refused for good, as opposed to having run out of attempts.
        is_rejected: bool,
    },
}

impl Settlement {
    pub fn failed(error: impl Display) -> Self {
        Self::Fail(Box::new(Failure { error: Some(error.to_string()), delay: None }))
    }
}

impl QueueState {
    /// Does nothing if the lease has been overtaken, or the queue deleted.
    pub(crate) fn settle(&mut self, lease: Lease, settlement: Settlement, now: Timestamp) {
        let place = lease.place;
        let Some(consumer) = self.holder(lease) else { return };
        match settlement {
            Settlement::TimeOut { .. } => {
                self.counters.ack_timeouts += 1;
                self.entries.update(place, |entry| entry.timed_out = true);
                self.set_stuck(consumer, true);
            }
            _ => self.set_stuck(consumer, false),
        }
        match settlement {
            Settlement::Accept => self.accept(place, now),
            Settlement::Annotate(annotations) => self.entries.update(place, |entry| {
                let kept = &mut entry.state.get_or_insert_default().annotations;
                for (name, value) in *annotations {
                    if kept.covers(&name) || kept.additions().count() < MAX_ANNOTATIONS {
                        kept.set(&name, value);
                    }
                }
            }),
            Settlement::Release => self.put_back(lease, false),
            Settlement::Return | Settlement::TimeOut { blamed: false } => self.return_marked(lease),
            Settlement::Abandon(why) => self.fail(lease, Some(why.to_owned()), Some(Duration::ZERO), now),
            Settlement::TimeOut { blamed: true } => {
                self.fail(lease, Some("the ack timeout passed".to_owned()), Some(Duration::ZERO), now);
            }
            Settlement::Fail(failure) => self.fail(lease, failure.error, failure.delay, now),
            Settlement::Undeliverable(_)
                if self.entries[place].is_expired(now.saturating_add(CLOCK_SKEW)) =>
            {
                self.remove_for(place, Cause::Expired);
            }
            Settlement::Reject(failure) | Settlement::Undeliverable(failure) => {
                self.count_failure(place, failure.error, now);
                self.exhaust(place, Cause::Rejected, now);
            }
            Settlement::Rule(ruling) => self.follow(lease, *ruling, now),
        }
    }

    fn accept(&mut self, place: Place, now: Timestamp) {
        self.counters.acknowledged += 1;
        if self.settings.message_log.is_some() {
            self.effects.changes.extend(self.log_entry(place, self.label_of(place), now));
        }
        self.discard(place);
    }

    fn follow(&mut self, lease: Lease, Ruling { error, failures, fate }: Ruling, now: Timestamp) {
        let place = lease.place;
        self.count_failure(place, Some(error), now);
        self.entries.update(place, |entry| entry.state.get_or_insert_default().failures = failures);
        match fate {
            Fate::Retry(delay) => self.retry_after(lease, delay, now),
            Fate::Hold => self.hold(place, None, now),
            Fate::Drop => {
                self.counters.dropped += 1;
                self.discard(place);
            }
            Fate::DeadLetter { message, queue, is_rejected } => {
                let cause = if is_rejected { Cause::Rejected } else { Cause::Exhausted };
                self.post_dead_letter(place, message, cause, queue);
            }
        }
    }

    fn holder(&self, lease: Lease) -> Option<ConsumerId> {
        match self.entries.get(lease.place)?.phase {
            Phase::Out { consumer, serial } if serial == lease.serial => Some(consumer),
            _ => None,
        }
    }

    /// After an ack timeout, two consumers may be working on one message. The first to acknowledge it
    /// gets the lease that counts, and the other gets none.
    pub(crate) fn reacquire(&mut self, lease: Lease, consumer: ConsumerId) -> Option<Lease> {
        self.set_stuck(consumer, false);
        let entry = self.entries.get(lease.place)?;
        match entry.phase {
            // A holder that was not told of the timeout would not ask before it commits.
            Phase::Out { consumer: holder, .. }
                if holder != consumer && (entry.is_acknowledged || !entry.timed_out) =>
            {
                return None;
            }
            Phase::Dying(_) | Phase::Leaving => return None,
            _ => self.withdraw(lease.place),
        }
        self.serial += 1;
        let phase = Phase::Out { consumer, serial: self.serial };
        self.entries.update(lease.place, |entry| (entry.phase, entry.is_acknowledged) = (phase, true));
        Some(Lease { serial: self.serial, ..lease })
    }

    pub(crate) fn is_out(&self, place: Place) -> bool {
        self.entries.get(place).is_some_and(|entry| matches!(entry.phase, Phase::Out { .. }))
    }

    /// Sets a delivered message aside for a transaction that is being written. Says whether the
    /// lease still held.
    pub(crate) fn claim(&mut self, lease: Lease) -> bool {
        let Some(consumer) = self.holder(lease) else { return false };
        self.set_stuck(consumer, false);
        self.entries.set_phase(lease.place, Phase::Leaving);
        true
    }

    /// A claimed message's transaction is on disk.
    pub(crate) fn claim_committed(&mut self, lease: Lease) {
        if !self.deleted {
            self.counters.acknowledged += 1;
            self.depart(lease.place);
        }
    }

    /// A claimed message's transaction was refused.
    pub(crate) fn claim_refused(&mut self, lease: Lease, refusal: &Refusal, now: Timestamp) {
        if !self.deleted {
            self.fail(lease, Some(refusal.to_string()), None, now);
        }
    }

    fn return_marked(&mut self, lease: Lease) {
        self.entries.update(lease.place, |entry| {
            let state = entry.state.get_or_insert_default();
            state.deliveries = state.deliveries.saturating_add(1);
        });
        self.put_back(lease, false);
    }

    /// A dead letter's move is on disk.
    pub(crate) fn moved(&mut self, place: Place, cause: Cause) {
        if !self.deleted {
            match cause {
                Cause::Expired => self.counters.expired += 1,
                _ => self.counters.dead_lettered += 1,
            }
            self.depart(place);
        }
    }

    /// A dead letter had no other queue to go to.
    pub(crate) fn hold_dead_letter(&mut self, place: Place, now: Timestamp) {
        if !self.deleted {
            self.hold(place, None, now);
        }
    }

    fn count_failure(&mut self, place: Place, error: Option<String>, now: Timestamp) -> u32 {
        self.note_failed_by_holder(place);
        let by = self.label_of(place);
        self.entries.update(place, |entry| {
            let state = entry.state.get_or_insert_default();
            state.deliveries = state.deliveries.saturating_add(1);
            state.failures = state.failures.saturating_add(1);
            state.last_error = error.map(|error| error.chars().take(MAX_ERROR_CHARACTERS).collect());
            state.note(now, HistoryEvent::Failed, by, state.last_error.clone());
            state.failures
        })
    }

    fn fail(&mut self, lease: Lease, error: Option<String>, delay: Option<Duration>, now: Timestamp) {
        let place = lease.place;
        let failures = self.count_failure(place, error, now);
        if self.settings.max_attempts.is_some_and(|limit| failures >= limit) {
            return self.exhaust(place, Cause::Exhausted, now);
        }
        let chance =
            Fingerprint::of((lease.serial ^ now.as_millis()).to_le_bytes()).0 as f64 / u64::MAX as f64;
        self.retry_after(lease, delay.unwrap_or_else(|| self.settings.retry_delay(failures, chance)), now);
    }

    fn retry_after(&mut self, lease: Lease, delay: Duration, now: Timestamp) {
        let place = lease.place;
        if delay.is_zero() {
            return self.put_back(lease, true);
        }
        // `now` has lost its fraction of a millisecond, and a retry is never early.
        let until = now.saturating_add(delay).saturating_add(Duration::from_millis(1));
        let Entry { expires_at, group, .. } = self.entries[place];
        // It wakes early to expire.
        let until = expires_at.map_or(until, |last| until.min(last.saturating_add(Duration::from_millis(1))));
        self.park(place, Status::Retrying { until, group });
    }

    fn exhaust(&mut self, place: Place, cause: Cause, now: Timestamp) {
        match self.settings.on_exhausted {
            OnExhausted::Hold => self.hold(place, None, now),
            OnExhausted::DeadLetter | OnExhausted::Drop => self.remove_for(place, cause),
        }
    }

    pub(super) fn hold(&mut self, place: Place, by: Option<Name>, now: Timestamp) {
        self.note(place, HistoryEvent::Held, by, now);
        self.park(place, Status::Held { group: self.entries[place].group });
    }

    pub(super) fn note(&mut self, place: Place, event: HistoryEvent, by: Option<Name>, now: Timestamp) {
        self.entries.update(place, |entry| entry.state.get_or_insert_default().note(now, event, by, None));
    }

    /// The connection that the message is out with.
    fn label_of(&self, place: Place) -> Option<Name> {
        let Phase::Out { consumer, .. } = self.entries[place].phase else { return None };
        self.consumers.by_id.get(&consumer)?.inbox.label()
    }

    /// A failure must be on disk before the message goes out again.
    fn put_back(&mut self, lease: Lease, has_failed: bool) {
        let (place, serial) = (lease.place, lease.serial);
        let entry = &self.entries[place];
        let must_wait = has_failed && entry.is_stored && self.durable;
        let owner = entry.group.and_then(|group| self.consumers.group_owners.get(&group)).copied();
        if entry.is_stored && (entry.state.is_some() || entry.has_stored_state) {
            let state = entry.state.as_deref().cloned().unwrap_or_default();
            self.store_state(place, Status::Ready, state);
        }
        if let Some(owner) = owner {
            // What was set aside for the owner must not overtake this message.
            self.unreserve(owner);
        }
        self.entries.set_phase(place, Phase::Returning { awaited: must_wait.then_some(serial) });
        self.returning.insert(place);
        if must_wait {
            self.effects.awaited.push(Synced::Failure { place, serial });
        } else {
            self.finish_return(place);
        }
    }

    pub(super) fn failure_synced(&mut self, place: Place, serial: u64) {
        if self
            .entries
            .get(place)
            .is_some_and(|entry| entry.phase == Phase::Returning { awaited: Some(serial) })
        {
            self.entries.set_phase(place, Phase::Returning { awaited: None });
            self.finish_return(place);
        }
    }

    pub(super) fn finish_return(&mut self, place: Place) {
        if self.entries[place].message.is_none()
            && self.windows.values().any(|window| window.selector.is_some())
        {
            return self.paging.recall(place);
        }
        self.returning.remove(&place);
        self.entries.set_phase(place, Phase::Ready);
        self.offer(place);
    }

    /// Dead-letters or drops a message that is on offer nowhere, as the settings say for `cause`.
    /// Each message is counted once: an expired one as expired, wherever it goes.
    pub(super) fn remove_for(&mut self, place: Place, cause: Cause) {
        let dead_letter = match cause {
            Cause::Expired => self.settings.on_expired == OnExpired::DeadLetter,
            Cause::Overflow => self.settings.overflow == Overflow::DropOldest { dead_letter: true },
            Cause::Exhausted | Cause::Rejected => self.settings.on_exhausted == OnExhausted::DeadLetter,
        };
        match cause {
            _ if dead_letter => return self.send_away(place, cause),
            Cause::Expired => self.counters.expired += 1,
            _ => self.counters.dropped += 1,
        }
        self.discard(place);
    }

    pub(super) fn resume_dead_letters(&mut self) {
        if self.is_disk_short || self.awaiting_disk.is_empty() {
            return;
        }
        for place in std::mem::take(&mut self.awaiting_disk) {
            if let Some(Phase::Dying(cause)) = self.entries.get(place).map(|entry| entry.phase) {
                self.send_away(place, cause);
            }
        }
    }

    pub(super) fn send_away(&mut self, place: Place, cause: Cause) {
        if self.is_disk_short {
            self.entries.set_phase(place, Phase::Dying(cause));
            if self.entries[place].is_stored {
                self.drop_content(place);
            }
            return self.awaiting_disk.push(place);
        }
        let Some(message) = self.entries[place].outgoing() else {
            self.entries.set_phase(place, Phase::Dying(cause));
            return self.paging.recall(place);
        };
        self.post_dead_letter(place, message, cause, None);
    }

    fn post_dead_letter(&mut self, place: Place, message: Arc<Message>, cause: Cause, queue: Option<Name>) {
        let state = self.entries[place].state.as_deref().cloned().unwrap_or_default();
        self.effects.dead_letters.push(DeadLetter { place: Some(place), message, cause, state, queue });
        self.entries.set_phase(place, Phase::Leaving);
    }
}
