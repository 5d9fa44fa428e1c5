use std::fmt;
use std::sync::Arc;

/// The name of a queue, topic, exchange or subscription.
pub type Name = Arc<str>;

pub const MAX_NAME_BYTES: usize = 1024;

/// A topic is a routing key on this exchange.
pub const TOPIC_EXCHANGE: &str = "amq.topic";

/// Where a message is sent, or where a consumer takes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Queue(Name),
    Topic(Name),
    /// Named by the broker, and gone with its owner. Never made on first use.
    TemporaryQueue(Name),
    TemporaryTopic(Name),
    /// The exchange with the empty name leads to the queue that the key names, if there is one.
    Exchange {
        exchange: Name,
        key: Name,
        /// Further routing keys, from AMQP 0-9-1's `CC` and `BCC` headers.
        more_keys: Option<Arc<[Name]>>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("the destination has no name")]
    Empty,
    #[error("the destination's name is longer than the limit of {MAX_NAME_BYTES} bytes")]
    TooLong,
    #[error("the destination's name contains a control character")]
    ControlCharacter,
}

impl Address {
    /// Reads the spellings that every protocol shares. Any other text names a queue.
    pub fn parse(text: &str) -> Result<Self, AddressError> {
        match Self::parse_prefixed(text)? {
            Some(address) => Ok(address),
            None => Ok(Self::Queue(Self::check_name(text)?)),
        }
    }

    /// Like [`Self::parse`], but text without a known prefix gives `None`.
    pub fn parse_prefixed(text: &str) -> Result<Option<Self>, AddressError> {
        let after = |prefixes: &[&str]| prefixes.iter().find_map(|prefix| text.strip_prefix(prefix));
        Ok(Some(if let Some(name) = after(&["/queue/", "queue://", "/queues/", "/amq/queue/"]) {
            Self::Queue(Self::check_name(name)?)
        } else if let Some(name) = after(&["/topic/", "topic://"]) {
            Self::Topic(Self::check_name(name)?)
        } else if let Some(name) = after(&["/remote-temp-queue/", "temp-queue://"]) {
            Self::TemporaryQueue(Self::check_name(name)?)
        } else if let Some(name) = after(&["/remote-temp-topic/", "temp-topic://"]) {
            Self::TemporaryTopic(Self::check_name(name)?)
        } else if let Some(path) = after(&["/exchange/", "/exchanges/"]) {
            Self::check_name(path)?;
            let (exchange, key) = path.split_once('/').unwrap_or((path, ""));
            Self::exchange(exchange.replace("%2F", "/").into(), key.into())
        } else {
            return Ok(None);
        }))
    }

    pub fn check_name(name: &str) -> Result<Name, AddressError> {
        if name.is_empty() {
            Err(AddressError::Empty)
        } else if name.len() > MAX_NAME_BYTES {
            Err(AddressError::TooLong)
        } else if name.chars().any(char::is_control) {
            Err(AddressError::ControlCharacter)
        } else {
            Ok(name.into())
        }
    }

    /// A key on an exchange, which for [`TOPIC_EXCHANGE`] is a topic.
    pub fn exchange(exchange: Name, key: Name) -> Self {
        if &*exchange == TOPIC_EXCHANGE {
            Self::Topic(key)
        } else {
            Self::Exchange { exchange, key, more_keys: None }
        }
    }

    /// The same routing keys on another exchange.
    pub fn on_exchange(&self, exchange: Name) -> Self {
        match self {
            Self::Exchange { key, more_keys: more_keys @ Some(_), .. } => {
                Self::Exchange { exchange, key: key.clone(), more_keys: more_keys.clone() }
            }
            _ => Self::exchange(exchange, self.name().clone()),
        }
    }

    /// The name of the queue or topic, or the routing key.
    pub fn name(&self) -> &Name {
        match self {
            Self::Queue(name)
            | Self::Topic(name)
            | Self::TemporaryQueue(name)
            | Self::TemporaryTopic(name)
            | Self::Exchange { key: name, .. } => name,
        }
    }

    /// The exchange that a message sent here passes first. It is empty for a queue.
    pub fn exchange_name(&self) -> &str {
        match self {
            Self::Queue(_) | Self::TemporaryQueue(_) => "",
            Self::Topic(_) | Self::TemporaryTopic(_) => TOPIC_EXCHANGE,
            Self::Exchange { exchange, .. } => exchange,
        }
    }
}

/// A spelling that [`Address::parse`] reads.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(name) => write!(formatter, "/queue/{name}"),
            Self::Topic(name) => write!(formatter, "/topic/{name}"),
            Self::TemporaryQueue(name) => write!(formatter, "/remote-temp-queue/{name}"),
            Self::TemporaryTopic(name) => write!(formatter, "/remote-temp-topic/{name}"),
            Self::Exchange { exchange, key, .. } if exchange.is_empty() => write!(formatter, "/queue/{key}"),
            Self::Exchange { exchange, key, .. } => {
                write!(formatter, "/exchange/{}/{key}", exchange.replace('/', "%2F"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn a_bad_name_is_refused_with_its_fault() {
        assert_eq!(Address::parse("/queue/"), Err(AddressError::Empty));
        assert_eq!(Address::parse("a\nb"), Err(AddressError::ControlCharacter));
        assert_eq!(Address::parse(&"a".repeat(MAX_NAME_BYTES + 1)), Err(AddressError::TooLong));
    }
}
