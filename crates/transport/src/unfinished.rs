//! What a client has begun to send: it counts against the memory budget, and must keep coming.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use belfry_vhost::{MemoryCharge, MemoryUse, Refusal, RefusalKind, Resources};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Less than this is not counted, so small messages flow whatever large ones have taken.
const UNIT_BYTES: usize = 16 * 1024;

/// A large frame gets another `frame_timeout` for each this many bytes.
const PROGRESS_BYTES: usize = 64 * 1024;

/// A stranger gets no more memory than a login needs.
pub(crate) const MAX_HANDSHAKE_FRAME: usize = 32 * 1024;

/// One connection's.
pub(crate) struct Unfinished {
    claim: MemoryCharge,
    /// When the present wait began, and what has been read since.
    wait: Option<(Duration, usize)>,
}

impl Unfinished {
    pub(crate) fn new(resources: &Arc<Resources>) -> Self {
        Self { claim: resources.claim(MemoryUse::HalfReceived), wait: None }
    }

    pub(crate) fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.claim.try_set(bytes / UNIT_BYTES * UNIT_BYTES)
    }

    pub(crate) fn note_read(&mut self, bytes: usize) {
        self.wait =
            self.wait.map(|(since, read)| (since, read + bytes)).filter(|(_, read)| *read < PROGRESS_BYTES);
    }

    /// Nothing is unfinished, or it is not the client's fault.
    pub(crate) fn stop_waiting(&mut self) {
        self.wait = None;
    }

    pub(crate) fn waiting_since(&mut self, now: Duration) -> Duration {
        self.wait.get_or_insert((now, 0)).0
    }

    pub(crate) fn too_large_for_a_stranger() -> Refusal {
        let text = format_args!("before the login, a frame may have {MAX_HANDSHAKE_FRAME} bytes");
        Refusal::new(RefusalKind::TooLarge, text)
    }

    pub(crate) fn too_slow(limit: Duration) -> Refusal {
        let text = format_args!("a frame or message was not finished within frame_timeout, {limit:?}");
        Refusal::new(RefusalKind::TooLarge, text)
    }
}

/// Counts what is read from a socket whose requests or WebSocket messages a library puts together.
#[derive(Clone)]
pub struct Meter(Arc<Mutex<Reading>>);

struct Reading {
    unfinished: Unfinished,
    bytes: usize,
    /// While the client is a stranger, it has this much of its own, and none of the users' share.
    allowance: Option<usize>,
}

pub struct Metered<S> {
    stream: S,
    meter: Meter,
}

impl Meter {
    /// It counts nothing until [`Self::share`].
    pub fn new(resources: &Arc<Resources>) -> Self {
        let reading =
            Reading { unfinished: Unfinished::new(resources), bytes: 0, allowance: Some(usize::MAX) };
        Self(Arc::new(Mutex::new(reading)))
    }

    pub fn on<S>(&self, stream: S) -> Metered<S> {
        Metered { stream, meter: self.clone() }
    }

    /// From now on, what is read counts against the memory budget.
    pub fn share(&self) {
        self.0.lock().allowance = None;
    }

    /// From now on, the HTTP server's own limit on a request's head is the only one.
    pub fn await_request(&self) {
        self.reset();
        self.0.lock().allowance = Some(usize::MAX);
    }

    pub fn await_login(&self) {
        self.0.lock().allowance = Some(MAX_HANDSHAKE_FRAME);
    }

    /// All that was read has been dealt with.
    pub fn reset(&self) {
        let mut reading = self.0.lock();
        reading.bytes = 0;
        reading.unfinished.claim.set(0);
    }

    fn add(&self, more: usize) -> Result<(), Refusal> {
        let Reading { unfinished, bytes, allowance } = &mut *self.0.lock();
        *bytes += more;
        match *allowance {
            Some(allowance) if *bytes > allowance => Err(Unfinished::too_large_for_a_stranger()),
            Some(_) => Ok(()),
            None => unfinished.hold(*bytes),
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = out.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, out))?;
        let counted = self.meter.add(out.filled().len() - before).inspect_err(|_| out.set_filled(before));
        Poll::Ready(counted.map_err(io::Error::other))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
