//! Asking queues with a limit for room, before a send is submitted.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use belfry_message::{Address, Now};

use crate::arrivals::Placement;
use crate::queue::Room;
use crate::settings::Overflow;
use crate::{Broker, Inbox, QueueRef, Refusal, RefusalKind, Shortage, Unit, is_scheduler};

/// What a sender can do about a full queue whose policy is to block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    Wait,
    /// It owes acks, which would be stuck behind the send.
    Refuse,
    /// It is slowed by credit, and had credit for this.
    Overshoot,
}

pub enum Admission {
    Admitted,
    /// Ask again after [`crate::Notice::Room`].
    Wait,
    Refused(Refusal),
}

fn limits_senders(queue: &QueueRef) -> bool {
    queue.limits_senders.load(Ordering::Relaxed)
}

impl Broker {
    pub fn admit(
        &self,
        unit: &mut Unit,
        inbox: &Arc<Inbox>,
        patience: impl Fn() -> Patience,
        now: Now,
    ) -> Admission {
        match self.config.resources.shortage().filter(|_| unit.stores_more()) {
            Some(shortage @ Shortage::DiskReserve) => {
                return Admission::Refused(Refusal::new(RefusalKind::Full, shortage.reason()));
            }
            // A client that owes acks may be draining a queue, and one with credit gets no more.
            Some(Shortage::Disk) if patience() != Patience::Wait => {}
            // Memory comes back as the disk is written, which needs nothing from any client.
            Some(shortage) => {
                self.config.resources.wait(shortage, inbox);
                return Admission::Wait;
            }
            None => {}
        }
        if !unit.placements_mut().flatten().any(|placement| limits_senders(&placement.queue)) {
            return Admission::Admitted;
        }
        let patience = patience();
        let (mut admission, mut entered) = (Admission::Admitted, Vec::new());
        let (is_transaction, is_atomic, mut partly_refused) =
            (unit.is_transaction(), unit.has_duplicate_id(), None);
        for placements in unit.placements_mut() {
            placements.retain(|placement| {
                if !limits_senders(&placement.queue) || !matches!(admission, Admission::Admitted) {
                    return true;
                }
                // A transaction that has begun to enter a blocking queue enters whole, or one
                // that is larger than the limit would wait for ever.
                let may_overshoot =
                    patience == Patience::Overshoot || entered.contains(&placement.queue.id());
                let lacking = self.ask_for_room(
                    placement,
                    may_overshoot,
                    (patience == Patience::Wait).then_some(inbox),
                );
                let full = || self.full(placement, lacking == Some(Overflow::Block));
                match lacking {
                    None if may_overshoot => {}
                    None => entered.push(placement.queue.id()),
                    Some(Overflow::Block) if patience == Patience::Wait => admission = Admission::Wait,
                    Some(Overflow::RefuseCopy { dead_letter }) if !is_transaction => {
                        // With a duplicate id, the queues that had room would make the retry a duplicate.
                        match is_atomic {
                            true => admission = Admission::Refused(full()),
                            false => partly_refused = Some(full()),
                        }
                        if dead_letter {
                            self.operate(&placement.queue, now, |state| {
                                state.turn_away(placement.message.clone())
                            });
                        }
                        return false;
                    }
                    Some(_) => admission = Admission::Refused(full()),
                }
                true
            });
        }
        if let Some(mut refusal) = partly_refused {
            refusal.is_overflow = true;
            unit.refuse_in_part(refusal);
        }
        if !matches!(admission, Admission::Admitted) {
            unit.placements_mut().flatten().for_each(|placement| self.cancel_promise(placement, now));
        }
        admission
    }

    /// Gives the queue's policy if it has no room.
    fn ask_for_room(
        &self,
        placement: &mut Placement,
        may_overshoot: bool,
        waiter: Option<&Arc<Inbox>>,
    ) -> Option<Overflow> {
        let (mut state, bytes) = (placement.queue.lock(), placement.message.content.body.len() as u64);
        match state.room_for(bytes) {
            Room::Lacking(overflow) if overflow != Overflow::Block || !may_overshoot => {
                if let Some(inbox) = waiter.filter(|_| overflow == Overflow::Block) {
                    state.wait_for_room(inbox, bytes);
                }
                return Some(overflow);
            }
            _ => state.promise(&placement.message),
        }
        placement.promised = true;
        None
    }

    fn full(&self, placement: &Placement, would_block: bool) -> Refusal {
        let why = if would_block {
            ", and a connection that owes acknowledgements cannot wait for room"
        } else {
            ""
        };
        Refusal::new(
            RefusalKind::Full,
            format_args!("{} is full{why}", self.describe("queue", placement.queue.name())),
        )
    }

    /// The messages and body bytes that a queue takes before it blocks or refuses. No limit is `u64::MAX`.
    pub fn room(&self, queue: &str) -> (u64, u64) {
        self.queue_named(queue)
            .filter(limits_senders)
            .map_or((u64::MAX, u64::MAX), |queue| queue.lock().room())
    }

    /// Whether the broker has room, and no queue behind the address is blocking. If not, [`crate::Notice::Room`] follows.
    pub fn has_room(&self, address: &Address, inbox: &Arc<Inbox>, now: Now) -> bool {
        if is_scheduler(address) {
            return true;
        } else if let Some(shortage) = self.config.resources.shortage() {
            self.config.resources.wait(shortage, inbox);
            return false;
        }
        self.reachable(address, now).filter(limits_senders).all(|queue| {
            let mut state = queue.lock();
            let is_blocking = matches!(state.room_for(1), Room::Lacking(Overflow::Block));
            if is_blocking {
                state.wait_for_room(inbox, 1);
            }
            !is_blocking
        })
    }
}
