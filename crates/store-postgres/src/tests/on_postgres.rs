//! The lease, fencing and vacuuming.

use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

use belfry_store::contract::{put, rows};
use belfry_store::{Store, Table, Writes};

use super::{Broker, acquired, eventually};
use crate::rows::Statements;
use crate::url::Address;
use crate::{DatabaseError, Lease, LeaseOutcome};

const EXPIRE: &str = "UPDATE lease SET expires = now()";

fn value(store: &dyn Store) -> Result<Vec<u8>, String> {
    store
        .get(Table::Catalog, b"k")
        .map(|value| value.unwrap_or_default().into())
        .map_err(|error| error.to_string())
}

fn why_lost(lease: &Lease) -> DatabaseError {
    eventually(|| (!lease.is_held()).then_some(()));
    futures_util::FutureExt::now_or_never(lease.lost()).unwrap()
}

#[test]
#[ignore = "needs a database"]
fn of_nodes_that_start_together_one_leads_until_it_lets_go() {
    let broker = Broker::new();
    let mut lease_clients = ["a", "b", "c", "d"].map(|node| broker.lease_client(node));
    let outcomes = thread::scope(|scope| {
        lease_clients
            .each_mut()
            .map(|lease_client| scope.spawn(|| lease_client.try_acquire()))
            .map(|asking| asking.join().unwrap())
    });
    assert!(lease_clients.iter().all(|lease_client| lease_client.is_set_up()));
    let mut leases = Vec::from_iter(outcomes.into_iter().filter_map(acquired));
    // A rival breaks a slow commit off, and then nobody has won yet.
    if leases.is_empty() {
        leases.push(eventually(|| {
            lease_clients.iter_mut().find_map(|lease_client| acquired(lease_client.try_acquire()))
        }));
    }
    assert_eq!(leases.len(), 1);

    let (mut late, leader) = (broker.lease_client("late"), broker.sql("SELECT node FROM lease"));
    assert!(matches!(late.try_acquire(), Ok(LeaseOutcome::Standby { active }) if active == Some(leader)));
    assert!(leases[0].release() && !leases[0].is_held());
    assert_eq!(broker.sql("SELECT expires < now() FROM lease"), "t");
    eventually(|| acquired(late.try_acquire()));
}

#[test]
#[ignore = "needs a database"]
fn a_silent_host_does_not_keep_a_node_from_the_primary() {
    let (mut broker, silent) = (Broker::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = Address {
        host: "127.0.0.1".into(),
        port: silent.local_addr().unwrap().port(),
        has_own_sessions: Default::default(),
    };
    broker.settings.url.hosts.insert(0, address);
    let started = Instant::now();
    assert_eq!(broker.sql("SELECT 1"), "1");
    assert!(started.elapsed() < Duration::from_secs(60));
}

#[test]
#[ignore = "needs a database"]
fn brokers_and_virtual_hosts_share_no_keys() {
    let brokers = [Broker::new(), Broker::new()];
    let leases = brokers.each_ref().map(Broker::acquire_lease);
    let stores = [(0, "/"), (0, "';--"), (1, "/")].map(|(broker, host)| leases[broker].store(host).unwrap());
    for (number, store) in stores.iter().enumerate() {
        let mut writes = Writes::default();
        writes.delete_range(Table::Catalog, &[], &[0xff]);
        writes.put(Table::Catalog, b"k", |bytes| bytes.push(number as u8));
        store.write(&writes, true).unwrap();
    }
    for (number, store) in stores.iter().enumerate() {
        assert_eq!(rows(&**store, Table::Catalog, &[], &[0xff]), [(b"k".to_vec(), vec![number as u8])]);
    }
    assert_eq!(leases[0].hosts().unwrap(), ["/", "';--"]);
}

#[test]
#[ignore = "needs a database"]
fn a_former_leader_can_neither_write_nor_read_nor_open_a_store() {
    type Attempt = fn(&Lease, &dyn Store) -> bool;
    let attempts: [Attempt; 4] = [
        |_, store| store.write(&put(b"k", b"stale"), false).is_err(),
        |_, store| store.get(Table::Jobs, b"absent").is_err(),
        |_, store| store.scan(Table::Jobs, b"a"..b"b", &mut |_, _| unreachable!()).is_err(),
        |lease, _| lease.store("new").is_err(),
    ];
    let broker = Broker::new();
    for fails in attempts {
        let old = broker.acquire_lease();
        let store = old.store("/").unwrap();
        store.write(&put(b"k", b"kept"), true).unwrap();
        broker.sql(EXPIRE);
        let new = broker.acquire_lease();
        assert!(fails(&old, &*store) && !old.is_held());
        assert_eq!(why_lost(&old), DatabaseError::Fenced);
        assert_eq!(value(&*new.store("/").unwrap()).unwrap(), b"kept");
        new.release();
    }
}

#[test]
#[ignore = "needs a database"]
fn a_leader_that_is_frozen_within_a_write_or_a_renewal_is_broken_off() {
    let broker = Broker::new();
    for statement in
        ["SELECT begin_batch(id, token, batch + 1, true) FROM hosts", "UPDATE lease SET node = 'x'"]
    {
        let old = broker.acquire_lease();
        old.store("/").unwrap().write(&put(b"k", b"kept"), true).unwrap();
        drop(old);
        broker.sql(EXPIRE);
        let mut frozen = broker.connection();
        frozen.run(&format!("BEGIN; {statement}; DELETE FROM catalog")).unwrap();

        let new = broker.acquire_lease();
        assert!(frozen.run("COMMIT").is_err());
        assert_eq!(value(&*new.store("/").unwrap()).unwrap(), b"kept");
        new.release();
    }
}

#[test]
#[ignore = "needs a database"]
fn a_batch_that_is_there_already_is_not_written_again_but_is_synced() {
    let broker = Broker::new();
    let lease = broker.acquire_lease();
    let store = lease.store("/").unwrap();
    store.write(&put(b"k", b"first"), true).unwrap();
    for (sync, batch) in [(false, "2"), (true, "4")] {
        broker.sql("UPDATE hosts SET batch = batch + 1");
        store.write(&put(b"k", b"again"), sync).unwrap();
        assert_eq!(
            (value(&*store).unwrap(), &*broker.sql("SELECT batch FROM hosts")),
            (b"first".into(), batch)
        );
    }
    store.write(&put(b"k", b"next"), true).unwrap();
    assert_eq!(value(&*store).unwrap(), b"next");
}

#[test]
#[ignore = "needs a database"]
fn a_database_that_is_behind_ends_the_lease_at_the_next_write_read_or_renewal() {
    let mut broker = Broker::new();
    for step in ["write", "read", "renewal"] {
        if step == "renewal" {
            broker.settings.lease = Duration::from_secs(10);
        }
        let lease = broker.acquire_lease();
        let store = lease.store("/").unwrap();
        store.write(&put(b"k", b"lost"), false).unwrap();
        broker.sql("UPDATE hosts SET batch = batch - 1");
        match step {
            "write" => assert!(store.write(&put(b"k", b"later"), true).is_err()),
            "read" => assert!(value(&*store).unwrap_err().contains("behind")),
            _ => {}
        }
        assert_eq!(why_lost(&lease), DatabaseError::Behind, "{step}");
        broker.sql(EXPIRE);
    }
}

#[test]
#[ignore = "needs a database"]
fn a_write_that_fails_part_way_leaves_nothing() {
    let broker = Broker::new();
    let lease = broker.acquire_lease();
    let store = lease.store("/").unwrap();
    broker.sql(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE data_corrupted; END $$;
        CREATE TRIGGER fail BEFORE INSERT ON jobs EXECUTE FUNCTION fail()",
    );
    let mut writes = put(b"k", b"half");
    writes.put(Table::Jobs, b"j", |_| {});
    assert!(store.write(&writes, true).is_err());
    assert_eq!((value(&*store).unwrap(), &*broker.sql("SELECT batch FROM hosts")), (Vec::new(), "0"));
}

#[test]
#[ignore = "needs a database"]
fn a_synced_write_is_never_weaker_than_on_nor_than_what_was_set() {
    for (inherited, used) in
        [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")]
    {
        let mut broker = Broker::new();
        broker.settings.url.login.options(format!("-csynchronous_commit={inherited}"));
        let lease = broker.acquire_lease();
        let store = lease.store("/").unwrap();
        broker.sql(
            "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN NEW.value := current_setting('synchronous_commit'); RETURN NEW; END $$;
            CREATE TRIGGER note BEFORE INSERT ON catalog FOR EACH ROW EXECUTE FUNCTION note()",
        );
        for (sync, level) in [(true, used), (false, "off"), (true, used)] {
            store.write(&put(b"k", b""), sync).unwrap();
            assert_eq!(value(&*store).unwrap(), level.as_bytes());
        }
    }
}

#[test]
#[ignore = "needs a database"]
fn newer_tables_are_refused_and_tables_that_vanish_are_not_made_again() {
    let broker = Broker::new();
    let mut running = broker.lease_client("a");
    acquired(running.try_acquire()).unwrap().release();
    broker.sql("UPDATE version SET number = 3");
    assert_eq!(
        broker.lease_client("b").try_acquire().err(),
        Some(DatabaseError::NewerSchema { found: 3, known: 2 })
    );
    broker.sql("DO $$ BEGIN EXECUTE format('DROP SCHEMA %I CASCADE', current_schema()); END $$");
    assert!(running.try_acquire().is_err());
    assert!(!running.finds_broker().unwrap());
}

#[test]
#[ignore = "needs a database"]
fn the_holder_of_the_lease_upgrades_version_1_and_an_older_node_cannot_take_over() {
    let (broker, version) = (Broker::new(), "SELECT number FROM version");
    broker.sql(crate::schema::CREATE_VERSION_1);
    // What a node of version 1 sends, from a session that does not state a version.
    let mut older = broker.connection();
    let mut take_over = || older.run("RESET belfry.version; SELECT take_lease(1, 'older', 600)");
    assert_ne!(take_over().unwrap(), "");
    let mut newer = broker.lease_client("newer");
    assert!(acquired(newer.try_acquire()).is_none());
    assert_eq!(broker.sql(version), "1");

    broker.sql(EXPIRE);
    let replaced = eventually(|| acquired(newer.try_acquire()));
    replaced.store("/").unwrap().write(&put(b"k", b"kept"), true).unwrap();
    broker.sql(EXPIRE);
    let lease = broker.acquire_lease();
    assert!(replaced.upgrade_schema().is_err());
    assert_eq!(broker.sql(version), "1");
    for _ in 0..2 {
        lease.upgrade_schema().unwrap();
    }
    assert_eq!((broker.sql(version), value(&*lease.store("/").unwrap())), ("2".into(), Ok(b"kept".into())));
    assert!(lease.release());
    assert!(take_over().unwrap_err().to_string().contains("use a newer Belfry"));
    broker.acquire_lease();
}

#[test]
#[ignore = "needs a database"]
fn every_read_and_deletion_goes_by_the_index_and_sorts_nothing() {
    let broker = Broker::new();
    broker.acquire_lease().store("/").unwrap();
    broker.sql("VACUUM ANALYZE messages");
    let Statements { delete, delete_range, get, get_many, page, .. } = Statements::of(Table::Messages);
    for (sql, parameters) in [(delete, 1), (delete_range, 2), (get, 4), (get_many, 5), (page, 7)] {
        let nulls = vec!["NULL"; parameters].join(", ");
        let plan = broker.sql(&format!("PREPARE it AS {sql}; EXPLAIN (FORMAT yaml) EXECUTE it({nulls})"));
        assert!(
            plan.contains("\"Index Scan\"") && plan.contains("Index Cond") && !plan.contains("Sort"),
            "{plan}"
        );
    }
}

#[test]
#[ignore = "needs a database"]
fn the_space_of_deleted_messages_is_used_again() {
    let broker = Broker::new();
    let lease = broker.acquire_lease();
    let store = lease.store("/").unwrap();
    broker.sql("ALTER TABLE messages SET (autovacuum_enabled = false)");
    let number =
        |what: &str| broker.sql(&format!("SELECT {what}('messages'::regclass)")).parse::<u64>().unwrap();
    let mut sizes = Vec::new();
    for keys in [0..6000_u32, 6000..12_000] {
        let (mut puts, mut deletes) = (Writes::default(), Writes::default());
        for key in keys.map(u32::to_be_bytes) {
            puts.put(Table::Messages, &key, |bytes| bytes.extend([7; 1024]));
            deletes.delete(Table::Messages, &key);
        }
        store.write(&puts, true).unwrap();
        sizes.push(number("pg_relation_size"));
        store.write(&deletes, true).unwrap();
        // A session reports its counts only while it works.
        eventually(|| {
            store.write(&Writes::default(), false).unwrap();
            (number("pg_stat_get_vacuum_count") > 0 && number("pg_stat_get_dead_tuples") == 0).then_some(())
        });
    }
    assert!(sizes[0] > 6000 * 1024 && sizes[1] < sizes[0] * 3 / 2, "{sizes:?}");
}
