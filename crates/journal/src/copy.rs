//! Copies one store into another, whatever their kinds.

use std::ops::ControlFlow;

use belfry_store::LAST_SYNC_KEY;

use crate::error::Result;
use crate::format::check_version;
use crate::format::keys::catalog;
use crate::model::Totals;
use crate::recovery::{catalog_record, stored_counts};
use crate::{JournalError, Store, Table, Writes};

const WRITE_BYTES: usize = 4 << 20;

/// Sorts after every key of every table.
const END: [u8; 64] = [u8::MAX; 64];

/// What a finished copy holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copied {
    /// Subscriptions included.
    pub queues: u64,
    pub messages: u64,
    pub jobs: u64,
    pub records: u64,
}

/// How far a copy has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CopyProgress {
    pub is_verifying: bool,
    pub records: u64,
    pub bytes: u64,
}

/// A checksum of a table that does not depend on the order of its rows.
#[derive(Default, PartialEq)]
struct Digest {
    records: u64,
    checksum: u64,
}

/// Copies everything into the empty store `to`, syncs that, and reads it all back to compare. Nothing
/// else may write to either. An error from `report` ends the copy.
pub fn copy(
    from: &dyn Store,
    to: &dyn Store,
    report: &mut dyn FnMut(CopyProgress) -> Result<()>,
) -> Result<Copied> {
    check_version(catalog_record(from, catalog::FORMAT)?)?;
    let (mut writes, mut digests, mut progress) = (Writes::default(), Vec::new(), CopyProgress::default());
    for table in Table::ALL {
        digests.push(read(from, table, &mut progress, report, |key, value| {
            writes.put(table, key, |bytes| bytes.extend_from_slice(value));
            if writes.byte_count() >= WRITE_BYTES {
                to.write(&writes, false)?;
                writes.truncate(0);
            }
            Ok(())
        })?);
    }
    // An empty write would make a store that was never used look as if it had lost its rows.
    if progress.records > 0 {
        to.write(&writes, true)?;
    }

    let mut progress = CopyProgress { is_verifying: true, ..CopyProgress::default() };
    for (table, written) in Table::ALL.into_iter().zip(digests) {
        let found = read(to, table, &mut progress, report, |_, _| Ok(()))?;
        if found != written {
            return Err(JournalError::Store(format!(
                "the copy of {table:?} differs from its source: {} records were written, and {} read back",
                written.records, found.records
            )));
        }
    }
    let (queue_counts, _) = stored_counts(to)?.resolve();
    Ok(Copied {
        queues: queue_counts.len() as u64,
        messages: queue_counts.values().map(|counts| counts.messages).sum(),
        jobs: catalog_record::<Totals>(to, catalog::TOTALS)?.unwrap_or_default().jobs,
        records: progress.records,
    })
}

/// Visits every row of a table, and returns the table's digest.
fn read(
    store: &dyn Store,
    table: Table,
    progress: &mut CopyProgress,
    report: &mut dyn FnMut(CopyProgress) -> Result<()>,
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<Digest> {
    let mut digest = Digest::default();
    store.scan(table, &[]..&END, &mut |key, value| {
        // This row is the store's own bookkeeping.
        if (table, key) != (Table::Catalog, LAST_SYNC_KEY) {
            visit(key, value)?;
            digest.records += 1;
            let checksum = crc32c::crc32c_append(crc32c::crc32c(key), value);
            digest.checksum = digest.checksum.wrapping_add(checksum.into());
            progress.records += 1;
            progress.bytes += (key.len() + value.len()) as u64;
            report(*progress)?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(digest)
}
