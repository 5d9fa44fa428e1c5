//! Large bodies: stored once with a count of their holders, and held once when read back.

use std::sync::{Arc, Weak};

use belfry_message::MessageId;
use bytes::Bytes;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::error::{Result, unless_damaged};
use crate::format::keys;
use crate::{Batch, JournalError, Store, Table};

/// A body whose count cannot be read is never deleted, since it may have other holders.
const UNCOUNTED: &str = "a large body will keep its disk space";

impl Batch {
    /// `body` is written only for its first holder.
    pub(crate) fn hold_body(&mut self, id: MessageId, body: &[u8]) -> Result<()> {
        let count_key = keys::body_count(id);
        let holders = unless_damaged(self.get::<u64>(Table::Bodies, &count_key), UNCOUNTED)?
            .map(Option::unwrap_or_default);
        if holders.map_or(!body.is_empty(), |holders| holders == 0) {
            self.put_readable(Table::Bodies, &keys::body(id), |bytes| bytes.extend_from_slice(body));
        }
        if let Some(holders) = holders {
            self.put_record(Table::Bodies, &count_key, &holders.saturating_add(1));
        }
        Ok(())
    }

    pub(crate) fn release_body(&mut self, id: MessageId) -> Result<()> {
        let count_key = keys::body_count(id);
        let Some(holders) = unless_damaged(self.get::<u64>(Table::Bodies, &count_key), UNCOUNTED)? else {
            return Ok(());
        };
        match holders {
            None | Some(0) => return Err(missing_body(id)),
            Some(1) => {
                self.delete_readable(Table::Bodies, &count_key);
                self.delete_readable(Table::Bodies, &keys::body(id));
            }
            Some(holders) => self.put_record(Table::Bodies, &count_key, &(holders - 1)),
        }
        Ok(())
    }
}

pub(crate) fn missing_body(id: MessageId) -> JournalError {
    JournalError::Damaged(format!("the body of message {id} is missing"))
}

/// The large bodies that were read and are still in use somewhere.
#[derive(Default)]
pub(crate) struct LoadedBodies(Mutex<FxHashMap<MessageId, Weak<Bytes>>>);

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
                    // The next pass is then as many loads away as there are bodies.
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
