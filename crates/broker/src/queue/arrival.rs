//! Messages coming into memory, and leaving it.

use std::sync::Arc;
use std::time::Duration;

use belfry_journal::{
    Change, DeliveryState, ExpiryKey, Extent, HistoryEvent, LogEntry, Place, Status, StoredMessage,
};
use belfry_message::{Fingerprint, Message, Name, Timestamp};

use super::entries::{Entry, Phase};
use super::paging::Departure;
use super::{Cause, QueueState};
use crate::arrivals::Placement;
use crate::filter::Subject;

/// A sequential queue is one group.
pub(super) const WHOLE_QUEUE: Fingerprint = Fingerprint(0);

impl QueueState {
    /// Gives a message the next place, and an entry for the expiry index if it needs one. Places must
    /// then arrive in this order.
    pub(crate) fn reserve(&mut self, message: &Message) -> (Place, Option<ExpiryKey>) {
        let place = self.settings.priorities.lane(message.envelope.priority).at(self.next_position);
        self.next_position += 1;
        (place, self.expiry_entry_for(place, message))
    }

    pub(crate) fn stores(&self, persistent: bool) -> bool {
        self.durable && (persistent || self.settings.stores_all)
    }

    /// Whether a message that needs no write may skip the journal. It may not pass messages that
    /// are being written, and where it would only be spilled, the journal paces its sender.
    pub(crate) fn takes_directly(&self, message: &Message) -> bool {
        !self.deleted
            && !self.stores(message.envelope.persistent)
            && self.arrived == self.next_position
            && self.main().first_unread().is_none()
    }

    pub(crate) fn arrive(&mut self, place: Place, placement: Placement, is_stored: bool, now: Timestamp) {
        if placement.promised {
            self.end_promise(&placement.message);
        }
        assert_eq!(place.position(), self.arrived, "messages arrive in the order of their places");
        self.arrived += 1;
        if self.deleted {
            return;
        }
        self.lanes.entry(place.lane()).or_default();
        let envelope = &placement.message.envelope;
        let is_immediate = envelope.expires_at == Some(envelope.enqueued_at)
            || self.settings.time_to_live == Some(Duration::ZERO);
        let mut entry = self.entry_for(placement.message, now);
        (entry.is_stored, entry.has_stored_state) = (is_stored, is_stored && placement.state.is_some());
        entry.state = placement.state;
        if entry.expires_at == Some(now) && is_immediate {
            self.expiries.note_immediate(place);
        }
        if let Some(key) = placement.indexed_expiry {
            self.expiries.note_indexed(key);
            self.effects.changes.extend((!is_stored).then_some(Change::IndexExpiry(self.id, key)));
        }
        self.has_had_dead_letter |= entry.is_dead_letter();
        self.messages += 1;
        self.body_bytes += entry.extent.body_bytes;
        self.counters.enqueued += 1;
        if self.settings.idles_only_when_empty {
            self.touch();
        }
        self.entries.insert(place, entry);
        self.offer(place);
    }

    /// Brings a ready message from disk into memory.
    pub(super) fn load(&mut self, stored: StoredMessage) {
        let enqueued_at = stored.message.envelope.enqueued_at;
        let mut entry = self.entry_for(stored.message, enqueued_at);
        entry.has_stored_state = stored.state.is_some();
        entry.state = stored.state.map(Box::new);
        if self.may_have_gone_out(stored.place) {
            let state = entry.state.get_or_insert_default();
            state.deliveries = state.deliveries.max(1);
        }
        self.entries.insert(stored.place, entry);
    }

    fn entry_for(&self, message: Arc<Message>, entered_at: Timestamp) -> Entry {
        let envelope = &message.envelope;
        // A time to live of zero means "to a waiting consumer", however long the write took.
        let own_expiry =
            envelope.expires_at.map(|last| if last == envelope.enqueued_at { entered_at } else { last });
        let queue_expiry = self.settings.time_to_live.map(|limit| entered_at.saturating_add(limit));
        Entry {
            extent: Extent::of(&message),
            enqueued_at: envelope.enqueued_at,
            expires_at: own_expiry
                .into_iter()
                .chain(queue_expiry)
                .min()
                .filter(|_| self.settings.honours_expiry),
            group: if self.settings.sequential { Some(WHOLE_QUEUE) } else { envelope.group },
            message: Some(message),
            phase: Phase::Ready,
            state: None,
            is_stored: true,
            has_stored_state: false,
            timed_out: false,
            is_acknowledged: false,
        }
    }

    /// Shows a ready entry to the windows, unless it has expired. If none keeps it, it is left to the disk.
    pub(super) fn offer(&mut self, place: Place) {
        let entry = &self.entries[place];
        if entry.is_expired(self.now) && !self.is_expiry_suspended() {
            return self.remove_for(place, Cause::Expired);
        }
        let subject = entry.message.as_deref().map(|message| Subject::new(message, entry.attempt()));
        for window in self.windows.values_mut().filter(|window| !window.browses) {
            window.consider(place, subject.as_ref());
        }
        self.evict_if_unwanted(place);
    }

    pub(super) fn evict_if_unwanted(&mut self, place: Place) {
        if self.main().ready.contains(place) {
            return;
        }
        self.note_unread_expiry(place);
        if self.windows.values().any(|window| window.ready.contains(place)) {
            return;
        }
        self.drop_content(place);
        self.note_left_to_disk(place.lane(), self.entries[place].enqueued_at);
        if self.entries[place].timed_out {
            self.entries.set_phase(place, Phase::Dormant);
        } else {
            self.forget(place);
        }
        // The page on its way may lack this message, or show it as it no longer is.
        if let Some(window) = self.paging.window_reading(place).and_then(|id| self.windows.get_mut(&id)) {
            window.miss(place);
        }
    }

    pub(super) fn withdraw_from_windows(&mut self, place: Place) {
        for window in self.windows.values_mut() {
            window.ready.remove(place);
        }
    }

    /// Takes an entry out of memory. Its message stays on disk.
    pub(super) fn forget(&mut self, place: Place) {
        self.paging.note_departure(place, Departure::ToDisk);
        self.entries.remove(place);
    }

    /// Lets go of a message's content, which is then read back if it is needed.
    pub(super) fn drop_content(&mut self, place: Place) {
        let Some((message, was_stored)) = self.entries.update(place, |entry| {
            Some((entry.message.take()?, std::mem::replace(&mut entry.is_stored, true)))
        }) else {
            return;
        };
        if was_stored {
            return;
        }
        self.effects.changes.push(Change::PutMessage { queue: self.id, place, message });
        let entry = &self.entries[place];
        let is_out = matches!(entry.phase, Phase::Out { .. });
        if is_out || entry.state.is_some() {
            // It went out without a mark, so its own record must say so after a crash.
            let mut state = entry.state.as_deref().cloned().unwrap_or_default();
            state.deliveries += u32::from(is_out);
            self.store_state(place, Status::Ready, state);
        }
    }

    pub(super) fn store_state(&mut self, place: Place, from: Status, to: DeliveryState) {
        self.entries.update(place, |entry| entry.has_stored_state = true);
        self.effects.changes.push(Change::SetState { queue: self.id, place, from, to: Box::new(to) });
    }

    /// The change that deletes a message from disk, if it is there.
    pub(crate) fn deletion(&self, place: Place) -> Option<Change> {
        self.entries.get(place).and_then(|entry| self.deletion_of(place, entry))
    }

    fn deletion_of(&self, place: Place, entry: &Entry) -> Option<Change> {
        let (extent, has_state) = (entry.extent, entry.has_stored_state);
        entry.is_stored.then_some(Change::DeleteMessage { queue: self.id, place, extent, has_state })
    }

    /// The changes that take an acknowledged message off the disk, and into the log if there is one.
    pub(crate) fn acknowledgement(
        &self,
        place: Place,
        by: Option<Name>,
        now: Timestamp,
    ) -> impl Iterator<Item = Change> + use<> {
        self.log_entry(place, by, now).into_iter().chain(self.deletion(place))
    }

    pub(super) fn log_entry(&self, place: Place, by: Option<Name>, now: Timestamp) -> Option<Change> {
        let until = now.saturating_add(self.settings.message_log.filter(|_| self.durable)?);
        let entry = self.entries.get(place)?;
        let mut state = entry.state.as_deref().cloned().unwrap_or_default();
        state.note(now, HistoryEvent::Acknowledged, by, None);
        let (message, extent) = (entry.message.clone(), entry.extent);
        Some(Change::Log(Box::new(LogEntry { queue: self.id, place, message, extent, state, until })))
    }

    /// Removes a message for good.
    pub(super) fn discard(&mut self, place: Place) {
        let entry = self.depart(place);
        self.effects.changes.extend(self.deletion_of(place, &entry));
    }

    /// Removes a message whose deletion from disk is seen to.
    pub(super) fn depart(&mut self, place: Place) -> Entry {
        let entry = self.entries.remove(place);
        self.paging.note_departure(place, Departure::ForGood);
        self.unindex_expiry(place, &entry);
        self.forget_failures(place, &entry);
        self.messages -= 1;
        self.body_bytes -= entry.extent.body_bytes;
        self.paging.passed_since_floor += u32::from(entry.is_stored);
        entry
    }
}
