//! The memory and the disk that all virtual hosts share.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use belfry_message::Timestamp;
use parking_lot::Mutex;

use crate::inbox::{Inbox, InboxEvent};
use crate::refusal::{Refusal, RefusalKind};
use crate::timers::{Timer, Timers};

/// Tracks the memory that messages use outside queues and the free disk space, and wakes those who wait for
/// either.
pub struct Resources {
    /// The bytes that each [`MemoryUse`] may have.
    share: usize,
    used: [AtomicUsize; 3],
    free_disk: AtomicU64,
    min_free_disk: AtomicU64,
    /// The two lists are separate because some clients may send while the disk is short, but none while
    /// memory is.
    for_memory: Waiters,
    for_disk: Waiters,
}

/// The sessions and timers that wait for one kind of shortage to end.
#[derive(Default)]
struct Waiters {
    are_any: AtomicBool,
    inboxes: Mutex<Vec<Weak<Inbox>>>,
    waiting_timers: Mutex<Vec<(Weak<Timers>, Timer)>>,
}

/// What memory is used for, apart from queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryUse {
    Transactions,
    /// Messages that have not arrived whole, or that wait for room.
    HalfReceived,
    /// Messages on their way to the disk.
    Writing,
}

/// Why publishers are held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Memory,
    Disk,
    /// Less than half of the watermark is free, and sends are refused.
    DiskReserve,
}

/// An amount of memory that is charged to one use until this is dropped.
pub struct MemoryCharge {
    resources: Arc<Resources>,
    usage: MemoryUse,
    bytes: usize,
}

impl Resources {
    pub fn new(share: usize) -> Arc<Self> {
        Arc::new(Self {
            share,
            used: Default::default(),
            free_disk: u64::MAX.into(),
            min_free_disk: 0.into(),
            for_memory: Waiters::default(),
            for_disk: Waiters::default(),
        })
    }

    pub fn share(&self) -> usize {
        self.share
    }

    pub fn used(&self, usage: MemoryUse) -> usize {
        self.used[usage as usize].load(SeqCst)
    }

    /// The free bytes as last seen, and the watermark.
    pub fn disk(&self) -> (u64, u64) {
        (self.free_disk.load(SeqCst), self.min_free_disk.load(SeqCst))
    }

    pub fn set_disk(&self, free: u64, watermark: u64) {
        self.free_disk.store(free, SeqCst);
        self.min_free_disk.store(watermark, SeqCst);
        self.wake_if_over();
    }

    pub fn shortage(&self) -> Option<Shortage> {
        match self.disk() {
            (free, watermark) if free < watermark / 2 => Some(Shortage::DiskReserve),
            _ if self.lacks_memory() => Some(Shortage::Memory),
            (free, watermark) if free < watermark => Some(Shortage::Disk),
            _ => None,
        }
    }

    pub fn claim(self: &Arc<Self>, usage: MemoryUse) -> MemoryCharge {
        MemoryCharge { resources: self.clone(), usage, bytes: 0 }
    }

    /// Arranges for [`InboxEvent::Room`] to be sent when the shortage has ended.
    pub(crate) fn wait(&self, shortage: Shortage, inbox: &Arc<Inbox>) {
        if shortage == Shortage::Memory { &self.for_memory } else { &self.for_disk }.add(inbox);
        self.wake_if_over();
    }

    /// Whether free space is below the watermark. Jobs, dead letters and moves wait while it is.
    pub(crate) fn lacks_disk(&self) -> bool {
        let (free, watermark) = self.disk();
        free < watermark
    }

    /// Fires the timer once, at once, when [`Self::lacks_disk`] stops being true.
    pub(crate) fn wake_when_disk_has_room(&self, timers: &Arc<Timers>, timer: Timer) {
        self.for_disk.add_timer(timers, timer);
        self.wake_if_over();
    }

    fn lacks_memory(&self) -> bool {
        self.used(MemoryUse::Writing) > self.share
    }

    fn wake_if_over(&self) {
        self.for_memory.wake_if(|| !self.lacks_memory());
        self.for_disk.wake_if(|| !self.lacks_disk());
    }
}

impl Waiters {
    fn add(&self, inbox: &Arc<Inbox>) {
        let mut inboxes = self.inboxes.lock();
        inboxes.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(inbox));
        inboxes.push(Arc::downgrade(inbox));
        self.are_any.store(true, SeqCst);
    }

    fn add_timer(&self, timers: &Arc<Timers>, timer: Timer) {
        let mut waiting_timers = self.waiting_timers.lock();
        if !waiting_timers.iter().any(|(other, set)| other.as_ptr() == Arc::as_ptr(timers) && *set == timer) {
            waiting_timers.push((Arc::downgrade(timers), timer));
        }
        self.are_any.store(true, SeqCst);
    }

    fn wake_if(&self, is_over: impl FnOnce() -> bool) {
        if self.are_any.load(SeqCst) && is_over() {
            self.are_any.store(false, SeqCst);
            let inboxes = std::mem::take(&mut *self.inboxes.lock());
            inboxes.iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.notify(InboxEvent::Room));
            let waiting_timers = std::mem::take(&mut *self.waiting_timers.lock());
            for (timers, timer) in waiting_timers {
                timers.upgrade().iter().for_each(|timers| timers.reset(timer, None, Some(Timestamp::EPOCH)));
            }
        }
    }
}

impl std::fmt::Debug for Resources {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Resources").field("share", &self.share).finish_non_exhaustive()
    }
}

impl MemoryUse {
    pub const ALL: [Self; 3] = [Self::Transactions, Self::HalfReceived, Self::Writing];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Transactions => "transactions",
            Self::HalfReceived => "half-received",
            Self::Writing => "writing",
        }
    }
}

impl Shortage {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Memory => "the broker is low on memory (limits.memory)",
            Self::Disk | Self::DiskReserve => "the broker is low on disk space (limits.min_free_disk)",
        }
    }
}

impl MemoryCharge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Growing past the share is refused, and changes nothing.
    pub fn try_set(&mut self, bytes: usize) -> Result<(), Refusal> {
        let (before, share) = (self.bytes, self.resources.share);
        self.set(bytes);
        if bytes <= before || self.resources.used(self.usage) <= share {
            return Ok(());
        }
        self.set(before);
        let what = if self.usage == MemoryUse::Transactions {
            "open transactions"
        } else {
            "half-received messages"
        };
        let text =
            format_args!("all clients' {what} together may hold {share} bytes, their share of limits.memory");
        Err(Refusal::new(RefusalKind::TooLarge, text))
    }

    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes != before {
            self.resources.used[self.usage as usize].fetch_add(bytes.wrapping_sub(before), SeqCst);
        }
        if bytes < before && self.usage == MemoryUse::Writing {
            self.resources.wake_if_over();
        }
    }
}

impl Drop for MemoryCharge {
    fn drop(&mut self) {
        self.set(0);
    }
}
