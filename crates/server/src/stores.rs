//! Chooses each virtual host's store: RocksDB in the data folder, or PostgreSQL.

use std::sync::Arc;

use belfry_journal::Store;
use belfry_node::DiskMonitor;
use belfry_store_postgres::Lease;
use belfry_store_rocksdb::{RocksLimits, RocksStore};
use belfry_transport::FileBudget;
use belfry_vhost::JournalError;

use crate::{Config, ServeError, UNFINISHED_COPY, VHOSTS_FOLDER, stores_in, vhost_folder, vhost_of};

/// Where the virtual hosts' stores are, and how to open them.
pub(crate) struct Stores<'a> {
    config: &'a Config,
    /// With a lease, the stores are in PostgreSQL.
    lease: Option<&'a Lease>,
    rocksdb_limits: RocksLimits,
}

impl<'a> Stores<'a> {
    pub(crate) fn locate(
        config: &'a Config,
        lease: Option<&'a Lease>,
        files: &FileBudget,
        disk: &DiskMonitor,
    ) -> Result<Self, ServeError> {
        refuse_unfinished_move(config, lease)?;
        let mut rocksdb_limits = RocksLimits { open_files: files.table_files(), ..RocksLimits::default() };
        if lease.is_none() {
            rocksdb_limits.log_bytes = disk.prepare_recovery().unwrap_or(rocksdb_limits.log_bytes);
        }
        Ok(Self { config, lease, rocksdb_limits })
    }

    pub(crate) fn open(&self, vhost: &str) -> Result<Arc<dyn Store>, JournalError> {
        Ok(match self.lease {
            Some(lease) => lease.store(vhost)?,
            None => Arc::new(RocksStore::open_with_limits(
                &self.config.data_dir.join(vhost_folder(vhost)),
                self.rocksdb_limits,
            )?),
        })
    }

    /// A name that is misspelt in `virtual_hosts`, or missing from one node's, would hide its messages.
    pub(crate) fn warn_of_unserved_vhosts(&self) {
        let Self { config, lease, .. } = self;
        let stored = match lease {
            Some(lease) => lease.hosts().unwrap_or_default(),
            None => {
                stores_in(&config.data_dir).unwrap_or_default().iter().map(|store| vhost_of(store)).collect()
            }
        };
        let served = config.virtual_hosts();
        for host in stored.iter().filter(|host| !served.iter().any(|served| served.as_str() == *host)) {
            tracing::warn!(vhost = ?host, "a stored virtual host is not in virtual_hosts, so its messages and jobs wait");
        }
    }
}

/// If `belfry copy-store` was interrupted or forgotten, the broker would start with data missing.
fn refuse_unfinished_move(config: &Config, lease: Option<&Lease>) -> Result<(), ServeError> {
    let folder = &config.data_dir;
    let has_data = folder.join(VHOSTS_FOLDER).exists();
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
