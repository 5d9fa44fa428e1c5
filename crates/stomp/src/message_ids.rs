//! Finding a delivery by its `message-id`, which is how 1.0, 1.1 and stomp-php acknowledge.
//!
//! Senders may repeat an id, and the copies of one send share theirs. So a message whose id is
//! taken by another that waits for an ack on this connection is shown with a different one.

use belfry_message::{Fingerprint, MessageId};
use belfry_session::{Delivery, DeliveryId, Session};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Settled deliveries are swept out when there may be this many, or as many as are unsettled.
const SWEEP_FROM: usize = 1024;

/// The deliveries that showed one id, oldest first. There are several if the message came again
/// after a timeout.
pub(crate) type Deliveries = SmallVec<[DeliveryId; 1]>;

#[derive(Default)]
pub(crate) struct MessageIds {
    /// Not indexed until a client acknowledges by an id, or an id may be taken.
    recent: Vec<(MessageId, DeliveryId)>,
    indexed: FxHashMap<Key, Deliveries>,
    /// No id above this one has been shown.
    highest: MessageId,
    left_by_last_sweep: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Brokers(MessageId),
    Other(Fingerprint),
}

impl Key {
    /// A sender's id may be spelled like one of the broker's, as when a message is sent on.
    fn of(text: &str) -> Self {
        vhosts_id(text).map_or_else(|| Self::Other(Fingerprint::of(text)), Self::Brokers)
    }
}

impl MessageIds {
    /// Remembers a delivery by its usual `message-id`. If that is taken, it gives the id to show instead.
    pub(crate) fn add(
        &mut self,
        delivery: &Delivery,
        senders_id: Option<&str>,
        session: &Session,
    ) -> Option<String> {
        self.sweep_if_due(session);
        let usual = senders_id.map_or(Key::Brokers(delivery.message.id), Key::of);
        if self.claim(usual, delivery.id, session) {
            return None;
        }
        let mut other = delivery.message.id.to_string();
        while !self.claim(Key::of(&other), delivery.id, session) {
            other = format!("{other}:{}", delivery.id.number);
        }
        Some(other)
    }

    /// Fails if another message that waits for an ack has the key.
    fn claim(&mut self, key: Key, delivery: DeliveryId, session: &Session) -> bool {
        if let Key::Brokers(id) = key
            && id > self.highest
        {
            self.highest = id;
            self.recent.push((id, delivery));
            return true;
        }
        self.index_recent();
        let holders = self.indexed.entry(key).or_default();
        holders.retain(|holder| session.is_outstanding(*holder));
        let is_free = holders.iter().all(|holder| session.is_same_message(*holder, delivery));
        if is_free {
            holders.push(delivery);
        }
        is_free
    }

    pub(crate) fn find(&mut self, message_id: &str) -> Deliveries {
        self.index_recent();
        self.indexed.get(&Key::of(message_id)).cloned().unwrap_or_default()
    }

    fn index_recent(&mut self) {
        for (id, delivery) in self.recent.drain(..) {
            self.indexed.entry(Key::Brokers(id)).or_default().push(delivery);
        }
    }

    fn sweep_if_due(&mut self, session: &Session) {
        if self.len() >= SWEEP_FROM + 2 * self.left_by_last_sweep {
            self.recent.retain(|(_, id)| session.is_outstanding(*id));
            self.indexed.retain(|_, holders| holders.iter().any(|id| session.is_outstanding(*id)));
            self.left_by_last_sweep = self.len();
        }
    }

    fn len(&self) -> usize {
        self.recent.len() + self.indexed.len()
    }
}

fn vhosts_id(text: &str) -> Option<MessageId> {
    let (run, sequence) = text.strip_prefix("ID:")?.split_once(':')?;
    Some(MessageId { run: run.parse().ok()?, sequence: sequence.parse().ok()? })
}
