//! From a published content header to a draft.

use std::time::Duration;

use belfry_codec::amqp091::{self as codec, BasicProperties, Field, Table};
use belfry_message::{Content, ControlHeaders, Dialect, Draft, Expiry, Fingerprint, Name, Value};
use bytes::{Bytes, BytesMut};

use super::{DIRECT_REPLY_TO, GROUP_ID, group_name};

const PERSISTENT: u8 = 2;

/// A content header that has been parsed and checked. With its body it becomes a [`Draft`].
#[derive(Debug)]
pub struct ParsedHeader<'a> {
    encoded: &'a [u8],
    properties: BasicProperties<'a>,
    /// Present if the headers cannot be stored as they came.
    headers_to_rewrite: Option<Table<'a>>,
    reply_to: Option<String>,
    expiry: Expiry,
    group: Option<Fingerprint>,
    control_headers: ControlHeaders,
    more_keys: Vec<Name>,
}

/// Why a content header was refused.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Malformed(#[from] codec::Error),
    #[error("invalid expiration {0:?}: it must be a whole number of milliseconds, 0 or more")]
    Expiration(String),
    #[error("invalid header {0}: it must be an array of routing keys")]
    Keys(&'static str),
    #[error("the message has more headers than the limit of {0}")]
    TooManyHeaders(usize),
}

impl<'a> ParsedHeader<'a> {
    /// Reads the flags and the property list of a content header.
    pub fn read(encoded: &'a [u8], max_headers: usize) -> Result<Self, Refusal> {
        let properties = BasicProperties::parse(encoded)?;
        let mut parsed = Self {
            encoded,
            properties,
            headers_to_rewrite: None,
            reply_to: None,
            expiry: properties.expiration.map_or(Ok(Expiry::Never), expiry)?,
            group: None,
            control_headers: ControlHeaders::default(),
            more_keys: Vec::new(),
        };
        if let Some(headers) = properties.headers {
            parsed.read_headers(Table::parse(headers)?, max_headers)?;
        }
        Ok(parsed)
    }

    fn read_headers(&mut self, headers: Table<'a>, max_headers: usize) -> Result<(), Refusal> {
        self.headers_to_rewrite = (!headers.is_portable()).then_some(headers);
        for (index, (name, field)) in headers.iter().enumerate() {
            if index == max_headers {
                return Err(Refusal::TooManyHeaders(max_headers));
            } else if name == b"CC" {
                self.add_keys("CC", field)?;
            } else if name == b"BCC" {
                self.add_keys("BCC", field)?;
                self.headers_to_rewrite = Some(headers);
            } else if name == GROUP_ID.as_bytes() {
                self.group = group_name(&field.to_value()).map(Fingerprint::of);
            } else if ControlHeaders::includes(name) {
                self.control_headers.push(&String::from_utf8_lossy(name), field.to_value());
            }
        }
        Ok(())
    }

    /// Items that are not text are skipped, as in RabbitMQ.
    fn add_keys(&mut self, header: &'static str, field: Field<'_>) -> Result<(), Refusal> {
        let Value::List(keys) = field.to_value() else { return Err(Refusal::Keys(header)) };
        self.more_keys.extend(keys.iter().filter_map(Value::as_text).map(Name::from));
        Ok(())
    }

    /// The routing keys in the headers `CC` and `BCC`.
    pub fn more_keys(&self) -> &[Name] {
        &self.more_keys
    }

    pub fn user_id(&self) -> Option<&'a [u8]> {
        self.properties.user_id
    }

    pub fn wants_direct_reply(&self) -> bool {
        self.properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes())
    }

    /// Makes `reply-to` lead to this temporary queue.
    pub fn reply_directly_to(&mut self, queue: &str) {
        self.reply_to = Some(format!("{DIRECT_REPLY_TO}.{queue}"));
    }

    pub fn into_draft(self, body: Bytes) -> Draft {
        let content = if self.headers_to_rewrite.is_none() && self.reply_to.is_none() {
            Content::new(Dialect::Amqp091, self.encoded, body)
        } else {
            Content::new(Dialect::Amqp091, &self.rewritten_head(), body)
        };
        Draft {
            persistent: self.properties.delivery_mode == Some(PERSISTENT),
            priority: self.properties.priority,
            expiry: self.expiry,
            group: self.group,
            control_headers: self.control_headers,
            content,
        }
    }

    fn rewritten_head(&self) -> BytesMut {
        let (mut head, mut headers) = (BytesMut::new(), BytesMut::new());
        let mut properties = self.properties;
        if let Some(table) = self.headers_to_rewrite {
            for (name, field) in table.iter().filter(|(name, _)| name != b"BCC") {
                field.put_entry(&mut headers, name);
            }
            properties.headers = Some(&headers);
        }
        if let Some(reply_to) = &self.reply_to {
            properties.reply_to = Some(reply_to.as_bytes());
        }
        properties.put(&mut head);
        head
    }
}

fn expiry(expiration: &[u8]) -> Result<Expiry, Refusal> {
    let text = String::from_utf8_lossy(expiration);
    let millis = text.parse().map_err(|_| Refusal::Expiration(text.into_owned()))?;
    Ok(Expiry::After(Duration::from_millis(millis)))
}
