//! Group commit: the queue of requests, and the writer that turns many of them into one write.

use std::collections::VecDeque;

use belfry_message::Now;
use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::error::Result;
use crate::{Batch, ReadAhead, Reader, SnapshotFile};

/// A group takes no more requests once its batch is this large, so the first ones do not wait too long.
const GROUP_BYTES: usize = 4 << 20;

/// The most keys that are read ahead for one group.
const GROUP_READ_AHEAD: usize = 8192;

/// Changes that are written atomically. `C` is the caller's context, which is passed to each step.
///
/// Requests are prepared one at a time, in the order of submission, so each can read, decide and write
/// without a race.
pub trait WriteRequest<C>: Send {
    /// Names what [`Self::prepare`] will read, so that a whole group's reads take one round trip.
    fn list_keys_to_read(&self, _ahead: &mut ReadAhead) {}

    /// Adds the request's changes to the group's batch. It runs on the writer's thread.
    fn prepare(&mut self, context: &C, batch: &mut Batch, now: Now) -> Result<()>;

    /// Called in the order of submission once the batch is written. It is never called if the write fails.
    fn written(self: Box<Self>, context: &C, now: Now);
}

/// A read that has not run yet. It runs once everything submitted before it is written.
type PendingRead<C> = Box<dyn FnOnce(&Reader) -> Result<ReadResult<C>> + Send>;

/// The result of a read. Calling it hands the result to whoever asked.
pub type ReadResult<C> = Box<dyn FnOnce(&C, Now) + Send>;

/// What travels from the journal to its writer. Reads go this way too, to stay in order with writes.
enum Request<C> {
    Write(Box<dyn WriteRequest<C>>),
    Read(PendingRead<C>),
    /// See [`Journal::close`].
    Close,
}

/// The handle through which any thread submits writes and reads. Submitting never blocks, so callers must
/// limit how much they have waiting.
pub struct Journal<C> {
    requests: Sender<Request<C>>,
    /// Keeps the channel open after the writer has failed. A request is then never dropped inside
    /// [`Self::submit`], whose caller may hold a lock.
    _requests_receiver: Receiver<Request<C>>,
    reads: Receiver<PendingRead<C>>,
    reader: Reader,
}

/// Turns requests into group commits. Its thread loops over [`Self::wait`], [`Self::prepare`],
/// [`Self::write`] and [`Self::finish`]. After an error, the writer and all state that its requests changed
/// must be discarded.
pub struct Writer<C> {
    requests: Receiver<Request<C>>,
    reads: Sender<PendingRead<C>>,
    batch: Batch,
    /// Requests that were received and are not yet in a group.
    taken: VecDeque<Request<C>>,
    /// The requests whose changes are in `batch`.
    group: Vec<Request<C>>,
    is_closed: bool,
}

impl<C> Journal<C> {
    /// `batch` comes from [`crate::recover`].
    pub fn new(batch: Batch) -> (Self, Writer<C>) {
        let (request_sender, requests) = unbounded();
        let (reads, read_receiver) = unbounded();
        let journal = Self {
            requests: request_sender,
            _requests_receiver: requests.clone(),
            reads: read_receiver,
            reader: Reader::new(batch.store.clone()),
        };
        (
            journal,
            Writer { requests, reads, batch, taken: VecDeque::new(), group: Vec::new(), is_closed: false },
        )
    }

    pub fn submit(&self, write: impl WriteRequest<C> + 'static) {
        self.send(Request::Write(Box::new(write)));
    }

    /// Runs `read` on a reader's thread once everything submitted earlier is written, and passes its result
    /// to `then`.
    pub fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
        then: impl FnOnce(&C, T, Now) + Send + 'static,
    ) {
        self.send(Request::Read(Box::new(|reader| {
            let found = read(reader)?;
            Ok(Box::new(|context, now| then(context, found, now)))
        })));
    }

    /// Blocks until a read can start, and runs it. Returns `None` once the writer is gone.
    pub fn wait_and_run_read(&self) -> Result<Option<ReadResult<C>>> {
        self.reads.recv().ok().map(|read| read(&self.reader)).transpose()
    }

    /// Runs a read if one can start now.
    pub fn run_next_read(&self) -> Result<Option<ReadResult<C>>> {
        self.reads.try_recv().ok().map(|read| read(&self.reader)).transpose()
    }

    /// See [`crate::Store::snapshot`]. It runs on the caller's thread.
    pub fn snapshot(&self) -> Result<Vec<SnapshotFile>> {
        self.reader.store.snapshot()
    }

    /// Lets the writer end once it has nothing more to do.
    pub fn close(&self) {
        self.send(Request::Close);
    }

    fn send(&self, request: Request<C>) {
        self.requests.send(request).expect("the journal holds a receiver");
    }
}

impl<C> Writer<C> {
    /// Blocks until there is a request. Returns `false` once the journal is closed and no request is left.
    pub fn wait(&mut self) -> bool {
        while self.taken.is_empty() {
            let next = if self.is_closed { self.requests.try_recv().ok() } else { self.requests.recv().ok() };
            match next {
                Some(Request::Close) => self.is_closed = true,
                Some(request) => self.taken.push_back(request),
                None => return false,
            }
        }
        true
    }

    /// Prepares the waiting requests as the next group. Returns whether there were any.
    pub fn prepare(&mut self, context: &C, now: impl FnOnce() -> Now) -> Result<bool> {
        // The bound keeps fast submitters from holding the writer in this loop.
        self.taken.extend(self.requests.try_iter().take(self.requests.len()));
        if self.batch.store.is_remote() {
            self.read_ahead()?;
        }
        // The clock is read after the requests are taken, so no delay starts before its message was
        // submitted.
        let now = now();
        while self.batch.writes.byte_count() < GROUP_BYTES
            && let Some(mut request) = self.taken.pop_front()
        {
            if let Request::Write(write) = &mut request {
                write.prepare(context, &mut self.batch, now)?;
            }
            self.group.push(request);
        }
        Ok(!self.group.is_empty())
    }

    fn read_ahead(&mut self) -> Result<()> {
        let Batch { ahead, store, .. } = &mut self.batch;
        for request in &self.taken {
            match request {
                Request::Write(write) if ahead.wanted_count() < GROUP_READ_AHEAD => {
                    write.list_keys_to_read(ahead)
                }
                _ => {}
            }
        }
        ahead.fetch(&**store)
    }

    /// Writes the group's batch. Returns whether it was synced.
    pub fn write(&mut self) -> Result<bool> {
        self.batch.commit()
    }

    /// Tells the group's requests that they are written, and releases its reads.
    pub fn finish(&mut self, context: &C, now: Now) {
        for request in self.group.drain(..) {
            match request {
                Request::Write(write) => write.written(context, now),
                // Sending fails only if the journal is gone, and with it whoever asked.
                Request::Read(read) => _ = self.reads.send(read),
                Request::Close => self.is_closed = true,
            }
        }
    }

    /// Syncs every write so far, before an orderly stop.
    pub fn sync(&mut self) -> Result<()> {
        self.batch.write_through(true).map(drop)
    }
}
