//! A queue of this broker as a source.

use belfry_message::{Address, Draft, Name};
use belfry_session::{
    AckScope, ConsumerId, Delivery, DeliveryId, Event, Outcome, Refusal, Subscribe, TransactionId,
};

use super::source::{Arrival, Parcel, Source, Want, digest};
use crate::Stop;
use crate::link::Link;
use crate::values::QueueName;

/// It takes a message only to send it at once, so one that waits is there for an operator to mend.
pub(super) struct Local {
    queue: Name,
    consumer: ConsumerId,
    credit: usize,
    /// While a drain is under way: whether it has brought a message.
    drain: Option<bool>,
}

impl Local {
    pub(super) fn subscribe(
        link: &mut Link,
        queue: &QueueName,
        selector: Option<String>,
    ) -> Result<Self, Refusal> {
        let terms = Subscribe { selector, uses_credit: true, keeps_time: true, ..Subscribe::default() };
        let consumer = link.subscribe(&belfry_session::Source::Addresses(vec![queue.address()]), terms)?;
        Ok(Self { queue: queue.0.clone(), consumer, credit: 0, drain: None })
    }

    fn parcel(&self, Delivery { id: handle, message, attempt }: Delivery) -> Parcel<DeliveryId> {
        // An edit gives a message a new body id, and each copy of a job has its own id.
        let (id, body_id) = (message.id.to_string(), message.body_id.to_string());
        let idempotency_key = digest(&[self.queue.as_bytes(), id.as_bytes(), body_id.as_bytes()]);
        Parcel { handle, message, id, idempotency_key, failures: attempt.failures }
    }
}

impl Source for Local {
    type Handle = DeliveryId;

    async fn next(&mut self, link: &mut Link, want: Want) -> Result<Arrival<DeliveryId>, Stop> {
        loop {
            if std::mem::replace(&mut self.credit, want.places) != want.places {
                link.set_credit(self.consumer, want.places.try_into().unwrap_or(u32::MAX));
            }
            if want.is_last_call && self.drain.is_none() {
                self.drain = Some(false);
                link.drain(self.consumer);
            }
            match link.event().await {
                Event::Delivery(delivery) => {
                    (self.credit, self.drain) = (self.credit.saturating_sub(1), self.drain.and(Some(true)));
                    return Ok(Arrival::Message(self.parcel(delivery)));
                }
                Event::Drained(_) => {
                    self.credit = 0;
                    if self.drain.take() == Some(false) && want.is_last_call {
                        return Ok(Arrival::Empty);
                    }
                }
                Event::ConsumerEnded { reason, .. } => return Err(reason.into()),
                event => return Ok(Arrival::Event(event)),
            }
        }
    }

    fn accept_in(&mut self, link: &mut Link, transaction: TransactionId, id: &DeliveryId) -> bool {
        // A refusal fails the commit.
        link.settle(*id, AckScope::One, Outcome::Accept, Some(transaction)).ok();
        true
    }

    fn letter(&self, _: &DeliveryId, _: &Outcome) -> Result<Option<(Address, Draft)>, Refusal> {
        Ok(None)
    }

    fn settle(&mut self, link: &mut Link, parcel: Parcel<DeliveryId>, outcome: Outcome) {
        link.settle(parcel.handle, AckScope::One, outcome, None).expect("a parcel is settled once");
    }

    async fn close(self, link: &mut Link) {
        link.cancel(self.consumer);
        link.sync().await.ok();
    }
}
