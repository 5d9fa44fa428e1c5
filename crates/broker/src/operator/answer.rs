//! The end of an operator's request: its moves between queues, a sync, and the reply.

use std::sync::Arc;

use belfry_journal::{Batch, DeliveryState, HistoryEvent, JournalError, Origin, Place, Status, Work};
use belfry_message::{Address, Message, Name, Now};

use super::headroom::set_room_aside;
use crate::arrivals::{Arrivals, Placement};
use crate::dead_letter::EXPLANATION;
use crate::{Broker, Cursor, MessageKey, QueueRef, Refusal, RefusalKind, Reply, Visited};

pub(crate) struct Answer {
    reply: Reply<Visited>,
    result: Result<Visited, Refusal>,
    moves: Vec<Move>,
}

pub(crate) struct Move {
    /// A message from the log leaves no place.
    pub(crate) place: Option<Place>,
    pub(crate) key: MessageKey,
    /// Where the work goes on, should this message find no room.
    pub(crate) resume_at: Cursor,
    pub(crate) message: Arc<Message>,
    pub(crate) state: DeliveryState,
    pub(crate) target: Target,
    pub(crate) who: Name,
}

pub(crate) enum Target {
    Queue(QueueRef),
    Origin(Origin),
    /// The end of the same queue.
    Again,
}

impl Answer {
    pub(crate) fn new(reply: Reply<Visited>, result: Result<Visited, Refusal>, moves: Vec<Move>) -> Self {
        Self { reply, result, moves }
    }

    pub(crate) fn from(self, source: QueueRef) -> impl Work<Broker> {
        Answering { source, answer: self, arrivals: Arrivals::default(), ended: Vec::new() }
    }
}

struct Answering {
    source: QueueRef,
    answer: Answer,
    arrivals: Arrivals,
    /// Each place that was to be left, and the status that it keeps if it has not been.
    ended: Vec<(Place, Option<Status>)>,
}

impl Move {
    fn placement(self, broker: &Broker, source: &QueueRef, now: Now) -> Option<Placement> {
        let mut message = Arc::unwrap_or_clone(self.message);
        let mut state = self.state.carried_over(message.envelope.enqueued_at);
        let (queue, event) = match self.target {
            Target::Queue(queue) => {
                message.envelope.destination = Address::Queue(queue.name().clone());
                (queue, HistoryEvent::Moved)
            }
            Target::Origin(origin) => {
                message.envelope.destination = origin.destination;
                EXPLANATION.into_iter().for_each(|name| message.overlay.properties.hide(name));
                let remade = || origin.is_named.then(|| broker.queue_on_first_use(&origin.name, now))?;
                (broker.queue_by_id(origin.queue).or_else(remade)?, HistoryEvent::Retried)
            }
            Target::Again => {
                message.id = broker.next_id();
                message.overlay.retimed |= message.envelope.expires_at.take().is_some();
                (source.clone(), HistoryEvent::Retried)
            }
        };
        if queue.lock().deleted {
            return None;
        }
        message.envelope.enqueued_at = now.wall;
        state.note(now.wall, event, Some(self.who), Some(format!("from {}", source.name())));
        Some(Placement { state: Some(Box::new(state)), ..Placement::new(queue, Arc::new(message)) })
    }
}

impl Work<Broker> for Answering {
    fn prepare(&mut self, broker: &Broker, batch: &mut Batch, now: Now) -> Result<(), JournalError> {
        let (mut stranded, mut stop) = (Vec::new(), None);
        for item in std::mem::take(&mut self.answer.moves) {
            let (place, key, status, resume_at) = (item.place, item.key, item.state.status, item.resume_at);
            // Once one finds no room, those behind it stay too, and so keep their order.
            let mut placement = if stop.is_none() { item.placement(broker, &self.source, now) } else { None };
            if let Some(Err(full)) = placement.as_mut().map(set_room_aside) {
                (placement, stop) = (None, Some((full, resume_at)));
            }
            self.ended.extend(place.map(|place| (place, placement.is_none().then_some(status))));
            match placement {
                Some(placement) => self.arrivals.add(broker, placement, batch, now)?,
                None => stranded.push(key),
            }
        }
        if let Ok(visited) = &mut self.answer.result {
            visited.messages.retain(|message| !stranded.contains(&message.key));
            match stop {
                Some((full, _)) if visited.messages.is_empty() => self.answer.result = Err(full),
                Some((_, resume_at)) => visited.next = Some(resume_at),
                None if visited.messages.is_empty() && visited.next.is_none() && !stranded.is_empty() => {
                    let text = "the queue or subscription that it would go to no longer exists";
                    self.answer.result = Err(Refusal::new(RefusalKind::Conflict, text));
                }
                None => {}
            }
        }
        batch.require_sync();
        let source = self.source.lock();
        let moved = self.ended.iter().filter(|(_, kept)| kept.is_none());
        moved.filter_map(|(place, _)| source.deletion(*place)).try_for_each(|change| batch.apply(change))
    }

    fn written(self: Box<Self>, broker: &Broker, now: Now) {
        broker.operate(&self.source, now, |state| {
            self.ended.iter().for_each(|(place, kept)| state.end_move(*place, *kept))
        });
        self.arrivals.arrive(broker, now);
        (self.answer.reply)(self.answer.result);
    }
}

/// Replies once all that was submitted before is on disk.
pub(super) struct WhenSynced<T>(pub(super) Reply<T>, pub(super) Result<T, Refusal>);

impl<T: Send> Work<Broker> for WhenSynced<T> {
    fn prepare(&mut self, _: &Broker, batch: &mut Batch, _: Now) -> Result<(), JournalError> {
        batch.require_sync();
        Ok(())
    }

    fn written(self: Box<Self>, _: &Broker, _: Now) {
        (self.0)(self.1);
    }
}
