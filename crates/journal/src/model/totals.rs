//! Counters for a whole virtual host.

use belfry_message::Timestamp;

/// The counters that belong to no single queue. They are written with each batch that changes them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    pub(crate) next_queue_id: u64,
    pub(crate) jobs: u64,
    /// No running job is due before this.
    pub(crate) earliest_due: Timestamp,
    /// No duplicate id or logged message is deleted before this.
    pub(crate) first_expiry: Option<Timestamp>,
}
