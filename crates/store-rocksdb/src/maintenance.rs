//! A thread that tends the store's files after writes, and sleeps while there are none.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use belfry_store::{Result, Table};
use parking_lot::{Condvar, Mutex};

use crate::reclaim;
use crate::store::Files;

const TICK: Duration = Duration::from_secs(1);

/// With more than this written in a tick the store is busy, and soon flushes by itself.
const CALM_BYTES: u64 = 256 << 10;

/// Deletes wait no longer than this, however few they are and however busy the store is.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// Reclaiming is followed by a rest that is so many times as long.
const REST: u32 = 4;

pub(crate) struct Maintenance {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Activity {
    pub(crate) written_bytes: u64,
    pub(crate) deletes: [u64; Table::ALL.len()],
    /// What ranges that were deleted took up in files.
    pub(crate) purged_bytes: u64,
}

struct Shared {
    files: Arc<Files>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    unseen: Option<Activity>,
    closed: bool,
}

impl Maintenance {
    pub(crate) fn start(files: Arc<Files>) -> Result<Self> {
        let shared = Arc::new(Shared { files, state: Mutex::default(), changed: Condvar::new() });
        let theirs = shared.clone();
        let thread = thread::Builder::new().name("belfry-upkeep".into()).spawn(move || theirs.run())?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub(crate) fn note(&self, activity: &Activity) {
        let mut state = self.shared.state.lock();
        if state.unseen.is_none() {
            self.shared.changed.notify_one();
        }
        state.unseen.get_or_insert_default().add(activity);
    }
}

impl Drop for Maintenance {
    fn drop(&mut self) {
        let Files { db, marker, .. } = &*self.shared.files;
        self.shared.state.lock().closed = true;
        self.shared.changed.notify_one();
        db.cancel_all_background_work(true);
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
        marker.note_manifest(db);
    }
}

impl Activity {
    fn add(&mut self, other: &Self) {
        self.written_bytes += other.written_bytes;
        self.purged_bytes += other.purged_bytes;
        self.deletes.iter_mut().zip(other.deletes).for_each(|(sum, deletes)| *sum += deletes);
    }

    pub(crate) fn has_deletes(&self) -> bool {
        self.deletes.iter().any(|deletes| *deletes > 0)
    }
}

impl Shared {
    fn run(&self) {
        let Files { db, compactions, marker } = &*self.files;
        // The last run may have ended before it could reclaim.
        let (mut pending, mut deadline) = (Activity::default(), Some(Instant::now()));
        while let Some(latest) = self.tick() {
            let (now, is_calm) = (Instant::now(), latest.written_bytes < CALM_BYTES);
            marker.note_manifest(db);
            compactions.follow_free_space(db);
            pending.add(&latest);
            deadline = deadline.or(latest.has_deletes().then(|| now + LONGEST_WAIT));
            if deadline
                .is_some_and(|deadline| deadline <= now || is_calm && reclaim::is_worthwhile(db, &pending))
            {
                // RocksDB keeps a failure of the disk, and fails the next write with it.
                reclaim::reclaim(db, &std::mem::take(&mut pending), compactions).ok();
                compactions.follow_free_space(db);
                marker.note_manifest(db);
                deadline = None;
                self.wait(Some(Instant::now() + REST * now.elapsed()), |_| false);
            }
            if is_calm {
                self.wait(deadline, |state| state.unseen.is_some());
            }
        }
    }

    /// Gives `None` once the store closes.
    fn tick(&self) -> Option<Activity> {
        self.wait(Some(Instant::now() + TICK), |_| false);
        let mut state = self.state.lock();
        (!state.closed).then(|| state.unseen.take().unwrap_or_default())
    }

    fn wait(&self, deadline: Option<Instant>, is_over: impl Fn(&State) -> bool) {
        let (mut state, goes_on) = (self.state.lock(), |state: &mut State| !state.closed && !is_over(state));
        match deadline {
            Some(deadline) => _ = self.changed.wait_while_until(&mut state, goes_on, deadline),
            None => self.changed.wait_while(&mut state, goes_on),
        }
    }
}
