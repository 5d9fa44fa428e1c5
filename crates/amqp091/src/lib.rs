//! AMQP 0-9-1 as RabbitMQ's clients speak it: frames to session calls, and events to frames.
//!
//! A connection has one session, which its channels share. Publishes, acks and commits are
//! pipelined. Any other request first waits until all before it have been answered, so it sees
//! their effects, and no answer outlives its channel.

mod answers;
mod channel;
mod client;
mod connection;
mod consuming;
mod fault;
mod handshake;
mod names;
mod open;
mod publishing;
mod settling;
mod topology;

pub use connection::Amqp091;
