//! A store in memory, for simulations and tests.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{GET_MANY_BYTES, Result, Store, Table, Visitor, Write, Writes};

type Key = (Table, Vec<u8>);

/// A store that can simulate a power cut by losing writes that were not synced.
#[derive(Default)]
pub struct MemoryStore {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    rows: BTreeMap<Key, Bytes>,
    /// For each unsynced write, the values that it replaced.
    undo: VecDeque<Vec<(Key, Option<Bytes>)>>,
    rows_scanned: usize,
}

impl MemoryStore {
    pub fn unsynced_writes(&self) -> usize {
        self.state.lock().undo.len()
    }

    /// Loses the last `count` unsynced writes, as a power cut may.
    pub fn lose_writes(&self, count: usize) {
        let state = &mut *self.state.lock();
        for (key, value) in state.undo.drain(..).rev().take(count).flat_map(|write| write.into_iter().rev()) {
            match value {
                Some(value) => state.rows.insert(key, value),
                None => state.rows.remove(&key),
            };
        }
    }

    pub fn rows_scanned(&self) -> usize {
        self.state.lock().rows_scanned
    }

    pub fn row_count(&self, table: Table) -> usize {
        self.state.lock().rows.keys().filter(|(of, _)| *of == table).count()
    }
}

impl Store for MemoryStore {
    fn write(&self, writes: &Writes, sync: bool) -> Result<()> {
        let State { rows, undo, .. } = &mut *self.state.lock();
        let mut replaced = Vec::new();
        for (table, write) in writes.iter() {
            let at = |key: &[u8]| (table, key.to_vec());
            match write {
                Write::Put { key, value } => {
                    replaced.push((at(key), rows.insert(at(key), value.to_vec().into())))
                }
                Write::Delete { key } => replaced.push((at(key), rows.remove(&at(key)))),
                Write::DeleteRange { from, to } => {
                    let keys: Vec<_> = rows.range(at(from)..at(to)).map(|(key, _)| key.clone()).collect();
                    replaced.extend(keys.into_iter().map(|key| (key.clone(), rows.remove(&key))));
                }
            }
        }
        undo.push_back(replaced);
        if sync {
            undo.clear();
        }
        Ok(())
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.state.lock().rows.get(&(table, key.to_vec())).cloned())
    }

    /// It claims to be remote so that simulations cover reading ahead.
    fn is_remote(&self) -> bool {
        true
    }

    fn get_many(&self, keys: &[(Table, Vec<u8>)], found: &mut dyn FnMut(usize, Option<Bytes>)) -> Result<()> {
        let rows = &self.state.lock().rows;
        let mut bytes = 0;
        // Every third key is skipped, so that simulations also cover the fallback to `get`.
        for (index, key) in keys.iter().enumerate().filter(|(index, _)| index % 3 < 2) {
            let value = rows.get(key).cloned();
            bytes += value.as_ref().map_or(0, Bytes::len);
            if bytes > GET_MANY_BYTES {
                break;
            }
            found(index, value);
        }
        Ok(())
    }

    fn scan(&self, table: Table, range: Range<&[u8]>, visit: &mut Visitor<'_>) -> Result<()> {
        let range = (table, range.start.to_vec())..(table, range.end.to_vec());
        // The rows are copied so that the lock is free while `visit` runs, which may read the store.
        let rows: Vec<_> = self
            .state
            .lock()
            .rows
            .range(range)
            .map(|((_, key), value)| (key.clone(), value.clone()))
            .collect();
        for (key, value) in rows {
            self.state.lock().rows_scanned += 1;
            if visit(&key, &value)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::contract::Fixture;
    use crate::{MemoryStore, Store};

    impl Fixture for Arc<MemoryStore> {
        fn open(&self) -> Arc<dyn Store> {
            self.lose_writes(usize::MAX);
            self.clone()
        }
    }

    crate::contract_tests!(Arc::new(MemoryStore::default()));
}
