use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use belfry_dialect::Attempt;
use belfry_journal::{HistoryEntry, Lane, Place, Status, StoredMessage};
use belfry_message::{Fingerprint, Message, MessageId, Name, Now, Timestamp};
use belfry_selector::Selector;

use crate::queue::PendingVisit;
use crate::{Broker, Conditions, Refusal, RefusalKind, Reply};

pub struct Visit {
    pub which: Which,
    pub action: Action,
    /// The operator, for histories.
    pub who: Name,
}

pub enum Which {
    /// An action that does not fit the message's state is refused.
    One(MessageKey),
    /// In order of delivery. Messages that the action does not fit are left out. Without a state,
    /// all but those that are done.
    Page { state: Option<MessageState>, selector: Option<String>, from: Option<Cursor>, limit: usize },
}

pub enum Action {
    Look,
    Delete,
    Hold,
    /// A dead letter goes back to where it came from, a done message is sent again, and a held or
    /// retrying one is ready with a fresh count.
    Retry,
    Move(Name),
    /// Only for one message, which is held or a dead letter.
    Edit(Edit),
}

/// It runs under the queue's lock.
pub type Edit = Box<dyn Fn(&Message) -> Result<Message, Refusal> + Send>;

/// One page from disk, which may be short or empty although there is more.
#[derive(Debug)]
pub struct Visited {
    pub messages: Vec<Inspected>,
    pub next: Option<Cursor>,
}

#[derive(Clone, Debug)]
pub struct Inspected {
    pub key: MessageKey,
    pub message: Arc<Message>,
    pub state: MessageState,
    pub attempt: Attempt,
    pub last_error: Option<String>,
    pub retry_at: Option<Timestamp>,
    pub dead_letter_of: Option<Name>,
    pub history: Vec<HistoryEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageState {
    Ready,
    InFlight,
    Retrying,
    Held,
    Done,
}

/// Names one message in one queue: its place, and a check that the place holds no other by now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageKey {
    pub(crate) place: Place,
    check: u32,
}

/// Where the next page begins. Messages that arrive after the first page are left out, so that
/// redriving messages which fail again comes to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub(crate) place: Place,
    pub(crate) end: u64,
}

impl Broker {
    pub fn visit_messages(&self, queue: &str, visit: Visit, now: Now, reply: Reply<Visited>) {
        self.visit_messages_if(queue, visit, Conditions::default(), now, reply);
    }

    pub fn visit_messages_if(
        &self,
        queue: &str,
        visit: Visit,
        conditions: Conditions,
        now: Now,
        reply: Reply<Visited>,
    ) {
        let Conditions { through, version } = conditions;
        let Visit { which, action, who } = visit;
        let (only, state, selector, from, limit) = match which {
            Which::One(key) => (Some(key), None, None, None, 1),
            Which::Page { state, selector, from, limit } => (None, state, selector, from, limit.max(1)),
        };
        let checked = self.queue_as_seen(queue, through).and_then(|queue| match &action {
            Action::Edit(_) if only.is_none() => Err(Refusal::invalid("messages are edited one at a time")),
            Action::Move(to) if to == queue.name() => {
                Err(Refusal::invalid("the messages are in that queue already"))
            }
            _ => Ok((
                queue,
                Selector::parse(selector.as_deref().unwrap_or_default()).map_err(Refusal::invalid)?,
                self.headroom_for(&action)?,
            )),
        });
        let (queue, selector, headroom) = match checked {
            Ok(checked) => checked,
            Err(refusal) => return reply(Err(refusal)),
        };
        let end = through.map_or(u64::MAX, |cutoff| cutoff.end);
        let (from, fresh_id) = (from.unwrap_or(Cursor { place: Place::FIRST, end }), self.next_id());
        let visit = PendingVisit {
            only,
            version,
            state,
            selector,
            from,
            limit,
            action,
            headroom,
            who,
            fresh_id,
            reply,
        };
        self.operate(&queue, now, |state| state.visit(visit));
    }
}

impl Inspected {
    pub(crate) fn new(stored: &StoredMessage, state: MessageState) -> Self {
        let delivery = stored.state.clone().unwrap_or_default();
        Self {
            key: MessageKey::new(stored.place, stored.message.id),
            message: stored.message.clone(),
            state,
            attempt: Attempt {
                redelivered: delivery.deliveries > 0,
                deliveries: delivery.deliveries,
                failures: delivery.failures,
            },
            last_error: delivery.last_error,
            retry_at: if let Status::Retrying { until, .. } = delivery.status { Some(until) } else { None },
            dead_letter_of: delivery.origin.map(|origin| origin.name),
            history: delivery.history,
        }
    }
}

impl From<Status> for MessageState {
    fn from(status: Status) -> Self {
        match status {
            Status::Ready | Status::Blocked { .. } => Self::Ready,
            Status::Retrying { .. } => Self::Retrying,
            Status::Held { .. } => Self::Held,
        }
    }
}

impl MessageKey {
    pub(crate) fn new(place: Place, id: MessageId) -> Self {
        Self {
            place,
            check: Fingerprint::of([id.run, id.sequence].map(u64::to_le_bytes).as_flattened()).0 as u32,
        }
    }
}

impl fmt::Display for MessageKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        spell(formatter, self.place, self.check.into())
    }
}

impl FromStr for MessageKey {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let key = parse(text).and_then(|(place, check)| Some(Self { place, check: check.try_into().ok()? }));
        key.ok_or_else(|| {
            Refusal::new(
                RefusalKind::NotFound,
                format_args!("no message {text}: an id looks like 17-4-9af3c2d1"),
            )
        })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        spell(formatter, self.place, self.end)
    }
}

impl FromStr for Cursor {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let cursor = parse(text).map(|(place, end)| Self { place, end });
        cursor.ok_or_else(|| Refusal::invalid(format_args!("'{text}' is not the `next` of an earlier page")))
    }
}

fn spell(formatter: &mut fmt::Formatter<'_>, place: Place, number: u64) -> fmt::Result {
    write!(formatter, "{}-{}-{number:08x}", place.position(), place.lane().priority())
}

fn parse(text: &str) -> Option<(Place, u64)> {
    let [position, priority, number] = text.split('-').collect::<Vec<_>>()[..] else { return None };
    let position = position.parse().ok().filter(|position| *position < Place::MAX_POSITION)?;
    Some((Lane::for_priority(priority.parse().ok()?).at(position), u64::from_str_radix(number, 16).ok()?))
}
