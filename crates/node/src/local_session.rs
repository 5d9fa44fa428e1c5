//! A session for a client inside this process, such as a connector or an HTTP request.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use belfry_message::Name;
use belfry_session::{Client, ConfirmId, Event, Receipt, Refusal, Session};
use belfry_vhost::{Access, VirtualHost, now};

/// A [`Session`] that an async task can wait on. It does for the task what `belfry_transport` does
/// for a socket: it tells the session the time, and flushes its sends and acks before each wait.
///
/// Dropping it closes the session as a lost connection, unless it was closed for another reason.
pub struct LocalSession {
    session: Session,
    /// Events that arrived while [`Self::outcome`] waited for another.
    buffered: VecDeque<Event>,
    last_confirm_id: u64,
}

impl LocalSession {
    /// `label` names the client in message histories and lists of consumers.
    pub fn open(vhost: Arc<VirtualHost>, access: Access, label: Name) -> Result<Self, Refusal> {
        let session = Session::open(vhost, Client::without_id(access), now())?;
        session.set_label(label);
        Ok(Self { session, buffered: VecDeque::new(), last_confirm_id: 0 })
    }

    /// An id that this session has not used yet, to pass to a request and then to [`Self::outcome`].
    pub fn next_confirm_id(&mut self) -> ConfirmId {
        self.last_confirm_id += 1;
        ConfirmId(self.last_confirm_id)
    }

    /// Waits for the next event. This is cancel safe.
    pub async fn event(&mut self) -> Event {
        match self.buffered.pop_front() {
            Some(event) => event,
            None => self.wait_for_event().await,
        }
    }

    /// The next event, if one is there already.
    pub fn ready_event(&mut self) -> Option<Event> {
        self.buffered.pop_front().or_else(|| self.session.next_event())
    }

    /// Waits for the result of one request. Other events are kept for [`Self::event`].
    pub async fn outcome(&mut self, awaited: ConfirmId) -> Result<Receipt, Refusal> {
        let is_awaited = |event: &Event| matches!(event, Event::Outcome { confirm_id, .. } if *confirm_id == Some(awaited));
        let mut early = self.buffered.iter().position(is_awaited).and_then(|at| self.buffered.remove(at));
        loop {
            let event = match early.take() {
                Some(event) => event,
                None => self.wait_for_event().await,
            };
            match event {
                Event::Outcome { confirm_id, result } if confirm_id == Some(awaited) => return result,
                event => self.buffered.push_back(event),
            }
        }
    }

    /// Waits until everything that was sent and settled is on disk.
    pub async fn sync(&mut self) -> Result<(), Refusal> {
        let confirm_id = self.next_confirm_id();
        self.confirm(confirm_id);
        self.outcome(confirm_id).await.map(drop)
    }

    async fn wait_for_event(&mut self) -> Event {
        loop {
            let now = now();
            self.session.advance(now);
            let event = self.session.next_event();
            self.session.flush();
            if let Some(event) = event {
                return event;
            }
            let timeout = self.session.next_timeout();
            let changed = poll_fn(|context| self.session.poll(context, true));
            match timeout {
                Some(at) => drop(tokio::time::timeout(at.saturating_sub(now.uptime), changed).await),
                None => changed.await,
            }
        }
    }
}

impl Deref for LocalSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

/// The session is told the time before each use, since the task may have slept.
impl DerefMut for LocalSession {
    fn deref_mut(&mut self) -> &mut Session {
        self.session.advance(now());
        &mut self.session
    }
}
