use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use belfry_journal::QueueId;
use belfry_message::Timestamp;
use parking_lot::{Condvar, Mutex};

/// A sleep does not notice a step of the wall clock, so none lasts longer while an alarm is set.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// The times at which parts of the broker want to be woken.
#[derive(Default)]
pub(crate) struct Timers {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    alarms: BTreeSet<(Timestamp, Alarm)>,
    closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    Jobs,
    Expiries,
    Queue(QueueId),
}

impl Timers {
    pub(crate) fn reset(&self, alarm: Alarm, old: Option<Timestamp>, new: Option<Timestamp>) {
        let alarms = &mut self.state.lock().alarms;
        if let Some(old) = old {
            alarms.remove(&(old, alarm));
        }
        if let Some(new) = new
            && alarms.insert((new, alarm))
            && alarms.first() == Some(&(new, alarm))
        {
            self.changed.notify_one();
        }
    }

    pub(crate) fn next(&self) -> Option<Timestamp> {
        self.state.lock().alarms.first().map(|(at, _)| *at)
    }

    pub(crate) fn pop_due(&self, now: Timestamp) -> Option<(Timestamp, Alarm)> {
        let alarms = &mut self.state.lock().alarms;
        alarms.first().filter(|(at, _)| *at <= now)?;
        alarms.pop_first()
    }

    /// Blocks until an alarm is due by the system's clock. Gives `false` once closed.
    pub(crate) fn wait(&self) -> bool {
        let mut state = self.state.lock();
        while !state.closed {
            let Some((at, _)) = state.alarms.first() else {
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
