//! `belfry copy-store`: copies a stopped broker's data between its data folder and PostgreSQL.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use belfry_cli::text;
use belfry_journal::{Copied, CopyProgress, JournalError, Store};
use belfry_server::{Config, UNFINISHED_COPY, VHOSTS_FOLDER, stores_in, vhost_folder, vhost_of};
use belfry_store_postgres::{Lease, LeaseClient, LeaseOutcome, Settings};
use belfry_store_rocksdb::RocksStore;
use bytesize::ByteSize;
use clap::ValueEnum;
use tokio_util::sync::CancellationToken;

use super::{CommandResult, print};

const REPORT_EVERY: Duration = Duration::from_secs(1);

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
    // Every store is open at once.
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
    let mut sources = Vec::new();
    for store in stores_in(folder)? {
        let source = RocksStore::open(&store).map_err(|error| match error {
            JournalError::Locked(_) => format!("{} is in use: stop its broker first", folder.display()),
            error => format!("cannot open {}: {error}", store.display()),
        })?;
        sources.push((vhost_of(&store), source));
    }
    with_lease(lease_client(database), database, |lease| {
        if !lease.has_unfinished_copy()? && !lease.hosts()?.is_empty() {
            let schema = database.schema();
            return Err(format!(
                "{database} holds data already: choose another name, or drop the schema {schema}"
            )
            .into());
        }
        lease.begin_copy()?;
        let copies = sources.iter().map(|(vhost, source)| copy_vhost(vhost, source, &*lease.store(vhost)?));
        let lines = copies.collect::<CommandResult<_>>()?;
        lease.finish_copy()?;
        Ok(lines)
    })
}

fn to_rocksdb(database: &Settings, folder: &Path) -> CommandResult<Vec<String>> {
    if folder.join(VHOSTS_FOLDER).exists() {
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
        let unwritable = |error: io::Error| format!("cannot write to {}: {error}", folder.display());
        // The marker folder itself stays, so that `serve` never mistakes this for a new, empty data folder.
        if staging.join(VHOSTS_FOLDER).exists() {
            fs::remove_dir_all(staging.join(VHOSTS_FOLDER)).map_err(unwritable)?;
        }
        let copies = vhosts.iter().map(|vhost| {
            copy_vhost(vhost, &*lease.store(vhost)?, &RocksStore::open(&staging.join(vhost_folder(vhost)))?)
        });
        let lines = copies.collect::<CommandResult<_>>()?;
        fs::rename(staging.join(VHOSTS_FOLDER), folder.join(VHOSTS_FOLDER))
            .and_then(|()| fs::remove_dir(&staging))
            .and_then(|()| File::open(folder)?.sync_all())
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

fn copy_vhost(vhost: &str, from: &dyn Store, to: &dyn Store) -> CommandResult<String> {
    let (mut reported_at, mut was_verifying) = (None::<Instant>, false);
    let mut report = |CopyProgress { is_verifying, records, bytes }| {
        let is_new_step = std::mem::replace(&mut was_verifying, is_verifying) != is_verifying;
        if is_new_step || reported_at.is_none_or(|at| at.elapsed() >= REPORT_EVERY) {
            reported_at = Some(Instant::now());
            let step = if is_verifying { "Verifying" } else { "Copying" };
            writeln!(io::stderr(), "{step} {}: {records} records, {}", text::line(vhost), ByteSize(bytes))
                .ok();
        }
    };
    let Copied { queues, messages, jobs, records } = belfry_journal::copy(from, to, &mut report)
        .map_err(|error| format!("cannot copy virtual host {vhost}: {error}"))?;
    Ok(format!("Virtual host {vhost}: {queues} queues, {messages} messages, {jobs} jobs, {records} records"))
}
