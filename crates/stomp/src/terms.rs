//! What a SUBSCRIBE asks for, in the spellings of ActiveMQ, Artemis and RabbitMQ.

use belfry_codec::stomp::{Frame, Header};
use belfry_dialect::stomp::{BadHeader, parse_flag, parse_number};
use belfry_message::{Address, Name};
use belfry_session::{Exclusivity, Role, Source, Subscribe, SubscriptionName};

use crate::refusal::{Refusal, check_length};

/// ActiveMQ's defaults. A subscriber to a topic competes with nobody, so it may hold more.
const DEFAULT_PREFETCH: u32 = 1000;
const DEFAULT_TOPIC_PREFETCH: u32 = 32_767;

/// Artemis's window is in bytes and prefetch is in messages, so each is taken to be this large.
const WINDOW_BYTES_PER_MESSAGE: u32 = 1024;

/// The misspelling is one that ActiveMQ once documented.
const DURABLE_NAMES: [&str; 4] = [
    "durable-subscription-name",
    "durable-subscriber-name",
    "activemq.subscriptionName",
    "activemq.subcriptionName",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AckMode {
    Auto,
    Client,
    ClientIndividual,
}

/// What holds a subscription's messages, where that outlives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kept {
    Subscription(SubscriptionName),
    Queue(Name),
}

/// The headers of a SUBSCRIBE or an UNSUBSCRIBE.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a>(pub &'a Frame);

impl<'a> Terms<'a> {
    /// The first header with any of these names.
    pub(crate) fn find(self, names: &[&str]) -> Option<Header<'a>> {
        self.0.headers().find(|header| names.iter().any(|name| name.as_bytes() == header.escaped_name()))
    }

    fn flag(self, names: &[&str]) -> Result<Option<bool>, BadHeader> {
        self.find(names).map(parse_flag).transpose()
    }

    fn is_set(self, names: &[&str]) -> Result<bool, BadHeader> {
        Ok(self.flag(names)? == Some(true))
    }

    fn name(self, names: &[&str]) -> Result<Option<Name>, BadHeader> {
        let check = |header: Header<'_>| {
            Address::check_name(&header.value())
                .map_err(|_| BadHeader::new(header, "a name of 1 to 1024 printable bytes"))
        };
        self.find(names).map(check).transpose()
    }

    pub(crate) fn id(self) -> Result<Option<Name>, Refusal> {
        self.0.header("id").map(|id| check_length("id", id).map(Name::from)).transpose()
    }

    pub(crate) fn ack_mode(self) -> Result<AckMode, BadHeader> {
        self.find(&["ack"]).map_or(Ok(AckMode::Auto), |header| match header.escaped_value() {
            b"auto" => Ok(AckMode::Auto),
            b"client" => Ok(AckMode::Client),
            b"client-individual" => Ok(AckMode::ClientIndividual),
            _ => Err(BadHeader::new(header, "auto, client or client-individual")),
        })
    }

    /// The durable subscription that the frame names in ActiveMQ's or Artemis's way.
    pub(crate) fn durable_name(
        self,
        client_id: Option<&Name>,
    ) -> Result<Option<SubscriptionName>, BadHeader> {
        Ok(self.name(&DURABLE_NAMES)?.map(|name| SubscriptionName {
            client_id: client_id.cloned(),
            name,
            durable: true,
        }))
    }

    /// RabbitMQ's way, which has no name.
    pub(crate) fn is_marked_durable(self) -> Result<bool, BadHeader> {
        self.is_set(&["durable", "persistent"])
    }

    pub(crate) fn source(self, addresses: Vec<Address>, client_id: Option<&Name>) -> Result<Source, Refusal> {
        let shared = self.is_set(&["shared"])?;
        if let Some(name) = self.durable_name(client_id)? {
            if client_id.is_none() && !shared {
                return Err(Refusal::NoClientId);
            }
            return Ok(Source::Subscription { name, topics: addresses, shared });
        }
        if shared {
            let name = self.name(&["subscription-name"])?.ok_or(Refusal::NoSharedName)?;
            let name = SubscriptionName { client_id: client_id.cloned(), name, durable: false };
            return Ok(Source::Subscription { name, topics: addresses, shared });
        }
        // RabbitMQ's headers describe the queue behind a topic. On a queue they change nothing here.
        if !addresses.iter().all(is_topic) {
            return Ok(Source::Addresses(addresses));
        }
        if let Some(queue) = self.name(&["x-queue-name"])? {
            return Ok(Source::BoundQueue { queue, topics: addresses });
        }
        if self.is_marked_durable()? && self.flag(&["auto-delete"])? == Some(false) {
            // Clients number their subscriptions alike, so the id alone would not tell them apart.
            let id = self.id()?.ok_or(Refusal::MissingHeader(self.0.command, "id"))?;
            let topics: Vec<_> = addresses.iter().map(Address::to_string).collect();
            let name = format!("{id}@{}", topics.join(",")).into();
            let name = SubscriptionName { client_id: None, name, durable: true };
            return Ok(Source::Subscription { name, topics: addresses, shared: true });
        }
        if let [address] = &addresses[..]
            && let Some((topic, queue)) = crate::destination::qualified_queue(address)?
        {
            return Ok(Source::BoundQueue { queue, topics: vec![Address::Topic(topic)] });
        }
        Ok(Source::Addresses(addresses))
    }

    pub(crate) fn consumer(self, source: &Source) -> Result<Subscribe, BadHeader> {
        let priority = self.find(&["activemq.priority", "x-priority"]);
        let is_exclusive = self.is_set(&["activemq.exclusive"])?;
        Ok(Subscribe {
            selector: self.0.header("selector").map(Into::into),
            role: if self.is_set(&["browser"])? { Role::Browser } else { Role::Consumer },
            exclusivity: if is_exclusive { Exclusivity::Preferred } else { Exclusivity::Shared },
            priority: priority.map_or(Ok(0), |header| parse_number(header, "a whole number"))?,
            no_local: self.is_set(&["no-local", "activemq.noLocal"])?,
            auto_accept: self.ack_mode()? == AckMode::Auto,
            prefetch: self.prefetch(source)?,
            ..Subscribe::default()
        })
    }

    fn prefetch(self, source: &Source) -> Result<Option<u32>, BadHeader> {
        let Some(header) = self.find(&["activemq.prefetchSize", "prefetch-count", "consumer-window-size"])
        else {
            let is_private = matches!(source, Source::Addresses(addresses) if addresses.iter().all(is_topic));
            return Ok(Some(if is_private { DEFAULT_TOPIC_PREFETCH } else { DEFAULT_PREFETCH }));
        };
        let count = || parse_number::<u32>(header, "a number of messages");
        Ok(match header.escaped_name() {
            // STOMP has no way to ask for a message, so ActiveMQ's 0 would deliver nothing.
            b"activemq.prefetchSize" => Some(count()?.max(1)),
            b"prefetch-count" => Some(count()?).filter(|&count| count > 0),
            _ if header.escaped_value() == b"-1" => None,
            _ => Some(
                (parse_number::<u32>(header, "a number of bytes, or -1")? / WINDOW_BYTES_PER_MESSAGE).max(1),
            ),
        })
    }
}

impl Kept {
    pub(crate) fn of(source: &Source) -> Option<Self> {
        match source {
            Source::Subscription { name, .. } if name.durable => Some(Self::Subscription(name.clone())),
            Source::BoundQueue { queue, .. } => Some(Self::Queue(queue.clone())),
            _ => None,
        }
    }
}

fn is_topic(address: &Address) -> bool {
    !address.exchange_name().is_empty()
}
