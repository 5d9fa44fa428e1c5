//! Writes and reads scheduled jobs. A job is three rows: its record, its message, and an entry in the
//! due-time index.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use belfry_message::{Address, Content, Dialect, Envelope, Message, Name, Overlay, Timestamp};
use bytes::Bytes;

use crate::error::{Result, unless_damaged};
use crate::format::keys::{self, Key, catalog};
use crate::format::{decode, decode_message, encode, encode_message};
use crate::read_ahead::scan_index;
use crate::{Batch, BulkCancel, DueKey, JobRecord, JournalError, PageLimit, ReadAhead, Reader, Store, Table};

/// The id of the placeholder for all the jobs in a damaged part of the due-time index.
const UNKNOWN_JOBS: &str = "(an unknown number of jobs)";

const NOT_CANCELLED: &str = "some jobs are not cancelled, and salvage may bring them back";

/// A job with its message, as read from the store.
#[derive(Clone, Debug)]
pub struct StoredJob {
    pub record: JobRecord,
    pub message: Arc<Message>,
    /// Why the job could not be read. If set, `message` is empty, and `record` may have only its id and its
    /// key.
    pub damage: Option<Name>,
}

impl StoredJob {
    pub fn new(record: JobRecord, message: Arc<Message>) -> Self {
        Self { record, message, damage: None }
    }

    fn damaged(key: DueKey, id: &str, record: Option<JobRecord>, cause: &str) -> Self {
        let record = record.unwrap_or_else(|| JobRecord {
            id: id.into(),
            message: key.message,
            shared_body: None,
            revision: key.message,
            due: key.due,
            paused: key.paused,
            resumed_at: Timestamp::EPOCH,
            destinations: Vec::new(),
            time_to_live_millis: None,
            annotates: false,
            plan: Vec::new(),
            recent: Vec::new(),
        });
        let envelope = Envelope {
            destination: record.destinations.first().cloned().unwrap_or(Address::Queue("".into())),
            persistent: true,
            priority: None,
            enqueued_at: Timestamp::EPOCH,
            expires_at: None,
            group: None,
            sender: None,
        };
        let content = Content::new(Dialect::Stomp, b"", Bytes::new());
        let message =
            Message { id: key.message, body_id: key.message, envelope, content, overlay: Overlay::default() };
        Self { record, message: Arc::new(message), damage: Some(cause.into()) }
    }
}

/// Some consecutive jobs, in order of due time.
pub struct JobPage<T> {
    pub jobs: Vec<T>,
    /// Where the next page starts, if the range holds more.
    pub next: Option<DueKey>,
}

impl Batch {
    pub fn job_count(&self) -> u64 {
        self.totals.jobs
    }

    /// Records how many jobs are addressed to the queue.
    pub fn set_job_count(&mut self, queue: Name, count: u64) {
        self.changed_job_counts.insert(queue, count);
    }

    pub fn job(&self, id: &str) -> Result<Option<JobRecord>> {
        self.get(Table::Jobs, id.as_bytes())
    }

    pub fn job_message(&self, job: &JobRecord) -> Result<Message> {
        let bytes = self.get_bytes(Table::JobMessages, &keys::job_message(job.message))?;
        let bytes = bytes.ok_or_else(|| incomplete_job(&job.id))?;
        decode_message(&bytes, |id| self.get_bytes(Table::Bodies, &keys::body(id)))?
            .ok_or_else(|| incomplete_job(&job.id))
    }

    /// No job with the same id may exist.
    pub fn add_job(&mut self, job: &JobRecord, message: &Message) -> Result<()> {
        if let Some(body) = job.shared_body {
            self.retain_body(body, &message.content.body)?;
        }
        self.put_readable(Table::JobMessages, &keys::job_message(job.message), |bytes| {
            encode_message(message, bytes)
        });
        self.index_job(job);
        self.totals.jobs += 1;
        Ok(())
    }

    /// Replaces a job's record. `old` is the key that it had in the due-time index.
    pub fn update_job(&mut self, old: DueKey, job: &JobRecord) {
        self.writes.delete(Table::DueTimes, &keys::due(old));
        self.index_job(job);
    }

    fn index_job(&mut self, job: &JobRecord) {
        self.put_record(Table::Jobs, job.id.as_bytes(), job);
        self.writes.put(Table::DueTimes, &keys::due(job.key()), |bytes| encode(&job.id, bytes));
        self.totals.earliest_due = self.totals.earliest_due.min(job.due);
    }

    pub fn delete_job(&mut self, job: &JobRecord) -> Result<()> {
        self.delete_readable(Table::Jobs, job.id.as_bytes());
        self.writes.delete(Table::DueTimes, &keys::due(job.key()));
        self.writes.delete(Table::JobMessages, &keys::job_message(job.message));
        self.totals.jobs -= 1;
        job.shared_body.map_or(Ok(()), |body| {
            unless_damaged(self.release_body(body), "a job's body keeps its disk space").map(drop)
        })
    }

    /// Records that no running job is due earlier, so that start-up can seek past deleted keys.
    pub fn set_earliest_due(&mut self, earliest_due: Timestamp) {
        self.totals.earliest_due = earliest_due;
    }

    /// Up to `limit` jobs in the range. It leaves out damaged records, and jobs that this batch has added or
    /// moved.
    pub fn written_jobs(&mut self, range: Range<DueKey>, limit: usize) -> Result<JobPage<JobRecord>> {
        let mut page = JobPage { jobs: Vec::new(), next: None };
        let mut entries = Vec::<(DueKey, Name)>::new();
        let scanned = self.store.scan(
            Table::DueTimes,
            &keys::due(range.start)..&keys::due(range.end),
            &mut |key, id| {
                let key = keys::parse_due(key)?;
                if entries.len() == limit {
                    page.next = Some(key);
                    return Ok(ControlFlow::Break(()));
                }
                entries.push((key, decode(id)?));
                Ok(ControlFlow::Continue(()))
            },
        );
        if unless_damaged(scanned, NOT_CANCELLED)?.is_none() {
            let unread = entries.last().map_or(range.start, |(key, _)| key.next());
            page.next = after_damage(&*self.store, unread..range.end);
        }
        entries.iter().for_each(|(_, id)| self.ahead.want_job(id));
        self.ahead.fetch(&*self.store)?;
        for (key, id) in entries {
            page.jobs.extend(
                unless_damaged(self.job(&id), NOT_CANCELLED)?.flatten().filter(|job| job.key() == key),
            );
        }
        Ok(page)
    }

    pub fn put_bulk_cancel(&mut self, bulk_cancel: &BulkCancel) {
        self.writes.put(Table::Catalog, &bulk_cancel_key(bulk_cancel), |bytes| encode(bulk_cancel, bytes));
    }

    pub fn delete_bulk_cancel(&mut self, bulk_cancel: &BulkCancel) {
        self.writes.delete(Table::Catalog, &bulk_cancel_key(bulk_cancel));
    }
}

impl Reader {
    /// The first jobs in the range, with their messages. One that cannot be read has [`StoredJob::damage`].
    pub fn jobs(&self, range: Range<DueKey>, mut limit: PageLimit) -> Result<JobPage<StoredJob>> {
        let mut page = JobPage { jobs: Vec::new(), next: None };
        let mut unread = range.start;
        let scanned = scan_index(
            &*self.store,
            Table::DueTimes,
            &keys::due(range.start)..&keys::due(range.end),
            |key, id, ahead| {
                ahead.want_job(decode(id)?);
                ahead.want(Table::JobMessages, &keys::job_message(keys::parse_due(key)?.message));
                Ok(())
            },
            |key, id, ahead| {
                let key = keys::parse_due(key)?;
                if limit.is_reached() {
                    page.next = Some(key);
                    return Ok(ControlFlow::Break(()));
                }
                let id: &str = decode(id)?;
                let job = match self.indexed_job(key, id, ahead) {
                    Err(JournalError::Damaged(cause)) => Some(self.damaged_job(key, id, &cause)?),
                    other => other?,
                };
                page.jobs.extend(job.inspect(|job| limit.count(&job.message)));
                unread = key.next();
                Ok(ControlFlow::Continue(()))
            },
        );
        match scanned {
            Err(JournalError::Damaged(cause)) => {
                page.jobs.push(StoredJob::damaged(unread, UNKNOWN_JOBS, None, &cause));
                page.next = after_damage(&*self.store, unread..range.end);
            }
            scanned => scanned?,
        }
        Ok(page)
    }

    pub fn job(&self, id: &str) -> Result<Option<StoredJob>> {
        self.job_from(id, &ReadAhead::default())
    }

    fn job_from(&self, id: &str, ahead: &ReadAhead) -> Result<Option<StoredJob>> {
        let Some(bytes) = ahead.get(&*self.store, Table::Jobs, id.as_bytes())? else { return Ok(None) };
        let record: JobRecord = decode(&bytes)?;
        let Some(bytes) = ahead.get(&*self.store, Table::JobMessages, &keys::job_message(record.message))?
        else {
            return Ok(None);
        };
        Ok(self.decode(&bytes)?.map(|message| StoredJob::new(record, message)))
    }

    /// The job that an entry of the index leads to, unless the writer has moved it in the meantime.
    fn indexed_job(&self, key: DueKey, id: &str, ahead: &ReadAhead) -> Result<Option<StoredJob>> {
        match self.job_at(key, id, ahead)? {
            None if self.store.get(Table::DueTimes, &keys::due(key))?.is_some() => {
                self.job_at(key, id, &ReadAhead::default())?.ok_or_else(|| incomplete_job(id)).map(Some)
            }
            job => Ok(job),
        }
    }

    fn damaged_job(&self, key: DueKey, id: &str, cause: &str) -> Result<StoredJob> {
        let bytes =
            unless_damaged(self.store.get(Table::Jobs, id.as_bytes()), "a job's destinations are unknown")?
                .flatten();
        let record = bytes.and_then(|bytes| decode::<JobRecord>(&bytes).ok());
        Ok(StoredJob::damaged(key, id, record.filter(|record| record.key() == key), cause))
    }

    fn job_at(&self, key: DueKey, id: &str, ahead: &ReadAhead) -> Result<Option<StoredJob>> {
        Ok(self.job_from(id, ahead)?.filter(|job| job.record.key() == key))
    }
}

/// The first readable key after damage to the index, if it is within the range.
fn after_damage(store: &dyn Store, unread: Range<DueKey>) -> Option<DueKey> {
    let key = store.key_after_damage(Table::DueTimes, &keys::due(unread.start))?;
    keys::parse_due(&key).ok().filter(|key| *key < unread.end)
}

fn bulk_cancel_key(bulk_cancel: &BulkCancel) -> Key {
    Key::tagged(catalog::BULK_CANCEL).and_id(bulk_cancel.id)
}

fn incomplete_job(id: &str) -> JournalError {
    JournalError::Damaged(format!("a part of job {id:?} is missing"))
}
