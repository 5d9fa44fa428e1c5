//! The node that answers, and its role.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The process that answers. Several can share a broker's data in PostgreSQL, one at a time.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub node: String,
    /// `active`, `standby`, or `waiting` while it starts, stops, recovers or cannot reach its database.
    pub role: String,
    /// The node that serves the broker, if this one knows of any.
    pub active_node: Option<String>,
    /// `rocksdb` or `postgres`.
    pub store: String,
    /// The broker's name in the database.
    pub store_name: Option<String>,
}
