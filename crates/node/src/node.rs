use std::sync::Arc;
use std::time::Duration;

use belfry_message::Now;
use belfry_session::{Client, Refusal, RefusalKind, Session, VirtualHost};
use belfry_vhost::Resources;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::connections::Registry;
use crate::{Fence, Logins, ServerIdentity};

/// What every connection is given.
pub struct Node {
    default_vhost: Arc<VirtualHost>,
    others: Vec<Arc<VirtualHost>>,
    pub identity: ServerIdentity,
    /// What clients dial to reach the broker, as opposed to the names of virtual hosts.
    pub broker_names: Vec<String>,
    pub limits: Limits,
    pub logins: Arc<Logins>,
    /// Cancelled to close every connection in order.
    pub stop: CancellationToken,
    pub fence: Fence,
    pub(crate) registry: Mutex<Registry>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_message_size: usize,
    /// All of one message's headers together.
    pub max_header_size: usize,
    pub max_headers: usize,
    pub max_connections: usize,
    pub frame_timeout: Duration,
}

impl Node {
    /// The first broker is that of `/`.
    pub fn new(mut vhosts: Vec<Arc<VirtualHost>>, limits: Limits, logins: Arc<Logins>) -> Self {
        let (default_vhost, stop) = (vhosts.remove(0), CancellationToken::new());
        Self {
            default_vhost,
            others: vhosts,
            identity: ServerIdentity::default(),
            broker_names: Vec::new(),
            limits,
            logins,
            stop,
            fence: Fence::default(),
            registry: Mutex::default(),
        }
    }

    /// Lets in a connection that has logged in.
    pub fn open_session(
        &self,
        vhost: &Arc<VirtualHost>,
        client: Client,
        now: Now,
    ) -> Result<Session, Refusal> {
        // Users may have come since its login.
        if client.access.user().is_none() {
            self.logins.anonymous()?;
        }
        let limit = self.limits.max_connections;
        if self.registry.lock().logged_in() >= limit {
            let text = format_args!("the broker has reached max_connections, {limit}");
            return Err(Refusal::new(RefusalKind::TooLarge, text));
        }
        Session::open(vhost.clone(), client, now)
    }

    pub fn resources(&self) -> &Arc<Resources> {
        &self.default_vhost.config().resources
    }

    /// The virtual host `/`.
    pub fn default_vhost(&self) -> &Arc<VirtualHost> {
        &self.default_vhost
    }

    pub fn vhosts(&self) -> impl Iterator<Item = &Arc<VirtualHost>> {
        [&self.default_vhost].into_iter().chain(&self.others)
    }

    pub fn vhost(&self, name: &str) -> Option<&Arc<VirtualHost>> {
        self.vhosts().find(|vhost| &*vhost.config().name == name)
    }
}
