//! How long a last attempt waits for another consumer.

use std::time::Duration;

use super::world::{World, draft, queue};
use crate::{AckScope, Event, Failure, Outcome, SendOptions, Source, Subscribe};

#[test]
fn it_stops_waiting_for_a_consumer_that_asks_for_nothing() {
    for sequential in [false, true] {
        let policy = "[[policy]]\nmatch = 'q'\nmax_delivery_attempts = 2\nretry_delays = ['0s']";
        let mut world = World::new(&format!("{policy}\nsequential = {sequential}"), 64 << 20);
        let (mut session, source) = (world.session(), Source::Addresses(vec![queue("q")]));
        session.subscribe(&source, Subscribe { uses_credit: true, ..Subscribe::default() }).unwrap();
        session.subscribe(&source, Subscribe::default()).unwrap();
        session.send(&[queue("q")], draft("a", &[]), SendOptions::default()).unwrap();
        session.flush();
        world.run();
        let Some(Event::Delivery(first)) = session.next_event() else { panic!("no delivery") };
        session.settle(first.id, AckScope::One, Outcome::Fail(Failure::default()), None).unwrap();
        session.flush();

        let deliveries = [0, 5, 5].map(|seconds| {
            world.pass(Duration::from_secs(seconds));
            world.run();
            world.stats("q").counters.delivered
        });
        assert_eq!(deliveries, [1, 1, 2]);
    }
}
