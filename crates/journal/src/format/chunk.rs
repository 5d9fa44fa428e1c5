//! The stored form of chunks, which are rows of several messages, and of the records that lead to them.
//!
//! A chunk is a list of entries, each with its length in four little-endian bytes before it. The first entry is a
//! copy of the records that led to the chunk when it was written, so salvage can do without those. Each other
//! entry is a stored message.

use std::ops::Range;

use belfry_message::{Message, MessageId, Name};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::codec::{self, stored_as};
use super::{Decode, Encode, decode, encode, encode_message};
use crate::error::{JournalError, Result};
use crate::model::{ChunkRef, JobChunk, JobRecord, Position, QueueId, Segment, SharedChunk};

stored_as! {
    Segment => SegmentV2,
    ChunkRef => ChunkRefV2,
    SharedChunk => SharedChunkV2,
    JobChunk => JobChunkV2,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Segment")]
struct SegmentV2 {
    #[serde(with = "codec")]
    queue: QueueId,
    #[serde(with = "codec")]
    start: Position,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ChunkRef")]
struct ChunkRefV2 {
    members: u64,
    live: u64,
    #[serde(with = "codec")]
    shared: Option<SharedChunk>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SharedChunk")]
struct SharedChunkV2 {
    #[serde(with = "codec")]
    id: MessageId,
    skipped: u8,
    length: u8,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JobChunk")]
struct JobChunkV2 {
    #[serde(with = "codec")]
    record: JobRecord,
    live: u64,
    length: u8,
    names: Vec<(u8, Name)>,
}

/// A chunk takes no more messages once it has this many bytes, which is the size of a block on disk.
pub(crate) const CHUNK_BYTES: usize = 32 << 10;

/// The bytes that a message adds to a chunk, roughly. `None` if it is too large to gain from sharing a row.
pub(crate) fn size_in_chunk(message: &Message) -> Option<usize> {
    const ENVELOPE_BYTES: usize = 64;
    let content = message.content.head.len() + message.content.body.len();
    (content <= CHUNK_BYTES / 2).then_some(ENVELOPE_BYTES + content)
}

pub(crate) fn encode_chunk<'a>(
    header: &impl Encode,
    messages: impl IntoIterator<Item = &'a Message>,
    bytes: &mut Vec<u8>,
) {
    encode_entry(bytes, |bytes| encode(header, bytes));
    for message in messages {
        encode_entry(bytes, |bytes| encode_message(message, bytes));
    }
}

fn encode_entry(bytes: &mut Vec<u8>, entry: impl FnOnce(&mut Vec<u8>)) {
    bytes.extend_from_slice(&[0; 4]);
    let start = bytes.len();
    entry(bytes);
    let length = (bytes.len() - start) as u32;
    bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

/// A chunk as it was read.
pub(crate) struct Chunk {
    bytes: Bytes,
    entries: Vec<Range<usize>>,
}

impl Chunk {
    pub(crate) fn parse(bytes: Bytes) -> Result<Self> {
        let (mut entries, mut end) = (Vec::new(), 0);
        while let Some((length, _)) = bytes.get(end..).and_then(<[u8]>::split_first_chunk) {
            let start = end + length.len();
            end = start + u32::from_le_bytes(*length) as usize;
            entries.push(start..end);
        }
        if end == bytes.len() { Ok(Self { bytes, entries }) } else { Err(cut_short()) }
    }

    pub(crate) fn header<H: for<'de> Decode<'de>>(&self) -> Result<H> {
        decode(self.entry(0)?)
    }

    /// One message in its stored form.
    pub(crate) fn message(&self, index: usize) -> Result<&[u8]> {
        self.entry(1 + index)
    }

    fn entry(&self, index: usize) -> Result<&[u8]> {
        self.entries.get(index).map(|range| &self.bytes[range.clone()]).ok_or_else(cut_short)
    }
}

fn cut_short() -> JournalError {
    JournalError::Damaged("a chunk is cut short".into())
}
