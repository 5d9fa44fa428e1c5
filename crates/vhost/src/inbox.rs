use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use belfry_dialect::Attempt;
use belfry_journal::{Position, QueueId};
use belfry_message::{Message, Name};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use crate::message_key::MessageKey;
use crate::refusal::Refusal;

/// Deliveries stop when this much waits for a connection to write it.
const MAX_WAITING_BYTES: usize = 512 * 1024;

/// All that the broker has to say to one session, in order, and how much more its consumers take.
///
/// Queues use it under their own lock, so nothing here calls out.
#[derive(Default)]
pub struct Inbox(Mutex<State>);

#[derive(Default)]
struct State {
    notices: VecDeque<InboxEvent>,
    waiting_bytes: usize,
    allowances: FxHashMap<ConsumerId, ConsumerCredit>,
    pools: FxHashMap<PoolId, Pool>,
    /// Queues that were told no, and wait to be asked again.
    waiting_for_credit: Vec<(ConsumerId, QueueId)>,
    load: PendingWrites,
    eviction: Option<Refusal>,
    waker: Option<Waker>,
    /// Who the client is, for operators.
    label: Option<Name>,
}

/// Unique within a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(pub u64);

/// A prefetch limit that several consumers of one session share. The protocol picks the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PoolId(pub u32);

/// What a protocol attaches to a request to recognise the answer. The broker never looks inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConfirmId(pub u64);

/// The right to settle one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeliveryHandle {
    pub queue: QueueId,
    pub(crate) position: Position,
    /// Tells this delivery from later ones of the same message.
    pub(crate) serial: u64,
}

impl DeliveryHandle {
    pub fn is_for_same_message(&self, other: &Self) -> bool {
        (self.queue, self.position) == (other.queue, other.position)
    }
}

pub enum InboxEvent {
    Delivery {
        consumer: ConsumerId,
        offer: PendingDelivery,
    },
    /// One of the consumer's queues has nothing more for it now.
    Drained {
        consumer: ConsumerId,
        queue: QueueId,
    },
    /// One of a browser's queues has shown all that it had.
    Browsed {
        consumer: ConsumerId,
        queue: QueueId,
    },
    QueueDeleted {
        consumer: ConsumerId,
        queue: QueueId,
    },
    /// A new queue matches the consumer's wildcard.
    QueueAppeared {
        consumer: ConsumerId,
        queue: QueueId,
    },
    /// An operator has closed the consumer.
    Dismissed(ConsumerId),
    /// A queue that was full may have room.
    Room,
    Outcome {
        confirm_id: Option<ConfirmId>,
        result: Result<Receipt, Refusal>,
    },
}

pub struct PendingDelivery {
    /// A browser gets none.
    pub handle: Option<DeliveryHandle>,
    pub message: Arc<Message>,
    pub attempt: Attempt,
    /// An earlier delivery of it timed out, and may still be acknowledged.
    pub has_timed_out: bool,
    pub ack_timeout: Option<Duration>,
}

/// What a confirmation has to tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// The job that the send made.
    pub job: Option<Name>,
    /// The send repeated an earlier one, and was not stored again.
    pub duplicate: bool,
    /// Where it was stored, if that is in one queue.
    pub key: Option<MessageKey>,
}

/// How much one consumer takes.
#[derive(Clone, Debug, Default)]
pub struct ConsumerCredit {
    pub open: bool,
    /// Deliveries made so far, and the count at which credit runs out.
    pub sent: u64,
    pub credit_until: Option<u64>,
    pub unsettled: u32,
    pub prefetch: Option<u32>,
    /// It let a delivery time out, and gets one at a time.
    pub stuck: bool,
    pub pool: Option<PoolId>,
    /// It waits while its pool is full, but takes no place in it.
    pub auto_accept: bool,
}

#[derive(Default)]
struct Pool {
    unsettled: u32,
    prefetch: Option<u32>,
}

/// Why a consumer takes nothing now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blocked {
    NotStarted,
    NoCredit,
    PrefetchFull,
    SlowSocket,
}

/// What a session has on its way to the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PendingWrites {
    pub commits: usize,
    pub bytes: usize,
}

/// What a session must know even while it cannot take notices.
pub struct InboxStatus {
    pub load: PendingWrites,
    pub notices: usize,
    pub eviction: Option<Refusal>,
}

impl State {
    fn blocked(&self, consumer: ConsumerId) -> Option<Blocked> {
        let Some(allowance) = self.allowances.get(&consumer).filter(|allowance| allowance.open) else {
            return Some(Blocked::NotStarted);
        };
        let is_full = |unsettled, prefetch: Option<u32>| prefetch.is_some_and(|limit| unsettled >= limit);
        let pool = allowance.pool.and_then(|pool| self.pools.get(&pool));
        if allowance.credit_until.is_some_and(|until| allowance.sent >= until) {
            Some(Blocked::NoCredit)
        } else if is_full(allowance.unsettled, if allowance.stuck { Some(1) } else { allowance.prefetch })
            || pool.is_some_and(|pool| is_full(pool.unsettled, pool.prefetch))
        {
            Some(Blocked::PrefetchFull)
        } else {
            (self.waiting_bytes >= MAX_WAITING_BYTES).then_some(Blocked::SlowSocket)
        }
    }

    fn count_unsettled(&mut self, consumer: ConsumerId, change: i32) -> Option<&mut ConsumerCredit> {
        let allowance = self.allowances.get_mut(&consumer)?;
        allowance.unsettled = allowance.unsettled.saturating_add_signed(change);
        if let Some(pool) = allowance.pool.filter(|_| !allowance.auto_accept) {
            let pool = self.pools.entry(pool).or_default();
            pool.unsettled = pool.unsettled.saturating_add_signed(change);
        }
        Some(allowance)
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

/// The broker's side.
impl Inbox {
    /// Delivers, or notes that the queue is to be told when the consumer has room.
    pub(crate) fn offer(
        &self,
        consumer: ConsumerId,
        queue: QueueId,
        offer: impl FnOnce() -> PendingDelivery,
    ) -> Result<(), Blocked> {
        let state = &mut *self.0.lock();
        if let Some(blocked) = state.blocked(consumer) {
            state.waiting_for_credit.push((consumer, queue));
            return Err(blocked);
        }
        if let Some(allowance) = state.count_unsettled(consumer, 1) {
            allowance.sent += 1;
        }
        let offer = offer();
        state.waiting_bytes += offer.message.memory_size();
        state.notices.push_back(InboxEvent::Delivery { consumer, offer });
        state.wake();
        Ok(())
    }

    pub(crate) fn notify(&self, notice: InboxEvent) {
        self.finish(PendingWrites::default(), [notice]);
    }

    pub(crate) fn begin(&self, load: PendingWrites) {
        let state = &mut *self.0.lock();
        state.load.commits += load.commits;
        state.load.bytes += load.bytes;
    }

    pub(crate) fn finish(&self, load: PendingWrites, notices: impl IntoIterator<Item = InboxEvent>) {
        let state = &mut *self.0.lock();
        state.load.commits -= load.commits;
        state.load.bytes -= load.bytes;
        state.notices.extend(notices);
        state.wake();
    }

    pub(crate) fn label(&self) -> Option<Name> {
        self.0.lock().label.clone()
    }

    pub(crate) fn allowance(&self, consumer: ConsumerId) -> ConsumerCredit {
        self.0.lock().allowances.get(&consumer).cloned().unwrap_or_default()
    }

    pub(crate) fn blocked(&self, consumer: ConsumerId) -> Option<Blocked> {
        self.0.lock().blocked(consumer)
    }

    pub(crate) fn evict(&self, reason: Refusal) {
        let state = &mut *self.0.lock();
        state.eviction.get_or_insert(reason);
        state.wake();
    }
}

/// The session's side.
impl Inbox {
    /// `waker` is woken once, at the next change.
    pub fn condition(&self, waker: Option<&Waker>) -> InboxStatus {
        let state = &mut *self.0.lock();
        if let Some(waker) = waker {
            state.waker = Some(waker.clone());
        }
        InboxStatus { load: state.load, notices: state.notices.len(), eviction: state.eviction.clone() }
    }

    pub fn set_label(&self, label: Name) {
        self.0.lock().label = Some(label);
    }

    pub fn take(&self, notices: &mut VecDeque<InboxEvent>) {
        let state = &mut *self.0.lock();
        match notices.is_empty() {
            true => std::mem::swap(notices, &mut state.notices),
            false => notices.append(&mut state.notices),
        }
        state.waiting_bytes = 0;
    }

    pub fn add_consumer(&self, consumer: ConsumerId, allowance: ConsumerCredit) {
        self.0.lock().allowances.insert(consumer, allowance);
    }

    pub fn remove_consumer(&self, consumer: ConsumerId) {
        let state = &mut *self.0.lock();
        let unsettled = state.allowances.get(&consumer).map_or(0, |allowance| allowance.unsettled);
        state.count_unsettled(consumer, 0_i32.saturating_sub_unsigned(unsettled));
        state.allowances.remove(&consumer);
        state.waiting_for_credit.retain(|(waiting_for_credit, _)| *waiting_for_credit != consumer);
    }

    /// Changes a consumer's count of unsettled deliveries, and anything else about its allowance.
    pub fn adjust(&self, consumer: ConsumerId, unsettled: i32, change: impl FnOnce(&mut ConsumerCredit)) {
        if let Some(allowance) = self.0.lock().count_unsettled(consumer, unsettled) {
            change(allowance);
        }
    }

    pub fn set_pool_prefetch(&self, pool: PoolId, prefetch: Option<u32>) {
        self.0.lock().pools.entry(pool).or_default().prefetch = prefetch;
    }

    /// Calls `feed` for the queues that were told no by a consumer that now has room, longest waiting
    /// first. Those that find the room gone keep their turn, so queues that share a limit alternate.
    pub fn feed_in_turn(&self, mut feed: impl FnMut(ConsumerId, QueueId)) {
        let mut state = self.0.lock();
        if state.waiting_for_credit.iter().all(|(consumer, _)| state.blocked(*consumer).is_some()) {
            return;
        }
        let mut waiting = std::mem::take(&mut state.waiting_for_credit);
        waiting.retain(|&(consumer, queue)| {
            let is_blocked = state.blocked(consumer).is_some();
            if !is_blocked {
                MutexGuard::unlocked(&mut state, || feed(consumer, queue));
            }
            is_blocked
        });
        waiting.append(&mut state.waiting_for_credit);
        state.waiting_for_credit = waiting;
    }
}
