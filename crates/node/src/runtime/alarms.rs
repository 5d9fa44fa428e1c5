//! The one thread that sleeps until any virtual host's next timer.
//!
//! It only asks for a writer's turn, in which the timers run. They take their virtual host's locks, and waiting
//! for one here would make every other virtual host late.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use belfry_message::{Name, Timestamp};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::host::Host;

/// A sleep does not notice a step of the wall clock, so the thread looks at the clock at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// At most one alarm for each virtual host, at the time of its next timer.
#[derive(Default)]
pub(super) struct Alarms {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    by_time: BTreeMap<(Timestamp, Name), Arc<Host>>,
    by_name: HashMap<Name, Timestamp>,
    is_closed: bool,
}

impl Alarms {
    /// Moves the virtual host's alarm to its next timer. One that is stopping has no alarm.
    pub(super) fn update(&self, host: &Arc<Host>) {
        let State { by_time, by_name, .. } = &mut *self.state.lock();
        let name = &host.vhost.config().name;
        let next = host.vhost.next_timer().filter(|_| !host.vhost.is_stopping());
        if next == by_name.get(name).copied() {
            return;
        }
        if let Some(old) = by_name.remove(name) {
            by_time.remove(&(old, name.clone()));
        }
        let Some(at) = next else { return };
        if by_time.first_key_value().is_none_or(|((soonest, _), _)| at < *soonest) {
            self.changed.notify_one();
        }
        by_name.insert(name.clone(), at);
        by_time.insert((at, name.clone()), host.clone());
    }

    /// Returns once it is closed.
    pub(super) fn run(&self) {
        let mut state = self.state.lock();
        while !state.is_closed {
            let Some(soonest) = state.by_time.first_entry() else {
                self.changed.wait(&mut state);
                continue;
            };
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let left = Duration::from_millis(soonest.key().0.as_millis()).saturating_sub(now);
            if left.is_zero() {
                let ((_, name), host) = soonest.remove_entry();
                state.by_name.remove(&name);
                // Ringing waits for the host's lock, and no `update` may have to wait behind that.
                MutexGuard::unlocked(&mut state, move || host.ring());
            } else {
                self.changed.wait_for(&mut state, left.min(LONGEST_SLEEP));
            }
        }
    }

    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }
}
