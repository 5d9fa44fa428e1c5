//! Parsing the `destination` header.

use belfry_codec::stomp::Header;
use belfry_dialect::stomp::BadHeader;
use belfry_message::{Address, ConsumerOptions, Destination, Name, NameEscapes, Prefix};
use belfry_session::Session;

use crate::refusal::Refusal;

/// One part of a destination. A composite destination has several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DestinationPart {
    Address(Address),
    /// A temporary destination of this connection.
    Private(PrivateName),
    /// RabbitMQ's `/amq/queue/NAME`, which makes no queue.
    Existing(Name),
    /// Text such as `/qeue/a`. It is a mistake, unless a queue has that very name.
    UnknownPrefix(Name),
    /// A queue's name with a wildcard, in a SEND. It too is a mistake, unless a queue has that very name.
    Wildcard(Name),
}

impl DestinationPart {
    /// Refuses a part that needs an existing queue, if there is none.
    pub(crate) fn check_exists(&self, session: &Session) -> Result<(), Refusal> {
        match self {
            Self::Existing(name) if session.lacks_queue(name) => Err(Refusal::NoQueue(name.clone())),
            Self::UnknownPrefix(name) if session.lacks_queue(name) => {
                Err(Refusal::UnknownDestination(name.clone()))
            }
            Self::Wildcard(name) if session.lacks_queue(name) => Err(Refusal::SendToWildcard(name.clone())),
            _ => Ok(()),
        }
    }
}

/// A connection's name for a temporary destination of its own, with its prefix.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PrivateName(Name);

impl PrivateName {
    pub(crate) fn parse(text: &str) -> Result<Option<Self>, Refusal> {
        let Some(name) = text.strip_prefix("/temp-queue/").or_else(|| text.strip_prefix("/temp-topic/"))
        else {
            return Ok(None);
        };
        Address::check_name(name)?;
        Ok(Some(Self(text.into())))
    }

    pub(crate) fn is_queue(&self) -> bool {
        self.0.starts_with("/temp-queue/")
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// Artemis's way to tell a queue (anycast) from a topic (multicast). It overrides a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RoutingType {
    Anycast,
    Multicast,
}

impl RoutingType {
    pub(crate) fn parse(header: Header<'_>) -> Result<Self, BadHeader> {
        match header.escaped_value() {
            value if value.eq_ignore_ascii_case(b"ANYCAST") => Ok(Self::Anycast),
            value if value.eq_ignore_ascii_case(b"MULTICAST") => Ok(Self::Multicast),
            _ => Err(BadHeader::new(header, "ANYCAST or MULTICAST")),
        }
    }
}

/// The distinct parts of a destination, which for most is one, and its options.
pub(crate) fn parse(
    text: &str,
    routing: Option<RoutingType>,
) -> Result<(Vec<DestinationPart>, ConsumerOptions), Refusal> {
    if Prefix::of(text) == Some(Prefix::Exchange)
        && let Some(address) = Address::parse_escaped(text, NameEscapes::Stomp)?
    {
        let part = match address {
            // The default exchange leads to the queue that the key names.
            Address::Exchange { exchange, key, .. } if exchange.is_empty() => {
                DestinationPart::Existing(Address::check_name(&key)?)
            }
            address => DestinationPart::Address(address),
        };
        return Ok((vec![part], ConsumerOptions::default()));
    }
    let destination = Destination::parse(text)?;
    let mut parts = Vec::new();
    for text in destination.parts().map(str::trim) {
        let part = parse_part(text, routing)?;
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    Ok((parts, destination.options))
}

/// Whether the address is a topic or a key on a named exchange, rather than a queue.
pub(crate) fn is_topic(address: &Address) -> bool {
    !address.exchange_name().is_empty()
}

/// The two names in Artemis's `topic::queue`.
pub(crate) fn qualified_queue(address: &Address) -> Result<Option<(Name, Name)>, Refusal> {
    let Address::Topic(name) = address else { return Ok(None) };
    let Some((topic, queue)) = name.split_once("::") else { return Ok(None) };
    Ok(Some((Address::check_name(topic)?, Address::check_name(queue)?)))
}

fn parse_part(text: &str, routing: Option<RoutingType>) -> Result<DestinationPart, Refusal> {
    if let Some(name) = PrivateName::parse(text)? {
        return Ok(DestinationPart::Private(name));
    }
    if Prefix::of(text) == Some(Prefix::ExistingQueue)
        && routing != Some(RoutingType::Multicast)
        && let Some(Address::Queue(name)) = Address::parse_escaped(text, NameEscapes::Stomp)?
    {
        return Ok(DestinationPart::Existing(name));
    }
    let looks_prefixed = Address::looks_prefixed(text) || has_mistyped_prefix(text);
    if looks_prefixed && routing.is_none() && Prefix::of(text).is_none() {
        return Ok(DestinationPart::UnknownPrefix(Address::check_name(text)?));
    }
    Ok(DestinationPart::Address(match (Address::parse(text)?, routing) {
        (Address::Queue(name), Some(RoutingType::Multicast)) => Address::Topic(name),
        (Address::Topic(name), Some(RoutingType::Anycast)) => Address::Queue(name),
        (address, _) => address,
    }))
}

/// Whether the text is a known prefix that lacks a slash, as in `queue:/a` and `topic/a`.
fn has_mistyped_prefix(text: &str) -> bool {
    let kinds =
        ["queue", "queues", "amq/queue", "topic", "exchange", "exchanges", "temp-queue", "temp-topic"];
    kinds
        .iter()
        .filter_map(|kind| text.strip_prefix(kind))
        .any(|rest| rest.starts_with('/') || rest.starts_with(":/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str, routing: Option<RoutingType>, expected: &[Address]) {
        let expected: Vec<_> = expected.iter().cloned().map(DestinationPart::Address).collect();
        assert_eq!(parse(text, routing).unwrap().0, expected);
    }

    #[test]
    fn a_composite_names_each_part_once() {
        check("/queue/a, /topic/b,a", None, &[Address::Queue("a".into()), Address::Topic("b".into())]);
    }

    #[test]
    fn artemis_headers_choose_the_kind() {
        check("a", Some(RoutingType::Multicast), &[Address::Topic("a".into())]);
        check("/topic/a", Some(RoutingType::Anycast), &[Address::Queue("a".into())]);
    }

    #[test]
    fn an_exchange_is_spelled_as_in_rabbitmq() {
        check("/exchange/a%2Fb/k,l", None, &[Address::exchange("a/b".into(), "k,l".into())]);
    }
}
