//! Polls a source's folder on its schedule, and loads the files that have stopped growing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use belfry_vhost::now;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::FileSource;
use super::archive::Archive;
use super::folder::{self, ListedFile};
use super::loader::{LoadResult, Loader, MIN_PAUSE};
use crate::config::RunSchedule;
use crate::runtime::{Context, Exit, FailureKind, State};

/// How long a run waits for files to stop growing, beyond `stable_for`, before it leaves them to the next.
const MAX_EXTRA_WAIT: Duration = Duration::from_secs(60);

/// The main loop of a file source.
pub(super) struct Poller<'a> {
    source: Arc<FileSource>,
    context: &'a Context,
    loader: Loader<'a>,
    /// When each file was first seen with its present size and time. Its modification time is no guide: a
    /// copy may keep the original's, and a file server has its own clock.
    seen: HashMap<ListedFile, Instant>,
}

/// A file that may still be growing, and how much longer it must stay unchanged.
struct GrowingFile {
    name: String,
    wait: Duration,
}

impl<'a> Poller<'a> {
    pub(super) fn new(source: &FileSource, context: &'a Context) -> Result<Self, Exit> {
        let source = Arc::new(source.clone());
        Ok(Self { loader: Loader::new(source.clone(), context)?, source, context, seen: HashMap::new() })
    }

    pub(super) async fn run_on_schedule(mut self) -> Result<(), Exit> {
        let (source, context) = (self.source.clone(), self.context);
        let zone = source.timezone.as_ref().unwrap_or(context.default_zone());
        let interval = source.interval.max(MIN_PAUSE);
        let schedule =
            source.cron.as_ref().map_or(RunSchedule::Interval(interval), |cron| cron.in_zone(zone));
        // A run that was cut short does not wait for the next tick.
        if source.cron.is_none() || self.has_begun_a_file().await? {
            self.run().await?;
        }
        loop {
            let next = schedule.next(now().wall);
            if source.cron.is_some() {
                context.set_state(State::Waiting, "waiting for its next run", next);
                context.wait_until(next).await?;
            } else {
                context.set_state(State::Waiting, "waiting for files", next);
                context.pause(interval).await?;
            }
            self.run().await?;
        }
    }

    /// Loads what is in the folder now, waiting a while for files that are still growing.
    async fn run(&mut self) -> Result<(), Exit> {
        let mut waited = Duration::ZERO;
        while let Some(GrowingFile { name, wait }) = self.load_stable_files().await?
            && waited < self.source.stable_for.saturating_add(MAX_EXTRA_WAIT)
        {
            let wait = wait.min(self.source.interval).max(MIN_PAUSE);
            let reason = format!("waiting to see that {name:?} has stopped growing");
            self.context.set_state(State::Waiting, reason, Some(now().wall.saturating_add(wait)));
            self.context.pause(wait).await?;
            waited += wait;
        }
        Ok(())
    }

    /// Loads files in order, and stops at the first that may still be growing.
    async fn load_stable_files(&mut self) -> Result<Option<GrowingFile>, Exit> {
        let mut files = self.list_files().await?;
        let (listed_at, stable_for) = (Instant::now(), self.source.stable_for);
        let since = |file: &ListedFile| self.seen.get(file).copied().unwrap_or(listed_at);
        self.seen = files.iter().map(|file| (file.clone(), since(file))).collect();

        // There is only one checkpoint, so its file comes before all others.
        let checkpoint = self.loader.checkpoint();
        let begun = checkpoint
            .as_ref()
            .and_then(|checkpoint| files.iter().position(|file| checkpoint.belongs_to(file)));
        match begun {
            Some(index) => files[..=index].rotate_right(1),
            None if checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.is_at_end) => {
                self.loader.delete_checkpoint().await?
            }
            None => {}
        }
        for file in files {
            let wait = stable_for.saturating_sub(listed_at - self.seen[&file]);
            // A file that is unchanged since its checkpoint was found stable before.
            let is_stable = wait.is_zero()
                || checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.stamp == file.stamp);
            // A file that keeps growing is the newest, and so holds up no other.
            if !is_stable || self.loader.load(&file).await? == LoadResult::Changed {
                return Ok(Some(GrowingFile { name: file.name(), wait }));
            }
            self.seen.remove(&file);
        }
        Ok(None)
    }

    async fn has_begun_a_file(&mut self) -> Result<bool, Exit> {
        let Some(checkpoint) = self.loader.checkpoint() else { return Ok(false) };
        let is_present = self.list_files().await?.iter().any(|file| checkpoint.belongs_to(file));
        // Listing the folder may have completed the file's move.
        Ok(is_present && self.loader.checkpoint().is_some())
    }

    /// Lists the folder, retrying until it can be read, and completes any interrupted move.
    async fn list_files(&mut self) -> Result<Vec<ListedFile>, Exit> {
        loop {
            let source = self.source.clone();
            let listing = spawn_blocking(move || {
                let files = folder::list(&source.directory, &source.pattern)?;
                let mut staged = Vec::new();
                for archive in [Archive::done(&source), Archive::error(&source)] {
                    staged.extend(archive.staged()?.into_iter().map(|file| (archive.clone(), file)));
                }
                std::io::Result::Ok((files, staged))
            });
            match self.context.unless_interrupted(listing).await?.map_err(|_| Exit::Interrupted)? {
                Ok((files, staged)) => {
                    for (archive, file) in &staged {
                        self.loader.finish_move(archive, file).await?;
                    }
                    if files.is_empty() {
                        self.context.report_recovery(FailureKind::Outage);
                    }
                    return Ok(files);
                }
                Err(error) => {
                    let cause = format!("the folder {:?} cannot be read: {error}", self.source.directory);
                    self.loader.pause_after_outage(cause).await?;
                }
            }
        }
    }
}
