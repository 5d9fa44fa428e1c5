//! Looks into the folder at the source's pace, and loads the files that have stopped growing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use belfry_vhost::now;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::FileSource;
use super::archive::Archive;
use super::folder::{self, Found};
use super::loading::{Loaded, Loader, MIN_PAUSE};
use crate::incident::Trouble;
use crate::pace::Pace;
use crate::{Context, State, Stop};

/// How long a run waits for files to stop growing, beyond `stable_for`, before it leaves them to the next.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Watcher<'a> {
    source: Arc<FileSource>,
    context: &'a Context,
    loader: Loader<'a>,
    /// Since when each file has been as it is. Its own time is no guide: a copy may keep its
    /// original's, and a file server has its own clock.
    seen: HashMap<Found, Instant>,
}

/// A file that may still be growing.
struct Unsettled {
    name: String,
    wait: Duration,
}

impl<'a> Watcher<'a> {
    pub(super) fn new(source: &FileSource, context: &'a Context) -> Result<Self, Stop> {
        let source = Arc::new(source.clone());
        Ok(Self { loader: Loader::new(source.clone(), context)?, source, context, seen: HashMap::new() })
    }

    pub(super) async fn watch(mut self) -> Result<(), Stop> {
        let (source, context) = (self.source.clone(), self.context);
        let zone = source.timezone.as_ref().unwrap_or(context.default_zone());
        let interval = source.interval.max(MIN_PAUSE);
        let pace = source.cron.as_ref().map_or(Pace::Interval(interval), |cron| cron.in_zone(zone));
        // A run that was cut short does not wait for the next tick.
        if source.cron.is_none() || self.has_begun_a_file().await? {
            self.run().await?;
        }
        loop {
            let next = pace.next(now().wall);
            if source.cron.is_some() {
                context.show(State::Waiting, "waiting for its next run", next);
                context.wait_until(next).await?;
            } else {
                context.show(State::Waiting, "waiting for files", next);
                context.pause(interval).await?;
            }
            self.run().await?;
        }
    }

    async fn run(&mut self) -> Result<(), Stop> {
        let mut waited = Duration::ZERO;
        while let Some(Unsettled { name, wait }) = self.load_settled().await?
            && waited < self.source.stable_for.saturating_add(PATIENCE)
        {
            let wait = wait.min(self.source.interval).max(MIN_PAUSE);
            let reason = format!("waiting to see that {name:?} has stopped growing");
            self.context.show(State::Waiting, reason, Some(now().wall.saturating_add(wait)));
            self.context.pause(wait).await?;
            waited += wait;
        }
        Ok(())
    }

    async fn load_settled(&mut self) -> Result<Option<Unsettled>, Stop> {
        let mut files = self.look().await?;
        let (looked, stable_for) = (Instant::now(), self.source.stable_for);
        let since = |file: &Found| self.seen.get(file).copied().unwrap_or(looked);
        self.seen = files.iter().map(|file| (file.clone(), since(file))).collect();

        // There is one position, so the file that has it comes before all others.
        let position = self.loader.position();
        let begun = position.as_ref().and_then(|position| files.iter().position(|file| position.is_in(file)));
        match begun {
            Some(index) => files[..=index].rotate_right(1),
            None if position.as_ref().is_some_and(|position| position.is_at_end) => {
                self.loader.forget_position().await?
            }
            None => {}
        }
        for file in files {
            let wait = stable_for.saturating_sub(looked - self.seen[&file]);
            // One that is as it was when it was begun has been waited for already.
            let is_settled =
                wait.is_zero() || position.as_ref().is_some_and(|position| position.stamp == file.stamp);
            // A file that keeps growing is the newest, and so holds up no other.
            if !is_settled || self.loader.load(&file).await? == Loaded::Changed {
                return Ok(Some(Unsettled { name: file.name(), wait }));
            }
            self.seen.remove(&file);
        }
        Ok(None)
    }

    async fn has_begun_a_file(&mut self) -> Result<bool, Stop> {
        let Some(position) = self.loader.position() else { return Ok(false) };
        let is_present = self.look().await?.iter().any(|file| position.is_in(file));
        // Listing the folder may have completed the file's move.
        Ok(is_present && self.loader.position().is_some())
    }

    async fn look(&mut self) -> Result<Vec<Found>, Stop> {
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
            match self.context.unless_interrupted(listing).await?.map_err(|_| Stop::Interrupted)? {
                Ok((files, staged)) => {
                    for (archive, file) in &staged {
                        self.loader.finish_move(archive, file).await?;
                    }
                    if files.is_empty() {
                        self.context.recovered(Trouble::Outage);
                    }
                    return Ok(files);
                }
                Err(error) => {
                    let cause = format!("the folder {:?} cannot be read: {error}", self.source.directory);
                    self.loader.wait_out(cause).await?;
                }
            }
        }
    }
}
