//! Giving the last few messages of a chunk rows of their own, so that an old message keeps only its own space.
//!
//! Every chunk is sparse for a moment while it is consumed, and splitting it then would be wasted. So some sparse
//! chunks are tolerated, and the oldest are split when there are more.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::error::{Result, unless_damaged};
use crate::format::{Chunk, keys};
use crate::model::{ChunkRef, Segment};
use crate::{Batch, ReadAhead, Table, Writes};

use super::lookup::missing_chunk;

/// How many sparse segments are tolerated, besides one for each queue that has chunks.
pub(super) const TOLERATED: usize = 64;

/// Finding the oldest takes a pass over all, so this many more than needed are split.
const SPLIT_TOGETHER: usize = 16;

/// The segments that have a sparse chunk. Each also has a row in the catalog, so a restart forgets none.
#[derive(Default)]
pub(super) struct SparseSegments {
    /// The value orders them by when they became sparse.
    since: BTreeMap<Segment, u64>,
    added: u64,
}

impl FromIterator<Segment> for SparseSegments {
    fn from_iter<T: IntoIterator<Item = Segment>>(segments: T) -> Self {
        Self { since: segments.into_iter().map(|segment| (segment, 0)).collect(), added: 0 }
    }
}

impl SparseSegments {
    pub(super) fn set(&mut self, segment: Segment, is_sparse: bool, writes: &mut Writes) {
        match (self.since.contains_key(&segment), is_sparse) {
            (false, true) => {
                self.added += 1;
                self.since.insert(segment, self.added);
                writes.put(Table::Catalog, &keys::sparse_segment(segment), |_| {});
            }
            (true, false) => {
                self.since.remove(&segment);
                writes.delete(Table::Catalog, &keys::sparse_segment(segment));
            }
            _ => {}
        }
    }

    pub(super) fn remove_range(&mut self, range: Range<Segment>, writes: &mut Writes) {
        while let Some((&segment, _)) = self.since.range(range.clone()).next() {
            self.set(segment, false, writes);
        }
    }

    fn oldest(&self, count: usize) -> impl Iterator<Item = Segment> {
        let mut all: Vec<_> = self.since.iter().map(|(segment, since)| (*since, *segment)).collect();
        all.sort_unstable();
        all.into_iter().take(count).map(|(_, segment)| segment)
    }
}

impl Batch {
    pub(super) fn split_sparse_chunks(&mut self) -> Result<()> {
        let chunks = &self.chunks;
        let Some(excess) = chunks.sparse.since.len().checked_sub(TOLERATED + chunks.queues.len() + 1) else {
            return Ok(());
        };
        // A segment that this batch has changed is in use, and its chunks may not be in the store yet.
        let oldest = chunks.sparse.oldest(excess + SPLIT_TOGETHER);
        let oldest: Vec<_> = oldest.filter(|segment| !chunks.changed.contains(segment)).collect();
        self.load_maps(oldest.iter().copied())?;
        for segments in oldest.chunks(SPLIT_TOGETHER) {
            let (mut sparse, mut ahead) = (Vec::new(), ReadAhead::default());
            for &segment in segments {
                self.chunks.sparse.set(segment, false, &mut self.writes);
                for reference in self.chunks.map_mut(segment).into_iter().flatten() {
                    if reference.is_sparse() {
                        ahead.want_chunk(reference.chunk(segment));
                        sparse.push((segment, *reference));
                    }
                }
            }
            ahead.fetch(&*self.store)?;
            for (segment, reference) in sparse {
                unless_damaged(
                    self.split(segment, reference, &ahead),
                    "a sparse chunk keeps its disk space",
                )?;
            }
        }
        Ok(())
    }

    fn split(&mut self, segment: Segment, reference: ChunkRef, ahead: &ReadAhead) -> Result<()> {
        let (table, key) = keys::chunk(reference.chunk(segment));
        let chunk = Chunk::parse(ahead.get(&*self.store, table, &key)?.ok_or_else(missing_chunk)?)?;
        for position in segment.positions(reference.live) {
            let (key, message) =
                (keys::message(segment.queue, position), chunk.message(reference.index_of(position))?);
            self.writes.put(Table::Messages, &key, |bytes| bytes.extend_from_slice(message));
            self.remove_from_chunks(segment, Segment::bit(position));
        }
        Ok(())
    }
}
