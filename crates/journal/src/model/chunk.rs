//! Where a queue's messages are when they share a row.

use std::ops::Range;

use belfry_message::MessageId;

use super::{Position, QueueId};

/// A chunk is sparse when at most one message in this many is left.
pub(crate) const SPARSE_RATIO: usize = 4;

/// 64 consecutive positions of a queue. A set of them is a mask with one bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Segment {
    pub(crate) queue: QueueId,
    pub(crate) start: Position,
}

impl Segment {
    const LENGTH: u64 = u64::BITS as u64;

    pub(crate) fn of(queue: QueueId, position: Position) -> Self {
        Self { queue, start: Position(position.0 - position.0 % Self::LENGTH) }
    }

    /// The position's bit in the masks of its segment.
    pub(crate) fn bit(position: Position) -> u64 {
        1 << (position.0 % Self::LENGTH)
    }

    /// The positions of the segments that lie wholly within the range.
    pub(crate) fn whole_within(range: &Range<Position>) -> Range<Position> {
        let start = range.start.0.checked_next_multiple_of(Self::LENGTH).unwrap_or(u64::MAX);
        Position(start)..Position(range.end.0 - range.end.0 % Self::LENGTH)
    }

    pub(crate) fn positions(self, mask: u64) -> impl Iterator<Item = Position> {
        set_bits(mask).map(move |bit| Position(self.start.0 | u64::from(bit)))
    }

    /// The mask of its positions that are in the range.
    pub(crate) fn overlap(self, range: &Range<Position>) -> u64 {
        let below = |position: Position| {
            let count = position.0.saturating_sub(self.start.0).min(Self::LENGTH);
            ((1_u128 << count) - 1) as u64
        };
        below(range.end) & !below(range.start)
    }
}

/// The numbers of the bits that are set, lowest first.
pub(crate) fn set_bits(mut mask: u64) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as u8)?;
        mask &= mask - 1;
        Some(bit)
    })
}

/// The chunks that hold messages of one segment. Any other message of the segment has a row of its own.
pub(crate) type SegmentMap = Vec<ChunkRef>;

/// The messages that one segment has in one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ChunkRef {
    /// The positions that were written to the chunk.
    pub(crate) members: u64,
    /// Those of them that are still in the queue.
    pub(crate) live: u64,
    /// `None` if the chunk holds only these messages, and only for this queue.
    pub(crate) shared: Option<SharedChunk>,
}

/// A chunk that several queues refer to. Like a large body, it is stored with a count of its references.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SharedChunk {
    pub(crate) id: MessageId,
    /// How many of its messages come before the first member.
    pub(crate) skipped: u8,
    pub(crate) length: u8,
}

/// Identifies a chunk's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChunkId {
    /// The queue and the position of its first message.
    Own(QueueId, Position),
    Shared(MessageId),
}

impl ChunkRef {
    pub(crate) fn chunk(&self, segment: Segment) -> ChunkId {
        let first = segment.positions(self.members).next().unwrap_or(segment.start);
        self.shared.map_or(ChunkId::Own(segment.queue, first), |shared| ChunkId::Shared(shared.id))
    }

    pub(crate) fn holds(&self, position: Position) -> bool {
        self.live & Segment::bit(position) != 0
    }

    /// A member's index among the chunk's messages.
    pub(crate) fn index_of(&self, position: Position) -> usize {
        let earlier = self.members & (Segment::bit(position) - 1);
        self.shared.map_or(0, |shared| usize::from(shared.skipped)) + earlier.count_ones() as usize
    }

    pub(crate) fn is_sparse(&self) -> bool {
        let length = self.shared.map_or(self.members.count_ones(), |shared| shared.length.into());
        self.live != self.members && self.live.count_ones() as usize * SPARSE_RATIO <= length as usize
    }
}
