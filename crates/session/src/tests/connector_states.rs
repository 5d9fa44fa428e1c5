//! A connector's state is stored with its messages, or not at all.

use bytes::Bytes;

use super::world::{World, draft, queue};
use crate::{SendOptions, Session};

fn commit(session: &mut Session, body: &str, offset: Option<&'static str>) {
    let transaction = session.begin();
    let options = SendOptions { transaction: Some(transaction), ..SendOptions::default() };
    session.send(&[queue("q")], draft(body, &[("BELFRY_DEDUP_ID", body[..1].into())]), options).unwrap();
    session.set_connector_state(transaction, "position".into(), offset.map(Bytes::from)).unwrap();
    session.commit(transaction, None).unwrap();
    session.flush();
}

#[test]
fn a_memo_follows_its_commit_through_refusals_and_crashes() {
    let mut world = World::new("", 64 << 20);
    let mut session = world.session();
    commit(&mut session, "a", Some("1"));
    assert_eq!(session.connector_state("position"), None);
    world.run();
    assert_eq!(session.connector_state("position").unwrap(), "1");

    commit(&mut session, "another body under the same id", Some("2"));
    world.run();
    assert_eq!(session.connector_state("position").unwrap(), "1");
    world.crash(usize::MAX);
    let mut session = world.session();
    assert_eq!(session.connector_state("position").unwrap(), "1");

    commit(&mut session, "b", None);
    world.run();
    world.crash(usize::MAX);
    assert_eq!(world.session().connector_state("position"), None);
}
