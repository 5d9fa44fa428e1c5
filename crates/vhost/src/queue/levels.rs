//! Two positions that each lane keeps on disk: the mark, up to which messages may have gone out,
//! and the floor, below which none is ready.

use belfry_journal::{Change, LevelRecord, Position, PriorityLevel, QueueCounts};
use belfry_message::Timestamp;

use super::{QueueState, Synced};

/// The mark is moved this far ahead when deliveries come within half of it. At 200,000 messages a
/// second, a sync then has 10 ms before it holds anything up.
const RECORD_AHEAD: u64 = 4096;

/// A restart walks at most this many deleted keys of a queue.
const FIRST_READY_INTERVAL: u32 = 1024;

#[derive(Default)]
pub(super) struct LevelState {
    /// The mark that is on disk, and the one that will be.
    synced_up_to: u64,
    requested_up_to: u64,
    /// What a mark that reserved nothing would be.
    exactly_up_to: u64,
    /// The mark found at start-up.
    recovered_up_to: u64,
    pub(super) oldest_on_disk: Oldest,
    /// When the first of its ready messages that are only on disk expires.
    pub(super) head_expiry_on_disk: Option<Timestamp>,
}

/// When the oldest ready message of a lane that is only on disk came in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Oldest {
    #[default]
    None,
    NotBefore(Timestamp),
    /// The lane has not been read since start-up.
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

    /// Whether a crash would find the message marked. Moves the mark on in good time.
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

    /// Spares the first message to a waiting consumer a second sync.
    pub(super) fn record_delivered_ahead(&mut self) {
        if self.durable && self.messages == 0 {
            self.is_recorded_as_delivered(self.settings.priorities.level(None).at(self.arrived));
        }
    }

    pub(super) fn store_level_bounds(&mut self) {
        if self.consumers.is_empty() {
            for (&level, state) in &mut self.levels {
                // A mark that is still being written must land first, or it would be trusted later.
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
        if self.paging.passed_since_first_ready >= FIRST_READY_INTERVAL {
            self.paging.passed_since_first_ready = 0;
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

    /// When the oldest message that is ready or out came in.
    pub(super) fn oldest(&self) -> Option<Timestamp> {
        let in_memory =
            self.levels.keys().filter_map(|level| Some(self.entries.first_in(*level)?.1.enqueued_at));
        let on_disk =
            self.main().unread().filter_map(|range| match self.levels[&range.start.level()].oldest_on_disk {
                Oldest::NotBefore(time) => Some(time),
                Oldest::None | Oldest::Unknown => None,
            });
        in_memory.chain(on_disk).min()
    }

    pub(super) fn first_ready(&self, level: PriorityLevel) -> u64 {
        let in_memory = self.entries.first_in(level).map(|(position, _)| position);
        let on_disk = self.main().unread().map(|range| range.start).find(|start| start.level() == level);
        in_memory.into_iter().chain(on_disk).min().map_or(self.arrived, Position::offset)
    }
}
