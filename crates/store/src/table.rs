//! The tables of a store.

/// Key spaces, kept apart because they are written and read in different patterns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    /// Definitions and counters: all that start-up reads.
    Catalog,
    /// Written once and in order.
    Messages,
    /// What changes about a message, and the indexes of those that wait.
    States,
    /// Large bodies and their reference counts.
    Bodies,
    Jobs,
    DueTimes,
    JobMessages,
    /// Duplicate ids, and the times at which they and logged messages go.
    Expiring,
}

impl Table {
    pub const ALL: [Self; 8] = [
        Self::Catalog,
        Self::Messages,
        Self::States,
        Self::Bodies,
        Self::Jobs,
        Self::DueTimes,
        Self::JobMessages,
        Self::Expiring,
    ];
}

/// A key in [`Table::Catalog`] that a store may use for its own bookkeeping. The journal never writes
/// it, and leaves it out of a copy.
pub const LAST_SYNC_KEY: &[u8] = b"W";
