//! The headers with which RabbitMQ's clients describe a queue on SUBSCRIBE or SEND.

use belfry_codec::stomp::{Header, Headers};
use belfry_message::spelling::sure_misspelling_of;
use belfry_message::{Properties, Value};

use super::{BadHeader, parse_flag, parse_number};

/// The queue arguments of AMQP 0-9-1, and the type that each has there.
const ARGUMENTS: [(&str, Type); 12] = [
    ("x-dead-letter-exchange", Type::Text),
    ("x-dead-letter-routing-key", Type::Text),
    ("x-dead-letter-strategy", Type::Text),
    ("x-delivery-limit", Type::Number),
    ("x-expires", Type::Number),
    ("x-max-length", Type::Number),
    ("x-max-length-bytes", Type::Number),
    ("x-max-priority", Type::Number),
    ("x-message-ttl", Type::Number),
    ("x-overflow", Type::Text),
    ("x-queue-type", Type::Text),
    ("x-single-active-consumer", Type::Flag),
];

const FLAGS: [&str; 3] = ["auto-delete", "durable", "exclusive"];

/// The type of a queue argument's value.
#[derive(Clone, Copy)]
enum Type {
    Flag,
    Number,
    Text,
}

/// The flags and arguments that a frame gives for its queue. `None` is a flag that was not given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueHeaders {
    pub durable: Option<bool>,
    pub auto_delete: Option<bool>,
    pub exclusive: Option<bool>,
    pub arguments: Properties,
}

impl QueueHeaders {
    pub fn names() -> impl Iterator<Item = &'static str> {
        FLAGS.into_iter().chain(ARGUMENTS.map(|(name, _)| name))
    }

    pub(super) fn includes(name: &[u8]) -> bool {
        Self::names().any(|known| known.as_bytes() == name)
    }

    /// A quick test for every header of every SEND: whether it may be a queue header, or a misspelt one.
    #[inline]
    pub(super) fn resembles(name: &[u8]) -> bool {
        match name {
            [b'x', b'-' | b'_', initial, ..] => ARGUMENTS
                .iter()
                .any(|(known, _)| known.as_bytes()[2] == *initial && known.len().abs_diff(name.len()) <= 1),
            _ => FLAGS.iter().any(|flag| flag.as_bytes() == name),
        }
    }

    /// The queue argument that a header of a SEND misspells.
    pub fn misspelt_argument(header: Header<'_>) -> Option<&'static str> {
        let name = header.escaped_name();
        if !Self::resembles(name) || Self::includes(name) {
            return None;
        }
        // Applications have headers of their own such as `x-expire`.
        let known = ARGUMENTS.into_iter().map(|(known, _)| known).filter(|known| *known != "x-expires");
        sure_misspelling_of(&header.name(), known)
    }

    pub fn read(headers: Headers<'_>) -> Result<Self, BadHeader> {
        let find = |name: &str| { headers }.find(|header| header.escaped_name() == name.as_bytes());
        let flag = |name| find(name).map(parse_flag).transpose();
        let argument =
            |(name, kind): (&str, Type)| find(name).map(|header| Ok((name.to_owned(), kind.parse(header)?)));
        Ok(Self {
            durable: flag("durable")?,
            auto_delete: flag("auto-delete")?,
            exclusive: flag("exclusive")?,
            arguments: ARGUMENTS.into_iter().filter_map(argument).collect::<Result<_, BadHeader>>()?,
        })
    }

    /// Whether they describe the default queue, which first use makes anyway.
    pub fn is_plain(&self) -> bool {
        self.durable != Some(false)
            && self.auto_delete != Some(true)
            && self.exclusive != Some(true)
            && self.arguments.is_empty()
    }
}

impl Type {
    fn parse(self, header: Header<'_>) -> Result<Value, BadHeader> {
        Ok(match self {
            Self::Flag => Value::Bool(parse_flag(header)?),
            Self::Number => Value::I64(parse_number(header, "a whole number")?),
            Self::Text => Value::Text(header.value().trim_ascii().to_owned()),
        })
    }
}
