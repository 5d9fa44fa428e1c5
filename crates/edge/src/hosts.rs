use std::sync::Arc;

use belfry_session::Broker;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::connections::Registry;

/// What every connection is given.
pub struct Hosts {
    root: Arc<Broker>,
    others: Vec<Arc<Broker>>,
    pub limits: Limits,
    /// Cancelled to close every connection in order.
    pub stop: CancellationToken,
    pub(crate) registry: Mutex<Registry>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_message_size: usize,
    /// All of one message's headers together.
    pub max_header_size: usize,
    pub max_headers: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_message_size: 64 << 20, max_header_size: 64 << 10, max_headers: 1000 }
    }
}

impl Hosts {
    pub fn new(root: Arc<Broker>, others: Vec<Arc<Broker>>, limits: Limits, stop: CancellationToken) -> Self {
        Self { root, others, limits, stop, registry: Mutex::default() }
    }

    /// The virtual host `/`.
    pub fn root(&self) -> &Arc<Broker> {
        &self.root
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Broker>> {
        [&self.root].into_iter().chain(&self.others)
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Broker>> {
        self.all().find(|broker| &*broker.config().name == name)
    }
}
