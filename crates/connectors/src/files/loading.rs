//! Loads one file into the queue, and puts it away.

use std::sync::Arc;
use std::time::Duration;

use belfry_session::SendOptions;
use belfry_vhost::{Refusal, RefusalKind, now};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::FileSource;
use super::archive::Archive;
use super::batches::{Batch, Batches, End, Entry};
use super::fault::FileFault;
use super::folder::Found;
use super::position::Position;
use crate::incident::Trouble;
use crate::link::Link;
use crate::{Context, State, Stop};

const POSITION: &str = "position";

/// A queue that refuses when it is full does not say when it has room again.
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(100);

const MAX_PAUSE_IN_OUTAGE: Duration = Duration::from_secs(5);

/// So that `interval = "0s"` does not keep a core busy.
pub(super) const MIN_PAUSE: Duration = Duration::from_millis(20);

/// More than a transaction is charged for a message beyond its content.
const MESSAGE_OVERHEAD_BYTES: usize = 1024;

pub(super) struct Loader<'a> {
    source: Arc<FileSource>,
    context: &'a Context,
    link: Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Loaded {
    PutAway,
    /// It is still in the folder, or something else is in its place.
    Changed,
}

impl<'a> Loader<'a> {
    pub(super) fn new(source: Arc<FileSource>, context: &'a Context) -> Result<Self, Refusal> {
        Ok(Self { source, context, link: context.link()? })
    }

    pub(super) fn position(&self) -> Option<Position> {
        self.link.recall_json(&self.context.key(POSITION))
    }

    pub(super) async fn forget_position(&mut self) -> Result<(), Stop> {
        Ok(self.commit(&[], None).await??)
    }

    pub(super) async fn load(&mut self, file: &Found) -> Result<Loaded, Stop> {
        let sent = self.position().filter(|position| position.is_in(file)).map(|position| position.sent);
        let mut position = Position {
            name: file.name(),
            stamp: file.stamp,
            sent: sent.unwrap_or_default(),
            is_at_end: false,
        };
        let (source, limit) = (self.source.clone(), self.context.node.limits.max_message_size);
        let abandoned = CancellationToken::new();
        let _abandon_on_return = abandoned.drop_guard_ref();
        let begin_reading =
            |sent| read_ahead(Batches::new(source.clone(), file.clone(), limit, sent, abandoned.clone()));
        let mut reading = begin_reading(position.sent);
        let fault = loop {
            let progress = format!("loading {:?}: {} records sent", position.name, position.sent.records);
            self.context.show(State::Running, progress, None);
            let (batches, batch) =
                self.context.unless_interrupted(&mut reading).await?.map_err(|_| Stop::Interrupted)?;
            let Batch { entries, end } = match batch {
                Ok(batch) => batch,
                Err(error) => {
                    self.wait_out(format!("{:?} cannot be read: {error}", file.path)).await?;
                    reading = begin_reading(position.sent);
                    continue;
                }
            };
            match end {
                None => reading = read_ahead(batches),
                Some(End::Checked(largest)) => {
                    if let Some(fault) = largest.and_then(|entry| self.try_size(*entry)) {
                        break Some(fault);
                    }
                    reading = read_ahead(batches);
                    continue;
                }
                Some(End::Changed) => return Ok(Loaded::Changed),
                Some(End::Different) => {
                    let (connector, sent) = (&self.source.name, std::mem::take(&mut position.sent).records);
                    tracing::warn!(%connector, file = ?position.name, sent, "the file has other records now, so all are loaded");
                    reading = begin_reading(position.sent);
                    continue;
                }
                Some(End::Complete | End::Faulty(_)) => {}
            }
            match (self.send(&entries, &mut position, end.is_some()).await?, end) {
                (Some(fault), _) | (None, Some(End::Faulty(fault))) => break Some(fault),
                (None, Some(_)) => break None,
                (None, None) => {}
            }
        };
        self.put_away(file, position.sent.records, fault).await
    }

    /// Asks the broker whether a record is too large, in a transaction that is rolled back.
    fn try_size(&mut self, Entry { draft, line, .. }: Entry) -> Option<FileFault> {
        let transaction = self.link.begin();
        let sent = self.link.send_in(transaction, &self.source.queue.address(), draft);
        self.link.rollback(transaction).ok();
        let refusal = sent.err().filter(|refusal| refusal.kind == RefusalKind::TooLarge)?;
        Some(FileFault::at(line, refusal.to_string()))
    }

    /// Gives the fault of a record that can never be sent.
    async fn send(
        &mut self,
        mut entries: &[Entry],
        position: &mut Position,
        are_last: bool,
    ) -> Result<Option<FileFault>, Stop> {
        while !entries.is_empty() || (are_last && !position.is_at_end && position.sent.records > 0) {
            if self.context.interruption.is_cancelled() {
                return Err(Stop::Interrupted);
            }
            let (portion, rest) = entries.split_at(self.portion(entries));
            let sent = portion.last().map_or(position.sent, |last| last.progress);
            let next = Position { sent, is_at_end: are_last && rest.is_empty(), ..position.clone() };
            match self.commit(portion, Some(&next)).await? {
                Ok(()) => {
                    self.context.count(|counters| counters.messages += portion.len() as u64);
                    self.context.recovered(Trouble::Outage);
                    (entries, *position) = (rest, next);
                }
                Err(refusal) if refusal.kind == RefusalKind::Full => {
                    self.show_full(position.sent.records, &position.name);
                    self.context.pause(PAUSE_WHEN_FULL).await?;
                }
                Err(refusal) if refusal.kind == RefusalKind::TooLarge && portion.len() == 1 => {
                    return Ok(Some(FileFault::at(portion[0].line, refusal.to_string())));
                }
                Err(refusal) => self.wait_out(refusal.to_string()).await?,
            }
        }
        Ok(None)
    }

    /// How many fit a transaction and the queue, since a transaction enters whole or not at all.
    /// It is at least one, which then waits for room.
    fn portion(&self, entries: &[Entry]) -> usize {
        // This makes the queue, so that its limits are known.
        self.link.has_room(&self.source.queue.address());
        let (messages, mut body_bytes) = self.context.broker.publisher().room(&self.source.queue.0);
        let mut bytes = self.context.broker.config().max_transaction_size;
        let fitting = entries.iter().take(messages.try_into().unwrap_or(usize::MAX)).map_while(|entry| {
            let content = &entry.draft.content;
            body_bytes = body_bytes.checked_sub(content.body.len() as u64)?;
            bytes = bytes.checked_sub(content.head.len() + content.body.len() + MESSAGE_OVERHEAD_BYTES)?;
            Some(())
        });
        fitting.count().max(1).min(entries.len())
    }

    /// Only the wait for room in a full queue is interrupted.
    async fn commit(
        &mut self,
        entries: &[Entry],
        position: Option<&Position>,
    ) -> Result<Result<(), Refusal>, Stop> {
        let (link, queue) = (&mut *self.link, [self.source.queue.address()]);
        let transaction = link.begin();
        let options = SendOptions { transaction: Some(transaction), ..SendOptions::default() };
        if let Some(refusal) =
            entries.iter().find_map(|entry| link.send(&queue, entry.draft.clone(), options).err())
        {
            link.rollback(transaction)?;
            return Ok(Err(refusal));
        }
        match position {
            Some(position) => self.link.remember_json(transaction, self.context.key(POSITION), position),
            None => self.link.set_connector_state(transaction, self.context.key(POSITION), None)?,
        }
        let confirm_id = self.link.confirm_id();
        self.link.commit(transaction, Some(confirm_id))?;
        let outcome = match position.filter(|_| self.link.is_blocked()) {
            Some(next) => {
                self.show_full(next.sent.records - entries.len() as u64, &next.name);
                self.context.unless_interrupted(self.link.outcome(confirm_id)).await?
            }
            None => self.link.outcome(confirm_id).await,
        };
        // Notices of room would pile up.
        while self.link.ready_event().is_some() {}
        Ok(outcome.map(drop))
    }

    fn show_full(&self, sent: u64, file: &str) {
        let reason = format!("queue {:?} is full: {sent} records of {file:?} sent", self.source.queue.0);
        self.context.show(State::Waiting, reason, None);
    }

    async fn put_away(&mut self, file: &Found, sent: u64, fault: Option<FileFault>) -> Result<Loaded, Stop> {
        let (context, name) = (self.context, file.name());
        let note = fault.as_ref().map(|fault| note(&self.source, &name, fault, sent));
        let archive = if note.is_some() { Archive::error(&self.source) } else { Archive::done(&self.source) };
        let file = file.clone();
        if !self.retry_move(&archive, &name, move |archive| archive.stage(&file, note.as_deref())).await? {
            return Ok(Loaded::Changed);
        }
        if sent > 0 {
            self.forget_position().await?;
        }
        self.retry_move(&archive, &name, Archive::finish).await?;
        context.recovered(Trouble::Outage);
        match fault {
            None => {
                tracing::info!(connector = %self.source.name, file = ?name, records = sent, "loaded");
                context.count(|counters| counters.files += 1);
                context.recovered(Trouble::FileFailed);
            }
            Some(fault) => {
                let sent = if sent == 0 { "none".to_owned() } else { sent.to_string() };
                let cause = format!("{name:?} was moved to error/ with {sent} of its records sent: {fault}");
                context.count(|counters| counters.given_up += 1);
                context.failed(&cause);
                context.report(Trouble::FileFailed, cause);
            }
        }
        Ok(Loaded::PutAway)
    }

    /// Completes a move that a crash or a stop cut short.
    pub(super) async fn finish_move(&mut self, archive: &Archive, staged: &Found) -> Result<(), Stop> {
        if self.position().is_some_and(|position| position.stamp.inode == staged.stamp.inode) {
            self.forget_position().await?;
        }
        self.retry_move(archive, &staged.name(), Archive::finish).await
    }

    /// Runs one step of a move on a blocking thread, until it succeeds.
    async fn retry_move<T: Send + 'static>(
        &self,
        archive: &Archive,
        name: &str,
        step: impl FnOnce(&Archive) -> std::io::Result<T> + Clone + Send + 'static,
    ) -> Result<T, Stop> {
        loop {
            let (step, target) = (step.clone(), archive.clone());
            match spawn_blocking(move || step(&target)).await.map_err(|_| Stop::Interrupted)? {
                Ok(result) => return Ok(result),
                Err(error) => {
                    self.wait_out(format!("{name:?} cannot be moved to {:?}: {error}", archive.folder))
                        .await?
                }
            }
        }
    }

    /// Shows a trouble that is no file's fault, and pauses before the next attempt.
    pub(super) async fn wait_out(&self, cause: String) -> Result<(), Stop> {
        let pause = self.source.interval.clamp(MIN_PAUSE, MAX_PAUSE_IN_OUTAGE);
        self.context.failed(&cause);
        self.context.report(Trouble::Outage, &cause);
        self.context.show(State::Retrying, cause, Some(now().wall.saturating_add(pause)));
        self.context.pause(pause).await
    }
}

type Reading = JoinHandle<(Batches, std::io::Result<Batch>)>;

/// The next batch is parsed while the last is being written.
fn read_ahead(mut batches: Batches) -> Reading {
    spawn_blocking(move || {
        let batch = batches.next();
        (batches, batch)
    })
}

fn note(source: &FileSource, name: &str, fault: &FileFault, sent: u64) -> String {
    let advice = match sent {
        0 => "Mend the file and put it back.",
        _ => "Mend the file and put it back without the records that were sent, or they will be sent again.",
    };
    let (source, queue) = (&source.name, &source.queue.0);
    format!(
        "File source {source:?} could not load {name:?} into queue {queue:?}.\n{fault}\nrecords sent: {sent}\n{advice}\n"
    )
}
