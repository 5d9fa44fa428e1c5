use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use belfry_codec::stomp::{Headers, write_stored_header};
use belfry_dialect::stomp::Intake;
use belfry_message::{Address, Draft, Name};
use belfry_session::{
    Client, CloseReason, ConfirmId, Event, Receipt, Refusal, RefusalKind, SendOptions, Session, TransactionId,
};
use belfry_vhost::{Access, VirtualHost, now};
use bytes::{Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A [`Session`] that a task can wait on. Dropping it gives back what it holds, with no attempt counted.
///
/// Sends and acks are handed to the broker whenever it waits.
pub(crate) struct Link {
    session: Session,
    /// What came while a ticket was awaited.
    passed_over: VecDeque<Event>,
    last_confirm_id: u64,
}

impl Link {
    pub(crate) fn open(broker: Arc<VirtualHost>, label: Name) -> Result<Self, Refusal> {
        let session = Session::open(broker, Client::without_id(Access::unrestricted()), now())?;
        session.set_label(label);
        Ok(Self { session, passed_over: VecDeque::new(), last_confirm_id: 0 })
    }

    pub(crate) fn confirm_id(&mut self) -> ConfirmId {
        self.last_confirm_id += 1;
        ConfirmId(self.last_confirm_id)
    }

    /// Cancelling this loses nothing.
    pub(crate) async fn event(&mut self) -> Event {
        match self.passed_over.pop_front() {
            Some(event) => event,
            None => self.fresh_event().await,
        }
    }

    /// An event that needs no waiting.
    pub(crate) fn ready_event(&mut self) -> Option<Event> {
        self.passed_over.pop_front().or_else(|| self.session.next_event())
    }

    /// The answer to one ticket. Other events are kept for [`Self::event`].
    pub(crate) async fn outcome(&mut self, awaited: ConfirmId) -> Result<Receipt, Refusal> {
        let is_answer = |event: &Event| matches!(event, Event::Outcome { confirm_id, .. } if *confirm_id == Some(awaited));
        let mut early =
            self.passed_over.iter().position(is_answer).and_then(|at| self.passed_over.remove(at));
        loop {
            let event = match early.take() {
                Some(event) => event,
                None => self.fresh_event().await,
            };
            match event {
                Event::Outcome { confirm_id, result } if confirm_id == Some(awaited) => return result,
                event => self.passed_over.push_back(event),
            }
        }
    }

    /// Commits, and waits until that is on disk. That takes as long as a full queue has no room.
    pub(crate) async fn finish(&mut self, transaction: TransactionId) -> Result<Receipt, Refusal> {
        let confirm_id = self.confirm_id();
        self.commit(transaction, Some(confirm_id))?;
        self.outcome(confirm_id).await
    }

    /// Waits until all that was sent and settled is on disk.
    pub(crate) async fn sync(&mut self) -> Result<(), Refusal> {
        let confirm_id = self.confirm_id();
        self.confirm(confirm_id);
        self.outcome(confirm_id).await.map(drop)
    }

    pub(crate) fn send_in(
        &mut self,
        transaction: TransactionId,
        to: &Address,
        draft: Draft,
    ) -> Result<(), Refusal> {
        let options = SendOptions { transaction: Some(transaction), ..SendOptions::default() };
        self.send(std::slice::from_ref(to), draft, options).map(drop)
    }

    /// Like [`Self::finish`], but no limit holds it up: see [`Session::commit_ignoring_limits`].
    pub(crate) async fn finish_regardless(&mut self, transaction: TransactionId) -> Result<(), Refusal> {
        let confirm_id = self.confirm_id();
        self.commit_ignoring_limits(transaction, confirm_id)?;
        self.outcome(confirm_id).await.map(drop)
    }

    /// The names in `state` become a stored format.
    pub(crate) fn remember_json(&mut self, transaction: TransactionId, key: Name, state: &impl Serialize) {
        let json = serde_json::to_vec(state).expect("a connector's state has only text and numbers");
        self.set_connector_state(transaction, key, Some(json.into())).expect("the transaction is open");
    }

    pub(crate) fn recall_json<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(&self.connector_state(key)?).ok()
    }

    async fn fresh_event(&mut self) -> Event {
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

impl Deref for Link {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

/// The session is told the time before each use, since the task may have slept.
impl DerefMut for Link {
    fn deref_mut(&mut self) -> &mut Session {
        self.session.advance(now());
        &mut self.session
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close(CloseReason::Shutdown);
    }
}

/// A persistent message. Its headers mean what STOMP's do, and of two with one name the first counts.
pub(crate) fn draft<'a>(
    headers: impl IntoIterator<Item = (&'a str, &'a str)>,
    body: Bytes,
) -> Result<Draft, Refusal> {
    let mut lines = BytesMut::new();
    headers.into_iter().for_each(|(name, value)| write_stored_header(name, value, &mut lines));
    let draft = Intake::default().read(Headers::stored(&lines)).into_draft(body, None);
    draft.map_err(|error| Refusal::new(RefusalKind::Invalid, error))
}
