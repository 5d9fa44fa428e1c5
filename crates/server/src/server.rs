use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use belfry_admin::{Admin, Identity, Site};
use belfry_connectors::Connectors;
use belfry_store_postgres::{DatabaseError, Lease, Settings};
use belfry_vhost::{JournalError, Resources};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::accepting::{Entrance, Served};
use crate::listener::{Listener, Reserved};
use crate::protocols::Protocols;
use crate::stores::Stores;
use crate::turns::Turns;
use crate::{Config, Live, Port, disk};

/// The wait before the stores are opened again doubles between these, so that a full disk does
/// not keep the broker recovering.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Belfry with its ports bound, ready to [run](Self::run).
pub struct Server {
    live: Arc<Live>,
    listeners: Vec<Listener>,
    /// On PostgreSQL, the messaging ports listen only while the node is active.
    reserved: Vec<Reserved>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    #[error(
        "cannot listen on {address}: {cause}. Choose another address with --{port}, or turn it off with --{port} off"
    )]
    Listen { port: Port, address: String, cause: io::Error },
    #[error(
        "with no users, anyone who reaches {address} could read and delete every message. Add a [[user]], \
         serve {port} on 127.0.0.1, or set allow_anonymous = true"
    )]
    Unprotected { port: Port, address: SocketAddr },
    #[error("{0} needs a certificate and a key: add [tls] to the configuration")]
    NoCertificate(Port),
    #[error("[tls] protects no port: set stomp_tls, amqp_tls or http_tls in [listen], or remove [tls]")]
    UnusedCertificate,
    #[error("the data folder {0} is in use by another process. Stop that, or choose another with --data-dir")]
    Locked(PathBuf),
    #[error("the data folder {folder} cannot be written: {cause}")]
    Unwritable { folder: PathBuf, cause: io::Error },
    #[error("cannot open {folder}: {cause}")]
    Store { folder: PathBuf, cause: JournalError },
    #[error("cannot use {broker}: {cause}")]
    Database { broker: String, cause: DatabaseError },
    #[error("cannot open {broker}: {cause}")]
    SharedStore { broker: String, cause: JournalError },
    #[error("{0} is an unfinished copy: run belfry copy-store again")]
    UnfinishedCopy(String),
    #[error(
        "{folder} holds data, and {broker} has none. Bring it along with belfry copy-store --to postgres, or \
         move the folder away to start empty"
    )]
    NotCopied { folder: PathBuf, broker: String },
    #[error("stopped after a storage failure. What was confirmed is on disk")]
    StoppedAfterFailure,
}

impl ServeError {
    pub(crate) fn opening(config: &Config, folder: PathBuf, cause: JournalError) -> Self {
        match (cause, config.database()) {
            (cause, Some(broker)) => Self::SharedStore { broker: broker.to_string(), cause },
            (JournalError::Locked(_), _) => Self::Locked(config.data_dir.clone()),
            (JournalError::Unwritable { folder, cause }, _) => Self::Unwritable { folder, cause },
            (cause, _) => Self::Store { folder, cause },
        }
    }

    pub(crate) fn database(broker: &Settings, cause: DatabaseError) -> Self {
        Self::Database { broker: broker.to_string(), cause }
    }

    pub(crate) fn may_pass(&self) -> bool {
        match self {
            Self::Store { cause, .. } | Self::SharedStore { cause, .. } => {
                !matches!(cause, JournalError::Damaged(_) | JournalError::NewerFormat { .. })
            }
            Self::Listen { .. } | Self::UnfinishedCopy(_) | Self::NotCopied { .. } => false,
            _ => true,
        }
    }
}

impl Server {
    pub fn bind(config: Config) -> Result<Self, ServeError> {
        let (addresses, mut listeners, mut reserved) = (config.addresses()?, Vec::new(), Vec::new());
        let takes_turns = config.database().is_some();
        for &(port, address) in &addresses {
            let bound = Reserved::bind(port, address)?;
            if takes_turns && !port.is_http() {
                reserved.push(bound)
            } else {
                listeners.push(bound.listen()?)
            }
        }
        Ok(Self { live: Arc::new(Live::new(config, addresses)), listeners, reserved })
    }

    /// For reloading them while it runs.
    pub fn settings(&self) -> Arc<Live> {
        self.live.clone()
    }

    /// `None` if the port is turned off.
    pub fn address(&self, port: Port) -> Option<SocketAddr> {
        self.addresses().find_map(|(of, address)| (of == port).then_some(address))
    }

    fn addresses(&self) -> impl Iterator<Item = (Port, SocketAddr)> {
        let reserved = self.reserved.iter().map(|reserved| (reserved.port, reserved.address));
        reserved.chain(self.listeners.iter().map(|listener| (listener.port, listener.address)))
    }

    /// Serves until `stop` completes, then closes the connections and syncs the stores.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), ServeError> {
        let (config, addresses) = (self.live.config(), Vec::from_iter(self.addresses()));
        let database = config.database();
        let identity =
            Identity { node: config.node(), store_name: database.as_ref().map(|broker| broker.name.clone()) };
        let connectors = Arc::new(Connectors::new(config.connectors()));
        let resources = Resources::new(config.memory_share());
        let supervisor = Supervisor {
            admin: Arc::new(Admin::new(
                identity,
                connectors.clone(),
                self.live.logins.clone(),
                resources.clone(),
            )),
            live: self.live,
            resources,
            protocols: Arc::default(),
            connectors,
        };
        let (http, messaging): (Vec<_>, Vec<_>) =
            self.listeners.into_iter().partition(|listener| listener.port.is_http());

        // Health is reported during recovery, while messaging clients wait in the kernel's backlog.
        let ended = CancellationToken::new();
        let _end_on_return = ended.clone().drop_guard();
        let mut background: JoinSet<()> =
            http.into_iter().map(|listener| supervisor.serve_http(listener, &ended)).collect();
        let announce = || {
            for (protocol, address) in addresses {
                tracing::info!(%protocol, %address, "listening");
            }
            supervisor.live.descriptors.announce();
        };
        let ending = if let Some(database) = database {
            announce();
            Turns::new(&supervisor, database, self.reserved).take_until(stop).await
        } else {
            let stores = supervisor.open(None).await?;
            disk::look(&supervisor.live, &supervisor.resources);
            background.spawn(disk::watch(supervisor.live.clone(), supervisor.resources.clone()));
            announce();
            supervisor.serve(stores, messaging, stop).await
        };
        background.shutdown().await;
        ending
    }
}

/// Keeps the stores open, and the protocols on them.
pub(crate) struct Supervisor {
    live: Arc<Live>,
    resources: Arc<Resources>,
    pub(crate) admin: Arc<Admin>,
    protocols: Arc<Protocols>,
    connectors: Arc<Connectors>,
}

impl Supervisor {
    fn serve_http(&self, listener: Listener, ended: &CancellationToken) -> impl Future<Output = ()> + use<> {
        let config = self.live.config();
        let origins = config.http.allowed_origins.iter().map(|origin| origin.0.clone());
        let site = Site {
            address: listener.address,
            allowed_origins: origins.collect(),
            health_needs_login: config.http.health_needs_login,
            metrics_need_login: config.http.metrics_need_login,
        };
        let websockets = site.with_host_check(self.protocols.router(&config));
        let router = self.admin.router(site).merge(websockets);
        self.accept_from(
            listener,
            Served::Http { router, resources: self.resources.clone(), ended: ended.clone() },
        )
    }

    pub(crate) fn serve_messaging(&self, listener: Listener) -> impl Future<Output = ()> + use<> {
        self.accept_from(listener, Served::Messaging(self.protocols.clone()))
    }

    fn accept_from(&self, listener: Listener, service: Served) -> impl Future<Output = ()> + use<> {
        Entrance { port: listener.port, live: self.live.clone(), service }.accept_from(listener)
    }

    async fn serve(
        &self,
        mut stores: Stores,
        listeners: Vec<Listener>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let mut stop = pin!(stop);
        self.begin(&stores);
        let mut accepting: JoinSet<()> =
            listeners.into_iter().map(|listener| self.serve_messaging(listener)).collect();
        let mut pause = SHORTEST_PAUSE;
        loop {
            let opened_at = Instant::now();
            tokio::select! {
                () = &mut stop => break,
                () = stores.failure() => {}
            }
            self.end(stores).await;
            if opened_at.elapsed() > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            stores = loop {
                tracing::warn!(after = ?pause, "opening the stores again");
                tokio::select! {
                    () = &mut stop => return Err(ServeError::StoppedAfterFailure),
                    () = sleep(pause) => pause = LONGEST_PAUSE.min(2 * pause),
                }
                match self.open(None).await {
                    Ok(stores) => break stores,
                    Err(error) if error.may_pass() => tracing::error!("{error}"),
                    Err(error) => return Err(error),
                }
            };
            self.begin(&stores);
        }
        accepting.shutdown().await;
        if !self.end(stores).await {
            return Err(ServeError::StoppedAfterFailure);
        }
        tracing::info!("stopped");
        Ok(())
    }

    pub(crate) async fn open(&self, lease: Option<Arc<Lease>>) -> Result<Stores, ServeError> {
        let (live, resources, admin) = (self.live.clone(), self.resources.clone(), self.admin.clone());
        off_the_workers(move || Stores::open(&live, lease, &resources, admin.instruments())).await
    }

    pub(crate) fn begin(&self, stores: &Stores) {
        let node = stores.node(&self.live);
        self.live.attach(&node);
        self.protocols.open(node.clone());
        self.connectors.start(&node);
        self.admin.set_ready(node);
        let (config, version) = (self.live.config(), env!("CARGO_PKG_VERSION"));
        match config.database() {
            Some(Settings { node, .. }) => tracing::info!(%version, ?node, "ready"),
            None => tracing::info!(%version, data_dir = ?config.data_dir, "ready"),
        }
    }

    /// Says whether everything reached the disk.
    async fn end(&self, stores: Stores) -> bool {
        self.close_sessions().await;
        off_the_workers(|| stores.close()).await
    }

    pub(crate) fn close_sessions(&self) -> impl Future<Output = ()> + use<> {
        self.admin.set_unready();
        let (protocols, connectors) = (self.protocols.clone(), self.connectors.clone());
        async move {
            tokio::join!(protocols.close(), connectors.stop());
        }
    }
}

pub(crate) async fn off_the_workers<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
