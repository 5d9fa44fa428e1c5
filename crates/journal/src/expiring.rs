//! What is kept for a time and then deleted: duplicate ids, and each queue's log of acknowledged messages.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use belfry_message::{Message, Timestamp};

use crate::change::level_record;
use crate::chunks::Lookup;
use crate::error::{Result, unless_damaged};
use crate::format::keys::{self, states};
use crate::format::{Expiring, encode, encode_message};
use crate::{
    Batch, BodyInfo, DeliveryState, JournalError, Position, QueueId, ReadAhead, SeenId, Table, Write,
};

/// If the index is damaged, deletion skips ahead to what expires this much later.
const SKIP_AFTER_DAMAGE: Duration = Duration::from_secs(60);
const NOT_DELETED: &str = "some duplicate ids or logged messages stay on disk after their time";

/// An acknowledged message that is to be kept in its queue's log until `until`.
#[derive(Debug)]
pub struct LogEntry {
    pub queue: QueueId,
    pub position: Position,
    /// If `None`, the message is copied from the store.
    pub message: Option<Arc<Message>>,
    pub body_info: BodyInfo,
    pub state: DeliveryState,
    pub until: Timestamp,
}

impl Batch {
    pub fn seen_id(&self, id: &[u8]) -> Result<Option<SeenId>> {
        self.get(Table::Expiring, &keys::seen_id(id))
    }

    pub fn put_seen_id(&mut self, id: &[u8], seen: &SeenId) {
        self.put_record(Table::Expiring, &keys::seen_id(id), seen);
        self.expire_at(seen.until, &Expiring::SeenId(id));
    }

    /// Call it before the message is deleted from its queue.
    pub(crate) fn log(&mut self, entry: &LogEntry) -> Result<()> {
        let LogEntry { queue, position, body_info, .. } = *entry;
        let (log, mut bytes) = (queue.log(), Vec::new());
        match entry.message.as_ref().or_else(|| self.chunks.unwritten_message(queue, position)) {
            Some(message) => encode_message(message, &mut bytes),
            None => bytes = self.stored_message(queue, position)?,
        }
        self.writes
            .put(Table::Messages, &keys::message(log, position), |value| value.extend_from_slice(&bytes));
        self.writes.put(Table::States, &keys::state_key(states::STATE, log, position), |value| {
            encode(&entry.state, value)
        });
        if let Some(body) = body_info.shared_body {
            self.retain_body(body, entry.message.as_ref().map_or(&[], |message| &message.content.body))?;
        }
        self.expire_at(entry.until, &Expiring::Logged { log, position, shared_body: body_info.shared_body });
        // The message may never have been stored in its queue, and its offset must not be reused.
        let counts = self.counts(queue);
        counts.next_offset = counts.next_offset.max(position.offset() + 1);
        // The log is read by priority level, so the level must have a record.
        level_record(counts, position.level());
        Ok(())
    }

    fn stored_message(&self, queue: QueueId, position: Position) -> Result<Vec<u8>> {
        let wanted = keys::message(queue, position);
        let unwritten = || {
            self.writes.iter().find_map(|write| match write {
                (Table::Messages, Write::Put { key, value }) if key == &*wanted => Some(value.to_vec()),
                _ => None,
            })
        };
        let mut lookup = Lookup::new(&*self.store, queue);
        let stored = lookup.message(position, &ReadAhead::default())?.map(Vec::from).or_else(unwritten);
        stored.ok_or_else(|| JournalError::Damaged("an acknowledged message is missing".into()))
    }

    fn expire_at(&mut self, until: Timestamp, what: &Expiring<'_>) {
        let mut key = keys::expiry(until).to_vec();
        encode(what, &mut key);
        self.writes.put(Table::Expiring, &key, |_| {});
        let first = &mut self.totals.first_expiry;
        *first = Some(first.map_or(until, |first| first.min(until)));
    }

    pub fn first_expiry(&self) -> Option<Timestamp> {
        self.totals.first_expiry
    }

    /// Deletes up to `limit` duplicate ids and logged messages whose time has passed. It first writes the
    /// batch so far, so it is not atomic with earlier changes.
    pub fn delete_expired(&mut self, now: Timestamp, limit: usize) -> Result<()> {
        let Some(first) = self.totals.first_expiry else { return Ok(()) };
        self.write_through(false)?;
        let (start, mut expired, mut next) = (keys::expiry(first), Vec::new(), None);
        let scanned = self.store.scan(Table::Expiring, &start..&[keys::EXPIRY + 1], &mut |key, _| {
            let (until, _) = Expiring::parse(key)?;
            if until > now || expired.len() == limit {
                next = Some(until);
                return Ok(ControlFlow::Break(()));
            }
            expired.push(key.to_vec());
            Ok(ControlFlow::Continue(()))
        });
        if unless_damaged(scanned, NOT_DELETED)?.is_none() {
            next = Some(now.saturating_add(SKIP_AFTER_DAMAGE));
        }
        if self.store.is_remote() {
            for key in &expired {
                match Expiring::parse(key)?.1 {
                    Expiring::SeenId(id) => self.ahead.want_seen_id(id),
                    Expiring::Logged { shared_body, .. } => self.ahead.want_ref_count(shared_body),
                }
            }
            self.ahead.fetch(&*self.store)?;
        }
        for key in expired {
            self.writes.delete(Table::Expiring, &key);
            let (until, what) = Expiring::parse(&key)?;
            match what {
                // The id may have been used again since.
                Expiring::SeenId(id)
                    if unless_damaged(self.seen_id(id), NOT_DELETED)?
                        .flatten()
                        .is_none_or(|seen| seen.until != until) => {}
                Expiring::SeenId(id) => self.delete_readable(Table::Expiring, &keys::seen_id(id)),
                Expiring::Logged { log, position, shared_body } => {
                    self.writes.delete(Table::Messages, &keys::message(log, position));
                    self.writes.delete(Table::States, &keys::state_key(states::STATE, log, position));
                    shared_body.into_iter().try_for_each(|body| self.release_body(body))?;
                }
            }
        }
        self.totals.first_expiry = next;
        Ok(())
    }
}
