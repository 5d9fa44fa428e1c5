//! What a reload can change while the server runs.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use belfry_node::{Logins, Node};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::descriptors::Descriptors;
use crate::{Config, Port, ServeError};

/// A running server's settings.
pub struct Live {
    config: RwLock<Arc<Config>>,
    addresses: Vec<(Port, SocketAddr)>,
    node: Mutex<Weak<Node>>,
    pub(crate) logins: Arc<Logins>,
    pub(crate) descriptors: Descriptors,
    /// It is worth looking at the disk's free space again.
    pub(crate) disk_changed: Arc<Notify>,
}

impl Live {
    pub(crate) fn new(config: Config, addresses: Vec<(Port, SocketAddr)>) -> Self {
        let (node, logins, disk_changed): (_, Arc<Logins>, _) = Default::default();
        logins.replace(&config.users());
        let descriptors = Descriptors::new(&config);
        Self { config: RwLock::new(Arc::new(config)), addresses, node, logins, descriptors, disk_changed }
    }

    /// Takes the users, the certificates, the policies and the disk's watermark. After an error,
    /// nothing has changed. It visits every queue, so it may block for a moment.
    pub fn reload(&self, new: Config) -> Result<(), ServeError> {
        let node = self.node.lock();
        let config = self.config().with_reloadable_parts_of(&new);
        self.addresses.iter().try_for_each(|&(port, address)| config.check_listener(port, address))?;
        if config != new {
            let keys = config.needing_restart(&new).join(", ");
            tracing::warn!(
                ?keys,
                "a change needs a restart: a reload takes only users, [tls], policies and min_free_disk"
            );
        }
        let losers = self.logins.replace(&config.users());
        if let Some(node) = node.upgrade() {
            node.vhosts()
                .for_each(|broker| broker.topology().set_policies(&config.policies, belfry_vhost::now()));
            node.close_connections_of(&losers);
        }
        *self.config.write() = Arc::new(config);
        self.disk_changed.notify_one();
        Ok(())
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.read().clone()
    }

    /// Reloads go to these from now on, and they are given any that came while they recovered.
    pub(crate) fn attach(&self, node: &Arc<Node>) {
        let mut attached = self.node.lock();
        node.vhosts()
            .for_each(|broker| broker.topology().set_policies(&self.config().policies, belfry_vhost::now()));
        *attached = Arc::downgrade(node);
    }
}
