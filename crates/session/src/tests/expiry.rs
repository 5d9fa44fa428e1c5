//! Messages expire on time wherever they are: behind others, at any priority, in memory or on disk.

use std::time::Duration;

use belfry_journal::Table;
use belfry_message::Timestamp;
use fastrand::Rng;

use super::world::{World, draft, queue};
use crate::{AckScope, Event, Outcome, SendOptions, Source, Subscribe};

const POLICIES: &str = "[[policy]]\nmatch = 'q'\non_expired = 'dead-letter'";
const STEP: Duration = Duration::from_millis(250);

#[test]
fn each_message_expires_within_a_second_of_its_time_and_never_before() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(POLICIES, rng.choice([0, 8 << 10, 64 << 20]).unwrap());
        let (priorities, crashes) = (rng.u8(1..4), rng.bool());
        let mut times = Vec::new();
        for round in 0..100 {
            let mut session = world.session();
            for _ in 0..if round < 40 { rng.usize(..8) } else { 0 } {
                let time_to_live = rng.choice([Some(300), Some(rng.clone().u64(1..12_000)), None]).unwrap();
                let mut headers = vec![
                    ("priority", rng.u8(..priorities).to_string()),
                    ("persistent", (crashes || rng.bool()).to_string()),
                ];
                headers.extend(time_to_live.map(|millis| ("expiration", millis.to_string())));
                times.extend(time_to_live.map(|millis| world.now.wall.as_millis() + millis));
                session.send(&[queue("q")], draft([0; 200], &headers), SendOptions::default()).unwrap();
            }
            session.flush();
            world.run();
            if crashes && rng.u8(..20) == 0 {
                world.crash(0);
            }
            world.pass(STEP);
            world.run();
            let expired_by =
                |time: Timestamp| times.iter().filter(|last| **last < time.as_millis()).count() as u64;
            let a_second_ago = Timestamp::from_millis(world.now.wall.as_millis() - 1000);
            let (expected, found) =
                (expired_by(a_second_ago)..=expired_by(world.now.wall), world.stats("DLQ.q").ready);
            assert!(expected.contains(&found), "seed {seed}, round {round}: {found} is not in {expected:?}");
        }
    }
}

#[test]
fn only_a_message_that_expires_before_one_ahead_is_indexed_and_its_ack_removes_the_entry() {
    let mut world = World::new("", 64 << 20);
    let mut session = world.session();
    let mut rows = Vec::new();
    for millis in [60_000, 60_000, 70_000, 300] {
        let message = draft("", &[("expiration", millis.to_string())]);
        session.send(&[queue("q")], message, SendOptions::default()).unwrap();
        session.flush();
        world.run();
        rows.push(world.store.row_count(Table::States));
    }
    assert_eq!(rows, [0, 0, 0, 1]);

    session.subscribe(&Source::Addresses(vec![queue("q")]), Subscribe::default()).unwrap();
    world.run();
    while let Some(Event::Delivery(delivery)) = session.next_event() {
        session.settle(delivery.id, AckScope::One, Outcome::Accept, None).unwrap();
    }
    session.flush();
    world.run();
    assert_eq!((world.stats("q").counters.acknowledged, world.store.row_count(Table::States)), (4, 0));
}

#[test]
fn a_message_that_the_index_shows_before_it_has_arrived_expires_once() {
    let mut world = World::new("", 64 << 20);
    let mut session = world.session();
    let mut send = |headers: &[(&str, String)]| {
        session.send(&[queue("q")], draft("", headers), SendOptions::default()).unwrap();
        session.flush();
    };
    let short = [("expiration", "1".to_owned())];
    send(&[]);
    send(&short);
    world.run();
    world.pass(STEP);
    world.vhost.run_timers(world.now);
    while world.step_writer() {}
    // The read of the index is ready to start. It runs after the next message is written.
    send(&short);
    world.step_writer();
    world.step_writer();
    assert!(world.read_page() && world.hand_over_page(0));
    world.run();
    let stats = world.stats("q");
    assert_eq!((stats.ready, stats.counters.expired), (1, 2));
}
