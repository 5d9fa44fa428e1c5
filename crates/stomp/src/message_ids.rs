//! Finding a delivery by its `message-id`, which is how 1.0, 1.1 and stomp-php acknowledge.

use std::collections::BTreeMap;

use belfry_message::{Fingerprint, MessageId};
use belfry_session::{ConsumerId, Delivery, DeliveryId, Session};

/// Settled deliveries are swept out when there may be this many, or as many as are unsettled.
const SWEEP_FROM: usize = 1024;

/// A delivery, and how many deliveries its message had had before.
pub(crate) type Candidate = (DeliveryId, u32);

#[derive(Default)]
pub(crate) struct MessageIds {
    /// Not indexed until a client asks, which most that speak 1.2 never do.
    recent: Vec<(Key, Candidate)>,
    indexed: BTreeMap<(Key, DeliveryId), u32>,
    left_by_last_sweep: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Brokers(MessageId),
    Senders(Fingerprint),
}

impl MessageIds {
    pub(crate) fn add(&mut self, delivery: &Delivery, senders_id: Option<&str>, session: &Session) {
        if self.len() >= SWEEP_FROM + 2 * self.left_by_last_sweep {
            self.recent.retain(|(_, (id, _))| session.is_outstanding(*id));
            self.indexed.retain(|(_, id), _| session.is_outstanding(*id));
            self.left_by_last_sweep = self.len();
        }
        let key =
            senders_id.map_or(Key::Brokers(delivery.message.id), |id| Key::Senders(Fingerprint::of(id)));
        self.recent.push((key, (delivery.id, delivery.attempt.deliveries)));
    }

    /// The outstanding deliveries that showed this id, oldest first. There are several if it went
    /// to several subscriptions, or came again after a timeout.
    pub(crate) fn find(&mut self, message_id: &str, session: &Session) -> Vec<Candidate> {
        self.indexed.extend(self.recent.drain(..).map(|(key, (id, earlier))| ((key, id), earlier)));
        let bound = |key, number| (key, DeliveryId { consumer: ConsumerId(number), number });
        let keys = brokers_id(message_id)
            .map(Key::Brokers)
            .into_iter()
            .chain([Key::Senders(Fingerprint::of(message_id))]);
        let entries = keys.flat_map(|key| self.indexed.range(bound(key, 0)..=bound(key, u64::MAX)));
        let mut found: Vec<_> = entries
            .map(|((_, id), earlier)| (*id, *earlier))
            .filter(|(id, _)| session.is_outstanding(*id))
            .collect();
        found.sort_by_key(|(id, _)| id.number);
        found
    }

    fn len(&self) -> usize {
        self.recent.len() + self.indexed.len()
    }
}

fn brokers_id(text: &str) -> Option<MessageId> {
    let (run, sequence) = text.strip_prefix("ID:")?.split_once(':')?;
    Some(MessageId { run: run.parse().ok()?, sequence: sequence.parse().ok()? })
}
