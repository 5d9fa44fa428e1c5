use std::ops::ControlFlow;
use std::sync::Arc;

use belfry_message::{Fingerprint, Name, Timestamp};
use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::error::{Result, unless_damaged};
use crate::expiry_index::first_entries;
use crate::format::keys::{self, catalog, states};
use crate::format::{Decode, FORMAT, ParkedEntry, check_version, decode};
use crate::model::Totals;
use crate::{
    Batch, BindingRecord, BulkCancel, Change, ExchangeRecord, ExpiryKey, JournalError, QueueCounts, QueueId,
    QueueRecord, Store, Table,
};

/// All that start-up reads: definitions, counters and heads, but no message.
pub struct Recovered {
    /// Larger than that of any earlier opening, whatever the clock has done.
    pub run: u64,
    pub next_queue_id: u64,
    pub queues: Vec<RecoveredQueue>,
    pub exchanges: Vec<ExchangeRecord>,
    pub bindings: Vec<BindingRecord>,
    pub bulk_cancels: Vec<BulkCancel>,
    /// What connectors have asked to have remembered.
    pub connector_states: Vec<(Name, Bytes)>,
    pub jobs: u64,
    /// For each queue that jobs are addressed to, how many.
    pub jobs_by_queue: Vec<(Name, u64)>,
    pub earliest_due: Timestamp,
    pub first_expiry: Option<Timestamp>,
}

pub struct RecoveredQueue {
    pub record: QueueRecord,
    pub counts: QueueCounts,
    pub group_blocks: Vec<(Fingerprint, GroupBlock)>,
    pub first_indexed_expiry: Option<ExpiryKey>,
    /// Why its gates could not be read. Without them it would deliver out of order.
    pub damage: Option<JournalError>,
}

/// The first parked message of a group. Later ones of that group wait behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupBlock {
    pub offset: u64,
    /// The group has no other parked message.
    pub alone: bool,
    /// What the group waited for is gone, and its blocked messages are to be made ready.
    pub opening: bool,
}

/// Reads a store, or sets up an empty one. The batch is for [`crate::Journal::new`].
pub fn recover(store: Arc<dyn Store>, now: Timestamp) -> Result<(Recovered, Batch)> {
    check_version(single(&*store, catalog::FORMAT)?)?;
    let next_run = single::<u64>(&*store, catalog::RUN)?.unwrap_or(0).checked_add(1);
    let next_run = next_run.ok_or_else(|| JournalError::Damaged("the run's number is too large".into()))?;
    let run = now.as_millis().max(next_run);
    let totals: Totals = single(&*store, catalog::TOTALS)?.unwrap_or_default();
    let queue_counts = all(&*store, catalog::COUNTS, |key, value| {
        let [queue] = keys::tail(key)?.map(QueueId);
        Ok((queue.checked()?, decode::<QueueCounts>(value)?))
    })?;
    let mut unclaimed: FxHashMap<_, _> = queue_counts.into_iter().collect();
    let mut batch = Batch::new(store.clone(), unclaimed.clone(), totals);
    let expiries =
        unless_damaged(first_entries(&*store), "some messages will expire only at the head of their queue")?;
    let mut expiries: FxHashMap<_, _> = expiries.into_iter().flatten().collect();
    batch.queues_with_expiry_index.extend(expiries.keys());

    let mut queues = Vec::new();
    for record in values::<QueueRecord>(&*store, catalog::QUEUE)? {
        let counts = unclaimed.remove(&record.id).ok_or_else(|| {
            JournalError::Damaged(format!("the counters of queue {:?} are missing", record.name))
        })?;
        let has_parked = [counts.retrying, counts.held, counts.blocked] != [0; 3];
        let (group_blocks, damage) = match has_parked.then(|| group_blocks(&*store, record.id)).transpose() {
            Err(error @ JournalError::Damaged(_)) => (Vec::new(), Some(error)),
            group_blocks => (group_blocks?.unwrap_or_default(), None),
        };
        let first_indexed_expiry = expiries.remove(&record.id);
        queues.push(RecoveredQueue { record, counts, group_blocks, first_indexed_expiry, damage });
    }
    // A queue that is not durable has no record, only what it spilled.
    unclaimed
        .into_keys()
        .chain(expiries.into_keys())
        .try_for_each(|queue| batch.apply(Change::DeleteQueue(queue)))?;
    batch.put_record(Table::Catalog, &[catalog::FORMAT], &FORMAT);
    batch.put_record(Table::Catalog, &[catalog::RUN], &run);
    batch.write_through(true)?;

    let recovered = Recovered {
        run,
        next_queue_id: totals.next_queue_id,
        queues,
        exchanges: values(&*store, catalog::EXCHANGE)?,
        bindings: all(&*store, catalog::BINDING, |key, _| decode(&key[1..]))?,
        bulk_cancels: values(&*store, catalog::BULK_CANCEL)?,
        connector_states: values(&*store, catalog::CONNECTOR_STATE)?,
        jobs: totals.jobs,
        jobs_by_queue: values(&*store, catalog::JOB_COUNT)?,
        earliest_due: totals.earliest_due,
        first_expiry: totals.first_expiry,
    };
    Ok((recovered, batch))
}

/// Reads on through a small group and seeks past a large one.
fn group_blocks(store: &dyn Store, queue: QueueId) -> Result<Vec<(Fingerprint, GroupBlock)>> {
    const MEMBERS_WORTH_A_SEEK: usize = 64;
    let range = keys::whole_queue(states::GROUP_INDEX, queue);
    let (mut group_blocks, mut from) = (Vec::<(Fingerprint, GroupBlock)>::new(), Some(range.start));
    while let Some(start) = from.take() {
        let mut members = 0;
        store.scan(Table::States, &start..&range.end, &mut |key, value| {
            let [group, offset] = keys::tail(key)?;
            let group = Fingerprint(group);
            match group_blocks.last_mut() {
                Some((last, group_block)) if *last == group => group_block.alone = false,
                _ => {
                    let ParkedEntry { is_blocked: opening, .. } = decode(value)?;
                    group_blocks.push((group, GroupBlock { offset, alone: true, opening }));
                    members = 0;
                }
            }
            members += 1;
            if members < MEMBERS_WORTH_A_SEEK {
                return Ok(ControlFlow::Continue(()));
            }
            from = Some(keys::group_member(queue, group, u64::MAX));
            Ok(ControlFlow::Break(()))
        })?;
    }
    Ok(group_blocks)
}

pub(crate) fn single<T: for<'de> Decode<'de>>(store: &dyn Store, tag: u8) -> Result<Option<T>> {
    store.get(Table::Catalog, &[tag])?.map(|bytes| decode(&bytes)).transpose()
}

pub(crate) fn values<T: for<'de> Decode<'de>>(store: &dyn Store, tag: u8) -> Result<Vec<T>> {
    all(store, tag, |_, value| decode(value))
}

fn all<T>(store: &dyn Store, tag: u8, read: impl Fn(&[u8], &[u8]) -> Result<T>) -> Result<Vec<T>> {
    let mut found = Vec::new();
    store.scan(Table::Catalog, &[tag]..&[tag + 1], &mut |key, value| {
        found.push(read(key, value)?);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(found)
}
