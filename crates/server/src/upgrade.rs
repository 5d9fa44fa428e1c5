//! Upgrades a data folder of format 1 at start-up, and logs its progress.

use std::path::Path;

use belfry_journal::{Copied, CopyProgress, JournalError};
use belfry_store_rocksdb::{Format1Folder, RocksDatabase, RocksLimits, Upgrade};
use bytesize::ByteSize;
use tokio_util::sync::CancellationToken;

use crate::{ServeError, copy_vhost};

/// Does nothing unless `data_dir` has format 1. After an error, the folder is as it was.
pub(crate) fn run(
    data_dir: &Path,
    limits: RocksLimits,
    stopping: &CancellationToken,
) -> Result<(), ServeError> {
    let failed = |folder: &Path, cause| match cause {
        _ if stopping.is_cancelled() => ServeError::UpgradeStopped,
        JournalError::Locked(_) => ServeError::Locked(data_dir.to_owned()),
        cause => ServeError::Upgrade { folder: folder.to_owned(), cause },
    };
    let Some(upgrade) = Upgrade::begin(data_dir).map_err(|cause| failed(data_dir, cause))? else {
        return Ok(());
    };
    let needed = upgrade.needed_bytes(limits);
    if let Some(free) = upgrade.free_bytes().filter(|free| *free < needed) {
        let [needed, free] = [needed, free].map(ByteSize);
        return Err(ServeError::NoRoomToUpgrade { folder: data_dir.to_owned(), needed, free });
    }
    let (vhosts, size) = (upgrade.vhosts.len(), ByteSize(upgrade.data_bytes()));
    tracing::info!(?data_dir, vhosts, size = ?size.to_string(), "upgrading from format 1 to format 2");

    let names = upgrade.vhosts.iter().map(|folder| &*folder.vhost).chain(["/"]);
    let database = RocksDatabase::open(&upgrade.staging, limits)
        .and_then(|database| database.add_vhosts(names).map(|()| database))
        .map_err(|cause| failed(data_dir, cause))?;
    for folder @ Format1Folder { vhost, path, .. } in &upgrade.vhosts {
        let report = |CopyProgress { is_verifying, records, bytes }| {
            let step = if is_verifying { "verifying" } else { "copying" };
            tracing::info!(?vhost, %step, records, size = ?ByteSize(bytes).to_string(), "upgrading");
            if stopping.is_cancelled() {
                Err(JournalError::Store("the node is stopping".into()))
            } else {
                Ok(())
            }
        };
        let copy = || copy_vhost(&folder.open(limits)?, &database.store(vhost)?, report);
        let Copied { queues, messages, jobs, .. } = copy().map_err(|cause| failed(path, cause))?;
        tracing::info!(?vhost, queues, messages, jobs, "copied and verified");
    }
    drop(database);
    upgrade.commit().map_err(|cause| ServeError::Upgrade { folder: data_dir.to_owned(), cause })?;
    tracing::info!("upgraded to format 2");
    Ok(())
}
