//! STOMP's SEND and MESSAGE frames, with the headers that ActiveMQ, Artemis and RabbitMQ give them.
//!
//! # Stored form
//!
//! This is part of the disk format. `Content::body` is the frame's body. `Content::head` is the
//! headers that a consumer will get, as lines of `name:value\n` that are escaped as in STOMP 1.2,
//! so that the usual delivery copies it whole.
//!
//! - No name appears twice, and `JMSCorrelationID` and its like have become `correlation-id` and so on.
//! - What the envelope holds is left out (`destination`, `persistent`, `priority`, `expires`), and
//!   so is what belongs to one frame or one delivery.
//! - `content-length` is there if the body is bytes, and absent if it is text. Text with a NUL in
//!   it has both `content-length` and `amq-msg-type:text`.
//! - `timestamp` is there if the sender gave one, and is then the last line.

mod deliver;
mod edit;
mod foreign;
mod queue_headers;
mod read;
mod send;
#[cfg(test)]
mod tests;

pub use deliver::{Recipient, write_message};
pub(crate) use edit::{head_with_correlation_id, is_header, replace_body};
pub use queue_headers::QueueHeaders;
pub(crate) use read::view;
pub use send::{BadHeader, Intake, Sending, parse_duration, parse_flag, parse_number};

/// Whether a client, which may trim what it reads, would take a sender's header for the broker's,
/// or find it without a name.
fn would_mislead(name: &[u8], value: &[u8]) -> bool {
    let name = name.trim_ascii();
    name.is_empty() || is_reserved(name) || (name == b"browser" && value.trim_ascii() == b"end")
}

/// Whether a header of this name in a MESSAGE is the broker's to write, so that a sender's is dropped.
fn is_reserved(name: &[u8]) -> bool {
    matches!(
        name,
        b"ack"
            | b"amq-msg-type"
            | b"content-length"
            | b"destination"
            | b"expires"
            | b"message-id"
            | b"persistent"
            | b"priority"
            | b"receipt"
            | b"redelivered"
            | b"subscription"
            | b"timestamp"
            | b"transaction"
            | b"JMSXDeliveryCount"
            | b"JMSXUserID"
    )
}
