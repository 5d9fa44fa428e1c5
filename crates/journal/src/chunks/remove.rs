//! Taking messages out of their chunks, and deleting a chunk with its last message.

use std::ops::{ControlFlow, Range};

use crate::error::{Result, unless_damaged};
use crate::format::{decode, keys};
use crate::model::{ChunkId, Segment, SegmentMap};
use crate::{Batch, Position, QueueId, Table};

impl Batch {
    /// Deletes a message, wherever it is stored. The removals from one segment are carried out together.
    pub(crate) fn remove_message(&mut self, queue: QueueId, position: Position) {
        *self.chunks.removed.entry(Segment::of(queue, position)).or_default() |= Segment::bit(position);
    }

    /// Call it before a position gets a row of its own, which a removal that is still waiting would delete.
    pub(crate) fn finish_removal(&mut self, queue: QueueId, position: Position) -> Result<()> {
        let (segment, bit) = (Segment::of(queue, position), Segment::bit(position));
        let Some(mask) = self.chunks.removed.get_mut(&segment).filter(|mask| **mask & bit != 0) else {
            return Ok(());
        };
        *mask &= !bit;
        self.chunks.unwritten.remove(queue, position);
        self.load_maps(self.chunks.queues.contains(&queue).then_some(segment))?;
        self.remove_from_chunks(segment, bit);
        Ok(())
    }

    pub(super) fn write_removed(&mut self) -> Result<()> {
        let mut removed: Vec<_> = self.chunks.removed.drain().collect();
        removed.sort_unstable();
        let segments = removed.iter().map(|(segment, _)| *segment);
        let in_chunks: Vec<_> =
            segments.filter(|segment| self.chunks.queues.contains(&segment.queue)).collect();
        self.load_maps(in_chunks)?;
        for (segment, mask) in removed {
            let single = mask & !self.remove_from_chunks(segment, mask);
            for position in segment.positions(single) {
                self.writes.delete(Table::Messages, &keys::message(segment.queue, position));
            }
        }
        Ok(())
    }

    /// Takes the positions out of the segment's map, which must be loaded. Returns those that were in it.
    pub(super) fn remove_from_chunks(&mut self, segment: Segment, mask: u64) -> u64 {
        let Some(Some(map)) = self.chunks.maps.get_mut(&segment) else { return 0 };
        let mut found = 0;
        map.retain_mut(|reference| {
            found |= reference.live & mask;
            reference.live &= !mask;
            match reference.chunk(segment) {
                _ if reference.live != 0 => {}
                ChunkId::Shared(id) => self.chunks.released.push(id),
                own @ ChunkId::Own(..) => self.writes.delete(Table::Chunks, &keys::chunk(own).1),
            }
            reference.live != 0
        });
        if found != 0 {
            self.chunks.changed.insert(segment);
        }
        found
    }

    pub(super) fn release_shared_chunks(&mut self) -> Result<()> {
        let released = std::mem::take(&mut self.chunks.released);
        unless_damaged(self.release_bodies(released), "some chunks keep their disk space").map(drop)
    }

    /// Takes the ranges out of the queue's chunks. Every earlier change must have been written.
    pub(crate) fn purge_chunks(&mut self, queue: QueueId, ranges: &[Range<Position>]) -> Result<()> {
        if !self.chunks.queues.contains(&queue) {
            return Ok(());
        }
        self.chunks.maps.retain(|segment, _| segment.queue != queue);
        let ends = |range: &Range<Position>| [range.start, range.end].map(|end| Segment::of(queue, end));
        self.load_maps(ranges.iter().flat_map(ends))?;
        for range in ranges {
            for segment in ends(range) {
                self.remove_from_chunks(segment, segment.overlap(range));
            }
            let whole = Segment::whole_within(range);
            if !whole.is_empty() {
                self.purge_whole_segments(queue, whole)?;
            }
        }
        Ok(())
    }

    fn purge_whole_segments(&mut self, queue: QueueId, range: Range<Position>) -> Result<()> {
        let [first, end] = [range.start, range.end].map(|position| Segment::of(queue, position));
        let [from, to] = [first, end].map(keys::segment_map);
        let scanned = self.store.scan(Table::States, &from..&to, &mut |key, value| {
            // A map that is in memory has already had its references dropped.
            if !self.chunks.maps.contains_key(&keys::parse_segment(key)?) {
                let shared = decode::<SegmentMap>(value)?.into_iter().filter_map(|chunk| chunk.shared);
                self.chunks.released.extend(shared.map(|shared| shared.id));
            }
            Ok(ControlFlow::Continue(()))
        });
        unless_damaged(scanned, "some chunks of a purged queue keep their disk space")?;
        self.writes.delete_range(Table::States, &from, &to);
        let [from, to] =
            [range.start, range.end].map(|position| keys::chunk(ChunkId::Own(queue, position)).1);
        self.writes.delete_range(Table::Chunks, &from, &to);
        self.chunks.sparse.remove_range(first..end, &mut self.writes);
        Ok(())
    }
}
