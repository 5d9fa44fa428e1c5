//! Credit that shrinks while deliveries are on their way.

use super::world::{World, draft, queue};
use crate::{Event, Role, SendOptions, Source, Subscribe};

#[test]
fn credit_that_is_taken_back_and_given_again_neither_skips_nor_reorders() {
    for role in [Role::Consumer, Role::Browser] {
        let mut world = World::new("", 64 << 20);
        let mut session = world.session();
        for body in ["a", "b", "c", "d"] {
            session.send(&[queue("q")], draft(body, &[]), SendOptions::default()).unwrap();
        }
        session.flush();
        world.run();
        let terms = Subscribe { role, uses_credit: true, ..Subscribe::default() };
        let consumer = session.subscribe(&Source::Addresses(vec![queue("q")]), terms).unwrap();
        world.run();

        // This outcome arrives between "b" and "c", while the surplus deliveries are being requeued.
        session.set_credit(consumer, 2);
        session.answer_in_turn(crate::ConfirmId(1));
        session.flush();
        world.run();
        session.set_credit(consumer, 4);
        session.flush();
        world.run();
        session.set_credit(consumer, 0);
        assert!(matches!(session.next_event(), Some(Event::Outcome { .. })));
        session.set_credit(consumer, 4);

        let mut bodies = Vec::new();
        for _ in 0..3 {
            session.flush();
            world.run();
            while let Some(event) = session.next_event() {
                if let Event::Delivery(delivery) = event {
                    bodies.extend_from_slice(&delivery.message.content.body);
                }
            }
        }
        assert_eq!(bodies, b"abcd", "{role:?}");
    }
}
