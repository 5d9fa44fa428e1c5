use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use belfry_admin::{Admin, Site};
use belfry_broker::JournalError;
use belfry_connectors::Connectors;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::listener::Listener;
use crate::protocols::Protocols;
use crate::stores::Stores;
use crate::{Config, Port};

/// The wait before the stores are opened again doubles between these, so that a full disk does
/// not keep the broker recovering.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Belfry with its ports bound, ready to [run](Self::run).
pub struct Server {
    config: Arc<Config>,
    listeners: Vec<Listener>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    #[error(
        "cannot listen on {address}: {cause}. Choose another address with --{port}, or turn it off with --{port} off"
    )]
    Listen { port: Port, address: String, cause: io::Error },
    #[error("the data folder {0} is in use by another process. Stop that, or choose another with --data-dir")]
    Locked(PathBuf),
    #[error("the data folder {folder} cannot be written: {cause}")]
    Unwritable { folder: PathBuf, cause: io::Error },
    #[error("cannot open {folder}: {cause}")]
    Store { folder: PathBuf, cause: JournalError },
    #[error("stopped after a storage failure. What was confirmed is on disk")]
    StoppedAfterFailure,
}

impl ServeError {
    pub(crate) fn opening(data_dir: &Path, folder: PathBuf, cause: JournalError) -> Self {
        match cause {
            JournalError::Locked(_) => Self::Locked(data_dir.to_owned()),
            JournalError::Unwritable { folder, cause } => Self::Unwritable { folder, cause },
            cause => Self::Store { folder, cause },
        }
    }

    fn may_pass(&self) -> bool {
        !matches!(
            self,
            Self::Store { cause: JournalError::Damaged(_) | JournalError::NewerFormat { .. }, .. }
        )
    }
}

impl Server {
    pub async fn bind(config: Config) -> Result<Self, ServeError> {
        let listen = &config.listen;
        let mut listeners = Vec::new();
        for (port, address) in
            [(Port::Stomp, &listen.stomp), (Port::Amqp, &listen.amqp), (Port::Http, &listen.http)]
        {
            listeners.extend(Listener::bind(port, address).await?);
        }
        Ok(Self { config: Arc::new(config), listeners })
    }

    /// `None` if the port is turned off.
    pub fn address(&self, port: Port) -> Option<SocketAddr> {
        self.listeners.iter().find(|listener| listener.port == port).map(|listener| listener.address)
    }

    /// Serves until `stop` completes, then closes the connections and syncs the stores.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), ServeError> {
        let connectors = Arc::new(Connectors::new(self.config.connectors()));
        let admin = Arc::new(Admin::new(connectors.clone()));
        let protocols = Arc::new(Protocols::default());
        let supervisor = Supervisor { config: self.config, admin, protocols, connectors };
        let addresses: Vec<_> =
            self.listeners.iter().map(|listener| (listener.port, listener.address)).collect();
        let (http, messaging): (Vec<_>, Vec<_>) =
            self.listeners.into_iter().partition(|listener| listener.port == Port::Http);

        // Health is reported during recovery, while messaging clients wait in the kernel's backlog.
        let ended = CancellationToken::new();
        let _end_on_return = ended.clone().drop_guard();
        for listener in http {
            let origins = supervisor.config.http.allowed_origins.iter().map(|origin| origin.0.clone());
            let site = Site { address: listener.address, allowed_origins: origins.collect() };
            let websockets = site.with_host_check(supervisor.protocols.router(&supervisor.config));
            let router = supervisor.admin.router(site).merge(websockets);
            // `tap_io` is what makes axum pass on a custom listener's peer addresses.
            let serving = axum::serve(
                listener.tap_io(|_| ()),
                router.into_make_service_with_connect_info::<SocketAddr>(),
            );
            tokio::spawn(serving.with_graceful_shutdown(ended.clone().cancelled_owned()).into_future());
        }
        let stores = supervisor.open().await?;
        for (protocol, address) in addresses {
            tracing::info!(%protocol, %address, "listening");
        }
        supervisor.serve(stores, messaging, stop).await
    }
}

/// Keeps the stores open, and the protocols on them.
struct Supervisor {
    config: Arc<Config>,
    admin: Arc<Admin>,
    protocols: Arc<Protocols>,
    connectors: Arc<Connectors>,
}

impl Supervisor {
    async fn serve(
        &self,
        mut stores: Stores,
        listeners: Vec<Listener>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let mut stop = pin!(stop);
        self.begin(&stores);
        let mut accepting: JoinSet<()> =
            listeners.into_iter().map(|listener| self.protocols.clone().accept_from(listener)).collect();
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
                match self.open().await {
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

    async fn open(&self) -> Result<Stores, ServeError> {
        let (config, admin) = (self.config.clone(), self.admin.clone());
        off_the_workers(move || Stores::open(&config, admin.instruments())).await
    }

    fn begin(&self, stores: &Stores) {
        let hosts = stores.hosts(&self.config);
        self.protocols.open(hosts.clone());
        self.connectors.start(&hosts);
        self.admin.set_ready(hosts);
        tracing::info!(version = %env!("CARGO_PKG_VERSION"), data_dir = ?self.config.data_dir, "ready");
    }

    /// Says whether everything reached the disk.
    async fn end(&self, stores: Stores) -> bool {
        self.admin.set_unready();
        tokio::join!(self.protocols.close(), self.connectors.stop());
        off_the_workers(|| stores.close()).await
    }
}

async fn off_the_workers<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
