//! Turns a batch's writes into a few SQL statements with the same effect.

use std::borrow::Cow;

use belfry_store::{Table, Write, Writes};

use crate::rows::{Statements, stored_key, stored_value};

/// Larger statements are split, because the server holds several copies of their parameters in memory.
const STATEMENT_BYTES: usize = 8 << 20;

/// The parameters of one statement.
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

/// A put of one key, or its deletion if `value` is `None`.
struct KeyWrite<'a> {
    table: Table,
    key: &'a [u8],
    value: Option<&'a [u8]>,
    /// How many range deletions come before it in the batch.
    earlier_ranges: usize,
}

/// Returns the range deletions first, and then each key's last write unless a later range deletes that key.
pub(crate) fn of(host: i32, writes: &Writes) -> Vec<Change<'_>> {
    let (mut ranges, mut key_writes) = (Vec::new(), Vec::new());
    for (table, write) in writes.iter() {
        let earlier_ranges = ranges.len();
        match write {
            Write::Put { key, value } => {
                key_writes.push(KeyWrite { table, key, value: Some(value), earlier_ranges })
            }
            Write::Delete { key } => key_writes.push(KeyWrite { table, key, value: None, earlier_ranges }),
            Write::DeleteRange { from, to } => ranges.push((table, from..to)),
        }
    }
    // The sort is stable, so a key's writes stay in order.
    key_writes.sort_by_key(|write| (write.table, write.key));
    let outlasts_ranges = |write: &&KeyWrite| {
        let later = &ranges[write.earlier_ranges..];
        !later.iter().any(|(table, range)| *table == write.table && range.contains(&write.key))
    };

    let mut changes = Vec::from_iter(ranges.iter().map(|(table, range)| Change::DeleteRange {
        table: *table,
        from: stored_key(host, range.start),
        to: stored_key(host, range.end),
    }));
    for key_writes in key_writes.chunk_by(|left, right| left.table == right.table) {
        let (table, mut bytes) = (key_writes[0].table, 0);
        let (mut deleted, mut keys, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let mut finals = key_writes
            .chunk_by(|left, right| left.key == right.key)
            .filter_map(<[_]>::last)
            .filter(outlasts_ranges)
            .peekable();
        while let Some(&KeyWrite { key, value, .. }) = finals.next() {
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
