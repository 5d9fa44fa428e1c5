//! The AMQP 1.0 edge: frames to session calls, and events to frames. It does no I/O.
//!
//! One [`belfry_session::Session`] serves a whole connection. What AMQP calls a session is a
//! *channel* here. A link on which the client sends is a *producer*, and one on which it receives
//! is a *consumer*. Belfry gives each channel and link the number that the client gave it.

mod attaching;
mod channel;
mod connection;
mod delivering;
mod fault;
mod filters;
mod handshake;
mod leaving;
mod link;
mod node;
mod producing;
mod protocol;
mod settling;
mod source;
mod terminus;
mod transactions;
mod wire;

pub use protocol::Amqp10;
