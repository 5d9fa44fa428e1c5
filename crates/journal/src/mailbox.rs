use std::collections::VecDeque;

use parking_lot::{Condvar, Mutex};

/// A queue between threads whose receiver can take all that waits in one step.
pub(crate) struct Mailbox<T> {
    state: Mutex<State<T>>,
    filled: Condvar,
}

struct State<T> {
    items: VecDeque<T>,
    closed: bool,
}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> Self {
        Self { state: Mutex::new(State { items: VecDeque::new(), closed: false }), filled: Condvar::new() }
    }

    pub(crate) fn push(&self, item: T) {
        self.state.lock().items.push_back(item);
        self.filled.notify_one();
    }

    pub(crate) fn pop(&self) -> Option<T> {
        self.state.lock().items.pop_front()
    }

    pub(crate) fn move_all_into(&self, taken: &mut VecDeque<T>) {
        taken.append(&mut self.state.lock().items);
    }

    /// Blocks until something waits. Gives `false` once the mailbox is closed and empty.
    pub(crate) fn wait(&self) -> bool {
        let mut state = self.state.lock();
        self.filled.wait_while(&mut state, |state| state.items.is_empty() && !state.closed);
        !state.items.is_empty()
    }

    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.filled.notify_all();
    }
}
