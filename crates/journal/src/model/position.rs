//! How queues, and the messages in them, are identified and ordered.

use crate::error::{JournalError, Result};

/// A queue's id in the store. Ids are never reused, so a new queue never finds the rows of an old one with
/// its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub u64);

impl QueueId {
    const LOG: u64 = 1 << 62;

    /// The id under which the queue's acknowledged messages are kept. That log is read like a queue.
    pub const fn log(self) -> Self {
        Self(self.0 | Self::LOG)
    }

    /// Refuses an id from the store that no queue can have.
    pub(crate) fn checked(self) -> Result<Self> {
        let too_large = || JournalError::Damaged(format!("no queue can have the id {}", self.0));
        (self.0 < Self::LOG).then_some(self).ok_or_else(too_large)
    }

    /// The inverse of [`Self::log`].
    pub(crate) const fn logged_queue(self) -> Self {
        Self(self.0 & !Self::LOG)
    }
}

/// The part of a queue that holds the messages of one priority. Levels sort in order of delivery: highest
/// priority first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PriorityLevel(pub(crate) u8);

impl PriorityLevel {
    pub const fn for_priority(priority: u8) -> Self {
        Self(u8::MAX - priority)
    }

    pub const fn priority(self) -> u8 {
        u8::MAX - self.0
    }

    pub const fn at(self, offset: u64) -> Position {
        Position((self.0 as u64) << Position::OFFSET_BITS | offset)
    }
}

/// Where a message is in its queue: a priority level and an offset. Positions sort in order of delivery.
/// Offsets come from one counter for the whole queue, so they sort in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub(crate) u64);

impl Position {
    pub const FIRST: Self = Self(0);
    pub const LAST: Self = Self(u64::MAX);
    pub const MAX_OFFSET: u64 = (1 << Self::OFFSET_BITS) - 1;
    const OFFSET_BITS: u32 = 56;

    pub const fn level(self) -> PriorityLevel {
        PriorityLevel((self.0 >> Self::OFFSET_BITS) as u8)
    }

    pub const fn offset(self) -> u64 {
        self.0 & Self::MAX_OFFSET
    }

    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl From<u64> for Position {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Position> for u64 {
    fn from(position: Position) -> Self {
        position.0
    }
}
