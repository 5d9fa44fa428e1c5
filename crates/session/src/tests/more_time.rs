//! A consumer that asks for more time.

use std::time::Duration;

use super::world::{World, draft, queue};
use crate::{Event, RefusalKind, SendOptions, Source, Subscribe};

#[test]
fn more_time_for_one_delivery_also_covers_those_that_wait_behind_it() {
    let mut world = World::new("[[policy]]\nmatch = 'q'\nack_timeout = '10s'", 64 << 20);
    let mut session = world.session();
    session.subscribe(&Source::Addresses(vec![queue("q")]), Subscribe::default()).unwrap();
    for body in ["a", "b"] {
        session.send(&[queue("q")], draft(body, &[]), SendOptions::default()).unwrap();
    }
    session.flush();
    world.run();
    let Some(Event::Delivery(first)) = session.next_event() else { panic!("no delivery") };
    assert!(matches!(session.next_event(), Some(Event::Delivery(_))));

    let mut timeouts = Vec::new();
    for (seconds, asks_for) in [(9, Some(None)), (9, Some(Some(60))), (59, None), (1, None)] {
        world.pass(Duration::from_secs(seconds));
        session.advance(world.now);
        if let Some(time) = asks_for {
            session.extend(first.id, time.map(Duration::from_secs)).unwrap();
        }
        session.flush();
        timeouts.push(world.stats("q").counters.ack_timeouts);
    }
    assert_eq!(timeouts, [0, 0, 0, 2]);
    assert_eq!(session.extend(first.id, None).unwrap_err().kind, RefusalKind::UnknownDelivery);
}
