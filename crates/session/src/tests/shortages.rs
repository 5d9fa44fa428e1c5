//! Publishers while memory and disk are short at once.

use belfry_broker::{Config, Resources, Use};

use super::world::{World, draft, queue};
use crate::{SendOptions, Session, Source, Subscribe};

fn is_blocked(session: &mut Session) -> bool {
    while session.next_event().is_some() {}
    session.is_blocked()
}

#[test]
fn a_worker_waits_only_for_memory_and_a_publisher_for_the_disk_too() {
    let resources = Resources::new(1000);
    let world = World::with(Config { resources: resources.clone(), ..Config::default() });
    let (mut worker, mut publisher) = (world.session(), world.session());
    worker.subscribe(&Source::Addresses(vec![queue("in")]), Subscribe::default()).unwrap();
    let mut writing = resources.claim(Use::Writing);
    writing.set(1001);
    resources.set_disk(90, 100);
    for session in [&mut worker, &mut publisher] {
        session.send(&[queue("out")], draft("a", &[]), SendOptions::default()).unwrap();
        assert!(is_blocked(session));
    }
    drop(writing);
    assert_eq!((is_blocked(&mut worker), is_blocked(&mut publisher)), (false, true));
    resources.set_disk(100, 100);
    assert!(!is_blocked(&mut publisher));
}
