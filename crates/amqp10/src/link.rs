//! The state of a link.

use belfry_codec::amqp10::ShortBinary;
use belfry_message::Address;
use belfry_session::{ConsumerId, SubscriptionName};

use crate::node::RequiredQueues;
use crate::settling::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LinkId {
    pub channel: u16,
    pub handle: u32,
}

pub(crate) struct Link {
    pub end: LinkEnd,
    /// A dynamic node, which goes with the link.
    pub owned: Option<Address>,
}

pub(crate) enum LinkEnd {
    Producer(Producer),
    Consumer(Consumer),
    /// Belfry has closed it, and drops what comes until the client closes it too.
    Closing,
}

pub(crate) struct Producer {
    pub target: Target,
    pub delivery_count: u32,
    pub credit: u32,
    /// It is in the connection's list of those that are to get more credit.
    pub wants_credit: bool,
    /// A message of which more frames are to come.
    pub partial: Option<Box<(Arrival, Vec<u8>)>>,
}

pub(crate) enum Target {
    /// One destination, or the parts of a composite.
    Node(Vec<Address>, RequiredQueues),
    /// Each message names its own destination.
    Relay,
    Coordinator {
        takes_rejections: bool,
    },
}

/// What the frames of one of the client's deliveries have said about it.
pub(crate) struct Arrival {
    pub id: u32,
    pub format: u32,
    pub settled: bool,
    pub transaction: Option<ShortBinary>,
}

#[derive(Clone)]
pub(crate) struct Consumer {
    pub id: ConsumerId,
    pub delivery_count: u32,
    pub credit: u32,
    /// The client waits to be told that its credit is used up.
    pub wants_drain: bool,
    pub drain: Drain,
    pub presettled: bool,
    pub default_outcome: Option<Verdict>,
    /// The session's number for the newest delivery that it has settled.
    pub latest_settled: Option<u64>,
    /// It has no unsettled delivery below this number of its channel.
    pub settled_below: u64,
    pub max_message_size: Option<u64>,
    pub durable: Option<Durable>,
}

/// Whether the session has been asked to drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Drain {
    NotAsked,
    Asked,
    /// The credit has changed since, so the answer will say nothing about the new credit.
    Outdated,
}

/// A subscription that closing the link deletes.
#[derive(Clone)]
pub(crate) struct Durable {
    pub name: SubscriptionName,
    /// The link had no source, which is how JMS unsubscribes.
    pub was_looked_up: bool,
}
