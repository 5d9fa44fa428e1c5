//! The jobs that are due soonest, which are kept in memory and refilled from disk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use belfry_journal::{DueKey, JobPage, PageLimit, StoredJob};
use belfry_message::Timestamp;
use rustc_hash::FxHashSet;

use crate::memory::Share;

/// A window whose next job is due within this time may use more memory.
const SOON: Duration = Duration::from_secs(5);

/// Each read first waits for the writer, so smaller pages cannot keep up with 20,000 firings a second.
const PAGE: PageLimit = PageLimit { messages: 1024, bytes: 2 << 20 };

/// What a job's record costs in memory, roughly.
const RECORD_BYTES: usize = 320;

/// The running jobs that are due soonest.
pub(super) struct DueWindow {
    jobs: BTreeMap<DueKey, StoredJob>,
    bytes: usize,
    max_bytes: usize,
    memory: Share,
    /// Every job before this key is in `jobs`. `None` means that all jobs are.
    unread_from: Option<DueKey>,
    read: Option<ActiveRead>,
    /// The window is refilled only below this size, so that a large job is not read and evicted over and
    /// over.
    refill_below_bytes: usize,
}

/// What has changed while a page of jobs is being read.
#[derive(Default)]
struct ActiveRead {
    /// Keys that have changed since the read began, so that the page may be wrong about them.
    changed: FxHashSet<DueKey>,
    first_pushed_out: Option<DueKey>,
}

fn running(from: Timestamp) -> Range<DueKey> {
    DueKey::between(false, from, Timestamp::MAX)
}

fn cost(job: &StoredJob) -> usize {
    RECORD_BYTES + job.message.memory_size()
}

impl DueWindow {
    pub(super) fn new(on_disk_from: Option<Timestamp>, memory: Share) -> Self {
        let max_bytes = memory.window_limit(false);
        Self {
            jobs: BTreeMap::new(),
            bytes: 0,
            unread_from: on_disk_from.map(|earliest_due| running(earliest_due).start),
            read: None,
            refill_below_bytes: max_bytes / 2,
            max_bytes,
            memory,
        }
    }

    /// Takes the size that the other virtual hosts' windows leave, and tells them what it uses.
    pub(super) fn resize(&mut self, now: Timestamp) {
        self.max_bytes = self.memory.window_limit(self.earliest_due() <= now.saturating_add(SOON));
        self.refill_below_bytes = self.refill_below_bytes.min(self.max_bytes / 2);
        self.trim();
        self.memory.report(self.bytes);
    }

    fn first(&self) -> Option<DueKey> {
        self.jobs.keys().next().copied().filter(|first| self.unread_from.is_none_or(|unread| *first < unread))
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.first().map(|key| key.due)
    }

    /// No running job is due before this.
    pub(super) fn earliest_due(&self) -> Timestamp {
        self.first().or(self.unread_from).map_or(Timestamp::MAX, |key| key.due)
    }

    /// The keys of the jobs that are due, soonest first.
    pub(super) fn due(&self, now: Timestamp) -> impl Iterator<Item = DueKey> {
        self.jobs.keys().copied().take_while(move |key| key.due <= now)
    }

    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<StoredJob> {
        self.remove(self.first().filter(|key| key.due <= now)?)
    }

    pub(super) fn remove(&mut self, key: DueKey) -> Option<StoredJob> {
        if let Some(read) = &mut self.read {
            read.changed.insert(key);
        }
        self.jobs.remove(&key).inspect(|job| self.bytes -= cost(job))
    }

    pub(super) fn insert(&mut self, job: StoredJob) {
        let key = job.record.key();
        // During a read, keep the job anyway: the page may cover its key without containing it.
        if !key.paused && (self.read.is_some() || self.unread_from.is_none_or(|unread| key < unread)) {
            self.keep(job);
            self.trim();
        }
    }

    fn keep(&mut self, job: StoredJob) {
        self.bytes += cost(&job);
        if let Some(replaced) = self.jobs.insert(job.record.key(), job) {
            self.bytes -= cost(&replaced);
        }
    }

    fn trim(&mut self) {
        while self.bytes > self.max_bytes
            && self.jobs.len() > 1
            && let Some((key, job)) = self.jobs.pop_last()
        {
            self.bytes -= cost(&job);
            self.refill_below_bytes = (self.bytes / 2).min(self.max_bytes / 2);
            self.unread_from = earliest(self.unread_from, Some(key));
            if let Some(read) = &mut self.read {
                read.first_pushed_out = earliest(read.first_pushed_out, Some(key));
            }
        }
    }

    pub(super) fn begin_read(&mut self) -> Option<(Range<DueKey>, PageLimit)> {
        let is_wanted =
            self.read.is_none() && (self.bytes < self.refill_below_bytes || self.first().is_none());
        let from = self.unread_from.filter(|_| is_wanted)?;
        self.read = Some(ActiveRead::default());
        Some((from..running(from.due).end, PageLimit { bytes: PAGE.bytes.min(self.max_bytes / 2), ..PAGE }))
    }

    pub(super) fn end_read(&mut self, page: JobPage<StoredJob>) {
        let read = self.read.take().unwrap_or_default();
        for job in page.jobs {
            let key = job.record.key();
            if !read.changed.contains(&key) && !self.jobs.contains_key(&key) {
                self.keep(job);
            }
        }
        self.unread_from = earliest(page.next, read.first_pushed_out);
        if let Some(unread) = self.unread_from {
            self.bytes -= self.jobs.split_off(&unread).values().map(cost).sum::<usize>();
        }
        self.refill_below_bytes = self.max_bytes / 2;
        self.trim();
    }
}

fn earliest(left: Option<DueKey>, right: Option<DueKey>) -> Option<DueKey> {
    left.into_iter().chain(right).min()
}
