//! `belfry copy-store`.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use belfry_cli::text;
use belfry_journal::{Copied, CopyProgress, JournalError, Store};
use belfry_server::{Config, HOSTS, UNFINISHED_COPY, host_folder, host_of, stores_in};
use belfry_store_postgres::{Lease, LeaseClient, LeaseOutcome, Settings};
use belfry_store_rocksdb::RocksStore;
use bytesize::ByteSize;
use clap::ValueEnum;
use tokio_util::sync::CancellationToken;

use crate::cli::print;

type Outcome<T> = Result<T, Box<dyn Error>>;

const REPORT_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Target {
    /// From the data folder to the database of [store]
    Postgres,
    /// From the database of [store] to the data folder
    Rocksdb,
}

pub(crate) fn run(config: &Config, target: Target) -> Outcome<()> {
    let database = config.database().ok_or("name the database with [store] url, or with --store-url")?;
    let (folder, broker) = (&config.data_dir, database.to_string());
    // Every store is open at once.
    rlimit::increase_nofile_limit(u64::MAX).ok();
    let (mut lines, places) = match target {
        Target::Postgres => (to_postgres(folder, &database)?, [folder.display().to_string(), broker]),
        Target::Rocksdb => (to_rocksdb(&database, folder)?, [broker, folder.display().to_string()]),
    };
    let [from, to] = places;
    lines.push(format!(
        "Copied and verified. The data is now in {to}, and {from} is unchanged: serve only one."
    ));
    print(lines.iter().map(|line| text::line(line)))
}

fn to_postgres(folder: &Path, broker: &Settings) -> Outcome<Vec<String>> {
    let mut sources = Vec::new();
    for store in stores_in(folder)? {
        let source = RocksStore::open(&store).map_err(|error| match error {
            JournalError::Locked(_) => format!("{} is in use: stop its broker first", folder.display()),
            error => format!("cannot open {}: {error}", store.display()),
        })?;
        sources.push((host_of(&store), source));
    }
    with_lease(candidate(broker), broker, |lease| {
        if !lease.has_unfinished_copy()? && !lease.hosts()?.is_empty() {
            let schema = broker.schema();
            return Err(format!(
                "{broker} holds data already: choose another name, or drop the schema {schema}"
            )
            .into());
        }
        lease.begin_copy()?;
        let copies = sources.iter().map(|(host, source)| copy_host(host, source, &*lease.store(host)?));
        let lines = copies.collect::<Outcome<_>>()?;
        lease.finish_copy()?;
        Ok(lines)
    })
}

fn to_rocksdb(broker: &Settings, folder: &Path) -> Outcome<Vec<String>> {
    if folder.join(HOSTS).exists() {
        return Err(format!("{} holds data already: name a new or empty folder", folder.display()).into());
    }
    let mut candidate = candidate(broker);
    if !candidate.finds_broker().map_err(|error| format!("cannot use {broker}: {error}"))? {
        return Err(format!("there is no {broker}").into());
    }
    with_lease(candidate, broker, |lease| {
        if lease.has_unfinished_copy()? {
            return Err(format!("{broker} is an unfinished copy itself").into());
        }
        let (hosts, draft) = (lease.hosts()?, folder.join(UNFINISHED_COPY));
        if hosts.is_empty() {
            return Err(format!("{broker} holds no data").into());
        }
        let unwritable = |error: io::Error| format!("cannot write to {}: {error}", folder.display());
        // The draft itself stays, so that the folder never passes for a new broker's.
        if draft.join(HOSTS).exists() {
            fs::remove_dir_all(draft.join(HOSTS)).map_err(unwritable)?;
        }
        let copies = hosts.iter().map(|host| {
            copy_host(host, &*lease.store(host)?, &RocksStore::open(&draft.join(host_folder(host)))?)
        });
        let lines = copies.collect::<Outcome<_>>()?;
        fs::rename(draft.join(HOSTS), folder.join(HOSTS))
            .and_then(|()| fs::remove_dir(&draft))
            .and_then(|()| File::open(folder)?.sync_all())
            .map_err(unwritable)?;
        Ok(lines)
    })
}

fn candidate(database: &Settings) -> LeaseClient {
    let settings = Settings { node: format!("copy-store on {}", database.node), ..database.clone() };
    LeaseClient::new(settings, CancellationToken::new())
}

/// A node that is started meanwhile stands by.
fn with_lease<T>(
    mut candidate: LeaseClient,
    broker: &Settings,
    work: impl FnOnce(&Lease) -> Outcome<T>,
) -> Outcome<T> {
    match candidate.try_acquire().map_err(|error| format!("cannot use {broker}: {error}"))? {
        LeaseOutcome::Active(lease) => {
            let outcome = work(&lease);
            lease.release();
            outcome
        }
        LeaseOutcome::Standby { active } => Err(format!(
            "{broker} is in use by node {:?}: stop all its nodes first. If that one was killed, wait for \
             its lease to run out",
            active.unwrap_or_default()
        )
        .into()),
    }
}

fn copy_host(host: &str, from: &dyn Store, to: &dyn Store) -> Outcome<String> {
    let (mut reported_at, mut was_verifying) = (None::<Instant>, false);
    let mut report = |CopyProgress { is_verifying, records, bytes }| {
        let is_new_step = std::mem::replace(&mut was_verifying, is_verifying) != is_verifying;
        if is_new_step || reported_at.is_none_or(|at| at.elapsed() >= REPORT_EVERY) {
            reported_at = Some(Instant::now());
            let step = if is_verifying { "Verifying" } else { "Copying" };
            writeln!(io::stderr(), "{step} {}: {records} records, {}", text::line(host), ByteSize(bytes))
                .ok();
        }
    };
    let Copied { queues, messages, jobs, records } = belfry_journal::copy(from, to, &mut report)
        .map_err(|error| format!("cannot copy virtual host {host}: {error}"))?;
    Ok(format!("Virtual host {host}: {queues} queues, {messages} messages, {jobs} jobs, {records} records"))
}
