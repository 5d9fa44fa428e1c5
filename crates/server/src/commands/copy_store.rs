//! `belfry copy-store`: copies a stopped broker's data between its data folder and PostgreSQL.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use belfry_cli::text;
use belfry_journal::{Copied, CopyProgress, JournalError, Store};
use belfry_server::{Config, UNFINISHED_COPY, copy_vhost};
use belfry_store_postgres::{Lease, LeaseClient, LeaseOutcome, Settings};
use belfry_store_rocksdb::{DataFolder, Format1Folder, RocksDatabase, RocksLimits};
use bytesize::ByteSize;
use clap::ValueEnum;
use tokio_util::sync::CancellationToken;

use super::{CommandResult, print};

/// The store that is copied to.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Target {
    /// From the data folder to the database of [store]
    Postgres,
    /// From the database of [store] to the data folder
    Rocksdb,
}

pub(crate) fn run(config: &Config, target: Target) -> CommandResult<()> {
    let database = config.database().ok_or("name the database with [store] url, or with --store-url")?;
    let folder = &config.data_dir;
    // Every file of the data folder is open at once.
    rlimit::increase_nofile_limit(u64::MAX).ok();
    let (mut lines, places) = match target {
        Target::Postgres => {
            (to_postgres(folder, &database)?, [folder.display().to_string(), database.to_string()])
        }
        Target::Rocksdb => {
            (to_rocksdb(&database, folder)?, [database.to_string(), folder.display().to_string()])
        }
    };
    let [from, to] = places;
    lines.push(format!(
        "Copied and verified. The data is now in {to}, and {from} is unchanged: serve only one."
    ));
    print(lines.iter().map(|line| text::line(line)))
}

fn to_postgres(folder: &Path, database: &Settings) -> CommandResult<Vec<String>> {
    if !DataFolder(folder).holds_data() {
        return Err(format!("{} is no data folder", folder.display()).into());
    }
    let source = LocalSource::open(folder).map_err(|error| match error {
        JournalError::Locked(_) => format!("{} is in use: stop its broker first", folder.display()),
        error => format!("cannot open {}: {error}", folder.display()),
    })?;
    with_lease(lease_client(database), database, |lease| {
        if !lease.has_unfinished_copy()? && !lease.hosts()?.is_empty() {
            let schema = database.schema();
            return Err(format!(
                "{database} holds data already: choose another name, or drop the schema {schema}"
            )
            .into());
        }
        lease.begin_copy()?;
        let lines = source.copy_each(|vhost, from| copy_and_report(vhost, from, &*lease.store(vhost)?))?;
        lease.finish_copy()?;
        Ok(lines)
    })
}

/// A data folder that is copied from. One of format 1 is not upgraded, so that it stays unchanged.
enum LocalSource {
    Format1(Vec<Format1Folder>),
    Format2(Arc<RocksDatabase>),
}

impl LocalSource {
    fn open(folder: &Path) -> Result<Self, JournalError> {
        match DataFolder(folder).has_format_1() {
            true => Format1Folder::lock_all(DataFolder(folder)).map(Self::Format1),
            false => RocksDatabase::open(folder, RocksLimits::default()).map(Self::Format2),
        }
    }

    fn copy_each(
        &self,
        copy: impl Fn(&str, &dyn Store) -> CommandResult<String>,
    ) -> CommandResult<Vec<String>> {
        match self {
            Self::Format1(folders) => folders
                .iter()
                .map(|folder| copy(&folder.vhost, &folder.open(RocksLimits::default())?))
                .collect(),
            Self::Format2(database) => {
                database.vhosts().iter().map(|vhost| copy(vhost, &database.store(vhost)?)).collect()
            }
        }
    }
}

fn to_rocksdb(database: &Settings, folder: &Path) -> CommandResult<Vec<String>> {
    if DataFolder(folder).holds_data() {
        return Err(format!("{} holds data already: name a new or empty folder", folder.display()).into());
    }
    let mut lease_client = lease_client(database);
    if !lease_client.finds_broker().map_err(|error| format!("cannot use {database}: {error}"))? {
        return Err(format!("there is no {database}").into());
    }
    with_lease(lease_client, database, |lease| {
        if lease.has_unfinished_copy()? {
            return Err(format!("{database} is an unfinished copy itself").into());
        }
        let (vhosts, staging) = (lease.hosts()?, folder.join(UNFINISHED_COPY));
        if vhosts.is_empty() {
            return Err(format!("{database} holds no data").into());
        }
        let vhosts = Vec::from_iter(vhosts.iter().map(String::as_str));
        lease.require_data(&vhosts)?;
        let unwritable = |error: io::Error| format!("cannot write to {}: {error}", folder.display());
        // The marker folder itself stays, so that `serve` never mistakes this for a new, empty data folder.
        let copy = staging.join("data");
        if copy.exists() {
            fs::remove_dir_all(&copy).map_err(unwritable)?;
        }
        let target = RocksDatabase::open(&copy, RocksLimits::default())?;
        target.add_vhosts(vhosts.iter().copied())?;
        let copies =
            vhosts.iter().map(|vhost| copy_and_report(vhost, &*lease.store(vhost)?, &target.store(vhost)?));
        let lines = copies.collect::<CommandResult<_>>()?;
        drop(target);
        DataFolder(folder)
            .move_in(DataFolder(&copy))
            .and_then(|()| fs::remove_dir_all(&staging))
            .map_err(unwritable)?;
        Ok(lines)
    })
}

fn lease_client(database: &Settings) -> LeaseClient {
    let settings = Settings { node: format!("copy-store on {}", database.node), ..database.clone() };
    LeaseClient::new(settings, CancellationToken::new())
}

/// Runs `work` under the lease, so that a node which is started meanwhile stands by.
fn with_lease<T>(
    mut lease_client: LeaseClient,
    database: &Settings,
    work: impl FnOnce(&Lease) -> CommandResult<T>,
) -> CommandResult<T> {
    match lease_client.try_acquire().map_err(|error| format!("cannot use {database}: {error}"))? {
        LeaseOutcome::Active(lease) => {
            let outcome = work(&lease);
            lease.release();
            outcome
        }
        LeaseOutcome::Standby { active } => Err(format!(
            "{database} is in use by node {:?}: stop all its nodes first. If that one was killed, wait for \
             its lease to run out",
            active.unwrap_or_default()
        )
        .into()),
    }
}

fn copy_and_report(vhost: &str, from: &dyn Store, to: &dyn Store) -> CommandResult<String> {
    let report = |CopyProgress { is_verifying, records, bytes }| {
        let step = if is_verifying { "Verifying" } else { "Copying" };
        writeln!(io::stderr(), "{step} {}: {records} records, {}", text::line(vhost), ByteSize(bytes)).ok();
        Ok(())
    };
    let Copied { queues, messages, jobs, records } =
        copy_vhost(from, to, report).map_err(|error| format!("cannot copy virtual host {vhost}: {error}"))?;
    Ok(format!("Virtual host {vhost}: {queues} queues, {messages} messages, {jobs} jobs, {records} records"))
}
