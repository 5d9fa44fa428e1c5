//! How a new connection finds the node that is running.

use std::sync::Arc;

use belfry_node::Node;
use parking_lot::RwLock;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// Holds the running [`Node`] for the listeners, which outlive it. It is empty while the stores are closed.
#[derive(Default)]
pub struct NodeSlot {
    node: RwLock<Option<Arc<Node>>>,
    connections: TaskTracker,
}

/// One connection's reference to the node. [`NodeSlot::close`] waits until all are dropped.
pub struct NodeHandle {
    pub node: Arc<Node>,
    _tracked: TaskTrackerToken,
}

impl NodeSlot {
    pub fn open(&self, node: Arc<Node>) {
        self.connections.reopen();
        *self.node.write() = Some(node);
    }

    /// Shuts every connection down gracefully. Each step of that has a deadline, so no client can hold it up.
    pub async fn close(&self) {
        if let Some(node) = self.node.write().take() {
            node.stop.cancel();
        }
        self.connections.close();
        self.connections.wait().await;
    }

    pub fn get(&self) -> Option<NodeHandle> {
        // The token is taken under the lock, so that `close` cannot miss this connection.
        let node = self.node.read();
        Some(NodeHandle { node: node.clone()?, _tracked: self.connections.token() })
    }
}

impl AsRef<Node> for NodeHandle {
    fn as_ref(&self) -> &Node {
        &self.node
    }
}
