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

mod convert;
mod edit;
mod header_value;
mod parse;
mod queue_headers;
#[cfg(test)]
mod tests;
mod view;
mod write;

pub(crate) use edit::{head_with_correlation_id, is_header, replace_body};
pub use header_value::{BadHeader, parse_duration, parse_flag, parse_number};
pub use parse::{ParsedSend, SendParser};
pub use queue_headers::QueueHeaders;
pub(crate) use view::{may_name_sender, view};
pub use write::{Recipient, write_message};

/// Whether a sender's header must be dropped, because a consumer that trims it would take it for one of the
/// broker's, or find its name empty.
fn could_pose_as_reserved(name: &[u8], value: &[u8]) -> bool {
    let name = name.trim_ascii();
    name.is_empty() || is_reserved(name) || (name == b"browser" && value.trim_ascii() == b"end")
}

/// Whether only the broker may write a header of this name in a MESSAGE.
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
