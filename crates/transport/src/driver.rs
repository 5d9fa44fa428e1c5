use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use belfry_message::Now;
use belfry_node::{Endpoints, Fence, Node, OpenConnection, Registration};
use belfry_session::{CloseReason, Refusal, Session};
use belfry_vhost::now;
use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_util::io::{poll_read_buf, poll_write_buf};

use crate::output::Unwritten;
use crate::unfinished::{MAX_HANDSHAKE_FRAME, Unfinished};
use crate::{CloseCause, Closed, Output, Protocol};

/// The read buffer starts small, so that idle connections cost little, and grows with use.
const SMALLEST_READ: usize = 2 * 1024;
const LARGEST_READ: usize = 256 * 1024;

/// Input that cannot be acted on yet is read up to here, which lets a hang-up be noticed.
const MAX_HELD_INPUT: usize = 64 * 1024;

/// A client that sends requests and reads no replies is not read from beyond this.
const MAX_REPLY_BYTES: usize = 4 << 20;

/// A consumer may be busy, or stopped in a debugger, for a long while. Its ack timeout deals with
/// that; this only frees a socket whose other end will never read again.
const WRITE_LIMIT: Duration = Duration::from_secs(30 * 60);

/// For each step of closing: answers that are due, the last write, and the client's own close.
const CLOSING_STEP: Duration = Duration::from_secs(2);

const NO_FENCE: &str = "this node has lost the lease";

/// Runs one connection to its end. `input` is what has been read from the stream already.
pub async fn serve<P: Protocol>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    endpoints: Endpoints,
    input: BytesMut,
    protocol: P,
    node: &Node,
) {
    let (registered, peer) = (node.register(P::NAME, endpoints), endpoints.peer);
    tracing::debug!(protocol = %P::NAME, %peer, "connection opened");
    let opened = now().uptime;
    let mut connection = Connection {
        stream,
        protocol,
        input,
        peer_to_name: Some(peer),
        unfinished: Unfinished::new(node.resources()),
        frame_timeout: node.limits.frame_timeout,
        fence: node.fence.clone(),
        out: Output::default(),
        read_size: SMALLEST_READ,
        needs_bytes: false,
        was_listening: false,
        has_events_to_write: false,
        needs_flush: false,
        has_hung_up: false,
        opened,
        last_read: opened,
        last_write: opened,
        stalled_since: None,
    };
    let ending = connection.run(&registered, node).await;
    if !node.fence.holds() {
        return tracing::info!(protocol = %P::NAME, %peer, reason = NO_FENCE, "connection closed");
    }
    connection.end(&ending).await;
    let reason = ending.to_string();
    match ending {
        CloseCause::Closed(Closed::Normal(_)) | CloseCause::HungUp | CloseCause::Shutdown => {
            tracing::info!(protocol = %P::NAME, %peer, ?reason, "connection closed");
        }
        _ => tracing::warn!(protocol = %P::NAME, %peer, ?reason, "connection closed"),
    }
    drop(registered);
    timeout(CLOSING_STEP, connection.close_socket(matches!(ending, CloseCause::Shutdown))).await.ok();
}

fn stop_cause(connection: &OpenConnection) -> CloseCause {
    connection.close_reason().map_or(CloseCause::Shutdown, |reason| CloseCause::Forced(reason.to_owned()))
}

struct Connection<S, P> {
    stream: S,
    protocol: P,
    /// Until there is a session to tell.
    peer_to_name: Option<SocketAddr>,
    input: BytesMut,
    unfinished: Unfinished,
    frame_timeout: Duration,
    fence: Fence,
    out: Output,
    read_size: usize,
    /// The input holds no whole frame.
    needs_bytes: bool,
    was_listening: bool,
    /// No more events are taken until these are written. So deliveries wait in their queue, where
    /// another consumer can have them.
    has_events_to_write: bool,
    needs_flush: bool,
    has_hung_up: bool,
    opened: Duration,
    last_read: Duration,
    last_write: Duration,
    stalled_since: Option<Duration>,
}

impl<S: AsyncRead + AsyncWrite + Unpin, P: Protocol> Connection<S, P> {
    async fn run(&mut self, registered: &Registration<'_>, node: &Node) -> CloseCause {
        let listed = &registered.connection;
        let (mut stopped, mut timer) = (pin!(listed.stop.cancelled()), pin!(sleep(Duration::ZERO)));
        let (mut timer_due, mut probed) = (None, pin!(listed.probe.notified()));
        let mut is_probing = false;
        loop {
            let now = now();
            let deadline = match self.round(now).and_then(|()| self.keep_time(now.uptime)) {
                Ok(deadline) => deadline,
                Err(ending) => return ending,
            };
            if let Some(id) = self.protocol.take_contested_id() {
                match listed.stop.run_until_cancelled(Box::pin(node.close_dead_holders(id, listed))).await {
                    Some(()) => continue,
                    None => return stop_cause(listed),
                }
            } else if self.protocol.session().is_some() {
                if listed.login().is_none() {
                    let name = self.protocol.connection_name().map(Into::into);
                    if let Some(session) = self.protocol.session() {
                        registered.record_login(session, name);
                    }
                }
            } else if let Some(credentials) = self.protocol.take_login() {
                let checking = Box::pin(node.logins.check(credentials, listed.peer.ip()));
                let Some(access) = listed.stop.run_until_cancelled(checking).await else {
                    return stop_cause(listed);
                };
                match self.protocol.logged_in(access, &mut self.out, belfry_vhost::now()) {
                    Ok(()) => continue,
                    Err(closed) => return closed.into(),
                }
            }
            // A timer that rings too soon costs less than moving it in every round.
            if let Some(deadline) = deadline.filter(|deadline| timer_due.is_none_or(|due| *deadline < due)) {
                timer.set(sleep(deadline.saturating_sub(now.uptime)));
                timer_due = Some(deadline);
            }
            let woken = poll_fn(|context| {
                let has_progressed = self.poll_progress(context)?;
                if std::mem::take(&mut is_probing) {
                    listed.has_unsent_probe.store(false, Ordering::SeqCst);
                }
                if has_progressed {
                    return Poll::Ready(Ok(()));
                }
                if timer_due.is_some() && timer.as_mut().poll(context).is_ready() {
                    timer_due = None;
                    return Poll::Ready(Ok(()));
                }
                if probed.as_mut().poll(context).is_ready() {
                    probed.set(listed.probe.notified());
                    is_probing = true;
                    // Bytes that wait to be written are a probe already.
                    if self.is_written() {
                        self.protocol.put_heartbeat(&mut self.out);
                    }
                    return Poll::Ready(Ok(()));
                }
                stopped.as_mut().poll(context).map(Ok)
            });
            if let Err(error) = woken.await {
                return CloseCause::Failed(error);
            }
            if listed.stop.is_cancelled() {
                return stop_cause(listed);
            }
            // A session that is always ready would otherwise keep its worker thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Acts on all the frames and events that it can.
    fn round(&mut self, now: Now) -> Result<(), CloseCause> {
        if let Some(session) = self.protocol.session() {
            session.advance(now);
            if let Some(reason) = session.eviction() {
                return Err(CloseCause::Evicted(reason.clone()));
            }
        }
        if self.is_written() {
            self.report_written();
        }
        self.receive(now)?;
        // What a client sent before it hung up still counts, and some of it may wait for an answer.
        let next_event = if self.has_hung_up { Session::next_answer } else { Session::next_event };
        let (takes_events, mut has_handled) = (self.takes_events(), false);
        while takes_events
            && (!has_handled || !self.out.is_full())
            && let Some(event) = self.protocol.session().and_then(next_event)
        {
            self.protocol.handle(event, &mut self.out)?;
            has_handled = true;
        }
        if has_handled && !self.needs_bytes {
            self.receive(now)?;
        }
        self.protocol.end_round(&mut self.out)?;
        self.has_events_to_write |= has_handled && self.out.waiting() > 0;
        let is_waiting = self.protocol.is_waiting();
        let is_stuck = self.has_hung_up
            && self.protocol.session().map_or(is_waiting, |session| {
                session.is_blocked() || (is_waiting && !session.awaits_answers())
            });
        self.flush_session();
        if self.has_hung_up && (self.needs_bytes || is_stuck || self.out.len() >= MAX_REPLY_BYTES) {
            return Err(CloseCause::HungUp);
        }
        self.count_unfinished().map_err(CloseCause::Evicted)
    }

    fn count_unfinished(&mut self) -> Result<(), Refusal> {
        let frame = if self.needs_bytes { self.input.len() } else { 0 };
        let Some(session) = self.protocol.session() else {
            return if frame > MAX_HANDSHAKE_FRAME {
                Err(Unfinished::too_large_for_a_stranger())
            } else {
                Ok(())
            };
        };
        let blocked = session.blocked_bytes();
        self.unfinished.hold(frame + blocked + self.protocol.half_received())
    }

    fn receive(&mut self, now: Now) -> Result<(), Closed> {
        self.needs_bytes = false;
        while self.wants_frames() {
            if let Some(session) = self.protocol.session()
                && let Some(peer) = self.peer_to_name.take()
            {
                let user = session.user().map(|user| format!("{user}@")).unwrap_or_default();
                session.set_label(format!("{} {user}{peer}", P::NAME).into());
            }
            if !self.protocol.receive(&mut self.input, &mut self.out, now)? {
                self.needs_bytes = !self.protocol.is_waiting();
                break;
            } else if self.protocol.half_received() == 0 {
                self.unfinished.stop_waiting();
            }
        }
        self.flush_session();
        Ok(())
    }

    fn takes_events(&self) -> bool {
        !self.has_events_to_write || self.has_hung_up
    }

    fn wants_frames(&mut self) -> bool {
        // A large body that is shared takes no memory of its own, so only the buffer counts.
        self.out.len() < MAX_REPLY_BYTES
            && self.protocol.session().is_none_or(|session| session.wants_input())
    }

    fn flush_session(&mut self) {
        if let Some(session) = self.protocol.session() {
            session.flush();
        }
    }

    fn is_written(&self) -> bool {
        self.out.waiting() == 0 && !self.needs_flush
    }

    fn report_written(&mut self) {
        self.has_events_to_write = false;
        self.protocol.written();
        if let Some(session) = self.protocol.session() {
            session.written();
        }
    }

    /// Sends a heart-beat or gives up, as is due, and gives the next deadline.
    fn keep_time(&mut self, now: Duration) -> Result<Option<Duration>, CloseCause> {
        let heartbeats = self.protocol.heartbeats();
        // Silence counts only while Belfry is listening.
        if !self.needs_bytes || !std::mem::replace(&mut self.was_listening, true) {
            (self.last_read, self.was_listening) = (now, self.needs_bytes);
        }
        if self.is_written() && heartbeats.send_after.is_some_and(|after| self.last_write + after <= now) {
            self.protocol.put_heartbeat(&mut self.out);
        }
        let next = self.protocol.session().and_then(|session| session.next_timeout());
        let mut next = next.into_iter().chain(self.protocol.next_timeout()).min();
        let mut watch = |since: Duration, limit: Option<Duration>| {
            let deadline = limit.map(|limit| since.saturating_add(limit));
            next = next.into_iter().chain(deadline).min();
            limit.filter(|_| deadline.is_some_and(|deadline| deadline <= now))
        };
        let handshake_limit = self.protocol.handshake_limit();
        if let Some(limit) = watch(self.opened, self.protocol.session().is_none().then_some(handshake_limit))
        {
            return Err(CloseCause::NoHandshake(limit));
        }
        if let Some(limit) = watch(self.last_read, heartbeats.give_up_after) {
            return Err(CloseCause::Silent(limit));
        }
        if !self.needs_bytes || (self.input.is_empty() && self.protocol.half_received() == 0) {
            self.unfinished.stop_waiting();
        } else if let Some(limit) = watch(self.unfinished.waiting_since(now), Some(self.frame_timeout)) {
            return Err(CloseCause::Evicted(Unfinished::too_slow(limit)));
        }
        if self.is_written() {
            watch(self.last_write, heartbeats.send_after);
            self.stalled_since = None;
        } else if let Some(limit) = watch(*self.stalled_since.get_or_insert(now), Some(WRITE_LIMIT)) {
            return Err(CloseCause::NotReading(limit));
        }
        Ok(next)
    }

    /// Writes and reads what it can, and says whether another round has anything to do.
    fn poll_progress(&mut self, context: &mut Context<'_>) -> io::Result<bool> {
        let mut has_progressed = false;
        if !self.is_written() {
            let waiting = self.out.waiting();
            has_progressed = self.poll_write(context)?.is_ready() || self.out.waiting() < waiting;
            if has_progressed {
                (self.last_write, self.stalled_since) = (now().uptime, None);
            }
        }
        if !self.has_hung_up && (self.needs_bytes || self.input.len() < MAX_HELD_INPUT) {
            if self.input.capacity() - self.input.len() < SMALLEST_READ {
                self.input.reserve(self.read_size);
            }
            let room = self.input.capacity() - self.input.len();
            if let Poll::Ready(count) = poll_read_buf(Pin::new(&mut self.stream), context, &mut self.input) {
                // Most clients end TLS without its farewell. Every protocol has its own.
                let count = count.or_else(|error| match error.kind() {
                    io::ErrorKind::UnexpectedEof => Ok(0),
                    _ => Err(error),
                })?;
                self.unfinished.note_read(count);
                if count == room {
                    self.read_size = (self.read_size * 2).min(LARGEST_READ);
                }
                (self.has_hung_up, self.last_read, has_progressed) = (count == 0, now().uptime, true);
            }
        }
        let takes_events = self.takes_events();
        let is_ready =
            self.protocol.session().is_some_and(|session| session.poll(context, takes_events).is_ready());
        let can_go_on = !self.needs_bytes && !self.protocol.is_waiting() && self.wants_frames();
        Ok(has_progressed || is_ready || can_go_on)
    }

    /// Ready once everything is written.
    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.fence.holds() {
            return Poll::Ready(Err(io::Error::other(NO_FENCE)));
        }
        while self.out.waiting() > 0 {
            self.needs_flush = true;
            let written = poll_write_buf(Pin::new(&mut self.stream), context, &mut Unwritten(&mut self.out));
            if std::task::ready!(written)? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        std::task::ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.needs_flush = false;
        Poll::Ready(Ok(()))
    }

    /// Closes the session, and puts the answers that are still due and the farewell in `out`.
    async fn end(&mut self, ending: &CloseCause) {
        let is_shutdown = matches!(ending, CloseCause::Shutdown);
        // What is written in time counts as delivered, and does not come again after the restart.
        if is_shutdown
            && matches!(timeout(CLOSING_STEP, poll_fn(|context| self.poll_write(context))).await, Ok(Ok(())))
        {
            self.report_written();
        }
        if let Some(session) = self.protocol.session() {
            session.advance(now());
            session.close(if is_shutdown { CloseReason::Shutdown } else { CloseReason::Lost });
            // The protocol may have closed the session itself, and then asked for a last answer.
            session.flush();
        }
        timeout(CLOSING_STEP, poll_fn(|context| self.poll_answers(context))).await.ok();
        self.protocol.put_close(ending, &mut self.out);
    }

    fn poll_answers(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while let Some(session) = self.protocol.session() {
            match session.next_answer() {
                Some(answer) => drop(self.protocol.handle(answer, &mut self.out)),
                None => {
                    // Asked first, so that an answer which comes in between is not missed.
                    let is_idle = session.is_idle();
                    match session.poll(context, true) {
                        Poll::Pending if is_idle => break,
                        Poll::Pending if !session.is_idle() => return Poll::Pending,
                        _ => {}
                    }
                }
            }
        }
        self.protocol.end_round(&mut self.out).ok();
        Poll::Ready(())
    }

    /// Closing a socket with unread input would reset it, and the client might miss the farewell.
    async fn close_socket(&mut self, is_hurried: bool) -> io::Result<()> {
        poll_fn(|context| self.poll_write(context)).await?;
        self.stream.shutdown().await?;
        let drain = async {
            self.input = BytesMut::with_capacity(MAX_HELD_INPUT);
            while self.stream.read_buf(&mut self.input).await? > 0 {
                self.input.clear();
            }
            Ok(())
        };
        timeout(if is_hurried { CLOSING_STEP / 10 } else { CLOSING_STEP }, drain).await?
    }
}
