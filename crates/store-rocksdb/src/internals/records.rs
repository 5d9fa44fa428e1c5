//! Reads the records of a write-ahead log or a manifest. See RocksDB's `db/log_format.h`.
//!
//! A file is made of blocks, and a record is split into fragments so that none crosses the end of a block.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::file_names::file_number;
use super::masked;

pub(super) const BLOCK: usize = 32 * 1024;
const SECTOR: usize = 512;

/// Four bytes of checksum, two of length and the type.
const HEADER: usize = 7;
const TYPE_AT: usize = 6;
/// In a log that can be recycled, the log's number follows. It tells new fragments from old ones.
const RECYCLABLE_HEADER: usize = HEADER + 4;

const FULL: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;
/// Added to each of the types above in a log that can be recycled.
const RECYCLABLE: u8 = 4;
/// All the types that RocksDB takes for those of a log that can be recycled.
const RECYCLABLE_TYPES: [u8; 6] = [5, 6, 7, 8, 11, 131];

/// What a file holds at one place.
#[derive(Clone, Copy)]
pub(super) enum Entry<'a> {
    /// A whole record, and the offset at which it ends.
    Record(&'a [u8], u64),
    /// As much of a record's end as is in fragments that begin a block. It comes before the record, and also if the
    /// record's start is lost.
    AlignedEnd(&'a [u8]),
    /// Anything else. Reading goes on with the next block.
    Fault(Fault),
}

#[derive(Clone, Copy)]
pub(super) struct Fault {
    pub(super) offset: u64,
    /// Whether a crash can do this to a file that only grows: it is cut short, or has pages of zeros.
    pub(super) is_torn: bool,
    kind: Option<u8>,
}

pub(super) fn read(path: &Path, mut visit: impl FnMut(Entry<'_>)) -> io::Result<()> {
    let (file, number) = (File::open(path)?, file_number(path).map(|number| (number as u32).to_le_bytes()));
    let (mut block, mut record, mut is_in_record) = (Vec::with_capacity(BLOCK), Vec::new(), false);
    let mut aligned_from = 0;
    for start in (0..file.metadata()?.len()).step_by(BLOCK) {
        block.clear();
        (&file).take(BLOCK as u64).read_to_end(&mut block)?;
        let (mut at, mut header) = (0, HEADER);
        // The end of a block is padding if no header fits there.
        while at < block.len() && at + header <= BLOCK {
            let Some((kind, fragment)) = intact_fragment(&block[at..], number) else {
                visit(Entry::Fault(fault_at(&block, at, start)));
                is_in_record = false;
                break;
            };
            header = if fragment[TYPE_AT] == kind { HEADER } else { RECYCLABLE_HEADER };
            let begins_block = at == 0;
            at += fragment.len();
            if matches!(kind, FULL | FIRST) || !is_in_record {
                record.clear();
                aligned_from = 0;
            }
            record.extend_from_slice(&fragment[header..]);
            if !begins_block {
                aligned_from = record.len();
            }
            if matches!(kind, FULL | LAST) {
                visit(Entry::AlignedEnd(&record[aligned_from..]));
            }
            if kind == FULL || kind == LAST && is_in_record {
                visit(Entry::Record(&record, start + at as u64));
            }
            is_in_record = kind == FIRST || is_in_record && !matches!(kind, FULL | LAST);
        }
    }
    Ok(())
}

/// Appends a record to a file of `length` bytes, and returns the new length.
pub(super) fn append(file: &mut impl Write, mut length: u64, mut record: &[u8]) -> io::Result<u64> {
    let mut is_first = true;
    while !record.is_empty() {
        let room = BLOCK - (length % BLOCK as u64) as usize;
        if room < HEADER {
            file.write_all(&[0; HEADER][..room])?;
            length += room as u64;
            continue;
        }
        let (payload, rest) = record.split_at(record.len().min(room - HEADER));
        let kind = match (is_first, rest.is_empty()) {
            (true, true) => FULL,
            (true, false) => FIRST,
            (false, false) => MIDDLE,
            (false, true) => LAST,
        };
        let checksum = masked(crc32c::crc32c_append(crc32c::crc32c(&[kind]), payload)).to_le_bytes();
        file.write_all(&[&checksum[..], &(payload.len() as u16).to_le_bytes(), &[kind], payload].concat())?;
        length += (HEADER + payload.len()) as u64;
        (record, is_first) = (rest, false);
    }
    Ok(length)
}

/// The type and the bytes of the fragment at the start of `rest`, if it is intact and belongs to the log `number`.
fn intact_fragment(rest: &[u8], number: Option<[u8; 4]>) -> Option<(u8, &[u8])> {
    let [_, _, _, _, low, high, stored] = *rest.first_chunk::<HEADER>()?;
    let (kind, header) = match stored {
        FULL..=LAST => (stored, HEADER),
        _ if rest.get(HEADER..RECYCLABLE_HEADER)? == number? => {
            (stored.wrapping_sub(RECYCLABLE), RECYCLABLE_HEADER)
        }
        _ => return None,
    };
    let fragment = rest.get(..header + usize::from(u16::from_le_bytes([low, high])))?;
    let is_intact = fragment.starts_with(&masked(crc32c::crc32c(&fragment[TYPE_AT..])).to_le_bytes());
    (is_intact && (FULL..=LAST).contains(&kind)).then_some((kind, fragment))
}

fn fault_at(block: &[u8], at: usize, block_start: u64) -> Fault {
    let offset = block_start + at as u64;
    let Some(&[_, _, _, _, low, high, kind]) = block[at..].first_chunk::<HEADER>() else {
        return Fault { offset, is_torn: true, kind: None };
    };
    let end = at + HEADER + usize::from(u16::from_le_bytes([low, high]));
    let is_cut_short = block.len() < end && end <= BLOCK;
    let is_zero = |bytes: &[u8]| bytes.iter().all(|byte| *byte == 0);
    let (first, last) = (at / SECTOR, (end - 1) / SECTOR);
    let touches_zeros = is_zero(&block[at..(at + TYPE_AT).min((first + 1) * SECTOR)])
        || block.chunks(SECTOR).take(last + 1).skip(first).any(is_zero);
    Fault { offset, is_torn: is_cut_short || touches_zeros, kind: Some(kind) }
}

impl Fault {
    /// In a file that is never recycled, a flipped bit can give a fragment such a type. RocksDB acts on the type
    /// before it checks the checksum, and then either stops reading or loops for ever.
    pub(super) fn has_recyclable_type(self) -> bool {
        self.kind.is_some_and(|kind| RECYCLABLE_TYPES.contains(&kind))
    }
}

/// For salvage: resets each type for which [`Fault::has_recyclable_type`] holds, in a copy of a file that is never
/// recycled. The fragment is then intact, or fails its checksum. Returns the offset of the first.
pub(crate) fn reset_recyclable_types(copy: &Path) -> io::Result<Option<u64>> {
    let mut offsets = Vec::new();
    read(copy, |entry| match entry {
        Entry::Fault(fault) if fault.has_recyclable_type() => offsets.push(fault.offset),
        _ => {}
    })?;
    let file = File::options().write(true).open(copy)?;
    offsets.iter().try_for_each(|offset| file.write_all_at(&[FULL], offset + TYPE_AT as u64))?;
    if !offsets.is_empty() {
        // A fragment that is intact again uncovers the rest of its block.
        reset_recyclable_types(copy)?;
    }
    Ok(offsets.first().copied())
}
