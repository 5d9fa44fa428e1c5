//! The index of messages that expire before one ahead of them in their queue.
//!
//! Other messages need no entry: they reach the head of the queue by the time they expire. An entry
//! only says where to look, so one whose message has gone does no harm.

use std::ops::ControlFlow;

use belfry_message::Timestamp;
use rustc_hash::FxHashSet;

use crate::error::Result;
use crate::format::keys::{self, Key, states};
use crate::{Batch, PageLimit, Position, QueueId, Reader, Store, StoredMessage, Table};

/// An entry in a queue's expiry index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExpiryKey {
    pub expires_at: Timestamp,
    pub position: Position,
}

/// Index entries whose time has passed, each with its message if that is stored.
#[derive(Debug)]
pub struct ExpiryPage {
    pub expired: Vec<(ExpiryKey, Option<StoredMessage>)>,
    /// The first entry after those.
    pub next: Option<ExpiryKey>,
}

impl ExpiryKey {
    fn stored(self, queue: QueueId) -> Key {
        Key::tagged(states::EXPIRY_INDEX).and(queue.0).and(self.expires_at.as_millis()).and(self.position.0)
    }

    pub(crate) fn parse(key: &[u8]) -> Result<(QueueId, Self)> {
        let [queue, expires_at, position] = keys::trailing_numbers(key)?;
        Ok((
            QueueId(queue).checked()?,
            Self { expires_at: Timestamp::from_millis(expires_at), position: Position(position) },
        ))
    }
}

impl Batch {
    pub(crate) fn index_expiry(&mut self, queue: QueueId, key: ExpiryKey) {
        self.queues_with_expiry_index.insert(queue);
        self.writes.put(Table::States, &key.stored(queue), |_| {});
    }

    pub(crate) fn unindex_expiry(&mut self, queue: QueueId, key: ExpiryKey) {
        self.writes.delete(Table::States, &key.stored(queue));
    }

    pub(crate) fn delete_expiry_index(&mut self, queue: QueueId) {
        if self.queues_with_expiry_index.remove(&queue) {
            let range = keys::queue_range(states::EXPIRY_INDEX, queue);
            self.writes.delete_range(Table::States, &range.start, &range.end);
        }
    }
}

impl Reader {
    /// The entries from `from` on that expired before `now`.
    pub fn expired(
        &self,
        queue: QueueId,
        from: ExpiryKey,
        now: Timestamp,
        limit: PageLimit,
    ) -> Result<ExpiryPage> {
        let (mut due, mut next) = (Vec::new(), None);
        let end = keys::queue_range(states::EXPIRY_INDEX, queue).end;
        self.store.scan(Table::States, &from.stored(queue)..&end, &mut |key, _| {
            let (_, key) = ExpiryKey::parse(key)?;
            if key.expires_at >= now || due.len() == limit.messages {
                next = Some(key);
                return Ok(ControlFlow::Break(()));
            }
            due.push(key);
            Ok(ControlFlow::Continue(()))
        })?;
        // A restart gives out the positions of messages that were not stored again, so an old entry may
        // name the same position as a new one. A page names each position once.
        let mut seen = FxHashSet::default();
        if let Some(repeat) = due.iter().position(|key| !seen.insert(key.position)) {
            next = due.drain(repeat..).next();
        }
        let positions: Vec<_> = due.iter().map(|key| key.position).collect();
        let page = self.positions(queue, &positions, limit)?;
        if let Some(unread) = due.iter().position(|key| Some(key.position) == page.next) {
            next = due.drain(unread..).next();
        }
        let mut messages = page.messages.into_iter().peekable();
        let with_message = |key: ExpiryKey| (key, messages.next_if(|stored| stored.position == key.position));
        Ok(ExpiryPage { expired: due.into_iter().map(with_message).collect(), next })
    }
}

/// The first index entry of each queue that has one. It costs one seek for each such queue.
pub(crate) fn first_entries(store: &dyn Store) -> Result<Vec<(QueueId, ExpiryKey)>> {
    let (mut firsts, end) = (Vec::new(), [states::EXPIRY_INDEX + 1]);
    let mut from = Some(Key::tagged(states::EXPIRY_INDEX));
    while let Some(start) = from.take() {
        store.scan(Table::States, &*start..&end, &mut |key, _| {
            let (queue, key) = ExpiryKey::parse(key)?;
            firsts.push((queue, key));
            from = Some(keys::queue_range(states::EXPIRY_INDEX, queue).end);
            Ok(ControlFlow::Break(()))
        })?;
    }
    Ok(firsts)
}
