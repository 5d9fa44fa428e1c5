//! An operator's look at one page of a queue, and what is then done with the messages on it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use belfry_journal::{
    Change, DeliveryState, Extent, HistoryEvent, JournalError, Page, PageLimit, Place, QueueId, Reader,
    Status, StoredMessage,
};
use belfry_message::{Message, MessageId, Name, Timestamp};
use belfry_selector::Selector;

use super::QueueState;
use super::entries::Phase;
use super::paging::Departure;
use crate::filter::Subject;
use crate::operator::{Answer, Headroom, Move, Target};
use crate::{
    Action, Cursor, Inspected, MessageKey, MessageState, Refusal, RefusalKind, Reply, Version, Visited,
};

/// A page holds the queue's lock while it is examined, so it is not longer than this.
const MAX_EXAMINED: usize = 1024;

pub(crate) struct PendingVisit {
    pub(crate) only: Option<MessageKey>,
    pub(crate) version: Option<Version>,
    pub(crate) state: Option<MessageState>,
    pub(crate) selector: Option<Selector>,
    pub(crate) from: Cursor,
    pub(crate) limit: usize,
    pub(crate) action: Action,
    pub(crate) headroom: Headroom,
    pub(crate) who: Name,
    /// The name for a new body, if there is to be one.
    pub(crate) fresh_id: MessageId,
    pub(crate) reply: Reply<Visited>,
}

/// Where on disk a visit looks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shelf {
    Queue,
    Parked(MessageState),
    Log,
}

impl Shelf {
    pub(super) fn read(
        self,
        reader: &Reader,
        queue: QueueId,
        range: Range<Place>,
        limit: PageLimit,
    ) -> Result<Page<Place>, JournalError> {
        match self {
            Self::Queue => reader.range(queue, range, limit),
            Self::Parked(state) => {
                reader.with_status(queue, range, |status| MessageState::from(status) == state, limit)
            }
            Self::Log => reader.range(queue.log(), range, limit),
        }
    }
}

fn conflict(text: &str) -> Refusal {
    Refusal::new(RefusalKind::Conflict, text)
}

impl QueueState {
    /// The position of the next message to arrive.
    pub(crate) fn end(&self) -> u64 {
        self.arrived
    }

    /// Messages that are being written count too.
    pub(crate) fn may_hold_later_than(&self, end: u64) -> bool {
        self.next_position > end && (self.messages > 0 || self.next_position > self.arrived)
    }

    pub(crate) fn visit(&mut self, mut visit: PendingVisit) {
        visit.from.end = visit.from.end.min(self.arrived);
        self.paging.visits.push_back(visit);
        if self.deleted {
            self.refuse_visits();
        }
    }

    pub(super) fn refuse_visits(&mut self) {
        for visit in std::mem::take(&mut self.paging.visits) {
            let refusal = Refusal::new(RefusalKind::NotFound, "the queue was deleted");
            self.effects.answers.push(Answer::new(visit.reply, Err(refusal), Vec::new()));
        }
    }

    pub(super) fn visit_to_read(&self) -> Option<(Shelf, Range<Place>)> {
        let visit = self.paging.visits.front()?;
        let shelf = match visit.state {
            Some(MessageState::Done) => Shelf::Log,
            Some(state @ (MessageState::Held | MessageState::Retrying)) => Shelf::Parked(state),
            _ => Shelf::Queue,
        };
        let range = match visit.only {
            // A message that is still being written is not there yet.
            Some(key) if key.place.position() < self.arrived => Some(key.place..key.place.next()),
            Some(_) => None,
            None => self.next_range(visit.from, visit.state),
        };
        Some((shelf, range.unwrap_or(Place::LAST..Place::LAST)))
    }

    /// The first stretch of one lane, from `from` on, that may hold messages in this state.
    fn next_range(&self, cursor: Cursor, state: Option<MessageState>) -> Option<Range<Place>> {
        let from = cursor.place;
        self.lanes.keys().find_map(|lane| {
            let end = lane.at(cursor.end);
            let start = match state {
                Some(MessageState::Done) => lane.at(0),
                Some(MessageState::InFlight) => {
                    let entries = self.entries.range(from.clamp(lane.at(0), end)..end);
                    entries.filter(|(_, entry)| !entry.is_waiting()).map(|(place, _)| place).next()?
                }
                // Only parked messages lie below the floor.
                _ if self.parking.is_empty() => lane.at(self.floor(*lane)),
                _ => lane.at(0),
            };
            Some(start.max(from)..end).filter(|range| !range.is_empty())
        })
    }

    pub(super) fn visit_read(
        &mut self,
        shelf: Shelf,
        range: Range<Place>,
        page: Page<Place>,
        departed: &BTreeMap<Place, Departure>,
        now: Timestamp,
    ) {
        let Some(mut visit) = self.paging.visits.pop_front() else { return };
        // The page may be wrong about a message that went to disk meanwhile, so it ends before it.
        let unsure =
            departed.iter().find(|(_, departure)| **departure == Departure::ToDisk && shelf != Shelf::Log);
        let mut reached =
            unsure.map(|(place, _)| *place).into_iter().chain(page.next).min().unwrap_or(range.end);
        let (mut messages, mut moves, mut refusal) = (Vec::new(), Vec::new(), None);
        let found = self.merge_with_memory(shelf, range.start..reached, page.messages, departed);
        for (examined, (stored, state)) in found.into_iter().enumerate() {
            if messages.len() == visit.limit || examined == MAX_EXAMINED {
                reached = stored.place;
                break;
            }
            let mut inspected = Inspected::new(&stored, state);
            let subject = Subject::new(&stored.message, inspected.attempt);
            let is_wanted = visit.only.is_none_or(|key| key == inspected.key)
                && visit.state.is_none_or(|wanted| wanted == state)
                && visit.selector.as_ref().is_none_or(|selector| subject.matches(selector));
            if is_wanted {
                match self.act(&mut visit, stored, &mut inspected, &mut moves, now) {
                    Ok(()) => messages.push(inspected),
                    Err(why) if why.kind == RefusalKind::Full => {
                        (reached, refusal) = (inspected.key.place, Some(why));
                        break;
                    }
                    Err(why) => refusal = Some(why),
                }
            }
        }
        // A page that got somewhere ends where the room did, and the next one gives the cause.
        let lack_of_room = refusal.take_if(|why| why.kind == RefusalKind::Full && messages.is_empty());
        if let Some(why) = lack_of_room {
            return self.effects.answers.push(Answer::new(visit.reply, Err(why), moves));
        }
        let result = match visit.only {
            None => {
                let rest = self.next_range(Cursor { place: reached, ..visit.from }, visit.state);
                Ok(Visited { messages, next: rest.map(|rest| Cursor { place: rest.start, ..visit.from }) })
            }
            Some(_) if !messages.is_empty() => Ok(Visited { messages, next: None }),
            Some(_) if refusal.is_none() && shelf == Shelf::Queue => {
                visit.state = unsure.is_none().then_some(MessageState::Done);
                return self.paging.visits.push_front(visit);
            }
            Some(key) => Err(refusal
                .unwrap_or_else(|| Refusal::new(RefusalKind::NotFound, format_args!("no message {key}")))),
        };
        self.effects.answers.push(Answer::new(visit.reply, result, moves));
    }

    /// The messages in the range as they are now.
    fn merge_with_memory(
        &self,
        shelf: Shelf,
        range: Range<Place>,
        page: Vec<StoredMessage>,
        departed: &BTreeMap<Place, Departure>,
    ) -> Vec<(StoredMessage, MessageState)> {
        let page = page.into_iter().filter(|stored| range.contains(&stored.place));
        if shelf == Shelf::Log {
            return page.map(|stored| (stored, MessageState::Done)).collect();
        }
        let on_disk = page.filter(|stored| !departed.contains_key(&stored.place));
        let mut found: BTreeMap<_, _> =
            on_disk.map(|stored| (stored.place, (stored.status().into(), stored))).collect();
        for (place, entry) in self.entries.range(range).take(MAX_EXAMINED + 1) {
            let from_disk = found.remove(&place).map(|(_, stored)| stored.message);
            let state = if entry.is_waiting() { MessageState::Ready } else { MessageState::InFlight };
            if let Some(message) = entry.message.clone().or(from_disk) {
                found.insert(
                    place,
                    (state, StoredMessage { place, message, state: entry.state.as_deref().cloned() }),
                );
            }
        }
        found.into_values().map(|(state, stored)| (stored, state)).collect()
    }

    /// Refuses before it changes anything. `inspected` is left as the message then is.
    fn act(
        &mut self,
        visit: &mut PendingVisit,
        stored: StoredMessage,
        inspected: &mut Inspected,
        moves: &mut Vec<Move>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let (place, state, who) = (stored.place, inspected.state, Some(visit.who.clone()));
        let delivery = stored.state.clone().unwrap_or_default();
        if visit.version.is_some_and(|version| version != Version::of(&stored.message)) {
            return Err(conflict("the message has been edited since it was read"));
        }
        let (key, resume_at, disk) =
            (inspected.key, Cursor { place, ..visit.from }, visit.headroom.check_disk());
        let mut send_to = |place, target| {
            disk.clone().map(|()| {
                let (message, state, who) = (stored.message.clone(), delivery.clone(), visit.who.clone());
                moves.push(Move { place, key, resume_at, message, state, target, who });
            })
        };
        let is_parked = matches!(state, MessageState::Held | MessageState::Retrying);
        match (&visit.action, state) {
            (Action::Look, _) | (Action::Hold, MessageState::Held) => return Ok(()),
            (Action::Retry, MessageState::Done) => return send_to(None, Target::Again),
            (_, MessageState::Done) => {
                return Err(conflict("the message is done, and can only be read or sent again"));
            }
            (_, MessageState::InFlight) => {
                return Err(conflict("a consumer has the message: close that consumer first"));
            }
            (Action::Move(_), _) => {
                send_to(Some(place), Target::Queue(visit.headroom.take(&stored.message)?))?
            }
            (Action::Retry, _) => match &delivery.origin {
                Some(origin) => send_to(Some(place), Target::Origin(origin.clone()))?,
                None if is_parked => {}
                None => {
                    return Err(conflict(
                        "the message is ready, and neither held, retrying nor a dead letter",
                    ));
                }
            },
            (Action::Edit(_), _) if state != MessageState::Held && delivery.origin.is_none() => {
                return Err(conflict("only a held or dead-lettered message can be edited: hold it first"));
            }
            (Action::Delete | Action::Hold | Action::Edit(_), _) => {}
        }
        let edited = match &visit.action {
            Action::Edit(edit) => {
                disk?;
                let edited = Message { body_id: visit.fresh_id, ..edit(&stored.message)? };
                self.check_growth(&stored.message, &edited)?;
                Some(edited)
            }
            _ => None,
        };
        self.take_in_hand(stored);
        match &visit.action {
            Action::Delete => {
                self.counters.dropped += 1;
                self.discard(place);
                return Ok(());
            }
            Action::Retry if delivery.origin.is_none() => {
                self.entries.update(place, |entry| entry.state.get_or_insert_default().failures = 0);
                self.note(place, HistoryEvent::Retried, who, now);
            }
            Action::Move(_) | Action::Retry => {
                self.entries.set_phase(place, Phase::Leaving);
                return Ok(());
            }
            Action::Hold => self.note(place, HistoryEvent::Held, who, now),
            Action::Look | Action::Edit(_) => {
                edited.into_iter().for_each(|edited| self.replace_content(place, Arc::new(edited)));
                self.note(place, HistoryEvent::Edited, who, now);
            }
        }
        let is_held = matches!(visit.action, Action::Hold)
            || (state == MessageState::Held && !matches!(visit.action, Action::Retry));
        *inspected = self.put_down(place, is_held);
        Ok(())
    }

    fn check_growth(&self, old: &Message, new: &Message) -> Result<(), Refusal> {
        let (_, room) = self.room();
        if new.content.body.len().saturating_sub(old.content.body.len()) as u64 > room {
            return Err(Refusal::new(
                RefusalKind::Full,
                "the queue is full: the new body would pass its max_bytes",
            ));
        }
        Ok(())
    }

    /// Makes a waiting message an entry with its content, on offer nowhere.
    fn take_in_hand(&mut self, stored: StoredMessage) {
        let place = stored.place;
        if self.entries.get(place).is_some() {
            self.withdraw(place);
            self.entries
                .update(place, |entry| (entry.message, entry.phase) = (Some(stored.message), Phase::Ready));
        } else if stored.status() == Status::Ready {
            self.load(stored);
        } else {
            self.unpark(stored);
        }
    }

    fn put_down(&mut self, place: Place, is_held: bool) -> Inspected {
        let entry = &self.entries[place];
        let (state, group): (DeliveryState, _) =
            (entry.state.as_deref().cloned().unwrap_or_default(), entry.group);
        let message = entry.message.clone().expect("a message in hand has its content");
        let stored = StoredMessage { place, message, state: Some(state.clone()) };
        if is_held {
            self.park(place, Status::Held { group });
            return Inspected::new(&stored, MessageState::Held);
        }
        if entry.is_stored {
            self.store_state(place, Status::Ready, state);
        }
        if let Some(&owner) = group.and_then(|group| self.consumers.group_owners.get(&group)) {
            self.unreserve(owner);
        }
        self.offer(place);
        Inspected::new(&stored, MessageState::Ready)
    }

    fn replace_content(&mut self, place: Place, message: Arc<Message>) {
        let (queue, entry, extent) = (self.id, &self.entries[place], Extent::of(&message));
        self.body_bytes = self.body_bytes - entry.extent.body_bytes + extent.body_bytes;
        if entry.is_stored {
            self.effects.changes.push(Change::DeleteMessage {
                queue,
                place,
                extent: entry.extent,
                has_state: false,
            });
            self.effects.changes.push(Change::PutMessage { queue, place, message: message.clone() });
        }
        self.entries.update(place, |entry| (entry.message, entry.extent) = (Some(message), extent));
    }

    /// An operator's move is on disk, or could not be made, and the message has its status back.
    pub(crate) fn end_move(&mut self, place: Place, kept: Option<Status>) {
        if self.deleted {
            return;
        }
        match kept {
            None => {
                self.counters.dropped += 1;
                self.depart(place);
            }
            Some(status @ (Status::Held { .. } | Status::Retrying { .. })) => self.park(place, status),
            Some(Status::Ready | Status::Blocked { .. }) => {
                self.entries.set_phase(place, Phase::Ready);
                self.offer(place);
            }
        }
    }
}
