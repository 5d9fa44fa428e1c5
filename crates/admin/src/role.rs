//! Whether this node is active, and if not, why.

use std::sync::Arc;

use belfry_node::Node;

use crate::{Admin, model};

/// The roles as the API and the metrics name them.
pub(crate) const ROLES: [&str; 3] = ["active", "standby", "waiting"];

/// The names of this node and of the broker that it belongs to.
pub struct Identity {
    pub node: String,
    /// The broker's name in PostgreSQL. Without one, it is on RocksDB.
    pub store_name: Option<String>,
}

/// What this process is doing for the broker at the moment.
#[derive(Default)]
pub(crate) enum Role {
    Active(Arc<Node>),
    /// With the active node's name.
    Standby(String),
    NoDatabase,
    /// Starting, stopping, or recovering from a storage failure.
    #[default]
    NotReady,
}

impl Admin {
    pub fn set_ready(&self, node: Arc<Node>) {
        *self.role.write() = Role::Active(node);
    }

    /// Requests in progress are cancelled separately, by `Node::stop`.
    pub fn set_unready(&self) {
        *self.role.write() = Role::NotReady;
    }

    pub fn set_standby(&self, active_node: String) {
        *self.role.write() = Role::Standby(active_node);
    }

    pub fn set_without_database(&self) {
        *self.role.write() = Role::NoDatabase;
    }

    /// The node while it is active, and otherwise the reason that `/readyz` gives.
    pub(crate) fn active_node(&self) -> Result<Arc<Node>, &'static str> {
        match &*self.role.read() {
            Role::Active(node) if node.fence.holds() => Ok(node.clone()),
            Role::Active(_) => Err("not ready: this node has lost the lease"),
            Role::Standby(_) => Err("not ready: standby, and another node is active"),
            Role::NoDatabase => Err("not ready: waiting for the database"),
            Role::NotReady => Err("not ready: starting, stopping, or recovering from a storage failure"),
        }
    }

    pub(crate) fn node(&self) -> model::Node {
        let (Identity { node, store_name }, [active, standby, waiting]) = (&self.identity, ROLES);
        let (role, active_node) = match &*self.role.read() {
            Role::Active(serving) if serving.fence.holds() => (active, Some(node.clone())),
            Role::Standby(other) => (standby, Some(other.clone())),
            _ => (waiting, None),
        };
        model::Node {
            node: node.clone(),
            role: role.to_owned(),
            active_node,
            store: if store_name.is_some() { "postgres" } else { "rocksdb" }.to_owned(),
            store_name: store_name.clone(),
        }
    }
}
