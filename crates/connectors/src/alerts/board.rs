//! Makes one status of what an alert's watch and its couriers are doing.

use std::collections::BTreeMap;

use belfry_message::{Address, Name, Timestamp};
use parking_lot::Mutex;

use crate::{Context, State};

pub(super) struct Board<'a> {
    context: &'a Context,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    open_incidents: usize,
    /// By queue: when it is tried again, and why.
    retries: BTreeMap<Name, (Timestamp, String)>,
}

impl<'a> Board<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        Self { context, notes: Mutex::default() }
    }

    pub(super) fn set_open_incidents(&self, count: usize) {
        self.change(|notes| notes.open_incidents = count);
    }

    pub(super) fn set_retry(&self, queue: &Address, retry: Option<(Timestamp, String)>) {
        self.change(|notes| match retry {
            Some(retry) => drop(notes.retries.insert(queue.name().clone(), retry)),
            None => drop(notes.retries.remove(queue.name())),
        });
    }

    fn change(&self, change: impl FnOnce(&mut Notes)) {
        let mut notes = self.notes.lock();
        change(&mut notes);
        match (notes.retries.values().min(), notes.open_incidents) {
            (Some((at, cause)), _) => self.context.show(State::Retrying, cause, Some(*at)),
            (None, 0) => self.context.show(State::Waiting, "no incident is open", None),
            (None, 1) => self.context.show(State::Waiting, "1 incident is open", None),
            (None, count) => self.context.show(State::Waiting, format!("{count} incidents are open"), None),
        }
    }
}
