//! Headers of SUBSCRIBE and UNSUBSCRIBE that are meant for the broker, and that it cannot obey.
//!
//! STOMP lets an application add headers of its own to any frame, and relays pass them on. So only
//! those are refused that ask for a missing feature, or that misspell a header which Belfry knows.

use belfry_codec::stomp::{Frame, Header};
use belfry_dialect::stomp::{QueueHeaders, parse_flag};

use crate::refusal::{Refusal, check_length};
use crate::terms::DURABLE_NAMES;

const OBEYED: [&str; 21] = [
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
const VHOST_PREFIXES: [&str; 6] =
    ["activemq.", "BELFRY_", "x-dead-letter-", "x-max-", "x-queue-", "x-stream-"];

pub(crate) fn check(frame: &Frame) -> Result<(), Refusal> {
    frame.headers().try_for_each(check_header)
}

fn check_header(header: Header<'_>) -> Result<(), Refusal> {
    let name = header.name();
    let known = || OBEYED.into_iter().chain(DURABLE_NAMES).chain(QueueHeaders::names());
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
        name => match known().find(|known| letters(known).eq(letters(name))) {
            Some(known) => format!("write it as {known}"),
            None if VHOST_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => {
                "Belfry has no such feature".to_owned()
            }
            None => return Ok(()),
        },
    };
    Err(Refusal::Unsupported { header: check_length("a header's name", name)?.into_owned(), remedy })
}

/// A name without its case and punctuation.
fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|character| character.is_alphanumeric())
        .map(|character| character.to_ascii_lowercase())
}
