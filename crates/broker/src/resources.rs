//! The memory and the disk that all virtual hosts share.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use belfry_message::Timestamp;
use parking_lot::Mutex;

use crate::timers::{Alarm, Timers};
use crate::{Inbox, Notice, Refusal, RefusalKind};

pub struct Resources {
    /// What each [`Use`] may have.
    share: usize,
    used: [AtomicUsize; 3],
    free_disk: AtomicU64,
    min_free_disk: AtomicU64,
    /// Apart, because some who wait for memory may send while the disk is short.
    for_memory: Waiters,
    for_disk: Waiters,
}

#[derive(Default)]
struct Waiters {
    are_any: AtomicBool,
    inboxes: Mutex<Vec<Weak<Inbox>>>,
    alarms: Mutex<Vec<(Weak<Timers>, Alarm)>>,
}

/// What memory is used for, apart from queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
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
    /// Half of the reserve is gone too.
    DiskReserve,
}

/// Memory that is counted until this is dropped.
pub struct Claim {
    resources: Arc<Resources>,
    usage: Use,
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

    pub fn used(&self, usage: Use) -> usize {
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

    pub fn claim(self: &Arc<Self>, usage: Use) -> Claim {
        Claim { resources: self.clone(), usage, bytes: 0 }
    }

    /// [`Notice::Room`] follows when it is worth asking again.
    pub(crate) fn wait(&self, shortage: Shortage, inbox: &Arc<Inbox>) {
        if shortage == Shortage::Memory { &self.for_memory } else { &self.for_disk }.add(inbox);
        self.wake_if_over();
    }

    /// For the broker's own work that adds data: it waits while this holds.
    pub(crate) fn lacks_disk(&self) -> bool {
        let (free, watermark) = self.disk();
        free < watermark
    }

    /// The alarm rings once, for the start of 1970, when [`Self::lacks_disk`] has ended.
    pub(crate) fn ring_when_disk_has_room(&self, timers: &Arc<Timers>, alarm: Alarm) {
        self.for_disk.add_alarm(timers, alarm);
        self.wake_if_over();
    }

    fn lacks_memory(&self) -> bool {
        self.used(Use::Writing) > self.share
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

    fn add_alarm(&self, timers: &Arc<Timers>, alarm: Alarm) {
        let mut alarms = self.alarms.lock();
        if !alarms.iter().any(|(other, set)| other.as_ptr() == Arc::as_ptr(timers) && *set == alarm) {
            alarms.push((Arc::downgrade(timers), alarm));
        }
        self.are_any.store(true, SeqCst);
    }

    fn wake_if(&self, is_over: impl FnOnce() -> bool) {
        if self.are_any.load(SeqCst) && is_over() {
            self.are_any.store(false, SeqCst);
            let inboxes = std::mem::take(&mut *self.inboxes.lock());
            inboxes.iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.notify(Notice::Room));
            let alarms = std::mem::take(&mut *self.alarms.lock());
            for (timers, alarm) in alarms {
                timers.upgrade().iter().for_each(|timers| timers.reset(alarm, None, Some(Timestamp::EPOCH)));
            }
        }
    }
}

impl std::fmt::Debug for Resources {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Resources").field("share", &self.share).finish_non_exhaustive()
    }
}

impl Use {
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

impl Claim {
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
        let what =
            if self.usage == Use::Transactions { "open transactions" } else { "half-received messages" };
        let text =
            format_args!("all clients' {what} together may hold {share} bytes, their share of limits.memory");
        Err(Refusal::new(RefusalKind::TooLarge, text))
    }

    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes != before {
            self.resources.used[self.usage as usize].fetch_add(bytes.wrapping_sub(before), SeqCst);
        }
        if bytes < before && self.usage == Use::Writing {
            self.resources.wake_if_over();
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.set(0);
    }
}
