//! Each protocol's content to and from the neutral [`View`] of a message.
//!
//! A dialect module takes a message in (to a `Draft`), reads its own content into a `View`, and
//! writes any message out: its own content as it arrived, that of others through the `View`.

pub mod amqp091;
pub mod amqp10;
pub mod edit;
pub mod json;
pub mod stomp;
mod view;

pub use view::{Attempt, Body, ReplyTo, View, jms_id};

use belfry_message::Timestamp;

/// A time in 1973. An earlier expiry is in seconds or is a duration, and the message would be dropped at once.
const EARLIEST_EXPIRY: Timestamp = Timestamp::from_millis(100_000_000_000);
