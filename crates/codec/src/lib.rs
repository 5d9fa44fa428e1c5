//! Bytes to frames and back, a module per protocol. Nothing here knows what a frame means.

pub mod amqp091;
pub mod amqp10;
pub mod stomp;
