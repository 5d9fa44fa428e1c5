//! The background thread that reclaims disk space and keeps the sync marker current. It sleeps while the
//! store is idle.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use belfry_store::Result;
use parking_lot::{Condvar, Mutex};

use crate::open::OpenDatabase;
use crate::reclaim::{self, Activity};

const TICK: Duration = Duration::from_secs(1);

/// A store that writes more than this in a tick is busy, and will soon flush by itself.
const QUIET_BYTES: u64 = 256 << 10;

/// Space is reclaimed at most this long after a delete, however small the gain or busy the store.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// After its work, the thread rests this many times as long as that took.
const REST_FACTOR: u32 = 4;

/// The handle of the thread. Dropping it stops the thread and RocksDB's background work.
pub(crate) struct Maintenance {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

/// What the thread and its handle share.
struct Shared {
    database: Arc<OpenDatabase>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// What was written since the thread's last tick.
    new_activity: Option<Activity>,
    closed: bool,
}

impl Maintenance {
    pub(crate) fn start(database: Arc<OpenDatabase>) -> Result<Self> {
        let shared = Arc::new(Shared { database, state: Mutex::default(), changed: Condvar::new() });
        let for_thread = shared.clone();
        let thread = thread::Builder::new().name("belfry-upkeep".into()).spawn(move || for_thread.run())?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Tells the thread about a write, and wakes it if it was idle.
    pub(crate) fn record(&self, activity: &Activity) {
        let mut state = self.shared.state.lock();
        if state.new_activity.is_none() {
            self.shared.changed.notify_one();
        }
        state.new_activity.get_or_insert_default().add(activity);
    }
}

impl Drop for Maintenance {
    fn drop(&mut self) {
        let OpenDatabase { db, marker, .. } = &*self.shared.database;
        self.shared.state.lock().closed = true;
        self.shared.changed.notify_one();
        db.cancel_all_background_work(true);
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
        marker.record_manifest(db);
    }
}

impl Shared {
    fn run(&self) {
        let OpenDatabase { db, compactions, marker, .. } = &*self.database;
        // Reclaim once at the start, because the last process may have ended before it could.
        let (mut pending, mut deadline) = (Activity::default(), Some(Instant::now()));
        let mut has_spare_logs = false;
        while let Some(latest) = self.tick() {
            let (now, is_quiet) = (Instant::now(), latest.written_bytes < QUIET_BYTES);
            marker.record_manifest(db);
            compactions.check_free_space(db);
            pending.add(&latest);
            deadline = deadline.or(latest.has_deletes().then(|| now + LONGEST_WAIT));
            if deadline
                .is_some_and(|deadline| deadline <= now || is_quiet && reclaim::is_worthwhile(db, &pending))
            {
                // The error can be dropped: RocksDB remembers a disk failure and fails the next write with
                // it.
                reclaim::reclaim(db, &std::mem::take(&mut pending), compactions).ok();
                compactions.check_free_space(db);
                marker.record_manifest(db);
                (deadline, has_spare_logs) = (None, true);
            }
            if has_spare_logs && is_quiet {
                reclaim::shrink_logs(&self.database, || self.is_quiet()).ok();
                marker.record_manifest(db);
                has_spare_logs = !self.is_quiet();
            }
            self.wait(Some(Instant::now() + REST_FACTOR * now.elapsed()), |_| false);
            if is_quiet {
                self.wait(deadline, |state| state.new_activity.is_some());
            }
        }
    }

    /// Whether little has been written since the last tick.
    fn is_quiet(&self) -> bool {
        let state = self.state.lock();
        !state.closed && state.new_activity.is_none_or(|activity| activity.written_bytes < QUIET_BYTES)
    }

    /// Waits for one tick and returns what was written. Returns `None` once the store closes.
    fn tick(&self) -> Option<Activity> {
        self.wait(Some(Instant::now() + TICK), |_| false);
        let mut state = self.state.lock();
        (!state.closed).then(|| state.new_activity.take().unwrap_or_default())
    }

    fn wait(&self, deadline: Option<Instant>, is_over: impl Fn(&State) -> bool) {
        let (mut state, keeps_waiting) =
            (self.state.lock(), |state: &mut State| !state.closed && !is_over(state));
        match deadline {
            Some(deadline) => _ = self.changed.wait_while_until(&mut state, keeps_waiting, deadline),
            None => self.changed.wait_while(&mut state, keeps_waiting),
        }
    }
}
