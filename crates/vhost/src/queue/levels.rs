//! The two offsets that a queue stores for each priority level.
//!
//! Messages below `delivered_up_to` may have been delivered, so they are marked as redelivered after a crash.
//! No message below `first_ready` is ready, so reads start there and skip the deleted keys before it.

use belfry_journal::{Change, LevelRecord, Position, PriorityLevel, QueueCounts};
use belfry_message::Timestamp;

use super::{QueueState, Synced};

/// `delivered_up_to` is stored this far ahead of the deliveries, so that they need no sync each. It is moved
/// on when half is used: at 200,000 messages a second, that gives the sync 10 ms.
const RECORD_AHEAD: u64 = 4096;

/// `first_ready` is stored after this many removals, so a restart walks at most this many deleted keys.
const FIRST_READY_INTERVAL: u32 = 1024;

/// What a queue keeps in memory about one priority level.
#[derive(Default)]
pub(super) struct LevelState {
    /// `delivered_up_to` as it is on disk, and as it will be after the next sync.
    synced_up_to: u64,
    requested_up_to: u64,
    /// One past the highest offset that has really been delivered.
    exactly_up_to: u64,
    /// `delivered_up_to` as it was found at start-up.
    recovered_up_to: u64,
    pub(super) oldest_on_disk: Oldest,
    /// When the first of its ready messages that are only on disk expires.
    pub(super) head_expiry_on_disk: Option<Timestamp>,
}

/// When the oldest of a level's ready messages that are only on disk was enqueued.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Oldest {
    #[default]
    None,
    NotBefore(Timestamp),
    /// The level has not been read since start-up.
    Unknown,
}

impl LevelState {
    pub(super) fn recovered(record: &LevelRecord, counts: &QueueCounts) -> Self {
        let next_offset = counts.next_offset;
        let is_unread = counts.messages > 0 && record.first_ready < next_offset;
        let exactly_up_to = record.delivered_up_to.min(next_offset);
        Self {
            synced_up_to: record.delivered_up_to,
            requested_up_to: record.delivered_up_to,
            exactly_up_to,
            recovered_up_to: exactly_up_to,
            oldest_on_disk: if is_unread { Oldest::Unknown } else { Oldest::None },
            head_expiry_on_disk: None,
        }
    }
}

impl QueueState {
    pub(super) fn may_have_gone_out(&self, position: Position) -> bool {
        self.levels.get(&position.level()).is_some_and(|level| position.offset() < level.recovered_up_to)
    }

    /// Whether the message would be marked as redelivered after a crash, which it must be before it is
    /// delivered. This also moves `delivered_up_to` ahead.
    pub(super) fn is_recorded_as_delivered(&mut self, position: Position) -> bool {
        let level = self.levels.entry(position.level()).or_default();
        if position.offset() + RECORD_AHEAD / 2 > level.requested_up_to {
            let delivered_up_to = position.offset() + RECORD_AHEAD;
            level.requested_up_to = delivered_up_to;
            self.effects.changes.push(Change::SetDeliveredUpTo {
                queue: self.id,
                level: position.level(),
                delivered_up_to,
            });
            self.effects.awaited.push(Synced::DeliveredUpTo { level: position.level(), delivered_up_to });
        }
        position.offset() < level.synced_up_to
    }

    pub(super) fn note_sent(&mut self, position: Position) {
        let level = self.levels.entry(position.level()).or_default();
        level.exactly_up_to = level.exactly_up_to.max(position.offset() + 1);
    }

    pub(crate) fn delivered_up_to_synced(&mut self, level: PriorityLevel, delivered_up_to: u64) {
        self.levels.entry(level).or_default().synced_up_to = delivered_up_to;
    }

    /// Moves `delivered_up_to` ahead when a consumer attaches, so that its first message does not wait for a
    /// second sync.
    pub(super) fn record_delivered_ahead(&mut self) {
        if self.durable && self.messages == 0 {
            self.is_recorded_as_delivered(self.settings.priorities.level(None).at(self.arrived));
        }
    }

    pub(super) fn store_level_bounds(&mut self) {
        if self.consumers.is_empty() {
            for (&level, state) in &mut self.levels {
                // Wait for a value that is still being written. Its sync would otherwise be reported after
                // this lower one.
                if state.requested_up_to > state.exactly_up_to && state.requested_up_to == state.synced_up_to
                {
                    (state.requested_up_to, state.synced_up_to) = (state.exactly_up_to, state.exactly_up_to);
                    self.effects.changes.push(Change::SetDeliveredUpTo {
                        queue: self.id,
                        level,
                        delivered_up_to: state.exactly_up_to,
                    });
                }
            }
        }
        if self.paging.removed_since_first_ready >= FIRST_READY_INTERVAL {
            self.paging.removed_since_first_ready = 0;
            for &level in self.levels.keys() {
                let first_ready = self.first_ready(level);
                self.effects.changes.push(Change::SetFirstReady { queue: self.id, level, first_ready });
            }
        }
    }

    pub(super) fn note_left_to_disk(&mut self, level: PriorityLevel, enqueued_at: Timestamp) {
        let oldest = &mut self.levels.entry(level).or_default().oldest_on_disk;
        *oldest = match *oldest {
            Oldest::NotBefore(time) => Oldest::NotBefore(time.min(enqueued_at)),
            Oldest::Unknown => Oldest::Unknown,
            Oldest::None => Oldest::NotBefore(enqueued_at),
        };
    }

    /// When the oldest message that is ready or in flight was enqueued.
    pub(super) fn oldest(&self) -> Option<Timestamp> {
        let in_memory =
            self.levels.keys().filter_map(|level| Some(self.entries.first_in(*level)?.1.enqueued_at));
        let on_disk = self.main_window().unread().filter_map(|range| {
            match self.levels[&range.start.level()].oldest_on_disk {
                Oldest::NotBefore(time) => Some(time),
                Oldest::None | Oldest::Unknown => None,
            }
        });
        in_memory.chain(on_disk).min()
    }

    pub(super) fn first_ready(&self, level: PriorityLevel) -> u64 {
        let in_memory = self.entries.first_in(level).map(|(position, _)| position);
        let on_disk =
            self.main_window().unread().map(|range| range.start).find(|start| start.level() == level);
        in_memory.into_iter().chain(on_disk).min().map_or(self.arrived, Position::offset)
    }
}
