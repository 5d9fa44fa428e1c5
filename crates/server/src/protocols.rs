//! Hands each new connection to its protocol.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use belfry_amqp10::Amqp10;
use belfry_amqp091::Amqp091;
use belfry_node::{Endpoints, Node};
use belfry_transport::CloseCause;
use bytes::BytesMut;
use parking_lot::RwLock;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{Config, Port};

const AMQP_HEADER_LIMIT: Duration = Duration::from_secs(30);

/// The way from the listeners to the virtual hosts, which is shut while the stores are.
#[derive(Default)]
pub(crate) struct Protocols {
    node: RwLock<Option<Arc<Node>>>,
    connections: TaskTracker,
}

/// One connection's hold on the virtual hosts. The stores close only once all are dropped.
struct Entry {
    node: Arc<Node>,
    _tracked: TaskTrackerToken,
}

impl AsRef<Node> for Entry {
    fn as_ref(&self) -> &Node {
        &self.node
    }
}

impl Protocols {
    pub(crate) fn open(&self, node: Arc<Node>) {
        self.connections.reopen();
        *self.node.write() = Some(node);
    }

    /// Closes every connection in order. Each step of that has a deadline, so no client can hold it up.
    pub(crate) async fn close(&self) {
        if let Some(node) = self.node.write().take() {
            node.stop.cancel();
        }
        self.connections.close();
        self.connections.wait().await;
    }

    fn enter(&self) -> Option<Entry> {
        let node = self.node.read();
        Some(Entry { node: node.clone()?, _tracked: self.connections.token() })
    }

    pub(crate) async fn serve(
        &self,
        port: Port,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        endpoints: Endpoints,
    ) {
        match (self.enter(), port) {
            (Some(entry), Port::Amqp | Port::AmqpTls) => {
                Box::pin(serve_amqp(stream, endpoints, &entry.node)).await
            }
            (Some(entry), _) => Box::pin(belfry_stomp::serve(stream, endpoints, &entry.node)).await,
            (None, _) => log_closed(port, endpoints.peer, "the broker is recovering from a storage failure"),
        }
    }

    /// What the protocols serve on the HTTP port.
    pub(crate) fn router(self: &Arc<Self>, config: &Config) -> Router {
        let (protocols, origins) = (self.clone(), config.http.allowed_origins.iter());
        belfry_stomp::websocket_routes(
            move || protocols.enter(),
            origins.map(|origin| origin.0.clone()).collect(),
        )
    }
}

async fn serve_amqp(mut stream: impl AsyncRead + AsyncWrite + Unpin, endpoints: Endpoints, node: &Arc<Node>) {
    let header = match read_amqp_header(&mut stream, node).await {
        Ok(header) => header,
        Err(ending) => return log_closed(Port::Amqp, endpoints.peer, &ending.to_string()),
    };
    let input = BytesMut::from(&header[..]);
    // Each version answers a header that it does not take with its own.
    match header {
        [b'A', b'M', b'Q', b'P', 0, 0, 9, _] | [b'A', b'M', b'Q', b'P', 1, 1, _, _] => {
            belfry_transport::serve(stream, endpoints, input, Amqp091::new(node.clone()), node).await;
        }
        _ => belfry_transport::serve(stream, endpoints, input, Amqp10::new(node), node).await,
    }
}

/// Both versions of AMQP begin with eight bytes that name the version.
async fn read_amqp_header(stream: &mut (impl AsyncRead + Unpin), node: &Node) -> Result<[u8; 8], CloseCause> {
    let mut header = [0; 8];
    match node.stop.run_until_cancelled(timeout(AMQP_HEADER_LIMIT, stream.read_exact(&mut header))).await {
        Some(Ok(Ok(_))) => Ok(header),
        Some(Ok(Err(error))) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(CloseCause::HungUp),
        Some(Ok(Err(error))) => Err(CloseCause::Failed(error)),
        Some(Err(_)) => Err(CloseCause::NoHandshake(AMQP_HEADER_LIMIT)),
        None => Err(CloseCause::Shutdown),
    }
}

pub(crate) fn log_closed(protocol: Port, peer: SocketAddr, reason: &str) {
    tracing::info!(%protocol, %peer, ?reason, "connection closed");
}
