//! Large bodies, which are stored once with a reference count, and shared in memory when they are read back.

use std::sync::{Arc, Weak};

use belfry_message::MessageId;
use bytes::Bytes;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::error::{Result, unless_damaged};
use crate::format::keys;
use crate::{Batch, JournalError, Store, Table};

/// A body whose count cannot be read is never deleted, because other messages may refer to it.
const REF_COUNT_UNREADABLE: &str = "a large body will keep its disk space";

/// How many reference counts are read in one round trip.
const COUNTS_AT_ONCE: usize = 4096;

impl Batch {
    /// Adds a reference to a body. The first reference also stores `body`.
    pub(crate) fn retain_body(&mut self, id: MessageId, body: &[u8]) -> Result<()> {
        let count_key = keys::body_ref_count(id);
        let references = unless_damaged(self.get::<u64>(Table::Bodies, &count_key), REF_COUNT_UNREADABLE)?
            .map(Option::unwrap_or_default);
        if references.map_or(!body.is_empty(), |references| references == 0) {
            self.put_readable(Table::Bodies, &keys::body(id), |bytes| bytes.extend_from_slice(body));
        }
        if let Some(references) = references {
            self.put_record(Table::Bodies, &count_key, &references.saturating_add(1));
        }
        Ok(())
    }

    /// Drops a reference to a body. The last one also deletes the body.
    pub(crate) fn release_body(&mut self, id: MessageId) -> Result<()> {
        self.drop_references(id, 1)
    }

    /// Drops a reference for each of the ids, reading their counts in few round trips.
    pub(crate) fn release_bodies(&mut self, mut ids: Vec<MessageId>) -> Result<()> {
        ids.sort_unstable();
        for ids in ids.chunks(COUNTS_AT_ONCE) {
            ids.iter().for_each(|&id| self.ahead.want_ref_count(Some(id)));
            self.ahead.fetch(&*self.store)?;
            ids.chunk_by(PartialEq::eq)
                .try_for_each(|same| self.drop_references(same[0], same.len() as u64))?;
        }
        Ok(())
    }

    fn drop_references(&mut self, id: MessageId, count: u64) -> Result<()> {
        let count_key = keys::body_ref_count(id);
        let Some(references) =
            unless_damaged(self.get::<u64>(Table::Bodies, &count_key), REF_COUNT_UNREADABLE)?
        else {
            return Ok(());
        };
        match references.and_then(|references| references.checked_sub(count)) {
            None => return Err(missing_body(id)),
            Some(0) => {
                self.delete_readable(Table::Bodies, &count_key);
                self.delete_readable(Table::Bodies, &keys::body(id));
            }
            Some(left) => self.put_record(Table::Bodies, &count_key, &left),
        }
        Ok(())
    }
}

pub(crate) fn missing_body(id: MessageId) -> JournalError {
    JournalError::Damaged(format!("the body of message {id} is missing"))
}

/// The large bodies that were read and are still in use, so that each is in memory only once.
#[derive(Default)]
pub(crate) struct LoadedBodies(Mutex<FxHashMap<MessageId, Weak<Bytes>>>);

/// Lets a `Bytes` own the `Arc` that [`LoadedBodies`] watches.
struct SharedBody(Arc<Bytes>);

impl AsRef<[u8]> for SharedBody {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl LoadedBodies {
    pub(crate) fn load(&self, store: &dyn Store, id: MessageId) -> Result<Option<Bytes>> {
        let mut loaded = self.0.lock();
        let body = match loaded.get(&id).and_then(Weak::upgrade) {
            Some(body) => body,
            None => {
                let Some(body) = store.get(Table::Bodies, &keys::body(id))?.map(Arc::new) else {
                    return Ok(None);
                };
                if loaded.len() == loaded.capacity() {
                    loaded.retain(|_, body| body.strong_count() > 0);
                    // Reserving as much again keeps the cost of these clean-ups constant for each load.
                    let live = loaded.len();
                    loaded.reserve(live);
                }
                loaded.insert(id, Arc::downgrade(&body));
                body
            }
        };
        Ok(Some(Bytes::from_owner(SharedBody(body))))
    }
}
