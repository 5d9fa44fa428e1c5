//! Parsing the address of a source, a target or a message.

use belfry_dialect::amqp10::{NodeKind, QUEUE_PREFIX, TOPIC_PREFIX, parse_address};
use belfry_message::{Address, ConsumerOptions, Destination, Name, Prefix};
use belfry_session::Session;

use crate::fault::{Condition, Fault};

/// Other brokers run services at these addresses, so a client that uses one does not want a queue.
const SERVICE_ADDRESSES: [&str; 2] = ["$management", "$cbs"];

/// The destinations and consumer options that an address names.
pub(crate) struct ParsedAddress {
    /// One destination, or the distinct parts of a composite.
    pub addresses: Vec<Address>,
    pub options: ConsumerOptions,
    /// The topic in Artemis's `topic::queue`.
    pub bound_topic: Option<Address>,
    pub required_queues: RequiredQueues,
}

/// The queues that an address names with RabbitMQ's `/amq/queue/`, which never creates one.
#[derive(Default)]
pub(crate) struct RequiredQueues(Vec<Name>);

impl RequiredQueues {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn check(&self, session: &Session) -> Result<(), Fault> {
        match self.0.iter().find(|name| session.lacks_queue(name)) {
            Some(name) => Err(Condition::NotFound
                .because(format_args!("no queue '{name}' was found, and /amq/queue/ does not make it"))),
            None => Ok(()),
        }
    }
}

impl ParsedAddress {
    /// `kind` comes from the client's capability or annotation, and applies to names without a prefix.
    pub(crate) fn parse(text: &str, kind: Option<NodeKind>, session: &mut Session) -> Result<Self, Fault> {
        // JMS writes its prefix once, before the whole of a composite.
        let (names, kind) = match (text.strip_prefix(QUEUE_PREFIX), text.strip_prefix(TOPIC_PREFIX)) {
            (Some(names), _) => (names, Some(NodeKind::Queue)),
            (_, Some(names)) => (names, Some(NodeKind::Topic)),
            _ => (text, kind),
        };
        let destination = Destination::parse(names)?;
        let (mut addresses, mut bound_topic) = (Vec::with_capacity(1), None);
        let mut required_queues = RequiredQueues::default();
        for part in destination.parts() {
            let address = match split_qualified(part) {
                Some(_) if destination.parts().nth(1).is_some() => {
                    let text = format_args!("'{part}' has a '::', and cannot be part of a composite");
                    return Err(Condition::InvalidField.because(text));
                }
                Some((topic, queue)) => {
                    // In Artemis, a plain queue lives at the address of the same name.
                    bound_topic = (topic != queue).then(|| Address::check_name(topic)).transpose()?;
                    Address::Queue(Address::check_name(queue)?)
                }
                None => parse_address(part, kind.unwrap_or_default())?,
            };
            if kind.is_none() && **address.name() == *part {
                check_bare_name(part, session)?;
            }
            if Prefix::of(part) == Some(Prefix::ExistingQueue) {
                required_queues.0.push(address.name().clone());
            }
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        Ok(Self {
            addresses,
            options: destination.options,
            bound_topic: bound_topic.map(Address::Topic),
            required_queues,
        })
    }
}

fn split_qualified(text: &str) -> Option<(&str, &str)> {
    text.split_once("::").filter(|_| !Address::looks_prefixed(text))
}

/// Refuses a name that looks like a mistyped prefix, which would otherwise create a queue that nobody reads.
fn check_bare_name(name: &str, session: &mut Session) -> Result<(), Fault> {
    let looks_like_address = Address::looks_prefixed(name) || SERVICE_ADDRESSES.contains(&name);
    if looks_like_address && session.inspect_queue(name).is_err() {
        return Err(Condition::NotFound.because(format_args!(
            "'{name}' is not an address that Belfry knows: begin with {QUEUE_PREFIX}, {TOPIC_PREFIX} or \
             /exchanges/, or write {QUEUE_PREFIX}{name} for a queue of that very name"
        )));
    }
    Ok(())
}
