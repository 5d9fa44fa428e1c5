//! One of several nodes on a database: it stands by until the lease is free, and serves while it has that.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use belfry_store_postgres::{DatabaseError, Lease, LeaseClient, LeaseOutcome, Settings};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::ServeError;
use crate::listener::Reserved;
use crate::server::{Supervisor, off_the_workers};

/// A node that gives the lease up after a failure lets a standby have it first.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A standby waits no longer than this for clients that do not read and for slow forwarders.
const CLOSING_GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Turns<'a> {
    supervisor: &'a Supervisor,
    settings: Settings,
    candidate: Arc<Mutex<LeaseClient>>,
    /// The messaging ports, while they refuse connections.
    ports: Vec<Reserved>,
    /// Sessions that have outlasted their grace.
    closing: JoinSet<()>,
    stopping: CancellationToken,
}

impl<'a> Turns<'a> {
    pub(crate) fn new(supervisor: &'a Supervisor, settings: Settings, ports: Vec<Reserved>) -> Self {
        let stopping = CancellationToken::new();
        let candidate = Arc::new(Mutex::new(LeaseClient::new(settings.clone(), stopping.clone())));
        Self { supervisor, settings, candidate, ports, closing: JoinSet::new(), stopping }
    }

    pub(crate) async fn take_until(mut self, stop: impl Future<Output = ()>) -> Result<(), ServeError> {
        let stopping = self.stopping.clone();
        let watching = async {
            stop.await;
            stopping.cancel();
            pending().await
        };
        tokio::select! {
            ending = self.take() => ending,
            never = watching => never,
        }
    }

    async fn take(&mut self) -> Result<(), ServeError> {
        let instruments = self.supervisor.admin.instruments();
        while let Some(lease) = self.stand_by().await? {
            tracing::info!(store = %self.settings.url, name = ?self.settings.name, "took the lease");
            instruments.took_lease();
            let served = self.serve(&lease).await;
            let was_held = self.let_go(&lease).await;
            self.closing.join_next().await;
            match served {
                Err(error) if self.stopping.is_cancelled() || !error.may_pass() => return Err(error),
                Err(error) if was_held => {
                    tracing::error!("{error}");
                    self.stopping.run_until_cancelled(sleep(PAUSE_AFTER_FAILURE)).await;
                }
                _ => {}
            }
        }
        tracing::info!("stopped");
        Ok(())
    }

    /// Gives nothing if the node is to stop.
    async fn stand_by(&self) -> Result<Option<Arc<Lease>>, ServeError> {
        let (admin, mut said) = (&self.supervisor.admin, None);
        while !self.stopping.is_cancelled() {
            let candidate = self.candidate.clone();
            let news = match off_the_workers(move || candidate.lock().try_acquire()).await {
                Ok(LeaseOutcome::Active(lease)) => {
                    admin.set_unready();
                    return Ok(Some(Arc::new(lease)));
                }
                _ if self.stopping.is_cancelled() => break,
                Ok(LeaseOutcome::Standby { active }) => active.map(Ok),
                // Later on, a mistake that is made in the database can be mended there.
                Err(error)
                    if matches!(error, DatabaseError::Unavailable(_))
                        || self.candidate.lock().is_set_up() =>
                {
                    Some(Err(error.to_string()))
                }
                Err(cause) => return Err(ServeError::database(&self.settings, cause)),
            };
            match news.filter(|news| said.replace(news.clone()).as_ref() != Some(news)) {
                Some(Ok(active)) => {
                    admin.set_standby(active.clone());
                    tracing::info!(?active, "standby");
                }
                Some(Err(reason)) => {
                    admin.set_without_database();
                    tracing::warn!(?reason, "waiting for the database");
                }
                None => {}
            }
            self.stopping.run_until_cancelled(sleep(LeaseClient::RETRY_INTERVAL)).await;
        }
        Ok(None)
    }

    async fn serve(&mut self, lease: &Arc<Lease>) -> Result<(), ServeError> {
        let supervisor = self.supervisor;
        let stores = supervisor.open(Some(lease.clone())).await?;
        let addresses: Vec<_> = self.ports.iter().map(|reserved| (reserved.port, reserved.address)).collect();
        let listeners: Vec<_> = self.ports.drain(..).map(Reserved::listen).collect::<Result<_, _>>()?;
        supervisor.begin(&stores);
        let mut accepting: JoinSet<()> =
            listeners.into_iter().map(|listener| supervisor.serve_messaging(listener)).collect();
        tokio::select! {
            () = self.stopping.cancelled() => {}
            () = stores.failure() => {}
            _ = lease.lost() => {}
        }
        accepting.shutdown().await;
        let ports = addresses.into_iter().map(|(port, address)| Reserved::bind(port, address));
        let ports = ports.collect::<Result<_, _>>();
        self.closing.spawn(supervisor.close_sessions());
        timeout(CLOSING_GRACE, self.closing.join_next()).await.ok();
        let is_synced = off_the_workers(|| stores.close()).await;
        match ports {
            Ok(ports) => self.ports = ports,
            Err(_) if self.stopping.is_cancelled() => {}
            Err(error) => return Err(error),
        }
        match is_synced {
            true => Ok(()),
            false if self.stopping.is_cancelled() => Err(ServeError::StoppedAfterFailure),
            false => Err(ServeError::database(
                &self.settings,
                DatabaseError::Unavailable("a read or a write failed".into()),
            )),
        }
    }

    /// Says whether the lease was still held.
    async fn let_go(&self, lease: &Arc<Lease>) -> bool {
        let (was_held, releasing) = (lease.is_held(), lease.clone());
        if !was_held {
            let reason = lease.lost().await.to_string();
            tracing::warn!(?reason, "lost the lease");
            self.supervisor.admin.instruments().lost_lease();
        }
        if off_the_workers(move || releasing.release()).await {
            tracing::info!("released the lease");
        }
        was_held
    }
}
