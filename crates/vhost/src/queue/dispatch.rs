//! Handing ready messages to consumers.

use belfry_dialect::View;
use belfry_journal::Position;
use belfry_message::{Message, Timestamp};

use super::entries::Phase;
use super::selecting::SelectorInput;
use super::window::{Stall, WindowId};
use super::{Cause, QueueState};
use crate::inbox::{ConsumerId, DeliveryHandle, PendingDelivery};

/// What stands between a message and a consumer that would take it.
enum Check {
    Clear,
    /// It has been taken out of the way: expired, or parked behind its group.
    Gone,
    Wait(Stall),
}

impl QueueState {
    pub(super) fn dispatch(&mut self, now: Timestamp, allowance: usize) {
        self.windows.values_mut().for_each(|window| window.stall = None);
        if self.entries.reserved_cost() > 0 {
            self.serve_reserved(now, allowance);
        }
        while let Some((id, position, first_in_line)) = self.next_turn() {
            let stall = if self.windows[&id].browses {
                self.show(id, position, first_in_line, now)
            } else {
                self.hand_out(id, position, first_in_line, now, allowance)
            };
            let serial = self.serial;
            let window = self.window_mut(id);
            (window.stall, window.last_served) = (stall, serial);
        }
    }

    /// Among the windows that have both a message and a consumer, the one whose turn it is.
    fn next_turn(&self) -> Option<(WindowId, Position, ConsumerId)> {
        let turns =
            self.windows.iter().filter(|(_, window)| window.stall.is_none()).filter_map(|(id, window)| {
                let (rank, consumer) = *window.with_credit.front()?;
                Some(((rank, window.last_served), (*id, window.head()?, consumer)))
            });
        turns.min_by_key(|(order, _)| *order).map(|(_, turn)| turn)
    }

    fn hand_out(
        &mut self,
        id: WindowId,
        position: Position,
        first_in_line: ConsumerId,
        now: Timestamp,
        allowance: usize,
    ) -> Option<Stall> {
        match self.check(position, now) {
            Check::Clear => {}
            Check::Gone => return None,
            Check::Wait(stall) => {
                self.recall_ahead(id, position);
                return Some(stall);
            }
        }
        let group_owner = self.owner_of(position, id);
        let other = self.consumer_for_last_attempt(position, group_owner.unwrap_or(first_in_line));
        if let Some(other) = other
            && let Some(group) = self.entries[position].group.filter(|_| !self.settings.sequential)
        {
            // The rest of the group follows the message, or it would overtake it.
            self.close_group(group);
            self.assign_group(group, other);
        }
        let Some(owner) = other.or(group_owner) else {
            self.deliver(first_in_line, position, allowance);
            return None;
        };
        let consumer = &self.consumers.by_id[&owner];
        if consumer.blocked.is_none() && consumer.reserved.is_empty() {
            self.deliver(owner, position, allowance);
        } else if self.entries.reserved_cost() < allowance / 2 && !self.settings.sequential {
            self.withdraw_from_windows(position);
            self.entries.set_phase(position, Phase::Reserved(owner));
            self.consumers.get_mut(owner).reserved.insert(position);
        } else {
            return Some(Stall::Order);
        }
        None
    }

    /// The consumer that has the message's group, unless its selector would refuse the message.
    fn owner_of(&self, position: Position, window: WindowId) -> Option<ConsumerId> {
        if self.consumers.group_owners.is_empty() {
            return None;
        }
        let entry = &self.entries[position];
        let owner = *self.consumers.group_owners.get(&entry.group?)?;
        let own_window = self.consumers.by_id[&owner].window;
        let subject = SelectorInput::new(entry.message.as_ref()?, entry.attempt());
        let selector = self.windows[&own_window].selector.as_ref().filter(|_| own_window != window);
        selector.is_none_or(|selector| subject.matches(selector)).then_some(owner)
    }

    fn serve_reserved(&mut self, now: Timestamp, allowance: usize) {
        let consumers = self.consumers.by_id.iter();
        let owed: Vec<_> =
            consumers.filter(|(_, consumer)| !consumer.reserved.is_empty()).map(|(id, _)| *id).collect();
        for id in owed {
            while let consumer = &self.consumers.by_id[&id]
                && consumer.blocked.is_none()
                && let Some(&position) = consumer.reserved.first()
            {
                match self.check(position, now) {
                    Check::Clear => self.deliver(id, position, allowance),
                    Check::Gone => {}
                    Check::Wait(_) => break,
                }
            }
        }
    }

    fn check(&mut self, position: Position, now: Timestamp) -> Check {
        if self.paused {
            return Check::Wait(Stall::Order);
        }
        if self.returning.first().is_some_and(|returning| *returning < position) {
            return Check::Wait(Stall::Disk);
        }
        let entry = &self.entries[position];
        if entry.is_expired(now) {
            self.withdraw(position);
            self.remove_for(position, Cause::Expired);
            return Check::Gone;
        }
        let sequential = self.settings.sequential;
        if sequential && (self.entries.out_count() > 0 || !self.returning.is_empty()) {
            return Check::Wait(Stall::Order);
        }
        let (has_content, needs_record) = (entry.message.is_some(), entry.is_stored && self.durable);
        if let Some((group, group_block)) = self.parking.group_block_before(entry.group, position) {
            if group_block.opening {
                return Check::Wait(Stall::Disk);
            } else if sequential {
                return Check::Wait(Stall::Order);
            }
            self.withdraw(position);
            self.park_behind(position, group);
            return Check::Gone;
        }
        if !has_content {
            self.paging.recall(position);
        }
        if (needs_record && !self.is_recorded_as_delivered(position)) || !has_content {
            return Check::Wait(Stall::Disk);
        }
        Check::Clear
    }

    /// Takes a waiting entry from wherever it is on offer.
    pub(super) fn withdraw(&mut self, position: Position) {
        match self.entries[position].phase {
            Phase::Ready => self.withdraw_from_windows(position),
            Phase::Reserved(owner) => {
                self.consumers.get_mut(owner).reserved.remove(&position);
            }
            Phase::Returning { .. } => drop(self.returning.remove(&position)),
            Phase::Dormant | Phase::Out { .. } | Phase::Dying(_) | Phase::Leaving => {}
        }
    }

    /// Either the message goes out, or the consumer turns out to be full.
    fn deliver(&mut self, id: ConsumerId, position: Position, allowance: usize) {
        let handle = DeliveryHandle { queue: self.id, position, serial: self.serial + 1 };
        if !self.offer_to(id, position, Some(handle)) {
            return;
        }
        self.withdraw(position);
        let (is_stored, group, attempt) = self.entries.update(position, |entry| {
            entry.phase = Phase::Out { consumer: id, serial: handle.serial };
            entry.is_acknowledged = false;
            (entry.is_stored, entry.group, entry.attempt())
        });
        self.counters.delivered += 1;
        self.counters.redelivered += u64::from(attempt.redelivered);
        if is_stored {
            self.note_sent(position);
        }
        if let Some(group) = group.filter(|_| !self.settings.sequential) {
            match self.entries[position].message.as_deref().is_some_and(closes_its_group) {
                true => self.close_group(group),
                false => self.assign_group(group, id),
            }
        }
        if self.entries.out_cost() > allowance {
            self.drop_content(position);
        }
    }

    fn show(
        &mut self,
        id: WindowId,
        position: Position,
        browser: ConsumerId,
        now: Timestamp,
    ) -> Option<Stall> {
        let entry = &self.entries[position];
        let is_expired = entry.is_expired(now);
        if !is_expired && entry.message.is_none() {
            self.recall_ahead(id, position);
            return Some(Stall::Disk);
        }
        if is_expired || self.offer_to(browser, position, None) {
            self.window_mut(id).ready.remove(position);
            self.evict_if_unwanted(position);
        }
        None
    }

    /// Puts the message in the consumer's inbox and sends the consumer to the back of the line, or
    /// takes the consumer out of the line until it is fed.
    fn offer_to(&mut self, id: ConsumerId, position: Position, handle: Option<DeliveryHandle>) -> bool {
        let consumer = self.consumers.get_mut(id);
        let offered = consumer.inbox.offer(id, self.id, || {
            let entry = &self.entries[position];
            PendingDelivery {
                handle,
                message: entry.outgoing().expect("the content was checked to be at hand"),
                attempt: entry.attempt(),
                has_timed_out: entry.timed_out,
                ack_timeout: self.settings.ack_timeout,
            }
        });
        consumer.blocked = offered.err();
        let (window, rank) = (consumer.window, consumer.rank());
        let window = self.window_mut(window);
        window.step_out(id);
        if offered.is_ok() {
            window.line_up(rank, id);
            self.serial += 1;
        }
        offered.is_ok()
    }
}

/// A negative `JMSXGroupSeq` marks the last message of a group.
fn closes_its_group(message: &Message) -> bool {
    View::of_head(&message.content).group_sequence.is_some_and(i32::is_negative)
}
