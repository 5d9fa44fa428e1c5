use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use belfry_admin::{HostInstruments, Instruments};
use belfry_broker::{JournalError, Observer, Resources, Runtime};
use belfry_edge::{Hosts, Limits};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{Live, ServeError};

/// Every virtual host's broker, at work on its store. They share a disk, so they open, fail and
/// close together. Dropping this blocks until all is synced.
pub(crate) struct Stores {
    /// That of `/` comes first.
    runtimes: Vec<Runtime>,
    failure: CancellationToken,
}

impl Stores {
    /// Blocks while the stores recover.
    pub(crate) fn open(
        live: &Live,
        resources: &Arc<Resources>,
        instruments: &Instruments,
    ) -> Result<Self, ServeError> {
        let (config, failure) = (live.config(), CancellationToken::new());
        let mut runtimes = Vec::new();
        for host in config.virtual_hosts() {
            let folder = config.data_dir.join(host.folder());
            let settings = belfry_broker::Config {
                name: host.as_str().into(),
                policies: config.policies.clone(),
                scheduler: belfry_scheduler::Settings {
                    timezone: config.scheduler.timezone.clone(),
                    max_burst: config.scheduler.max_burst,
                },
                queue_memory: config.queue_memory_per_host(),
                max_transaction_size: config.limits.max_transaction_size,
                max_destinations: config.limits.max_destinations as usize,
                max_bindings: config.limits.max_bindings as usize,
                resources: resources.clone(),
            };
            let watch = Watch {
                folder: folder.clone(),
                instruments: instruments.host(host.as_str()),
                failure: failure.clone(),
                disk_changed: live.disk_changed.clone(),
            };
            let runtime = Runtime::start(&folder, settings, Arc::new(watch));
            runtimes.push(runtime.map_err(|cause| ServeError::opening(&config.data_dir, folder, cause))?);
        }
        Ok(Self { runtimes, failure })
    }

    /// What connections are given. The stores stay locked until it is dropped too.
    pub(crate) fn hosts(&self, live: &Live) -> Arc<Hosts> {
        let config = live.config();
        let limits = Limits {
            max_message_size: config.limits.max_message_size,
            max_header_size: config.limits.max_header_size,
            max_headers: config.limits.max_headers as usize,
            max_connections: config.limits.max_connections as usize,
            frame_timeout: config.limits.frame_timeout,
        };
        let brokers = self.runtimes.iter().map(|runtime| runtime.broker().clone()).collect();
        Arc::new(Hosts::new(brokers, limits, live.logins.clone()))
    }

    /// Returns once a write or a read has failed.
    pub(crate) async fn failure(&self) {
        self.failure.cancelled().await;
    }

    /// Says whether everything reached the disk.
    pub(crate) fn close(self) -> bool {
        drop(self.runtimes);
        !self.failure.is_cancelled()
    }
}

struct Watch {
    folder: PathBuf,
    instruments: HostInstruments,
    failure: CancellationToken,
    disk_changed: Arc<Notify>,
}

impl Observer for Watch {
    fn wrote(&self) {
        self.disk_changed.notify_one();
    }

    fn synced(&self, took: Duration) {
        self.instruments.synced(took);
    }

    fn fired(&self, late_by: Duration) {
        self.instruments.fired(late_by);
    }

    fn failed(&self, error: JournalError) {
        tracing::error!(folder = %self.folder.display(), "{error}");
        self.instruments.failed();
        self.failure.cancel();
    }
}
