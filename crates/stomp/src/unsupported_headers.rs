//! Refusing headers that are meant for the broker, and that it cannot obey.
//!
//! STOMP lets an application add headers of its own to any frame, and relays pass them on. So only
//! those are refused that ask for a missing feature, or that misspell a header which Belfry knows.

use belfry_codec::stomp::{Frame, Header};
use belfry_dialect::stomp::{QueueHeaders, parse_flag};
use belfry_message::spelling::{misspelling_of, sure_misspelling_of};

use crate::refusal::{Refusal, check_length};
use crate::subscribe_headers::DURABLE_NAMES;

const SUPPORTED: [&str; 21] = [
    "ack",
    "activemq.exclusive",
    "activemq.noLocal",
    "activemq.prefetchSize",
    "activemq.priority",
    "browser",
    "consumer-window-size",
    "destination",
    "id",
    "no-local",
    "persistent",
    "prefetch-count",
    "receipt",
    "selector",
    "shared",
    "subscription-name",
    "subscription-type",
    "x-consumer-timeout",
    "x-priority",
    "x-queue-name",
    // It chooses one of ActiveMQ's threads. A consumer gets the same messages either way.
    "activemq.dispatchAsync",
];

/// A header that begins so is a broker's, and no application's.
const BROKER_PREFIXES: [&str; 6] =
    ["activemq.", "BELFRY_", "x-dead-letter-", "x-max-", "x-queue-", "x-stream-"];

/// For a SUBSCRIBE or an UNSUBSCRIBE.
pub(crate) fn check_subscription(frame: &Frame) -> Result<(), Refusal> {
    frame.headers().try_for_each(check_subscription_header)
}

fn check_subscription_header(header: Header<'_>) -> Result<(), Refusal> {
    let name = header.name();
    let known = || SUPPORTED.into_iter().chain(DURABLE_NAMES).chain(QueueHeaders::names());
    let remedy = match &*name {
        name if known().any(|known| known == name) => return Ok(()),
        "activemq.retroactive" if !parse_flag(header)? => return Ok(()),
        "activemq.retroactive" => "a topic keeps messages only for a durable subscription".to_owned(),
        "activemq.maximumPendingMessageLimit" if header.escaped_value() == b"0" => return Ok(()),
        "activemq.maximumPendingMessageLimit" => {
            "x-max-length drops a slow subscriber's oldest messages".to_owned()
        }
        // Only these values make ActiveMQ change a body.
        "transformation" if !header.value().starts_with("jms-") || header.value() == "jms-byte" => {
            return Ok(());
        }
        "transformation" => "a map or a list arrives as plain JSON without it".to_owned(),
        name => match sure_misspelling_of(name, known()) {
            Some(known) => format!("write it as {known}"),
            None if BROKER_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => {
                "Belfry has no such feature".to_owned()
            }
            None => return Ok(()),
        },
    };
    refuse(&name, remedy)
}

/// For a SEND whose headers may describe its queue.
pub(crate) fn check_send(frame: &Frame) -> Result<(), Refusal> {
    frame.headers().try_for_each(|header| match QueueHeaders::misspelt_argument(header) {
        Some(known) => refuse(&header.name(), format!("write it as {known}")),
        None => Ok(()),
    })
}

/// For an ACK or a NACK.
pub(crate) fn check_ack(frame: &Frame) -> Result<(), Refusal> {
    // Some clients copy all the headers of the MESSAGE, which include the sender's own and others of Belfry's.
    let is_copied = frame.header("JMSXDeliveryCount").is_some();
    frame.headers().try_for_each(|header| check_ack_header(&header.name(), is_copied))
}

fn check_ack_header(name: &str, is_copied: bool) -> Result<(), Refusal> {
    let nearest = match name.as_bytes() {
        [b'r' | b'R', ..] if !is_copied => sure_misspelling_of(name, ["requeue"]),
        [b'b' | b'B', ..] => misspelling_of(name, ["BELFRY_RETRY_DELAY", "BELFRY_EXTEND"]),
        _ => None,
    };
    match nearest {
        Some(known) if known != name => refuse(name, format!("write it as {known}")),
        None if name.starts_with("BELFRY_") && !is_copied => {
            refuse(name, "a NACK takes BELFRY_RETRY_DELAY or BELFRY_EXTEND".to_owned())
        }
        _ => Ok(()),
    }
}

fn refuse(header: &str, remedy: String) -> Result<(), Refusal> {
    Err(Refusal::Unsupported { header: check_length("a header's name", header)?.to_owned(), remedy })
}
