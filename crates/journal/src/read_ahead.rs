//! Fetches many keys from a remote store in one round trip. With a local store it does nothing.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};

use belfry_message::{Message, MessageId};
use bytes::Bytes;

use crate::error::Result;
use crate::format::keys;
use crate::{BodyInfo, Change, Store, Table};

/// How many entries of an index have their rows fetched together.
const INDEX_ENTRIES_AT_ONCE: usize = 256;

/// Collects the keys that will soon be read, fetches them together, and holds their values.
#[derive(Default)]
pub struct ReadAhead {
    wanted: Vec<(Table, Vec<u8>)>,
    fetched: HashMap<(Table, Vec<u8>), Option<Bytes>>,
}

impl ReadAhead {
    pub fn want_job(&mut self, id: &str) {
        self.want(Table::Jobs, id.as_bytes());
    }

    pub fn want_seen_id(&mut self, id: &[u8]) {
        self.want(Table::Expiring, &keys::seen_id(id));
    }

    /// Asks for what storing this message will read.
    pub fn want_for_message(&mut self, message: &Message) {
        self.want_ref_count(BodyInfo::of(message).shared_body);
    }

    /// Asks for what applying this change will read.
    pub fn want_for_change(&mut self, change: &Change) {
        match change {
            Change::PutMessage { message, .. } => self.want_for_message(message),
            Change::DeleteMessage { body_info, .. } => self.want_ref_count(body_info.shared_body),
            _ => {}
        }
    }

    pub(crate) fn want_ref_count(&mut self, body: Option<MessageId>) {
        if let Some(body) = body {
            self.want(Table::Bodies, &keys::body_ref_count(body));
        }
    }

    pub(crate) fn want(&mut self, table: Table, key: &[u8]) {
        self.wanted.push((table, key.to_vec()));
    }

    pub(crate) fn wanted_count(&self) -> usize {
        self.wanted.len()
    }

    pub(crate) fn fetch(&mut self, store: &dyn Store) -> Result<()> {
        let mut wanted = std::mem::take(&mut self.wanted);
        if wanted.is_empty() || !store.is_remote() {
            return Ok(());
        }
        wanted.dedup();
        store.get_many(&wanted, &mut |index, value| drop(self.fetched.insert(wanted[index].clone(), value)))
    }

    /// Returns the fetched value, or reads the store if the key was not fetched.
    pub(crate) fn get(&self, store: &dyn Store, table: Table, key: &[u8]) -> Result<Option<Bytes>> {
        if !self.fetched.is_empty()
            && let Some(value) = self.fetched.get(&(table, key.to_vec()))
        {
            return Ok(value.clone());
        }
        store.get(table, key)
    }

    /// Drops the fetched values of keys that have been written since.
    pub(crate) fn forget<'a>(&mut self, keys: impl Iterator<Item = &'a (Table, Vec<u8>)>) {
        if !self.fetched.is_empty() {
            keys.for_each(|key| drop(self.fetched.remove(key)));
        }
    }
}

/// Like [`Store::scan`], for an index whose entries lead to other rows. `list_keys_to_read` names those rows for
/// an entry, and `visit` then finds them fetched.
pub(crate) fn scan_index(
    store: &dyn Store,
    table: Table,
    range: Range<&[u8]>,
    list_keys_to_read: impl Fn(&[u8], &[u8], &mut ReadAhead) -> Result<()>,
    mut visit: impl FnMut(&[u8], &[u8], &ReadAhead) -> Result<ControlFlow<()>>,
) -> Result<()> {
    if !store.is_remote() {
        let nothing = ReadAhead::default();
        return store.scan(table, range, &mut |key, value| visit(key, value, &nothing));
    }
    let mut visit_all = |entries: Vec<(Vec<u8>, Vec<u8>)>| {
        let mut ahead = ReadAhead::default();
        entries.iter().try_for_each(|(key, value)| list_keys_to_read(key, value, &mut ahead))?;
        ahead.fetch(store)?;
        for (key, value) in &entries {
            if visit(key, value, &ahead)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    };
    let mut entries = Vec::new();
    store.scan(table, range, &mut |key, value| {
        entries.push((key.to_vec(), value.to_vec()));
        match entries.len() {
            INDEX_ENTRIES_AT_ONCE => visit_all(std::mem::take(&mut entries)),
            _ => Ok(ControlFlow::Continue(())),
        }
    })?;
    visit_all(entries).map(drop)
}
