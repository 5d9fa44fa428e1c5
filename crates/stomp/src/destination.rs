//! The `destination` header.

use belfry_codec::stomp::Header;
use belfry_dialect::stomp::BadHeader;
use belfry_message::{Address, Name};

use crate::refusal::Refusal;

/// Each part of a composite destination is a copy of the message, or a consumer.
const MAX_PARTS: usize = 256;

/// One part of a destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Address(Address),
    Private(PrivateName),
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

/// Artemis's way to tell a queue from a topic. Prefixes mean nothing there, so it overrides them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Routing {
    Anycast,
    Multicast,
}

impl Routing {
    pub(crate) fn parse(header: Header<'_>) -> Result<Self, BadHeader> {
        match header.escaped_value() {
            value if value.eq_ignore_ascii_case(b"ANYCAST") => Ok(Self::Anycast),
            value if value.eq_ignore_ascii_case(b"MULTICAST") => Ok(Self::Multicast),
            _ => Err(BadHeader::new(header, "ANYCAST or MULTICAST")),
        }
    }
}

/// The distinct parts of a destination, which for most is one.
pub(crate) fn parse(text: &str, routing: Option<Routing>) -> Result<Vec<Part>, Refusal> {
    // RabbitMQ has no composites: a comma is part of a name there, and a slash in one is `%2F`.
    if let Some(path) = text.strip_prefix("/exchange/") {
        Address::check_name(path)?;
        let (exchange, key) = path.split_once('/').unwrap_or((path, ""));
        let name = |text: &str| text.replace("%2F", "/").into();
        return Ok(vec![Part::Address(Address::exchange(name(exchange), name(key)))]);
    }
    let mut parts = Vec::new();
    for (index, text) in text.split(',').enumerate() {
        if index == MAX_PARTS {
            return Err(Refusal::TooManyParts(MAX_PARTS));
        }
        let part = parse_part(text.trim(), routing)?;
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    Ok(parts)
}

/// The two names in Artemis's `topic::queue`.
pub(crate) fn qualified_queue(address: &Address) -> Result<Option<(Name, Name)>, Refusal> {
    let Address::Topic(name) = address else { return Ok(None) };
    let Some((topic, queue)) = name.split_once("::") else { return Ok(None) };
    Ok(Some((Address::check_name(topic)?, Address::check_name(queue)?)))
}

fn parse_part(text: &str, routing: Option<Routing>) -> Result<Part, Refusal> {
    if let Some(name) = PrivateName::parse(text)? {
        return Ok(Part::Private(name));
    }
    Ok(Part::Address(match (Address::parse(text)?, routing) {
        (Address::Queue(name), Some(Routing::Multicast)) => Address::Topic(name),
        (Address::Topic(name), Some(Routing::Anycast)) => Address::Queue(name),
        (address, _) => address,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str, routing: Option<Routing>, expected: &[Address]) {
        let expected: Vec<_> = expected.iter().cloned().map(Part::Address).collect();
        assert_eq!(parse(text, routing).unwrap(), expected);
    }

    #[test]
    fn a_composite_names_each_part_once() {
        check("/queue/a, /topic/b,a", None, &[Address::Queue("a".into()), Address::Topic("b".into())]);
        assert!(parse(&vec!["a"; MAX_PARTS + 1].join(","), None).is_err());
    }

    #[test]
    fn artemis_headers_choose_the_kind() {
        check("a", Some(Routing::Multicast), &[Address::Topic("a".into())]);
        check("/topic/a", Some(Routing::Anycast), &[Address::Queue("a".into())]);
    }

    #[test]
    fn an_exchange_is_spelled_as_in_rabbitmq() {
        check("/exchange/a%2Fb/k,l", None, &[Address::exchange("a/b".into(), "k,l".into())]);
    }
}
