//! `belfry salvage`: copies what can be read of a damaged data folder into a new one.

use std::error::Error;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use belfry_cli::text;
use belfry_journal::{SalvageCount, Salvaged};
use belfry_server::{VHOSTS_FOLDER, stores_in, vhost_of};
use belfry_store_rocksdb::{RocksStore, SalvageReader};
use clap::Args;
use tempfile::TempDir;

use super::print;

const FOUND_DAMAGE: u8 = 9;
const OWNER_ONLY: u32 = 0o700;
const ON_POSTGRES: &str = "salvage reads only a data folder. A broker on PostgreSQL is restored from the database's \
    own backups, and `belfry copy-store --to rocksdb` makes a data folder of it";

#[derive(Args)]
#[command(
    after_help = format!(
        "The exit status is 0 if the old folder was sound, 9 if it was damaged, and 1 if no new one was made.\n\
         Note that {ON_POSTGRES}."
    )
)]
pub(crate) struct Salvage {
    /// The damaged data folder, with no broker running on it. It is only read
    old: PathBuf,
    /// The data folder to make
    new: PathBuf,
}

impl Salvage {
    pub(crate) fn run(self) -> Result<ExitCode, Box<dyn Error>> {
        let Self { old, new } = &self;
        if old.starts_with("postgres:") || old.starts_with("postgresql:") {
            return Err(ON_POSTGRES.into());
        }
        let stores = stores_in(old)?;
        if new.join(VHOSTS_FOLDER).exists() {
            return Err(format!("{} holds data already: name a new or empty folder", new.display()).into());
        }
        let inside = old.canonicalize()?;
        let nearest = std::path::absolute(new)?.ancestors().find_map(|path| path.canonicalize().ok());
        if nearest.is_some_and(|path| path.starts_with(inside)) {
            return Err(
                format!("{} is inside {}: name a folder outside it", new.display(), old.display()).into()
            );
        }
        // Every file of a store is open at once, twice.
        rlimit::increase_nofile_limit(u64::MAX).ok();
        let unwritable = |error: io::Error| format!("cannot write to {}: {error}", new.display());
        let staging = DirBuilder::new()
            .recursive(true)
            .mode(OWNER_ONLY)
            .create(new)
            .and_then(|()| {
                tempfile::Builder::new()
                    .prefix("unfinished")
                    .permissions(Permissions::from_mode(OWNER_ONLY))
                    .tempdir_in(new)
            })
            .map_err(unwritable)?;

        let (mut lines, mut is_whole) = (Vec::new(), true);
        for store in stores {
            let name = store.file_name().unwrap_or_default();
            let (scratch, target) = (
                TempDir::new_in(&staging).map_err(unwritable)?,
                staging.path().join(VHOSTS_FOLDER).join(name),
            );
            let salvaged = SalvageReader::open(&store, scratch.path())
                .and_then(|source| {
                    belfry_journal::salvage(
                        &source,
                        Arc::new(RocksStore::open(&target)?),
                        belfry_vhost::now().wall,
                    )
                })
                .map_err(|error| format!("cannot salvage {}: {error}", store.display()))?;
            lines.push(format!("Virtual host {}", vhost_of(&store)));
            lines.extend(report(&salvaged).map(|line| format!("  {line}")));
            is_whole &= salvaged.is_whole();
        }
        fs::rename(staging.path().join(VHOSTS_FOLDER), new.join(VHOSTS_FOLDER))
            .and_then(|()| File::open(new)?.sync_all())
            .map_err(unwritable)?;
        lines.push(match is_whole {
            true => format!("No damage was found. {} holds everything.", new.display()),
            false => format!(
                "{} holds what could be read. Acknowledged messages may be back, and transactions incomplete.",
                new.display()
            ),
        });
        print(lines.iter().map(|line| text::line(line)))?;
        Ok(if is_whole { ExitCode::SUCCESS } else { FOUND_DAMAGE.into() })
    }
}

fn report(salvaged: &Salvaged) -> impl Iterator<Item = String> {
    let faults = salvaged.faults.iter().map(|fault| format!("damage: {fault}"));
    let queues = salvaged.queues.values().map(|queue| {
        let origin = queue
            .sent_to
            .as_ref()
            .map(|address| format!(". Its name is lost; its first message was sent to {address}"));
        format!("queue {}: {}{}", queue.name, describe_count(queue.messages), origin.unwrap_or_default())
    });
    let lost_jobs = salvaged.lost_jobs.iter().map(|id| format!("lost job: {id}"));
    faults.chain(queues).chain([format!("jobs: {}", describe_count(salvaged.jobs))]).chain(lost_jobs)
}

fn describe_count(SalvageCount { found, expected }: SalvageCount) -> String {
    match expected {
        None => format!("{found} recovered, of an unknown number"),
        Some(expected) if found < expected => {
            format!("{found} recovered of {expected}, {} LOST", expected - found)
        }
        Some(expected) => format!("{found} recovered of {expected}"),
    }
}
