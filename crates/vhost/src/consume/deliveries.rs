//! What a session does with its consumers and their deliveries. A queue that is gone ignores it.

use std::time::Duration;

use belfry_journal::QueueId;
use belfry_message::Now;

use super::Dispatcher;
use crate::inbox::{ConsumerId, DeliveryHandle};
use crate::policy::policy_name;
use crate::queue::{QueueState, Settlement};

impl Dispatcher<'_> {
    pub fn new_consumer(&self) -> ConsumerId {
        ConsumerId(self.next_number())
    }

    pub(crate) fn with_queue<T>(
        &self,
        id: QueueId,
        now: Now,
        command: impl FnOnce(&mut QueueState) -> T,
    ) -> Option<T> {
        self.queue_by_id(id).map(|queue| self.operate(&queue, now, command))
    }

    /// Settles deliveries and detaches a consumer in one step, so that nothing overtakes a message
    /// on its way back.
    pub fn settle(
        &self,
        queue: QueueId,
        settlements: impl IntoIterator<Item = (DeliveryHandle, Settlement)>,
        leaving: Option<ConsumerId>,
        now: Now,
    ) {
        self.with_queue(queue, now, |state| {
            settlements
                .into_iter()
                .for_each(|(handle, settlement)| state.settle(handle, settlement, now.wall));
            leaving.into_iter().for_each(|consumer| state.detach(consumer));
        });
    }

    /// A lease with which to acknowledge a message that has timed out, unless another ack came first.
    pub fn reacquire(
        &self,
        handle: DeliveryHandle,
        consumer: ConsumerId,
        now: Now,
    ) -> Option<DeliveryHandle> {
        self.with_queue(handle.queue, now, |state| state.reacquire(handle, consumer))?
    }

    /// Whether the message that a lease was for is out with any consumer now.
    pub fn is_with_consumer(&self, handle: DeliveryHandle) -> bool {
        self.queue_by_id(handle.queue).is_some_and(|queue| queue.lock().is_out(handle.position))
    }

    /// Tells a queue that a consumer which it found full has room.
    pub fn feed(&self, queue: QueueId, consumer: ConsumerId, now: Now) {
        self.with_queue(queue, now, |state| state.feed(consumer));
    }

    /// Says whether the queue will answer with [`crate::InboxEvent::Drained`].
    pub fn drain(&self, queue: QueueId, consumer: ConsumerId, now: Now) -> bool {
        self.with_queue(queue, now, |state| state.drain(consumer)).unwrap_or(false)
    }

    /// How long a transaction may hold a delivery from this queue.
    pub fn transaction_timeout_of(&self, queue: QueueId) -> Option<Duration> {
        self.transaction_timeout(policy_name(&self.queue_by_id(queue)?.record))
    }
}
