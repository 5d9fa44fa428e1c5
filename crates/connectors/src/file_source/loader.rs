//! Loads one file into the queue, and moves it to `done/` or `error/`.

use std::sync::Arc;
use std::time::Duration;

use belfry_session::SendOptions;
use belfry_vhost::{Refusal, RefusalKind, now};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::FileSource;
use super::archive::Archive;
use super::batches::{Batch, BatchReader, BatchRecord, PassEnd};
use super::checkpoint::Checkpoint;
use super::folder::ListedFile;
use super::format::FileError;
use crate::runtime::{ConnectorSession, Context, Exit, FailureKind, State};

/// The name of the stored [`Checkpoint`].
const CHECKPOINT: &str = "position";

/// A queue that refuses when it is full does not say when it has room again.
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(100);

const MAX_PAUSE_IN_OUTAGE: Duration = Duration::from_secs(5);

/// Keeps `interval = "0s"` from occupying a core.
pub(super) const MIN_PAUSE: Duration = Duration::from_millis(20);

/// An upper bound on what a transaction is charged for a message beyond its content.
const MESSAGE_OVERHEAD_BYTES: usize = 1024;

/// Publishes the records of one file at a time. Each transaction includes a checkpoint, so that a crash
/// neither loses nor repeats a record.
pub(super) struct Loader<'a> {
    source: Arc<FileSource>,
    context: &'a Context,
    session: ConnectorSession,
}

/// How the loading of a file ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LoadResult {
    /// The file was moved to `done/` or `error/`.
    Archived,
    /// The file was written to, replaced or removed, so the folder must be listed again.
    Changed,
}

impl<'a> Loader<'a> {
    pub(super) fn new(source: Arc<FileSource>, context: &'a Context) -> Result<Self, Refusal> {
        Ok(Self { source, context, session: context.open_session()? })
    }

    pub(super) fn checkpoint(&self) -> Option<Checkpoint> {
        self.session.load_state(&self.context.state_key(CHECKPOINT))
    }

    pub(super) async fn delete_checkpoint(&mut self) -> Result<(), Exit> {
        Ok(self.commit(&[], None).await??)
    }

    pub(super) async fn load(&mut self, file: &ListedFile) -> Result<LoadResult, Exit> {
        let sent = self
            .checkpoint()
            .filter(|checkpoint| checkpoint.belongs_to(file))
            .map(|checkpoint| checkpoint.sent);
        let mut checkpoint = Checkpoint {
            name: file.name(),
            stamp: file.stamp,
            sent: sent.unwrap_or_default(),
            is_at_end: false,
        };
        let (source, limit) = (self.source.clone(), self.context.node.limits.max_message_size);
        let cancelled = CancellationToken::new();
        let _cancel_on_return = cancelled.drop_guard_ref();
        let begin_reading =
            |sent| read_ahead(BatchReader::new(source.clone(), file.clone(), limit, sent, cancelled.clone()));
        let mut reading = begin_reading(checkpoint.sent);
        let error = loop {
            let progress = format!("loading {:?}: {} records sent", checkpoint.name, checkpoint.sent.records);
            self.context.set_state(State::Running, progress, None);
            let (batches, batch) =
                self.context.unless_interrupted(&mut reading).await?.map_err(|_| Exit::Interrupted)?;
            let Batch { records, end } = match batch {
                Ok(batch) => batch,
                Err(error) => {
                    self.pause_after_outage(format!("{:?} cannot be read: {error}", file.path)).await?;
                    reading = begin_reading(checkpoint.sent);
                    continue;
                }
            };
            match end {
                None => reading = read_ahead(batches),
                Some(PassEnd::Checked(largest)) => {
                    if let Some(error) = largest.and_then(|record| self.check_size(*record)) {
                        break Some(error);
                    }
                    reading = read_ahead(batches);
                    continue;
                }
                Some(PassEnd::Changed) => return Ok(LoadResult::Changed),
                Some(PassEnd::PrefixDiffers) => {
                    let (connector, sent) = (&self.source.name, std::mem::take(&mut checkpoint.sent).records);
                    tracing::warn!(%connector, file = ?checkpoint.name, sent, "the file has other records now, so all are loaded");
                    reading = begin_reading(checkpoint.sent);
                    continue;
                }
                Some(PassEnd::Complete | PassEnd::Invalid(_)) => {}
            }
            match (self.send(&records, &mut checkpoint, end.is_some()).await?, end) {
                (Some(error), _) | (None, Some(PassEnd::Invalid(error))) => break Some(error),
                (None, Some(_)) => break None,
                (None, None) => {}
            }
        };
        self.archive_file(file, checkpoint.sent.records, error).await
    }

    /// Asks the broker whether a record is too large, in a transaction that is rolled back.
    fn check_size(&mut self, BatchRecord { draft, line, .. }: BatchRecord) -> Option<FileError> {
        let transaction = self.session.begin();
        let sent = self.session.send_in(transaction, &self.source.queue.address(), draft);
        self.session.rollback(transaction).ok();
        let refusal = sent.err().filter(|refusal| refusal.kind == RefusalKind::TooLarge)?;
        Some(FileError::at(line, refusal.to_string()))
    }

    /// Commits the records and advances the checkpoint. Returns an error for a record that can never be
    /// sent.
    async fn send(
        &mut self,
        mut records: &[BatchRecord],
        checkpoint: &mut Checkpoint,
        are_last: bool,
    ) -> Result<Option<FileError>, Exit> {
        while !records.is_empty() || (are_last && !checkpoint.is_at_end && checkpoint.sent.records > 0) {
            if self.context.interruption.is_cancelled() {
                return Err(Exit::Interrupted);
            }
            let (fitting, rest) = records.split_at(self.count_fitting(records));
            let sent = fitting.last().map_or(checkpoint.sent, |last| last.progress);
            let next = Checkpoint { sent, is_at_end: are_last && rest.is_empty(), ..checkpoint.clone() };
            match self.commit(fitting, Some(&next)).await? {
                Ok(()) => {
                    self.context.update_counters(|counters| counters.messages += fitting.len() as u64);
                    self.context.report_recovery(FailureKind::Outage);
                    (records, *checkpoint) = (rest, next);
                }
                Err(refusal) if refusal.kind == RefusalKind::Full => {
                    self.show_full(checkpoint.sent.records, &checkpoint.name);
                    self.context.pause(PAUSE_WHEN_FULL).await?;
                }
                Err(refusal) if refusal.kind == RefusalKind::TooLarge && fitting.len() == 1 => {
                    return Ok(Some(FileError::at(fitting[0].line, refusal.to_string())));
                }
                Err(refusal) => self.pause_after_outage(refusal.to_string()).await?,
            }
        }
        Ok(None)
    }

    /// How many records fit both one transaction and the queue, which takes a transaction whole or not at
    /// all. It is at least one, whose commit then waits for room.
    fn count_fitting(&self, records: &[BatchRecord]) -> usize {
        // This makes the queue, so that its limits are known.
        self.session.has_room(&self.source.queue.address());
        let (messages, mut body_bytes) = self.context.vhost.publisher().room(&self.source.queue.0);
        let mut bytes = self.context.vhost.config().max_transaction_size;
        let fitting = records.iter().take(messages.try_into().unwrap_or(usize::MAX)).map_while(|record| {
            let content = &record.draft.content;
            body_bytes = body_bytes.checked_sub(content.body.len() as u64)?;
            bytes = bytes.checked_sub(content.head.len() + content.body.len() + MESSAGE_OVERHEAD_BYTES)?;
            Some(())
        });
        fitting.count().max(1).min(records.len())
    }

    /// Commits the records with the checkpoint, or deletes the checkpoint if it is `None`. It can be
    /// interrupted only while it waits for room in the queue.
    async fn commit(
        &mut self,
        records: &[BatchRecord],
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Result<(), Refusal>, Exit> {
        let (session, queue) = (&mut **self.session, [self.source.queue.address()]);
        let transaction = session.begin();
        let options = SendOptions { transaction: Some(transaction), ..SendOptions::default() };
        if let Some(refusal) =
            records.iter().find_map(|record| session.send(&queue, record.draft.clone(), options).err())
        {
            session.rollback(transaction)?;
            return Ok(Err(refusal));
        }
        match checkpoint {
            Some(checkpoint) => {
                self.session.store_state(transaction, self.context.state_key(CHECKPOINT), checkpoint)
            }
            None => {
                self.session.set_connector_state(transaction, self.context.state_key(CHECKPOINT), None)?
            }
        }
        let confirm_id = self.session.next_confirm_id();
        self.session.commit(transaction, Some(confirm_id))?;
        let outcome = match checkpoint.filter(|_| self.session.is_blocked()) {
            Some(next) => {
                self.show_full(next.sent.records - records.len() as u64, &next.name);
                self.context.unless_interrupted(self.session.outcome(confirm_id)).await?
            }
            None => self.session.outcome(confirm_id).await,
        };
        // Nothing else reads the session's events, so they would accumulate.
        while self.session.ready_event().is_some() {}
        Ok(outcome.map(drop))
    }

    fn show_full(&self, sent: u64, file: &str) {
        let reason = format!("queue {:?} is full: {sent} records of {file:?} sent", self.source.queue.0);
        self.context.set_state(State::Waiting, reason, None);
    }

    /// Moves the file to `error/` if it failed, and otherwise to `done/`.
    async fn archive_file(
        &mut self,
        file: &ListedFile,
        sent: u64,
        error: Option<FileError>,
    ) -> Result<LoadResult, Exit> {
        let (context, name) = (self.context, file.name());
        let note = error.as_ref().map(|error| note(&self.source, &name, error, sent));
        let archive = if note.is_some() { Archive::error(&self.source) } else { Archive::done(&self.source) };
        let file = file.clone();
        if !self.retry_move(&archive, &name, move |archive| archive.stage(&file, note.as_deref())).await? {
            return Ok(LoadResult::Changed);
        }
        if sent > 0 {
            self.delete_checkpoint().await?;
        }
        self.retry_move(&archive, &name, Archive::finish).await?;
        context.report_recovery(FailureKind::Outage);
        match error {
            None => {
                tracing::info!(connector = %self.source.name, file = ?name, records = sent, "loaded");
                context.update_counters(|counters| counters.files += 1);
                context.report_recovery(FailureKind::FileFailed);
            }
            Some(error) => {
                let sent = if sent == 0 { "none".to_owned() } else { sent.to_string() };
                let cause = format!("{name:?} was moved to error/ with {sent} of its records sent: {error}");
                context.update_counters(|counters| counters.given_up += 1);
                context.record_failure(&cause);
                context.report_failure(FailureKind::FileFailed, cause);
            }
        }
        Ok(LoadResult::Archived)
    }

    /// Completes a move that a crash or a stop cut short.
    pub(super) async fn finish_move(&mut self, archive: &Archive, staged: &ListedFile) -> Result<(), Exit> {
        if self.checkpoint().is_some_and(|checkpoint| checkpoint.stamp.inode == staged.stamp.inode) {
            self.delete_checkpoint().await?;
        }
        self.retry_move(archive, &staged.name(), Archive::finish).await
    }

    /// Runs one step of a move on a blocking thread, until it succeeds.
    async fn retry_move<T: Send + 'static>(
        &self,
        archive: &Archive,
        name: &str,
        step: impl FnOnce(&Archive) -> std::io::Result<T> + Clone + Send + 'static,
    ) -> Result<T, Exit> {
        loop {
            let (step, target) = (step.clone(), archive.clone());
            match spawn_blocking(move || step(&target)).await.map_err(|_| Exit::Interrupted)? {
                Ok(result) => return Ok(result),
                Err(error) => {
                    self.pause_after_outage(format!(
                        "{name:?} cannot be moved to {:?}: {error}",
                        archive.folder
                    ))
                    .await?
                }
            }
        }
    }

    /// Reports a failure that is not the file's, and pauses before the next attempt.
    pub(super) async fn pause_after_outage(&self, cause: String) -> Result<(), Exit> {
        let pause = self.source.interval.clamp(MIN_PAUSE, MAX_PAUSE_IN_OUTAGE);
        self.context.record_failure(&cause);
        self.context.report_failure(FailureKind::Outage, &cause);
        self.context.set_state(State::Retrying, cause, Some(now().wall.saturating_add(pause)));
        self.context.pause(pause).await
    }
}

/// A batch that is being read on a blocking thread.
type PendingBatch = JoinHandle<(BatchReader, std::io::Result<Batch>)>;

/// Starts to read the next batch, so that it is parsed while the last is being committed.
fn read_ahead(mut batches: BatchReader) -> PendingBatch {
    spawn_blocking(move || {
        let batch = batches.next();
        (batches, batch)
    })
}

/// The text of `NAME.error.txt`.
fn note(source: &FileSource, name: &str, error: &FileError, sent: u64) -> String {
    let advice = match sent {
        0 => "Mend the file and put it back.",
        _ => "Mend the file and put it back without the records that were sent, or they will be sent again.",
    };
    let (source, queue) = (&source.name, &source.queue.0);
    format!(
        "File source {source:?} could not load {name:?} into queue {queue:?}.\n{error}\nrecords sent: {sent}\n{advice}\n"
    )
}
