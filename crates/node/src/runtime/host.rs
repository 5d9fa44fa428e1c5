//! One virtual host as the threads see it: whether it waits for a turn, has one, or has stopped.

use std::sync::{Arc, Weak};
use std::task::Wake;

use belfry_journal::Writer;
use belfry_vhost::{VirtualHost, now};
use parking_lot::{Condvar, Mutex};

use super::Shared;

/// With two, one long read does not delay the read for a job that is due.
pub(super) const MAX_READERS: usize = 2;

pub(super) struct Host {
    pub(super) vhost: Arc<VirtualHost>,
    shared: Arc<Shared>,
    state: Mutex<State>,
    stopped: Condvar,
}

struct State {
    /// The thread that has the turn takes it from here.
    writer: Option<Box<Writer<VirtualHost>>>,
    writing: Writing,
    has_due_timers: bool,
    /// How many readers it has or waits for.
    readers: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Writing {
    Idle,
    Queued,
    Running,
    /// More work has come during the turn.
    RunningAgain,
    /// It has stopped or failed, and has no writer.
    Ended,
}

impl Host {
    pub(super) fn start(
        vhost: Arc<VirtualHost>,
        writer: Writer<VirtualHost>,
        shared: Arc<Shared>,
    ) -> Arc<Self> {
        let state = State {
            writer: Some(Box::new(writer)),
            writing: Writing::Idle,
            has_due_timers: false,
            readers: 0,
        };
        let host = Arc::new(Self { vhost, shared, state: Mutex::new(state), stopped: Condvar::new() });
        let waker = |wake| Arc::new(HostWaker { host: Arc::downgrade(&host), wake }).into();
        host.vhost.journal().set_waker(waker(Self::ask_for_turn));
        host.vhost.set_timer_waker(waker(Self::update_alarm));
        // Recovery may have left requests and timers.
        host.ring();
        host
    }

    /// Has the timers run in the next turn.
    pub(super) fn ring(self: &Arc<Self>) {
        self.state.lock().has_due_timers = true;
        self.ask_for_turn();
    }

    fn update_alarm(self: &Arc<Self>) {
        self.shared.alarms.update(self);
    }

    fn ask_for_turn(self: &Arc<Self>) {
        let mut state = self.state.lock();
        match state.writing {
            Writing::Idle => {
                state.writing = Writing::Queued;
                drop(state);
                self.shared.writers.push(self.clone());
            }
            Writing::Running => state.writing = Writing::RunningAgain,
            Writing::Queued | Writing::RunningAgain | Writing::Ended => {}
        }
    }

    /// Runs the timers that are due, and lends the writer until [`Self::end_turn`].
    pub(super) fn begin_turn(self: &Arc<Self>) -> Box<Writer<VirtualHost>> {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.has_due_timers) && !self.vhost.is_stopping() {
            drop(state);
            self.vhost.run_timers(now());
            self.update_alarm();
            state = self.state.lock();
        }
        // What the timers submitted is prepared in this turn, but an alarm may have rung again meanwhile.
        let has_rung = state.has_due_timers;
        state.writing = if has_rung { Writing::RunningAgain } else { Writing::Running };
        state.writer.take().expect("a virtual host has one turn at a time")
    }

    /// Starts the reads that the turn has released. Without a writer, there is never another turn.
    pub(super) fn end_turn(self: &Arc<Self>, writer: Option<Box<Writer<VirtualHost>>>) {
        let mut state = self.state.lock();
        let new_readers = self.vhost.journal().ready_reads().min(MAX_READERS - state.readers);
        state.readers += new_readers;
        let writing = match &writer {
            None => Writing::Ended,
            Some(writer) if state.writing == Writing::RunningAgain || writer.has_requests() => {
                Writing::Queued
            }
            Some(_) => Writing::Idle,
        };
        (state.writer, state.writing) = (writer, writing);
        drop(state);
        (0..new_readers).for_each(|_| self.shared.readers.push(self.clone()));
        match writing {
            Writing::Queued => self.shared.writers.push_again(self.clone()),
            Writing::Ended => _ = self.stopped.notify_all(),
            _ => {}
        }
    }

    /// A reader's turn: one read.
    pub(super) fn read(self: &Arc<Self>) {
        match self.vhost.journal().run_next_read() {
            Ok(Some(result)) => result(&self.vhost, now()),
            Ok(None) => {}
            Err(error) => self.vhost.observer().failed(error),
        }
        let mut state = self.state.lock();
        if self.vhost.journal().ready_reads() > 0 {
            self.shared.readers.push_again(self.clone());
        } else {
            state.readers -= 1;
            self.stopped.notify_all();
        }
    }

    /// The writer ends once it has nothing more to do.
    pub(super) fn stop(self: &Arc<Self>) {
        self.vhost.stop();
        self.update_alarm();
        self.ask_for_turn();
    }

    pub(super) fn wait_until_stopped(&self) {
        self.stopped
            .wait_while(&mut self.state.lock(), |state| state.writing != Writing::Ended || state.readers > 0);
    }
}

/// The virtual host owns its wakers, so they must not own it.
struct HostWaker {
    host: Weak<Host>,
    wake: fn(&Arc<Host>),
}

impl Wake for HostWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.host.upgrade().iter().for_each(self.wake);
    }
}
