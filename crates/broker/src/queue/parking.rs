//! Messages that wait for a time, an operator or their group. They are only on disk, where an
//! index leads to them; memory keeps the next due time, and a gate for each waiting group.

use std::collections::VecDeque;

use belfry_journal::{Gate, Page, Place, RetryKey, Status, StoredMessage, Tally};
use belfry_message::{Fingerprint, Timestamp};
use rustc_hash::FxHashMap;

use super::entries::Phase;
use super::{QueueState, Synced};

#[derive(Default)]
pub(super) struct Parking {
    pub(super) retrying: u64,
    pub(super) held: u64,
    /// No retry comes before this one. While retries are read, it covers only those parked since.
    next_retry: Option<RetryKey>,
    is_reading_retries: bool,
    gates: FxHashMap<Fingerprint, Gate>,
    /// Groups whose gates are opening.
    to_open: VecDeque<Fingerprint>,
    /// The group that is being read, and its first position parked since.
    opening: Option<(Fingerprint, Option<u64>)>,
}

impl Parking {
    pub(super) fn recovered(tally: &Tally, gates: &[(Fingerprint, Gate)]) -> Self {
        Self {
            retrying: tally.retrying,
            held: tally.held,
            next_retry: (tally.retrying > 0)
                .then_some(RetryKey { due: Timestamp::EPOCH, place: Place::FIRST }),
            gates: gates.iter().copied().collect(),
            to_open: gates.iter().filter(|(_, gate)| gate.opening).map(|(group, _)| *group).collect(),
            ..Self::default()
        }
    }

    pub(super) fn next_retry_due(&self) -> Option<Timestamp> {
        self.next_retry.map(|retry| retry.due)
    }

    /// Whether parked messages are about to become ready.
    pub(super) fn has_work(&self, now: Timestamp) -> bool {
        self.is_reading_retries
            || self.next_retry_due().is_some_and(|due| due <= now)
            || self.opening.is_some()
            || !self.to_open.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.retrying + self.held == 0 && self.gates.is_empty()
    }

    pub(super) fn gate_before(
        &self,
        group: Option<Fingerprint>,
        place: Place,
    ) -> Option<(Fingerprint, Gate)> {
        let group = group?;
        self.gates.get(&group).filter(|gate| gate.position < place.position()).map(|gate| (group, *gate))
    }

    pub(super) fn begin_retry_read(&mut self, now: Timestamp) -> Option<RetryKey> {
        let from = self.next_retry.take_if(|retry| retry.due <= now)?;
        self.is_reading_retries = true;
        Some(from)
    }

    pub(super) fn begin_group_read(&mut self) -> Option<(Fingerprint, u64)> {
        let group = self.to_open.pop_front()?;
        self.opening = Some((group, None));
        Some((group, self.gates[&group].position))
    }

    fn note_retry(&mut self, retry: RetryKey) {
        self.next_retry = Some(self.next_retry.map_or(retry, |next| next.min(retry)));
    }

    fn close_gate(&mut self, group: Fingerprint, position: u64) {
        self.gates
            .entry(group)
            .and_modify(|gate| (gate.position, gate.alone) = (gate.position.min(position), false))
            .or_insert(Gate { position, alone: true, opening: false });
        if let Some((_, first)) = self.opening.as_mut().filter(|(opening, _)| *opening == group) {
            *first = Some(first.map_or(position, |first| first.min(position)));
        }
    }

    fn open_gate(&mut self, group: Fingerprint) {
        match self.gates.get_mut(&group) {
            Some(gate) if gate.opening => {}
            Some(gate) if !gate.alone => {
                gate.opening = true;
                self.to_open.push_back(group);
            }
            _ => drop(self.gates.remove(&group)),
        }
    }
}

impl QueueState {
    /// Leaves a failed message to the disk.
    pub(super) fn park(&mut self, place: Place, status: Status) {
        if let Some(&owner) = status.group().and_then(|group| self.consumers.group_owners.get(&group)) {
            // What was set aside for the owner must meet the gate, and stay behind this message.
            self.unreserve(owner);
        }
        if self.durable && self.entries[place].is_stored {
            self.effects.awaited.push(Synced::Parked);
        }
        self.leave_to_disk(place, status);
    }

    pub(super) fn park_behind(&mut self, place: Place, group: Fingerprint) {
        self.leave_to_disk(place, Status::Blocked { group });
    }

    fn leave_to_disk(&mut self, place: Place, status: Status) {
        let mut state = self.entries.update(place, |entry| {
            entry.phase = Phase::Leaving;
            entry.state.take().map(|state| *state).unwrap_or_default()
        });
        state.status = status;
        self.drop_content(place);
        self.store_state(place, Status::Ready, state);
        self.forget(place);
        self.paging.passed_since_floor += 1;
        match status {
            Status::Retrying { until, .. } => {
                self.parking.retrying += 1;
                self.parking.note_retry(RetryKey { due: until, place });
            }
            Status::Held { .. } => {
                self.parking.held += 1;
                self.counters.holds += 1;
            }
            Status::Blocked { .. } | Status::Ready => {}
        }
        if let Some(group) = status.group() {
            self.parking.close_gate(group, place.position());
        }
    }

    pub(super) fn retries_read(&mut self, page: Page<RetryKey>) {
        self.parking.is_reading_retries = false;
        if let Some(next) = page.next {
            self.parking.note_retry(next);
        }
        for stored in page.messages {
            self.wake(stored);
        }
    }

    /// Wakes a group's blocked messages, up to the first that waits for a reason of its own.
    pub(super) fn group_read(&mut self, page: Page<u64>) {
        let Some((group, parked_since)) = self.parking.opening.take() else { return };
        let mut next = page.next.map(|position| (position, true));
        for stored in page.messages {
            if !matches!(stored.status(), Status::Blocked { .. }) {
                next = Some((stored.place.position(), false));
                break;
            }
            self.wake(stored);
        }
        // The page may have missed what was parked meanwhile, so that is looked at again.
        match next.into_iter().chain(parked_since.map(|position| (position, true))).min() {
            Some((position, opening)) => {
                self.parking.gates.insert(group, Gate { position, alone: false, opening });
                self.parking.to_open.extend(opening.then_some(group));
            }
            None => drop(self.parking.gates.remove(&group)),
        }
    }

    fn wake(&mut self, stored: StoredMessage) {
        let place = stored.place;
        self.unpark(stored);
        self.offer(place);
    }

    /// Brings a parked message into memory as a ready one, which is on offer nowhere yet.
    pub(super) fn unpark(&mut self, mut stored: StoredMessage) {
        let (place, from) = (stored.place, stored.status());
        self.parking.retrying -= u64::from(matches!(from, Status::Retrying { .. }));
        self.parking.held -= u64::from(matches!(from, Status::Held { .. }));
        if let Some(group) = from.group() {
            self.parking.open_gate(group);
        }
        let state = stored.state.get_or_insert_default();
        state.status = Status::Ready;
        let state = state.clone();
        self.load(stored);
        self.store_state(place, from, state);
    }
}
