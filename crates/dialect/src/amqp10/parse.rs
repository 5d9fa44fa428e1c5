//! From a transfer's payload to a draft.

use std::time::Duration;

use belfry_codec::amqp10::{
    Datum, Decode, DecodeError, Header, Item, MessageProperties, Millis, Section, TransactionControl,
};
use belfry_message::{Content, ControlHeaders, Dialect, Draft, Expiry, Fingerprint, Timestamp};
use bytes::Bytes;

use super::value::ValueConverter;
use super::{JMS_DESTINATION, NodeKind};
use crate::EARLIEST_EXPIRY;

/// A message that has been parsed and checked, with the `to` address by which the anonymous relay routes it.
#[derive(Debug)]
pub struct Incoming<'a> {
    pub draft: Draft,
    pub to: Option<&'a str>,
    pub to_kind: Option<NodeKind>,
}

/// Limits on the annotations and properties of one message together.
#[derive(Clone, Copy, Debug)]
pub struct HeadLimits {
    pub max_bytes: usize,
    pub max_entries: usize,
}

/// Why a transferred message was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MessageError {
    #[error("the message cannot be decoded: {0}")]
    Decode(#[from] DecodeError),
    #[error("the message's {0:?} section is repeated, out of order or of the wrong type")]
    Misplaced(Section),
    #[error("the message's annotations and properties are larger than max_header_size, {0} bytes")]
    HeadTooLarge(usize),
    #[error("the message has more annotations and properties than max_headers, {0}")]
    TooManyEntries(usize),
    #[error(
        "a schedule or a duplicate id belongs in the message annotations or the application properties, not in the delivery annotations"
    )]
    InDeliveryAnnotations,
    #[error(
        "absolute-expiry-time must be a time in milliseconds since 1970 (for a time to live, use ttl), not {0}"
    )]
    ExpiryNotInMillis(u64),
}

impl<'a> Incoming<'a> {
    /// Checks all of the message, so that no consumer is handed one that it cannot decode.
    pub fn read(payload: &'a Bytes, limits: HeadLimits) -> Result<Self, MessageError> {
        let mut header = Header::default();
        let mut properties = MessageProperties::default();
        let mut entries = EntryReader {
            limits,
            count: 0,
            converter: ValueConverter::for_bytes(limits.max_bytes.min(payload.len())),
            control_headers: ControlHeaders::default(),
            to_kind: None,
        };
        // The stored content is `head_start..`, and its body sections are `head_end..`.
        let (mut head_start, mut head_end) = (0, 0);
        let mut plain_body_size = None;
        let mut previous = None;

        let mut rest = &payload[..];
        while !rest.is_empty() {
            let item;
            (item, rest) = Item::read(rest)?;
            let (section, end) = (Section::of(&item)?, payload.len() - rest.len());
            if !previous.is_none_or(|previous| may_follow(previous, section)) {
                return Err(MessageError::Misplaced(section));
            }
            if section < Section::MessageAnnotations {
                head_start = end;
            }
            if section < Section::Data {
                head_end = end;
                if end - head_start > limits.max_bytes {
                    return Err(MessageError::HeadTooLarge(limits.max_bytes));
                }
            }
            let opens_body = previous < Some(Section::Data);
            previous = Some(section);
            plain_body_size = None;
            match (section, item.datum()?) {
                (Section::Header, _) => header = Header::decode(item)?,
                (Section::Properties, _) => properties = read_properties(item)?,
                (Section::MessageAnnotations | Section::ApplicationProperties, Datum::Map(items)) => {
                    items.pairs().try_for_each(|pair| entries.read(section, pair?))?;
                    item.validate()?;
                }
                (Section::Data | Section::Value, Datum::Binary(bytes)) if opens_body => {
                    plain_body_size = Some(bytes.len());
                }
                (Section::Value, Datum::String(text)) => plain_body_size = Some(text.len()),
                (Section::DeliveryAnnotations, Datum::Map(items)) => {
                    item.validate()?;
                    // This section is dropped, so a delay in it would send the message at once.
                    if items
                        .pairs()
                        .flatten()
                        .any(|(key, _)| key.text_bytes().is_some_and(ControlHeaders::includes))
                    {
                        return Err(MessageError::InDeliveryAnnotations);
                    }
                }
                (Section::Data, Datum::Binary(_))
                | (Section::Sequence, Datum::List(_))
                | (Section::Footer, Datum::Map(_))
                | (Section::Value, _)
                | (_, Datum::Null) => item.validate()?,
                _ => return Err(MessageError::Misplaced(section)),
            }
        }

        let split = plain_body_size.map_or(head_end, |size| payload.len() - size);
        if split - head_end > limits.max_bytes {
            return Err(MessageError::HeadTooLarge(limits.max_bytes));
        }
        let draft = Draft {
            persistent: header.durable,
            priority: header.priority,
            expiry: expiry(&header, &properties)?,
            group: properties.group_id.map(Fingerprint::of),
            control_headers: entries.control_headers,
            content: Content::new(Dialect::Amqp10, &payload[head_start..split], payload.slice(split..)),
        };
        Ok(Self { draft, to: properties.to, to_kind: entries.to_kind })
    }
}

fn may_follow(previous: Section, next: Section) -> bool {
    match (previous, next) {
        (Section::Data, Section::Data) | (Section::Sequence, Section::Sequence) => true,
        (Section::Data | Section::Sequence, _) => next == Section::Footer,
        _ => previous < next,
    }
}

fn read_properties(item: Item<'_>) -> Result<MessageProperties<'_>, DecodeError> {
    item.validate()?;
    MessageProperties::decode(item)
}

/// Counts the annotations and application properties, and collects those that the broker acts on.
struct EntryReader {
    limits: HeadLimits,
    count: usize,
    converter: ValueConverter,
    control_headers: ControlHeaders,
    to_kind: Option<NodeKind>,
}

impl EntryReader {
    fn read(&mut self, section: Section, (key, value): (Item<'_>, Item<'_>)) -> Result<(), MessageError> {
        self.count += 1;
        if self.count > self.limits.max_entries {
            return Err(MessageError::TooManyEntries(self.limits.max_entries));
        }
        let is_annotation = section == Section::MessageAnnotations;
        let Some(name) = key.text_bytes() else {
            return match key.datum()? {
                Datum::Ulong(_) if is_annotation => Ok(()),
                _ => Err(DecodeError::Expected("text as the name of an annotation or property").into()),
            };
        };
        if is_annotation && name == JMS_DESTINATION.as_bytes() {
            let number = self.converter.value(value).and_then(|value| value.as_integer());
            self.to_kind = number.and_then(NodeKind::of_annotation);
        } else if ControlHeaders::includes(name) {
            value.validate()?;
            let value =
                self.converter.value(value).ok_or(MessageError::HeadTooLarge(self.limits.max_bytes))?;
            self.control_headers.push(Decode::decode(key)?, value);
        }
        Ok(())
    }
}

/// Clients write zero for a time or a time to live that is not set.
pub(super) fn timestamp(time: Option<Millis>) -> Option<Timestamp> {
    u64::try_from(time?.0).ok().filter(|&millis| millis > 0).map(Timestamp::from_millis)
}

fn expiry(header: &Header, properties: &MessageProperties<'_>) -> Result<Expiry, MessageError> {
    let time_to_live = header.ttl.filter(|&millis| millis > 0).map(u64::from);
    Ok(match (timestamp(properties.absolute_expiry_time), time_to_live) {
        (Some(deadline), _) if deadline < EARLIEST_EXPIRY => {
            return Err(MessageError::ExpiryNotInMillis(deadline.as_millis()));
        }
        (Some(deadline), _) => {
            let implied = time_to_live
                .map(|millis| Timestamp::from_millis(deadline.as_millis().saturating_sub(millis)));
            Expiry::At { deadline, sent_at: timestamp(properties.creation_time).or(implied) }
        }
        (None, Some(millis)) => Expiry::After(Duration::from_millis(millis)),
        (None, None) => Expiry::Never,
    })
}

/// The body of a message to a transaction coordinator.
pub fn transaction_control(mut payload: &[u8]) -> Result<TransactionControl, DecodeError> {
    loop {
        let item;
        (item, payload) = Item::read(payload)?;
        if Section::of(&item)? >= Section::Data {
            return TransactionControl::decode(item.described());
        }
    }
}
