use std::sync::Arc;
use std::time::Duration;

use belfry_broker::Resources;
use belfry_message::Now;
use belfry_session::{Broker, Client, Refusal, RefusalKind, Session};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::connections::Registry;
use crate::{Identity, Logins, Permit};

/// What every connection is given.
pub struct Hosts {
    root: Arc<Broker>,
    others: Vec<Arc<Broker>>,
    pub identity: Identity,
    /// What clients dial to reach the broker, as opposed to the names of virtual hosts.
    pub broker_names: Vec<String>,
    pub limits: Limits,
    pub logins: Arc<Logins>,
    /// Cancelled to close every connection in order.
    pub stop: CancellationToken,
    pub permit: Permit,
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

impl Hosts {
    /// The first broker is that of `/`.
    pub fn new(mut brokers: Vec<Arc<Broker>>, limits: Limits, logins: Arc<Logins>) -> Self {
        let (root, stop) = (brokers.remove(0), CancellationToken::new());
        Self {
            root,
            others: brokers,
            identity: Identity::default(),
            broker_names: Vec::new(),
            limits,
            logins,
            stop,
            permit: Permit::default(),
            registry: Mutex::default(),
        }
    }

    /// Lets in a connection that has logged in.
    pub fn open_session(&self, broker: &Arc<Broker>, client: Client, now: Now) -> Result<Session, Refusal> {
        // Users may have come since its login.
        if client.access.user().is_none() {
            self.logins.anonymous()?;
        }
        let limit = self.limits.max_connections;
        if self.registry.lock().logged_in() >= limit {
            let text = format_args!("the broker has reached max_connections, {limit}");
            return Err(Refusal::new(RefusalKind::TooLarge, text));
        }
        Session::open(broker.clone(), client, now)
    }

    pub fn resources(&self) -> &Arc<Resources> {
        &self.root.config().resources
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
