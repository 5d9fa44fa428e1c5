//! Looking at a store's rows, and losing one.

use std::ops::ControlFlow;

use belfry_store::{SalvageSource, SalvageVisitor};

use crate::error::Result;
use crate::{JournalError, Store, Table};

const END: &[u8] = &[u8::MAX];

/// Each row of the tables as its key and its value.
pub(crate) fn rows_in_hex(store: &dyn Store, tables: &[Table]) -> Vec<String> {
    let mut rows = Vec::new();
    for &table in tables {
        let mut add = |key: &[u8], value: &[u8]| {
            rows.push(format!("{} {}", hex::encode(key), hex::encode(value)));
            Ok(ControlFlow::Continue(()))
        };
        store.scan(table, &[][..]..END, &mut add).unwrap();
    }
    rows
}

/// A store as salvage sees it, with at most one row that cannot be read.
pub(crate) struct Lossy<'a> {
    store: &'a dyn Store,
    lost: Option<(Table, Vec<u8>)>,
}

impl<'a> Lossy<'a> {
    pub(crate) fn whole(store: &'a dyn Store) -> Self {
        Self { store, lost: None }
    }

    pub(crate) fn without(store: &'a dyn Store, table: Table, key: &[u8]) -> Self {
        assert!(store.get(table, key).unwrap().is_some());
        Self { store, lost: Some((table, key.to_vec())) }
    }

    fn has(&self, table: Table, key: &[u8]) -> bool {
        self.lost != Some((table, key.to_vec()))
    }
}

impl SalvageSource for Lossy<'_> {
    fn get(&self, table: Table, key: &[u8]) -> Option<Vec<u8>> {
        self.store.get(table, key).unwrap().filter(|_| self.has(table, key)).map(Vec::from)
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut SalvageVisitor<'_>,
    ) -> Result<()> {
        self.store.scan(table, from..to.unwrap_or(END), &mut |key, value| {
            if self.has(table, key) {
                visit(key, value)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    fn record_fault(&self, fault: JournalError) {
        panic!("{fault}");
    }

    fn faults(&self) -> Vec<String> {
        self.lost.iter().map(|lost| format!("{lost:?} is lost")).collect()
    }
}
