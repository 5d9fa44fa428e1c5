//! How AMQP 1.0 clients spell addresses.

use std::borrow::Cow;

use belfry_message::{Address, AddressError, Destination, Name, TOPIC_EXCHANGE};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// JMS is told to put these before names, so its messages say what they mean to every client.
pub const QUEUE_PREFIX: &str = "queue://";
pub const TOPIC_PREFIX: &str = "topic://";

/// All but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What a client says that a plain name stands for. The numbers are those of JMS's annotations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeKind {
    #[default]
    Queue = 0,
    Topic = 1,
    TemporaryQueue = 2,
    TemporaryTopic = 3,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpellingError {
    #[error(transparent)]
    Name(#[from] AddressError),
    #[error("the address's percent-encoding is not UTF-8")]
    NotUtf8,
}

impl NodeKind {
    const ALL: [Self; 4] = [Self::Queue, Self::Topic, Self::TemporaryQueue, Self::TemporaryTopic];

    /// The terminus capability that stands for this kind.
    pub fn capability(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Topic => "topic",
            Self::TemporaryQueue => "temporary-queue",
            Self::TemporaryTopic => "temporary-topic",
        }
    }

    pub fn of_capability(capability: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.capability() == capability)
    }

    pub(super) fn of_annotation(number: i128) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| *kind as i128 == number)
    }

    pub fn of(address: &Address) -> Self {
        match address {
            Address::Queue(_) | Address::Exchange { .. } => Self::Queue,
            Address::Topic(_) => Self::Topic,
            Address::TemporaryQueue(_) => Self::TemporaryQueue,
            Address::TemporaryTopic(_) => Self::TemporaryTopic,
        }
    }
}

/// Reads an address. `kind` counts only where the text has no prefix.
pub fn parse_address(text: &str, kind: NodeKind) -> Result<Address, SpellingError> {
    if let Some(address) = parse_prefixed(text)? {
        return Ok(address);
    }
    let name = Address::check_name(text)?;
    Ok(match kind {
        NodeKind::Queue => Address::Queue(name),
        NodeKind::Topic => Address::Topic(name),
        NodeKind::TemporaryQueue => Address::TemporaryQueue(name),
        NodeKind::TemporaryTopic => Address::TemporaryTopic(name),
    })
}

pub(super) fn parse_prefixed(text: &str) -> Result<Option<Address>, SpellingError> {
    // JMS adds its prefix even to a name that has one of another family, such as a reply address.
    if let Some(name) = text.strip_prefix(QUEUE_PREFIX).or_else(|| text.strip_prefix(TOPIC_PREFIX))
        && let Some(address) = parse_one_prefix(name)?
    {
        return Ok(Some(address));
    }
    parse_one_prefix(text)
}

fn parse_one_prefix(text: &str) -> Result<Option<Address>, SpellingError> {
    if let Some(name) = text.strip_prefix("/queues/") {
        Ok(Some(Address::Queue(decode_name(name)?)))
    } else if let Some(path) = text.strip_prefix("/exchanges/") {
        let (exchange, key) = path.split_once('/').unwrap_or((path, ""));
        let key = if key.is_empty() { "".into() } else { decode_name(key)? };
        Ok(Some(Address::exchange(decode_name(exchange)?, key)))
    } else {
        Ok(Address::parse_prefixed(text)?)
    }
}

fn decode_name(segment: &str) -> Result<Name, SpellingError> {
    let name = percent_decode_str(segment).decode_utf8().map_err(|_| SpellingError::NotUtf8)?;
    Ok(Address::check_name(&name)?)
}

/// A spelling that [`parse_address`] reads, and from which JMS takes the plain name.
pub fn spell_address(address: &Address) -> String {
    let encode = |segment| Cow::from(utf8_percent_encode(segment, ESCAPED));
    // Without a path, these would be read as Artemis's `topic::queue`, or by their own prefix.
    let needs_path = address.name().contains("::") || parse_one_prefix(address.name()) != Ok(None);
    // Only RabbitMQ's spellings keep these from being read as a composite, or as options.
    let needs_encoding = !Destination::is_plain(address.name());
    match address {
        _ if needs_encoding && address.exchange_name().is_empty() => {
            format!("/queues/{}", encode(address.name()))
        }
        Address::Topic(name) if needs_encoding => format!("/exchanges/{TOPIC_EXCHANGE}/{}", encode(name)),
        _ if needs_path && matches!(address.exchange_name(), "" | TOPIC_EXCHANGE) => address.to_string(),
        Address::Topic(name) if name.is_empty() => format!("/exchanges/{TOPIC_EXCHANGE}"),
        Address::Queue(name) => [QUEUE_PREFIX, name].concat(),
        Address::Topic(name) => [TOPIC_PREFIX, name].concat(),
        Address::TemporaryQueue(name) => ["temp-queue://", name].concat(),
        Address::TemporaryTopic(name) => ["temp-topic://", name].concat(),
        Address::Exchange { exchange, key, .. } if exchange.is_empty() => [QUEUE_PREFIX, key].concat(),
        Address::Exchange { exchange, key, .. } if key.is_empty() => {
            format!("/exchanges/{}", encode(exchange))
        }
        Address::Exchange { exchange, key, .. } => format!("/exchanges/{}/{}", encode(exchange), encode(key)),
    }
}
