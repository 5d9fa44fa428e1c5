//! Temporary destinations, which their owner calls `/temp-queue/NAME` or `/temp-topic/NAME`.
//!
//! A client written for ActiveMQ subscribes to them. One written for RabbitMQ only names a queue
//! in `reply-to`, and expects the replies to come by themselves.

use std::collections::HashMap;

use belfry_dialect::stomp::Recipient;
use belfry_message::Address;
use belfry_session::{ConsumerId, Source, Subscribe};

use crate::conversation::Conversation;
use crate::destination::{Part, PrivateName};
use crate::refusal::Refusal;
use crate::subscribing::Subscription;
use crate::terms::AckMode;

const MAX_TEMPORARIES: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Temporaries {
    addresses: HashMap<PrivateName, Address>,
    names: HashMap<Address, PrivateName>,
    /// Consumers that the client did not ask for.
    implied: HashMap<PrivateName, ConsumerId>,
    /// The client has subscribed to one, which RabbitMQ would have refused.
    subscribes_itself: bool,
}

impl Recipient for Temporaries {
    fn has_own_names(&self) -> bool {
        !self.names.is_empty()
    }

    fn own_name(&self, address: &Address) -> Option<&str> {
        self.names.get(address).map(PrivateName::as_str)
    }
}

impl Conversation {
    pub(crate) fn addresses(&mut self, parts: &[Part]) -> Result<Vec<Address>, Refusal> {
        let resolve = |part: &Part| match part {
            Part::Address(address) => Ok(address.clone()),
            Part::Private(name) => self.temporary(name),
            Part::Existing(name) | Part::UnknownPrefix(name) | Part::Wildcard(name) => {
                part.check_exists(&self.session).map(|()| Address::Queue(name.clone()))
            }
        };
        parts.iter().map(resolve).collect()
    }

    /// Makes it on first use.
    fn temporary(&mut self, name: &PrivateName) -> Result<Address, Refusal> {
        if let Some(address) = self.temporaries.addresses.get(name) {
            return Ok(address.clone());
        } else if self.temporaries.addresses.len() == MAX_TEMPORARIES {
            return Err(Refusal::TooMany(MAX_TEMPORARIES, "temporary destinations"));
        }
        let address = if name.is_queue() {
            self.session.create_temporary_queue()?
        } else {
            self.session.create_temporary_topic()?
        };
        self.temporaries.addresses.insert(name.clone(), address.clone());
        self.temporaries.names.insert(address.clone(), name.clone());
        Ok(address)
    }

    /// What others are to see in `reply-to`.
    pub(crate) fn reply_address(&mut self, name: &PrivateName) -> Result<Address, Refusal> {
        let address = self.temporary(name)?;
        if name.is_queue()
            && !self.temporaries.subscribes_itself
            && !self.temporaries.implied.contains_key(name)
        {
            let terms = Subscribe { auto_accept: true, ..Subscribe::default() };
            let consumer = self.session.subscribe(&Source::Addresses(vec![address.clone()]), terms)?;
            let (id, destination) = (Some(name.as_str().into()), name.as_str().into());
            self.subscriptions
                .add_implied(consumer, Subscription { id, destination, ack: AckMode::Auto, kept: None });
            self.temporaries.implied.insert(name.clone(), consumer);
        }
        Ok(address)
    }

    /// Makes way for a subscription that the client asks for.
    pub(crate) fn end_implied_consumers(&mut self, parts: &[Part]) {
        for part in parts {
            let Part::Private(name) = part else { continue };
            self.temporaries.subscribes_itself = true;
            if let Some(consumer) = self.temporaries.implied.remove(name) {
                self.end_subscription(consumer);
            }
        }
    }
}
