//! The headers with which RabbitMQ's clients describe a queue on SUBSCRIBE or SEND.

use belfry_codec::stomp::{Header, Headers};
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

#[derive(Clone, Copy)]
enum Type {
    Flag,
    Number,
    Text,
}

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

    #[inline]
    pub(super) fn includes(name: &[u8]) -> bool {
        FLAGS.iter().any(|flag| flag.as_bytes() == name)
            || (name.starts_with(b"x-") && ARGUMENTS.iter().any(|(argument, _)| argument.as_bytes() == name))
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

    /// Whether they ask for no more than the queue that any use of a name makes.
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
