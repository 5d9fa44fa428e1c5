//! A subscription that an earlier version stored keeps its backlog, although a new one would be refused.

use belfry_journal::{Batch, Change, JournalError, QueueId, QueueKind, QueueRecord, WriteRequest};
use belfry_message::{Address, Now};
use belfry_vhost::VirtualHost;

use super::world::{World, draft};
use crate::{Event, SendOptions, Source, Subscribe, SubscriptionName, SubscriptionRecord};

struct StoreQueue(QueueRecord);

impl WriteRequest<VirtualHost> for StoreQueue {
    fn prepare(&mut self, _: &VirtualHost, batch: &mut Batch, _: Now) -> Result<(), JournalError> {
        batch.apply(Change::PutQueue(Box::new(self.0.clone())))
    }

    fn written(self: Box<Self>, _: &VirtualHost, _: Now) {}
}

#[test]
fn one_to_an_advisory_topic_can_still_be_consumed() {
    let topics = vec![Address::Topic("ActiveMQ.Advisory.Own".into())];
    let name = |name: &str| SubscriptionName { client_id: None, name: name.into(), durable: true };
    let kind = QueueKind::Subscription(SubscriptionRecord {
        name: Some(name("stored")),
        sources: topics.clone(),
        selector: None,
        skipped_sender: None,
        shared: true,
        owner: None,
    });
    let mut world = World::new("", 64 << 20);
    world.vhost.journal().submit(StoreQueue(QueueRecord {
        id: QueueId(0),
        name: "subscription:stored".into(),
        kind,
    }));
    world.run();
    world.crash(0);

    let mut session = world.session();
    session.send(&topics, draft("a", &[]), SendOptions::default()).unwrap();
    let source = |text| Source::Subscription { name: name(text), topics: topics.clone(), shared: true };
    assert!(session.subscribe(&source("new"), Subscribe::default()).is_err());
    session.subscribe(&source("stored"), Subscribe::default()).unwrap();
    world.run();
    assert!(
        matches!(session.next_event(), Some(Event::Delivery(delivery)) if delivery.message.content.body == "a")
    );
}
