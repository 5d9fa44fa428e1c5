//! Combines the state of an alert's monitor and senders into one connector status.

use std::collections::BTreeMap;

use belfry_message::{Address, Name, Timestamp};
use parking_lot::Mutex;

use crate::runtime::{Context, State};

/// Updates an alert's status. A failing recipient is shown in preference to the count of incidents.
pub(super) struct AlertStatus<'a> {
    context: &'a Context,
    inputs: Mutex<Inputs>,
}

/// The facts that the status is made from.
#[derive(Default)]
struct Inputs {
    open_incidents: usize,
    /// For the queue of each failing recipient: the time of the next attempt, and the last error.
    retries: BTreeMap<Name, (Timestamp, String)>,
}

impl<'a> AlertStatus<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        Self { context, inputs: Mutex::default() }
    }

    pub(super) fn set_open_incidents(&self, count: usize) {
        self.change(|inputs| inputs.open_incidents = count);
    }

    pub(super) fn set_retry(&self, queue: &Address, retry: Option<(Timestamp, String)>) {
        self.change(|inputs| match retry {
            Some(retry) => drop(inputs.retries.insert(queue.name().clone(), retry)),
            None => drop(inputs.retries.remove(queue.name())),
        });
    }

    fn change(&self, change: impl FnOnce(&mut Inputs)) {
        let mut inputs = self.inputs.lock();
        change(&mut inputs);
        match (inputs.retries.values().min(), inputs.open_incidents) {
            (Some((at, cause)), _) => self.context.set_state(State::Retrying, cause, Some(*at)),
            (None, 0) => self.context.set_state(State::Waiting, "no incident is open", None),
            (None, 1) => self.context.set_state(State::Waiting, "1 incident is open", None),
            (None, count) => {
                self.context.set_state(State::Waiting, format!("{count} incidents are open"), None)
            }
        }
    }
}
