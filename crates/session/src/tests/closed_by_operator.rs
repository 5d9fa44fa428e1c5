//! An operator closes a consumer while its client is in the middle of something.

use super::world::{World, draft, queue};
use crate::{AckScope, ConsumerId, Event, Outcome, RefusalKind, SendOptions, Session, Source, Subscribe};

fn consumer(world: &World, terms: Subscribe) -> (Session, ConsumerId) {
    let mut session = world.session();
    let id = session.subscribe(&Source::Addresses(vec![queue("q")]), terms).unwrap();
    (session, id)
}

#[test]
fn a_drain_is_still_answered() {
    let world = World::new("", 1 << 20);
    let (mut session, id) = consumer(&world, Subscribe { uses_credit: true, ..Subscribe::default() });
    world.vhost.operator().close_consumer(id).unwrap();
    session.drain(id);
    let events: Vec<_> = std::iter::from_fn(|| session.next_event()).collect();
    assert!(matches!(events[..], [Event::ConsumerEnded { .. }, Event::Drained(_)]), "{events:?}");
}

#[test]
fn a_transaction_cannot_commit_an_ack_of_what_was_taken_back() {
    let mut world = World::new("", 1 << 20);
    let (mut session, id) = consumer(&world, Subscribe::default());
    session.send(&[queue("q")], draft("a", &[]), SendOptions::default()).unwrap();
    session.flush();
    world.run();
    let Some(Event::Delivery(delivery)) = session.next_event() else { panic!("nothing was delivered") };
    world.vhost.operator().close_consumer(id).unwrap();
    assert!(matches!(session.next_event(), Some(Event::ConsumerEnded { .. })));

    let transaction = session.begin();
    session.settle(delivery.id, AckScope::One, Outcome::Accept, Some(transaction)).unwrap();
    assert_eq!(session.commit(transaction, None).unwrap_err().kind, RefusalKind::RolledBack);
    assert_eq!(world.stats("q").ready, 1);
}
