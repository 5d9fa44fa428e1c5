//! Addresses as text. Every protocol's prefixes and escapes are read here.

use std::fmt;

use percent_encoding::percent_decode_str;

use crate::{Address, AddressError, Name};

/// How a slash is written within an exchange's name, where it would otherwise begin the routing key.
const ESCAPED_SLASH: &str = "%2F";

/// The start of an address, which says what kind of destination the rest names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    Queue,
    Topic,
    TemporaryQueue,
    TemporaryTopic,
    JmsQueue,
    JmsTopic,
    JmsTemporaryQueue,
    JmsTemporaryTopic,
    /// RabbitMQ's prefix for a queue that must exist already.
    ExistingQueue,
    /// RabbitMQ's prefix for `EXCHANGE` or `EXCHANGE/KEY`.
    Exchange,
    /// From version 2 of RabbitMQ's addresses for AMQP 1.0.
    QueueV2,
    ExchangeV2,
}

/// Which escapes a protocol's clients use in the names after RabbitMQ's prefixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameEscapes {
    /// Only `%2F` in an exchange's name, as [`Address`] writes it.
    Common,
    /// Also `%2F` in the key after `/exchange/` and in the name after `/amq/queue/`.
    Stomp,
    /// Also percent-encoding in every name after `/queues/` and `/exchanges/`.
    Amqp10,
}

impl Prefix {
    const ALL: [Self; 12] = [
        Self::Queue,
        Self::Topic,
        Self::TemporaryQueue,
        Self::TemporaryTopic,
        Self::JmsQueue,
        Self::JmsTopic,
        Self::JmsTemporaryQueue,
        Self::JmsTemporaryTopic,
        Self::ExistingQueue,
        Self::Exchange,
        Self::QueueV2,
        Self::ExchangeV2,
    ];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Queue => "/queue/",
            Self::Topic => "/topic/",
            Self::TemporaryQueue => "/remote-temp-queue/",
            Self::TemporaryTopic => "/remote-temp-topic/",
            Self::JmsQueue => "queue://",
            Self::JmsTopic => "topic://",
            Self::JmsTemporaryQueue => "temp-queue://",
            Self::JmsTemporaryTopic => "temp-topic://",
            Self::ExistingQueue => "/amq/queue/",
            Self::Exchange => "/exchange/",
            Self::QueueV2 => "/queues/",
            Self::ExchangeV2 => "/exchanges/",
        }
    }

    /// The prefix that the text begins with.
    pub fn of(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|prefix| text.starts_with(prefix.as_str()))
    }

    /// RabbitMQ has neither composites nor options, so after its prefixes `,` and `?` are part of the name.
    pub(crate) fn takes_literal_name(self) -> bool {
        matches!(self, Self::ExistingQueue | Self::Exchange | Self::QueueV2 | Self::ExchangeV2)
    }
}

impl Address {
    /// Reads an address in any protocol's syntax. Text without a known prefix names a queue.
    pub fn parse(text: &str) -> Result<Self, AddressError> {
        match Self::parse_prefixed(text)? {
            Some(address) => Ok(address),
            None => Ok(Self::Queue(Self::check_name(text)?)),
        }
    }

    /// Like [`Self::parse`], but text without a known prefix gives `None`.
    pub fn parse_prefixed(text: &str) -> Result<Option<Self>, AddressError> {
        Self::parse_escaped(text, NameEscapes::Common)
    }

    /// Like [`Self::parse_prefixed`], with one protocol's escapes.
    pub fn parse_escaped(text: &str, escapes: NameEscapes) -> Result<Option<Self>, AddressError> {
        let Some(prefix) = Prefix::of(text) else { return Ok(None) };
        let rest = &text[prefix.as_str().len()..];
        let name = || Self::check_name(rest);
        Ok(Some(match prefix {
            Prefix::QueueV2 if escapes == NameEscapes::Amqp10 => Self::Queue(percent_decode(rest)?),
            Prefix::ExistingQueue if escapes == NameEscapes::Stomp => {
                Self::Queue(Self::check_name(&unescape_slashes(rest))?)
            }
            Prefix::Queue | Prefix::JmsQueue | Prefix::QueueV2 | Prefix::ExistingQueue => {
                Self::Queue(name()?)
            }
            Prefix::Topic | Prefix::JmsTopic => Self::Topic(name()?),
            Prefix::TemporaryQueue | Prefix::JmsTemporaryQueue => Self::TemporaryQueue(name()?),
            Prefix::TemporaryTopic | Prefix::JmsTemporaryTopic => Self::TemporaryTopic(name()?),
            Prefix::Exchange | Prefix::ExchangeV2 => parse_exchange(prefix, rest, escapes)?,
        }))
    }

    /// Whether the text has the shape of a prefixed address, with a prefix that is known or not.
    pub fn looks_prefixed(text: &str) -> bool {
        text.starts_with('/') || text.contains("://")
    }

    /// An exchange's name as it is written after `/exchange/`.
    pub fn escape_exchange(name: &str) -> String {
        name.replace('/', ESCAPED_SLASH)
    }
}

/// Reads `EXCHANGE` or `EXCHANGE/KEY`.
fn parse_exchange(prefix: Prefix, path: &str, escapes: NameEscapes) -> Result<Address, AddressError> {
    let (exchange, key) = path.split_once('/').unwrap_or((path, ""));
    if (prefix, escapes) == (Prefix::ExchangeV2, NameEscapes::Amqp10) {
        let key = if key.is_empty() { "".into() } else { percent_decode(key)? };
        return Ok(Address::exchange(percent_decode(exchange)?, key));
    }
    Address::check_name(path)?;
    let is_key_escaped = (prefix, escapes) == (Prefix::Exchange, NameEscapes::Stomp);
    let key = if is_key_escaped { unescape_slashes(key) } else { key.into() };
    Ok(Address::exchange(unescape_slashes(exchange), key))
}

fn unescape_slashes(name: &str) -> Name {
    name.replace(ESCAPED_SLASH, "/").into()
}

fn percent_decode(segment: &str) -> Result<Name, AddressError> {
    Address::check_name(&percent_decode_str(segment).decode_utf8().map_err(|_| AddressError::NotUtf8)?)
}

impl fmt::Display for Prefix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// Writes text that [`Address::parse`] reads.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self {
            Self::Exchange { exchange, key, .. } if !exchange.is_empty() => {
                return write!(formatter, "{}{}/{key}", Prefix::Exchange, Self::escape_exchange(exchange));
            }
            Self::Queue(_) | Self::Exchange { .. } => Prefix::Queue,
            Self::Topic(_) => Prefix::Topic,
            Self::TemporaryQueue(_) => Prefix::TemporaryQueue,
            Self::TemporaryTopic(_) => Prefix::TemporaryTopic,
        };
        write!(formatter, "{prefix}{}", self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MAX_NAME_BYTES;

    #[test]
    fn every_spelling_of_a_queue_is_one_queue() {
        for text in ["/queue/a", "queue://a", "/queues/a", "/amq/queue/a", "a"] {
            assert_eq!(Address::parse(text), Ok(Address::Queue("a".into())), "{text}");
        }
    }

    #[test]
    fn every_spelling_of_a_topic_is_one_topic() {
        for text in ["/topic/a", "topic://a", "/exchange/amq.topic/a"] {
            assert_eq!(Address::parse(text), Ok(Address::Topic("a".into())), "{text}");
        }
    }

    #[test]
    fn an_exchange_with_a_slash_is_read_back_as_it_is_shown() {
        let address = Address::exchange("a/b".into(), "c/d".into());
        assert_eq!(Address::parse(&address.to_string()), Ok(address));
    }

    #[test]
    fn each_protocol_has_its_own_escapes() {
        let names = |text| {
            [NameEscapes::Common, NameEscapes::Stomp, NameEscapes::Amqp10]
                .map(|escapes| Address::parse_escaped(text, escapes).unwrap().unwrap().name().to_string())
        };
        assert_eq!(names("/queue/a%2Fb"), ["a%2Fb"; 3]);
        for text in ["/amq/queue/a%2Fb%20", "/exchange/x/a%2Fb%20"] {
            assert_eq!(names(text), ["a%2Fb%20", "a/b%20", "a%2Fb%20"], "{text}");
        }
        for text in ["/queues/a%2Fb%20", "/exchanges/x/a%2Fb%20"] {
            assert_eq!(names(text), ["a%2Fb%20", "a%2Fb%20", "a/b "], "{text}");
        }
    }

    #[test]
    fn a_bad_name_is_refused_with_its_fault() {
        assert_eq!(Address::parse("/queue/"), Err(AddressError::Empty));
        assert_eq!(Address::parse("a\nb"), Err(AddressError::ControlCharacter));
        assert_eq!(Address::parse(&"a".repeat(MAX_NAME_BYTES + 1)), Err(AddressError::TooLong));
    }
}
