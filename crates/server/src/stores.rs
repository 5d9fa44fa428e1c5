use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use belfry_admin::{HostInstruments, Instruments};
use belfry_journal::Store;
use belfry_node::{Fence, Limits, Node};
use belfry_store_postgres::Lease;
use belfry_store_rocksdb::{RocksLimits, RocksStore};
use belfry_vhost::{JournalError, Observer, Resources, Runtime};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{Config, Live, ServeError, disk};

/// In the data folder, the folder of the stores.
pub const HOSTS: &str = "vhosts";

/// In the data folder, what `belfry copy-store` is writing.
pub const UNFINISHED_COPY: &str = "unfinished-copy";

/// Where a virtual host's store is, within the data folder. No name can lead out of that.
pub fn host_folder(name: &str) -> PathBuf {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    [HOSTS, &utf8_percent_encode(name, ESCAPED).to_string()].iter().collect()
}

/// The name of the virtual host whose store is in this folder.
pub fn host_of(store: &Path) -> String {
    percent_decode_str(&store.file_name().unwrap_or_default().to_string_lossy())
        .decode_utf8_lossy()
        .into_owned()
}

/// The folders of all stores in a data folder.
pub fn stores_in(data_dir: &Path) -> Result<Vec<PathBuf>, String> {
    let hosts = data_dir.join(HOSTS);
    let unreadable =
        |cause: &dyn Error| format!("{} is no data folder: {}: {cause}", data_dir.display(), hosts.display());
    let entries = fs::read_dir(&hosts)
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .map_err(|error| unreadable(&error))?;
    let mut stores: Vec<_> = entries.iter().map(fs::DirEntry::path).filter(|path| path.is_dir()).collect();
    stores.sort();
    if stores.is_empty() { Err(format!("{} holds no store", hosts.display())) } else { Ok(stores) }
}

/// Every virtual host's broker, at work on its store. They share a disk or a lease, so they open,
/// fail and close together. Dropping this blocks until all is synced.
pub(crate) struct Stores {
    /// That of `/` comes first.
    runtimes: Vec<Runtime>,
    failure: CancellationToken,
    lease: Option<Arc<Lease>>,
}

impl Stores {
    /// Blocks while the stores recover. Without a lease, they are those of the data folder.
    pub(crate) fn open(
        live: &Live,
        lease: Option<Arc<Lease>>,
        resources: &Arc<Resources>,
        instruments: &Instruments,
    ) -> Result<Self, ServeError> {
        let (config, failure) = (live.config(), CancellationToken::new());
        refuse_half_move(&config, lease.as_deref())?;
        let mut rocks_limits =
            RocksLimits { open_files: live.descriptors.table_files(), ..RocksLimits::default() };
        if lease.is_none() {
            rocks_limits.log_bytes =
                disk::prepare_recovery(&config.data_dir).unwrap_or(rocks_limits.log_bytes);
        }
        let mut runtimes = Vec::new();
        for host in config.virtual_hosts() {
            let folder = config.data_dir.join(host_folder(host.as_str()));
            let settings = belfry_vhost::Config {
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
                host: host.as_str().to_owned(),
                lease: lease.clone(),
                instruments: instruments.host(host.as_str()),
                failure: failure.clone(),
                disk_changed: live.disk_changed.clone(),
            };
            let store = match &lease {
                Some(lease) => lease.store(host.as_str()).map_err(JournalError::from),
                None => RocksStore::open_with_limits(&folder, rocks_limits)
                    .map(|store| Arc::new(store) as Arc<dyn Store>),
            };
            let runtime = store.and_then(|store| Runtime::start(store, settings, Arc::new(watch)));
            runtimes.push(runtime.map_err(|cause| ServeError::opening(&config, folder, cause))?);
        }
        warn_of_unserved_hosts(&config, lease.as_deref());
        Ok(Self { runtimes, failure, lease })
    }

    /// What connections are given. The stores stay locked until it is dropped too.
    pub(crate) fn node(&self, live: &Live) -> Arc<Node> {
        let config = live.config();
        let limits = Limits {
            max_message_size: config.limits.max_message_size,
            max_header_size: config.limits.max_header_size,
            max_headers: config.limits.max_headers as usize,
            max_connections: live.descriptors.max_connections,
            frame_timeout: config.limits.frame_timeout,
        };
        let brokers = self.runtimes.iter().map(|runtime| runtime.vhost().clone()).collect();
        let mut node = Node::new(brokers, limits, live.logins.clone());
        node.broker_names = config.broker_names.iter().map(|name| name.as_str().to_owned()).collect();
        node.identity = config.answer_as.clone();
        if let Some(lease) = self.lease.clone() {
            node.fence = Fence::only_while(move || lease.is_held());
        }
        Arc::new(node)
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

/// A move between stores that was begun or forgotten must not look like a broker with less data.
fn refuse_half_move(config: &Config, lease: Option<&Lease>) -> Result<(), ServeError> {
    let folder = &config.data_dir;
    let has_data = folder.join(HOSTS).exists();
    let Some((lease, broker)) = lease.zip(config.database()) else {
        let is_unfinished = !has_data && folder.join(UNFINISHED_COPY).exists();
        return if is_unfinished {
            Err(ServeError::UnfinishedCopy(folder.display().to_string()))
        } else {
            Ok(())
        };
    };
    let failed = |cause| ServeError::database(&broker, cause);
    if lease.has_unfinished_copy().map_err(failed)? {
        return Err(ServeError::UnfinishedCopy(broker.to_string()));
    }
    if has_data && lease.hosts().map_err(failed)?.is_empty() {
        return Err(ServeError::NotCopied { folder: folder.clone(), broker: broker.to_string() });
    }
    Ok(())
}

/// A name that is misspelt in `virtual_hosts`, or missing from one node's, would hide its messages.
fn warn_of_unserved_hosts(config: &Config, lease: Option<&Lease>) {
    let stored = match lease {
        Some(lease) => lease.hosts().unwrap_or_default(),
        None => stores_in(&config.data_dir).unwrap_or_default().iter().map(|store| host_of(store)).collect(),
    };
    let served = config.virtual_hosts();
    for host in stored.iter().filter(|host| !served.iter().any(|served| served.as_str() == *host)) {
        tracing::warn!(vhost = ?host, "a stored virtual host is not in virtual_hosts, so its messages and jobs wait");
    }
}

struct Watch {
    host: String,
    lease: Option<Arc<Lease>>,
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

    fn met_damage(&self) {
        self.instruments.failed();
    }

    fn failed(&self, error: JournalError) {
        // Without the lease every call fails, and its loss is reported with the cause.
        if self.lease.as_ref().is_none_or(|lease| lease.is_held()) {
            tracing::error!(vhost = ?self.host, "{error}");
            self.instruments.failed();
        }
        self.failure.cancel();
    }
}
