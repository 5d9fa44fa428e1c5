//! Changes to queues and routing, and the keys that each of them writes.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use belfry_message::{Message, MessageId, Name};
use bytes::Bytes;

use crate::error::{Result, unless_damaged};
use crate::keys::{self, Key, catalog, states};
use crate::message_record::encode_message;
use crate::records::encode;
use crate::{
    Batch, BindingRecord, DeliveryState, ExchangeRecord, ExpiryKey, Extent, Lane, LaneRecord, LogEntry,
    Place, QueueId, QueueRecord, RetryKey, Status, Table, Tally,
};

/// A purge reads this many counts of holders in one round trip.
const BODIES_AT_ONCE: usize = 4096;

/// A change to queues or routing. Counters and indexes follow from it.
#[derive(Debug)]
pub enum Change {
    PutMessage {
        queue: QueueId,
        place: Place,
        message: Arc<Message>,
    },
    /// The message must be ready, not parked.
    DeleteMessage {
        queue: QueueId,
        place: Place,
        extent: Extent,
        has_state: bool,
    },
    SetState {
        queue: QueueId,
        place: Place,
        from: Status,
        to: Box<DeliveryState>,
    },
    IndexExpiry(QueueId, ExpiryKey),
    UnindexExpiry(QueueId, ExpiryKey),
    SetFloor {
        queue: QueueId,
        lane: Lane,
        floor: u64,
    },
    SetMark {
        queue: QueueId,
        lane: Lane,
        mark: u64,
    },
    /// Deletes the ranges, which must hold every parked message and the given totals.
    Purge {
        queue: QueueId,
        ranges: Vec<Range<Place>>,
        messages: u64,
        body_bytes: u64,
    },
    Log(Box<LogEntry>),
    SetPaused {
        queue: QueueId,
        paused: bool,
    },
    PutQueue(Box<QueueRecord>),
    DeleteQueue(QueueId),
    PutExchange(Box<ExchangeRecord>),
    DeleteExchange(Name),
    PutBinding(Box<BindingRecord>),
    DeleteBinding(Box<BindingRecord>),
    SetMemo {
        key: Name,
        value: Option<Bytes>,
    },
}

impl Batch {
    pub fn apply(&mut self, change: Change) -> Result<()> {
        match change {
            Change::PutMessage { queue, place, message } => self.put_message(queue, place, &message)?,
            Change::DeleteMessage { queue, place, extent, has_state } => {
                self.delete_message(queue, place, extent, has_state)?;
            }
            Change::SetState { queue, place, from, to } => self.set_state(queue, place, from, &to),
            Change::IndexExpiry(queue, key) => self.index_expiry(queue, key),
            Change::UnindexExpiry(queue, key) => self.unindex_expiry(queue, key),
            Change::SetFloor { queue, lane, floor } => lane_of(self.tally(queue), lane).floor = floor,
            Change::SetMark { queue, lane, mark } => lane_of(self.tally(queue), lane).mark = mark,
            Change::Purge { queue, ranges, messages, body_bytes } => {
                self.delete_ranges(queue, &ranges)?;
                self.delete_expiry_index(queue);
                let tally = self.tally(queue);
                count_out(tally, messages, body_bytes);
                (tally.retrying, tally.held, tally.blocked) = (0, 0, 0);
            }
            Change::Log(entry) => self.log(&entry)?,
            Change::SetPaused { queue, paused } => self.tally(queue).paused = paused,
            Change::PutQueue(record) => {
                self.tally(record.id);
                let key = Key::tagged(catalog::QUEUE).and(record.id.0);
                self.writes.put(Table::Catalog, &key, |bytes| encode(&record, bytes));
            }
            Change::DeleteQueue(queue) => self.delete_queue(queue)?,
            Change::PutExchange(record) => {
                self.writes.put(Table::Catalog, &exchange_key(&record.name), |bytes| encode(&record, bytes));
            }
            Change::DeleteExchange(name) => self.writes.delete(Table::Catalog, &exchange_key(&name)),
            Change::PutBinding(record) => self.writes.put(Table::Catalog, &binding_key(&record), |_| {}),
            Change::DeleteBinding(record) => self.writes.delete(Table::Catalog, &binding_key(&record)),
            Change::SetMemo { key, value } => {
                let stored_key = Key::tagged(catalog::MEMO).and_bytes(key.as_bytes());
                match value {
                    Some(value) => self.put_record(Table::Catalog, &stored_key, &(key, value)),
                    None => self.delete_readable(Table::Catalog, &stored_key),
                }
            }
        }
        Ok(())
    }

    pub fn put_message(&mut self, queue: QueueId, place: Place, message: &Message) -> Result<()> {
        let extent = Extent::of(message);
        self.writes
            .put(Table::Messages, &keys::message(queue, place), |bytes| encode_message(message, bytes));
        if let Some(body) = extent.shared_body {
            self.hold_body(body, &message.content.body)?;
            let key = keys::beside(states::BODY_HOLDER, queue, place);
            self.writes.put(Table::States, &key, |bytes| encode(&body, bytes));
        }
        let tally = self.tally(queue);
        lower_floor(tally, place);
        tally.next_position = tally.next_position.max(place.position() + 1);
        tally.messages += 1;
        tally.body_bytes += extent.body_bytes;
        Ok(())
    }

    fn delete_message(
        &mut self,
        queue: QueueId,
        place: Place,
        extent: Extent,
        has_state: bool,
    ) -> Result<()> {
        self.writes.delete(Table::Messages, &keys::message(queue, place));
        if has_state {
            self.writes.delete(Table::States, &keys::beside(states::STATE, queue, place));
        }
        if let Some(body) = extent.shared_body {
            self.release_body(body)?;
            self.writes.delete(Table::States, &keys::beside(states::BODY_HOLDER, queue, place));
        }
        count_out(self.tally(queue), 1, extent.body_bytes);
        Ok(())
    }

    fn set_state(&mut self, queue: QueueId, place: Place, from: Status, to: &DeliveryState) {
        for key in index_keys(queue, place, from) {
            self.writes.delete(Table::States, &key);
        }
        for key in index_keys(queue, place, to.status) {
            let follows = matches!(to.status, Status::Blocked { .. });
            self.writes.put(Table::States, &key, |bytes| encode(&(place, follows), bytes));
        }
        self.writes.put(Table::States, &keys::beside(states::STATE, queue, place), |bytes| encode(to, bytes));
        let tally = self.tally(queue);
        tally.has_had_dead_letter |= to.origin.is_some();
        if let Some(count) = parked_count(tally, from) {
            *count -= 1;
        }
        match parked_count(tally, to.status) {
            Some(count) => *count += 1,
            None => lower_floor(tally, place),
        }
    }

    fn delete_queue(&mut self, queue: QueueId) -> Result<()> {
        self.delete_expiry_index(queue);
        let Some(tally) = self.tallies.get(&queue) else { return Ok(()) };
        // Range deletions slow every read down, so an empty queue leaves none.
        if tally.messages > 0 {
            self.delete_ranges(queue, &[Place::FIRST..Place::LAST])?;
        }
        self.tallies.remove(&queue);
        self.changed_tallies.remove(&queue);
        for tag in [catalog::QUEUE, catalog::TALLY] {
            self.writes.delete(Table::Catalog, &Key::tagged(tag).and(queue.0));
        }
        Ok(())
    }

    fn delete_ranges(&mut self, queue: QueueId, ranges: &[Range<Place>]) -> Result<()> {
        // A scan sees only what is written. Nothing needs to be atomic with a purge.
        self.write_through(false)?;
        for Range { start, end } in ranges.iter().cloned() {
            let beside = |tag| keys::beside(tag, queue, start)..keys::beside(tag, queue, end);
            let (holders, mut bodies) = (beside(states::BODY_HOLDER), Vec::<MessageId>::new());
            let scanned = self.store.scan(Table::States, &holders.start..&holders.end, &mut |_, value| {
                bodies.push(postcard::from_bytes(value)?);
                Ok(ControlFlow::Continue(()))
            });
            unless_damaged(scanned, "some large bodies of a purged queue keep their disk space")?;
            for bodies in bodies.chunks(BODIES_AT_ONCE) {
                bodies.iter().for_each(|&body| self.ahead.want_holders(Some(body)));
                self.ahead.fetch(&*self.store)?;
                bodies.iter().try_for_each(|&body| self.release_body(body))?;
            }
            self.writes.delete_range(
                Table::Messages,
                &keys::message(queue, start),
                &keys::message(queue, end),
            );
            for range in [holders, beside(states::STATE)] {
                self.writes.delete_range(Table::States, &range.start, &range.end);
            }
        }
        for range in [states::RETRY_INDEX, states::GROUP_INDEX].map(|tag| keys::whole_queue(tag, queue)) {
            self.writes.delete_range(Table::States, &range.start, &range.end);
        }
        Ok(())
    }

    pub(crate) fn tally(&mut self, queue: QueueId) -> &mut Tally {
        self.changed_tallies.insert(queue);
        self.totals.next_queue_id = self.totals.next_queue_id.max(queue.0 + 1);
        self.tallies.entry(queue).or_default()
    }
}

pub(crate) fn lane_of(tally: &mut Tally, lane: Lane) -> &mut LaneRecord {
    let index = tally.lanes.iter().position(|record| record.lane == lane).unwrap_or_else(|| {
        tally.lanes.push(LaneRecord { lane, floor: tally.next_position, mark: 0 });
        tally.lanes.len() - 1
    });
    &mut tally.lanes[index]
}

fn count_out(tally: &mut Tally, messages: u64, body_bytes: u64) {
    tally.messages -= messages;
    tally.body_bytes -= body_bytes;
    tally.has_had_dead_letter &= tally.messages > 0;
}

fn lower_floor(tally: &mut Tally, place: Place) {
    let lane = lane_of(tally, place.lane());
    lane.floor = lane.floor.min(place.position());
}

fn parked_count(tally: &mut Tally, status: Status) -> Option<&mut u64> {
    match status {
        Status::Ready => None,
        Status::Retrying { .. } => Some(&mut tally.retrying),
        Status::Held { .. } => Some(&mut tally.held),
        Status::Blocked { .. } => Some(&mut tally.blocked),
    }
}

/// The indexes that lead to a parked message.
fn index_keys(queue: QueueId, place: Place, status: Status) -> impl Iterator<Item = Key> {
    let by_time = match status {
        Status::Retrying { until, .. } => Some(keys::retry(queue, RetryKey { due: until, place })),
        _ => None,
    };
    by_time.into_iter().chain(status.group().map(|group| keys::group_member(queue, group, place.position())))
}

fn exchange_key(name: &str) -> Vec<u8> {
    Key::tagged(catalog::EXCHANGE).and_bytes(name.as_bytes())
}

/// A binding is nothing but its identity, so the key holds all of it.
fn binding_key(record: &BindingRecord) -> Vec<u8> {
    let mut key = vec![catalog::BINDING];
    encode(record, &mut key);
    key
}
