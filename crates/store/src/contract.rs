//! What every [`Store`] must do, as tests. An implementation runs them with [`contract_tests`](crate::contract_tests).

use std::ops::ControlFlow;
use std::sync::Arc;

use crate::{GET_MANY_BYTES, MemoryStore, ORDERED_KEY_BYTES, Store, Table, Writes};

/// The place where one test keeps its store, such as a temporary folder.
pub trait Fixture {
    /// Opens the store as after a restart. The store that it returned before must have been dropped.
    fn open(&self) -> Arc<dyn Store>;
}

/// Defines a `#[test]` for each function of the contract. It takes an expression that makes a new
/// [`Fixture`], and then any attributes for the tests.
#[macro_export]
macro_rules! contract_tests {
    ($fixture:expr $(, #[$attribute:meta])*) => {
        $crate::contract_tests!(@one random_batches_do_what_their_writes_do_in_order, $fixture $(, $attribute)*);
        $crate::contract_tests!(@one a_scan_crosses_pages_and_stops_when_told, $fixture $(, $attribute)*);
        $crate::contract_tests!(@one keys_may_be_longer_than_an_index_entry, $fixture $(, $attribute)*);
    };
    (@one $test:ident, $fixture:expr $(, $attribute:meta)*) => {
        #[test]
        $(#[$attribute])*
        fn $test() {
            $crate::contract::$test(&$fixture);
        }
    };
}

pub fn random_batches_do_what_their_writes_do_in_order(fixture: &dyn Fixture) {
    let (store, model, mut random) = (fixture.open(), MemoryStore::default(), fastrand::Rng::with_seed(1));
    // Few keys, so that they collide, and one can be another's beginning.
    let key = |random: &mut fastrand::Rng| -> Vec<u8> {
        (0..random.usize(1..=3)).map(|_| [0, 1, 0x80, 0xfe][random.usize(..4)]).collect()
    };
    for round in 0..150 {
        let (mut writes, tables) =
            (Writes::default(), [(); 2].map(|()| random.choice(&Table::ALL[1..]).unwrap()));
        for _ in 0..random.usize(..60) {
            let (table, mut keys) = (*tables[random.usize(..2)], [key(&mut random), key(&mut random)]);
            keys.sort();
            match random.u8(..20) {
                0 => writes.delete_range(table, &keys[0], &keys[1]),
                1..8 => writes.delete(table, &keys[random.usize(..2)]),
                _ => writes.put(table, &keys[random.usize(..2)], |bytes| {
                    bytes.extend((0..random.usize(..4)).map(|_| random.u8(..)));
                }),
            }
        }
        store.write(&writes, random.bool()).unwrap();
        model.write(&writes, true).unwrap();
        let keys = Vec::from_iter((0..8).map(|index| (*tables[index % 2], key(&mut random))));
        let expected = |(table, key): &(Table, Vec<u8>)| model.get(*table, key).unwrap();
        store.get_many(&keys, &mut |index, value| assert_eq!(value, expected(&keys[index]))).unwrap();
        for asked @ (table, key) in &keys[..2] {
            assert_eq!(store.get(*table, key).unwrap(), expected(asked), "round {round}");
            for (from, to) in [(&[][..], &key[..]), (key, &[0xff])] {
                assert_eq!(rows(&*store, *table, from, to), rows(&model, *table, from, to), "round {round}");
            }
        }
    }
}

pub fn a_scan_crosses_pages_and_stops_when_told(fixture: &dyn Fixture) {
    let (store, mut writes, mut random) = (fixture.open(), Writes::default(), fastrand::Rng::with_seed(2));
    let size = |number| match number {
        0..3000 => 0,
        3000..3600 => 1024,
        3600..3610 => 300_000,
        _ => 9 << 20,
    };
    let expected = Vec::from_iter((0..3611_u32).map(|number| {
        let mut value = vec![0; size(number)];
        random.fill(&mut value);
        (number.to_be_bytes().to_vec(), value)
    }));
    for (key, value) in &expected {
        writes.put(Table::Messages, key, |bytes| bytes.extend_from_slice(value));
    }
    store.write(&writes, true).unwrap();
    drop(store);

    let store = fixture.open();
    assert!(rows(&*store, Table::Messages, &[], &[1]) == expected);
    let mut visits = 0;
    let mut visit = |key: &[u8], value: &[u8]| {
        visits += 1;
        if visits < 300 {
            return Ok(ControlFlow::Continue(()));
        }
        assert_eq!(store.get(Table::Messages, key)?.as_deref(), Some(value));
        Ok(ControlFlow::Break(()))
    };
    store.scan(Table::Messages, &[]..&[1], &mut visit).unwrap();
    assert_eq!(visits, 300);

    let (keys, mut bytes) =
        (Vec::from_iter(expected.iter().map(|(key, _)| (Table::Messages, key.clone()))), 0);
    let mut check = |index: usize, value: Option<bytes::Bytes>| {
        assert!(value.as_deref() == Some(&expected[index].1));
        bytes += expected[index].1.len();
    };
    store.get_many(&keys, &mut check).unwrap();
    assert!(bytes <= GET_MANY_BYTES && (bytes > 0) == store.is_remote(), "{bytes}");
}

pub fn keys_may_be_longer_than_an_index_entry(fixture: &dyn Fixture) {
    let (store, mut random) = (fixture.open(), fastrand::Rng::with_seed(3));
    let longest = Vec::from_iter([b'b'].into_iter().chain((0..70_000).map(|_| random.u8(..))));
    let lengths = [ORDERED_KEY_BYTES, ORDERED_KEY_BYTES + 1, ORDERED_KEY_BYTES + 32, 3000, 70_000, 70_001];
    let mut expected =
        Vec::from(lengths.map(|length| (longest[..length].to_vec(), length.to_string().into_bytes())));
    for (key, value) in &expected {
        store.write(&put(key, b"earlier"), false).unwrap();
        store.write(&put(key, value), false).unwrap();
    }
    let (mut deletion, (deleted, _)) = (Writes::default(), expected.remove(4));
    deletion.delete(Table::Catalog, &deleted);
    store.write(&deletion, false).unwrap();

    let mut found = rows(&*store, Table::Catalog, b"b", b"c");
    found.sort();
    assert!(found == expected);
    for (key, value) in &expected {
        assert_eq!(store.get(Table::Catalog, key).unwrap().unwrap(), value);
    }
    assert_eq!(store.get(Table::Catalog, &deleted).unwrap(), None);
}

/// A batch that puts one row into the catalog.
pub fn put(key: &[u8], value: &[u8]) -> Writes {
    let mut writes = Writes::default();
    writes.put(Table::Catalog, key, |bytes| bytes.extend_from_slice(value));
    writes
}

/// Every key and value in a range.
pub fn rows(store: &dyn Store, table: Table, from: &[u8], to: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut rows = Vec::new();
    let mut keep = |key: &[u8], value: &[u8]| {
        rows.push((key.to_vec(), value.to_vec()));
        Ok(ControlFlow::Continue(()))
    };
    store.scan(table, from..to, &mut keep).unwrap();
    rows
}
