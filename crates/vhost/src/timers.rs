//! The timers of one virtual host.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use belfry_journal::QueueId;
use belfry_message::Timestamp;
use parking_lot::{Condvar, Mutex};

/// A sleep does not notice a step of the wall clock, so the timer thread looks at the clock at least this
/// often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// The wall-clock times at which the scheduler and the queues must be woken.
#[derive(Default)]
pub(crate) struct Timers {
    state: Mutex<State>,
    changed: Condvar,
}

/// The timers that are set, soonest first.
#[derive(Default)]
struct State {
    timers: BTreeSet<(Timestamp, Timer)>,
    closed: bool,
}

/// What a timer wakes: the scheduler, the deletion of expired duplicate ids, or one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Jobs,
    Expiries,
    Queue(QueueId),
}

impl Timers {
    pub(crate) fn reset(&self, timer: Timer, old: Option<Timestamp>, new: Option<Timestamp>) {
        let timers = &mut self.state.lock().timers;
        if let Some(old) = old {
            timers.remove(&(old, timer));
        }
        if let Some(new) = new
            && timers.insert((new, timer))
            && timers.first() == Some(&(new, timer))
        {
            self.changed.notify_one();
        }
    }

    pub(crate) fn next(&self) -> Option<Timestamp> {
        self.state.lock().timers.first().map(|(at, _)| *at)
    }

    pub(crate) fn pop_due(&self, now: Timestamp) -> Option<(Timestamp, Timer)> {
        let timers = &mut self.state.lock().timers;
        timers.first().filter(|(at, _)| *at <= now)?;
        timers.pop_first()
    }

    /// Blocks until a timer is due. Returns `false` once the timers are closed.
    pub(crate) fn wait(&self) -> bool {
        let mut state = self.state.lock();
        while !state.closed {
            let Some((at, _)) = state.timers.first() else {
                self.changed.wait(&mut state);
                continue;
            };
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let left = Duration::from_millis(at.as_millis()).saturating_sub(now);
            if left.is_zero() {
                return true;
            }
            self.changed.wait_for(&mut state, left.min(LONGEST_SLEEP));
        }
        false
    }

    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }
}
