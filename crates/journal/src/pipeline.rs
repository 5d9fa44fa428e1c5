use std::collections::VecDeque;

use belfry_message::Now;
use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::error::Result;
use crate::{Batch, ReadAhead, Reader, SnapshotFile};

/// A group stops growing here, so that its first members are not kept waiting.
const GROUP_BYTES: usize = 4 << 20;

/// More keys than this are seldom needed by one group.
const GROUP_READ_AHEAD: usize = 8192;

/// Something to be written atomically. `C` is whatever the journal's user needs to finish it.
///
/// Pieces of work are prepared one at a time and in the order of submission, so each may read,
/// decide and write without meeting another.
pub trait WriteRequest<C>: Send {
    /// Names what [`Self::prepare`] will read, so that a whole group's reads take one round trip.
    fn request_keys(&self, _ahead: &mut ReadAhead) {}

    fn prepare(&mut self, context: &C, batch: &mut Batch, now: Now) -> Result<()>;

    /// Called in the same order once the batch is written. If the write fails, it never is.
    fn written(self: Box<Self>, context: &C, now: Now);
}

/// A read that can start, since everything submitted before it is written.
type PendingRead<C> = Box<dyn FnOnce(&Reader) -> Result<ReadResult<C>> + Send>;

/// Hands what was read to whoever asked.
pub type ReadResult<C> = Box<dyn FnOnce(&C, Now) + Send>;

enum Request<C> {
    Write(Box<dyn WriteRequest<C>>),
    Read(PendingRead<C>),
    /// See [`Journal::close`].
    Close,
}

/// The way in. It never blocks; those who submit bound what they have waiting.
pub struct Journal<C> {
    requests: Sender<Request<C>>,
    /// Keeps the channel open after the writer has failed. A request is then never dropped inside
    /// [`Self::submit`], whose caller may hold a lock.
    _requests_receiver: Receiver<Request<C>>,
    reads: Receiver<PendingRead<C>>,
    reader: Reader,
}

/// Turns requests into group commits: [`Self::prepare`], [`Self::write`], [`Self::finish`], and again.
/// After an error it must not be used, and neither must anything that its work has touched.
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

    pub fn submit(&self, work: impl WriteRequest<C> + 'static) {
        self.send(Request::Write(Box::new(work)));
    }

    /// Runs `read` off the writer's thread, after all that was submitted before it is written.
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
    /// Blocks until there is work. Gives `false` once the journal is closed and all is done.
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

    /// Gathers what is waiting into the next group. Says whether there was anything.
    pub fn prepare(&mut self, context: &C, now: impl FnOnce() -> Now) -> Result<bool> {
        // The bound keeps fast submitters from holding the writer in this loop.
        self.taken.extend(self.requests.try_iter().take(self.requests.len()));
        if self.batch.store.is_remote() {
            self.read_ahead()?;
        }
        // Read only now, so that no delay counts from before its message was submitted.
        let now = now();
        while self.batch.writes.byte_count() < GROUP_BYTES
            && let Some(mut request) = self.taken.pop_front()
        {
            if let Request::Write(work) = &mut request {
                work.prepare(context, &mut self.batch, now)?;
            }
            self.group.push(request);
        }
        Ok(!self.group.is_empty())
    }

    fn read_ahead(&mut self) -> Result<()> {
        let Batch { ahead, store, .. } = &mut self.batch;
        for request in &self.taken {
            match request {
                Request::Write(work) if ahead.wanted_count() < GROUP_READ_AHEAD => work.request_keys(ahead),
                _ => {}
            }
        }
        ahead.fetch(&**store)
    }

    /// Says whether it took a sync.
    pub fn write(&mut self) -> Result<bool> {
        self.batch.commit()
    }

    pub fn finish(&mut self, context: &C, now: Now) {
        for request in self.group.drain(..) {
            match request {
                Request::Write(work) => work.written(context, now),
                // Sending fails only if the journal is gone, and with it whoever asked.
                Request::Read(read) => _ = self.reads.send(read),
                Request::Close => self.is_closed = true,
            }
        }
    }

    /// Syncs what no one has asked to be synced, before an orderly stop.
    pub fn sync(&mut self) -> Result<()> {
        self.batch.write_through(true).map(drop)
    }
}
