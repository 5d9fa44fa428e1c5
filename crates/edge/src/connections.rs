//! The open connections, for operators to list and close.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use belfry_message::{Name, Timestamp};
use belfry_session::Session;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Ending, Hosts};

#[derive(Default)]
pub(crate) struct Registry {
    open: BTreeMap<u64, Arc<OpenConnection>>,
    last_id: u64,
}

pub struct OpenConnection {
    pub id: u64,
    /// Its [`crate::Protocol::NAME`].
    pub protocol: &'static str,
    pub peer: SocketAddr,
    pub opened_at: Timestamp,
    login: OnceLock<Login>,
    dismissal: OnceLock<String>,
    /// Cancelled by [`Self::close`], and when the broker stops.
    pub(crate) stop: CancellationToken,
}

pub struct Login {
    pub virtual_host: Name,
    pub client_id: Option<Name>,
}

impl OpenConnection {
    /// There is none until the handshake is done.
    pub fn login(&self) -> Option<&Login> {
        self.login.get()
    }

    /// The client and the log are given the reason. The session ends as if the connection were lost.
    pub fn close(&self, reason: String) {
        self.dismissal.get_or_init(|| reason);
        self.stop.cancel();
    }

    pub(crate) fn note_login(&self, session: &Session) {
        self.login.get_or_init(|| Login {
            virtual_host: session.virtual_host().clone(),
            client_id: session.client_id().cloned(),
        });
    }

    pub(crate) fn ending(&self) -> Ending {
        self.dismissal.get().cloned().map_or(Ending::Shutdown, Ending::Dismissed)
    }
}

impl Hosts {
    /// How many connections are open with this [`crate::Protocol::NAME`].
    pub fn connections(&self, protocol: &str) -> usize {
        self.registry.lock().open.values().filter(|connection| connection.protocol == protocol).count()
    }

    /// Oldest first.
    pub fn open_connections(&self) -> Vec<Arc<OpenConnection>> {
        self.registry.lock().open.values().cloned().collect()
    }

    pub(crate) fn register(&self, protocol: &'static str, peer: SocketAddr) -> Registered<'_> {
        let (opened_at, stop) = (belfry_broker::now().wall, self.stop.child_token());
        let (login, dismissal) = (OnceLock::new(), OnceLock::new());
        let mut registry = self.registry.lock();
        registry.last_id += 1;
        let id = registry.last_id;
        let connection = Arc::new(OpenConnection { id, protocol, peer, opened_at, login, dismissal, stop });
        registry.open.insert(id, connection.clone());
        Registered { registry: &self.registry, connection }
    }
}

/// Keeps a connection in the registry.
pub(crate) struct Registered<'a> {
    registry: &'a Mutex<Registry>,
    pub(crate) connection: Arc<OpenConnection>,
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        self.registry.lock().open.remove(&self.connection.id);
    }
}
