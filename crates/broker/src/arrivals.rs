//! Messages on their way through the journal into queues.

use std::sync::Arc;

use belfry_journal::{Batch, Change, DeliveryState, ExpiryKey, JournalError, Place, Status};
use belfry_message::{Message, Now};
use smallvec::SmallVec;

use crate::destinations::record_queue;
use crate::{Broker, MessageKey, QueueRef};

/// A message that has been routed to a queue.
pub(crate) struct Placement {
    pub(crate) queue: QueueRef,
    pub(crate) message: Arc<Message>,
    /// To be written even if it is not persistent.
    pub(crate) must_store: bool,
    /// The queue has set room aside for it.
    pub(crate) promised: bool,
    /// What it brings along from another queue.
    pub(crate) state: Option<Box<DeliveryState>>,
    /// Decided when it is given its place.
    pub(crate) indexed_expiry: Option<ExpiryKey>,
}

pub(crate) type Placements = SmallVec<[Placement; 1]>;

impl Placement {
    pub(crate) fn new(queue: QueueRef, message: Arc<Message>) -> Self {
        Self {
            queue,
            must_store: message.envelope.persistent,
            message,
            promised: false,
            state: None,
            indexed_expiry: None,
        }
    }
}

/// Placements that have been given their places, and wait for the write.
#[derive(Default)]
pub(crate) struct Arrivals(Vec<(Placement, Place, bool)>);

impl Arrivals {
    pub(crate) fn add(
        &mut self,
        broker: &Broker,
        mut placement: Placement,
        batch: &mut Batch,
        now: Now,
    ) -> Result<(), JournalError> {
        let ((place, indexed_expiry), is_stored) = loop {
            let mut state = placement.queue.lock();
            if !state.deleted {
                break (state.reserve(&placement.message), state.stores(placement.must_store));
            }
            drop(state);
            let Some(queue) = broker.successor(&placement.queue, now) else { return Ok(()) };
            placement = Placement { queue, promised: false, ..placement };
        };
        placement.indexed_expiry = indexed_expiry;
        record_queue(&placement.queue, batch)?;
        if is_stored {
            batch.put_message(placement.queue.id(), place, &placement.message)?;
            if let Some(key) = placement.indexed_expiry {
                batch.apply(Change::IndexExpiry(placement.queue.id(), key))?;
            }
            if let Some(state) = placement.state.as_deref().cloned() {
                batch.apply(Change::SetState {
                    queue: placement.queue.id(),
                    place,
                    from: Status::Ready,
                    to: Box::new(state),
                })?;
            }
            batch.require_sync();
        }
        self.0.push((placement, place, is_stored));
        Ok(())
    }

    pub(crate) fn last_key(&self) -> Option<MessageKey> {
        self.0.last().map(|(placement, place, _)| MessageKey::new(*place, placement.message.id))
    }

    /// Takes each queue's lock once.
    pub(crate) fn arrive(mut self, broker: &Broker, now: Now) {
        self.0.sort_by_key(|(placement, ..)| placement.queue.id());
        let mut arrivals = self.0.into_iter().peekable();
        while let Some(queue) = arrivals.peek().map(|(placement, ..)| placement.queue.clone()) {
            broker.operate(&queue, now, |state| {
                while let Some((placement, place, is_stored)) =
                    arrivals.next_if(|(next, ..)| next.queue.id() == queue.id())
                {
                    state.arrive(place, placement, is_stored, now.wall);
                }
            });
        }
    }
}

impl Broker {
    /// Puts messages in their queues without the journal, and gives back those that must take it.
    pub(crate) fn arrive_directly(&self, mut placements: Vec<Placement>, now: Now) -> Placements {
        placements.sort_by_key(|placement| placement.queue.id());
        let (mut placements, mut left) = (placements.into_iter().peekable(), Placements::new());
        while let Some(queue) = placements.peek().map(|placement| placement.queue.clone()) {
            self.operate(&queue, now, |state| {
                let mut is_open = true;
                while let Some(placement) = placements.next_if(|next| next.queue.id() == queue.id()) {
                    // Once one is left, those behind it are too.
                    is_open &= state.takes_directly(&placement.message);
                    if !is_open {
                        left.push(placement);
                        continue;
                    }
                    let (place, indexed_expiry) = state.reserve(&placement.message);
                    state.arrive(place, Placement { indexed_expiry, ..placement }, false, now.wall);
                }
            });
        }
        left
    }

    /// Gives back the room that was set aside for a message that will not come.
    pub(crate) fn cancel_promise(&self, placement: &mut Placement, now: Now) {
        if std::mem::take(&mut placement.promised) {
            self.operate(&placement.queue, now, |state| state.end_promise(&placement.message));
        }
    }
}
