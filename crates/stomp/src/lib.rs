//! STOMP's frames to session calls and back, over TCP and WebSocket.
//!
//! A frame that is well formed but cannot be carried out gets an ERROR, and the connection lives.
//! One that cannot be read gets an ERROR and ends it.

mod acknowledging;
mod connection;
mod conversation;
mod declaring;
mod destination;
mod handshake;
mod message_ids;
mod refusal;
mod replies;
mod sending;
mod source;
mod subscribing;
mod temporaries;
mod terms;
mod unsupported;
mod websocket;

use belfry_node::{Endpoints, Node};
use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::connection::Connection;
pub use crate::websocket::websocket_routes;

/// Runs one connection to its end.
pub async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, endpoints: Endpoints, node: &Node) {
    belfry_transport::serve(stream, endpoints, BytesMut::new(), Connection::new(node), node).await;
}
