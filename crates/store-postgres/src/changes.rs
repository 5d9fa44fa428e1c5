//! A batch's writes as a few statements with the same effect.

use std::borrow::Cow;

use belfry_store::{Table, Write, Writes};

use crate::rows::{Statements, stored_key, stored_value};

/// The server holds all of a statement's parameters in memory, more than once.
const STATEMENT_BYTES: usize = 8 << 20;

/// One statement.
pub(crate) enum Change<'a> {
    DeleteRange { table: Table, from: Vec<u8>, to: Vec<u8> },
    Delete { table: Table, keys: Vec<Vec<u8>> },
    Put { table: Table, keys: Vec<Vec<u8>>, values: Vec<Cow<'a, [u8]>> },
}

impl Change<'_> {
    pub(crate) fn sql(&self) -> &'static str {
        match *self {
            Self::DeleteRange { table, .. } => &Statements::of(table).delete_range,
            Self::Delete { table, .. } => &Statements::of(table).delete,
            Self::Put { table, .. } => &Statements::of(table).put,
        }
    }
}

/// The last word on one key, unless a later range has it.
struct Single<'a> {
    table: Table,
    key: &'a [u8],
    value: Option<&'a [u8]>,
    earlier_ranges: usize,
}

/// The ranges come first, then each key's last write if no range followed it.
pub(crate) fn of(host: i32, writes: &Writes) -> Vec<Change<'_>> {
    let (mut ranges, mut singles) = (Vec::new(), Vec::new());
    for (table, write) in writes.iter() {
        let earlier_ranges = ranges.len();
        match write {
            Write::Put { key, value } => {
                singles.push(Single { table, key, value: Some(value), earlier_ranges })
            }
            Write::Delete { key } => singles.push(Single { table, key, value: None, earlier_ranges }),
            Write::DeleteRange { from, to } => ranges.push((table, from..to)),
        }
    }
    // The sort is stable, so a key's writes stay in order.
    singles.sort_by_key(|single| (single.table, single.key));
    let outlasts_ranges = |single: &&Single| {
        let later = &ranges[single.earlier_ranges..];
        !later.iter().any(|(table, range)| *table == single.table && range.contains(&single.key))
    };

    let mut changes = Vec::from_iter(ranges.iter().map(|(table, range)| Change::DeleteRange {
        table: *table,
        from: stored_key(host, range.start),
        to: stored_key(host, range.end),
    }));
    for singles in singles.chunk_by(|left, right| left.table == right.table) {
        let (table, mut bytes) = (singles[0].table, 0);
        let (mut deleted, mut keys, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let mut finals = singles
            .chunk_by(|left, right| left.key == right.key)
            .filter_map(<[_]>::last)
            .filter(outlasts_ranges)
            .peekable();
        while let Some(&Single { key, value, .. }) = finals.next() {
            match value {
                Some(value) => {
                    keys.push(stored_key(host, key));
                    values.push(stored_value(key, value));
                }
                None => deleted.push(stored_key(host, key)),
            }
            bytes += key.len() + value.map_or(0, <[u8]>::len);
            if bytes >= STATEMENT_BYTES || finals.peek().is_none() {
                if !deleted.is_empty() {
                    changes.push(Change::Delete { table, keys: std::mem::take(&mut deleted) });
                }
                if !keys.is_empty() {
                    let (keys, values) = (std::mem::take(&mut keys), std::mem::take(&mut values));
                    changes.push(Change::Put { table, keys, values });
                }
                bytes = 0;
            }
        }
    }
    changes
}
