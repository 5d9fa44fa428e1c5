//! Two positions that each lane keeps on disk: the mark, up to which messages may have gone out,
//! and the floor, below which none is ready.

use belfry_journal::{Change, Lane, LaneRecord, Place, Tally};
use belfry_message::Timestamp;

use super::{QueueState, Synced};

/// The mark is moved this far ahead when deliveries come within half of it. At 200,000 messages a
/// second, a sync then has 10 ms before it holds anything up.
const MARK_AHEAD: u64 = 4096;

/// A restart walks at most this many deleted keys of a queue.
const FLOOR_INTERVAL: u32 = 1024;

#[derive(Default)]
pub(super) struct LaneState {
    /// The mark that is on disk, and the one that will be.
    synced_mark: u64,
    asked_mark: u64,
    /// What a mark that reserved nothing would be.
    exact_mark: u64,
    /// The mark found at start-up.
    recovered_mark: u64,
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

impl LaneState {
    pub(super) fn recovered(record: &LaneRecord, tally: &Tally) -> Self {
        let next_position = tally.next_position;
        let is_unread = tally.messages > 0 && record.floor < next_position;
        let exact_mark = record.mark.min(next_position);
        Self {
            synced_mark: record.mark,
            asked_mark: record.mark,
            exact_mark,
            recovered_mark: exact_mark,
            oldest_on_disk: if is_unread { Oldest::Unknown } else { Oldest::None },
            head_expiry_on_disk: None,
        }
    }
}

impl QueueState {
    pub(super) fn may_have_gone_out(&self, place: Place) -> bool {
        self.lanes.get(&place.lane()).is_some_and(|lane| place.position() < lane.recovered_mark)
    }

    /// Whether a crash would find the message marked. Moves the mark on in good time.
    pub(super) fn is_under_mark(&mut self, place: Place) -> bool {
        let lane = self.lanes.entry(place.lane()).or_default();
        if place.position() + MARK_AHEAD / 2 > lane.asked_mark {
            let mark = place.position() + MARK_AHEAD;
            lane.asked_mark = mark;
            self.effects.changes.push(Change::SetMark { queue: self.id, lane: place.lane(), mark });
            self.effects.awaited.push(Synced::Mark { lane: place.lane(), mark });
        }
        place.position() < lane.synced_mark
    }

    pub(super) fn note_sent(&mut self, place: Place) {
        let lane = self.lanes.entry(place.lane()).or_default();
        lane.exact_mark = lane.exact_mark.max(place.position() + 1);
    }

    pub(super) fn mark_synced(&mut self, lane: Lane, mark: u64) {
        self.lanes.entry(lane).or_default().synced_mark = mark;
    }

    /// Spares the first message to a waiting consumer a second sync.
    pub(super) fn mark_ahead_of_arrivals(&mut self) {
        if self.durable && self.messages == 0 {
            self.is_under_mark(self.settings.priorities.lane(None).at(self.arrived));
        }
    }

    pub(super) fn tidy_marks_and_floors(&mut self) {
        if self.consumers.is_empty() {
            for (&lane, state) in &mut self.lanes {
                // A mark that is still being written must land first, or it would be trusted later.
                if state.asked_mark > state.exact_mark && state.asked_mark == state.synced_mark {
                    (state.asked_mark, state.synced_mark) = (state.exact_mark, state.exact_mark);
                    self.effects.changes.push(Change::SetMark {
                        queue: self.id,
                        lane,
                        mark: state.exact_mark,
                    });
                }
            }
        }
        if self.paging.passed_since_floor >= FLOOR_INTERVAL {
            self.paging.passed_since_floor = 0;
            for &lane in self.lanes.keys() {
                let floor = self.floor(lane);
                self.effects.changes.push(Change::SetFloor { queue: self.id, lane, floor });
            }
        }
    }

    pub(super) fn note_left_to_disk(&mut self, lane: Lane, enqueued_at: Timestamp) {
        let oldest = &mut self.lanes.entry(lane).or_default().oldest_on_disk;
        *oldest = match *oldest {
            Oldest::NotBefore(time) => Oldest::NotBefore(time.min(enqueued_at)),
            Oldest::Unknown => Oldest::Unknown,
            Oldest::None => Oldest::NotBefore(enqueued_at),
        };
    }

    /// When the oldest message that is ready or out came in.
    pub(super) fn oldest(&self) -> Option<Timestamp> {
        let in_memory =
            self.lanes.keys().filter_map(|lane| Some(self.entries.first_in(*lane)?.1.enqueued_at));
        let on_disk =
            self.main().unread().filter_map(|range| match self.lanes[&range.start.lane()].oldest_on_disk {
                Oldest::NotBefore(time) => Some(time),
                Oldest::None | Oldest::Unknown => None,
            });
        in_memory.chain(on_disk).min()
    }

    pub(super) fn floor(&self, lane: Lane) -> u64 {
        let in_memory = self.entries.first_in(lane).map(|(place, _)| place);
        let on_disk = self.main().unread().map(|range| range.start).find(|start| start.lane() == lane);
        in_memory.into_iter().chain(on_disk).min().map_or(self.arrived, Place::position)
    }
}
