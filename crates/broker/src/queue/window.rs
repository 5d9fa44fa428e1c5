use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use belfry_journal::{Lane, Place};
use belfry_selector::Selector;

use super::consumers::Rank;
use crate::filter::Subject;
use crate::{ConsumerId, DenseMap};

/// Reading ahead starts when a window has fewer messages than this.
const REFILL_BELOW: usize = 2048;

/// A window this close to the end of a lane keeps what arrives, so that it can catch up.
const NEARLY_CAUGHT_UP: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WindowId(pub(super) u64);

impl WindowId {
    pub(super) const MAIN: Self = Self(0);
}

/// What the consumers with one selector see of a queue, or one browser.
///
/// Every ready message that the selector matches is in `ready` or within `unread`. So each is
/// examined once, however deep it lies, unless it is pushed out again for want of memory.
pub(super) struct Window {
    pub(super) selector: Option<Selector>,
    /// A browser's window takes only what it reads, and delivering from it removes nothing.
    pub(super) browses: bool,
    pub(super) ready: DenseMap<Place, ()>,
    unread: BTreeMap<Lane, Range<u64>>,
    /// While a lane is read, what has been missed in it since the read began.
    reading: Option<(Lane, Option<Range<u64>>)>,
    refill_below: usize,
    pub(super) members: usize,
    /// Members that are not known to be full, in the order in which they are served.
    pub(super) hungry: VecDeque<(Rank, ConsumerId)>,
    pub(super) last_served: u64,
    pub(super) stall: Option<Stall>,
}

/// Why the first message of a window cannot go out although a consumer would take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stall {
    /// A read or a write will end it.
    Disk,
    /// A consumer, a timer or an operator will.
    Order,
}

impl Window {
    pub(super) fn new(selector: Option<Selector>, browses: bool) -> Self {
        Self {
            selector,
            browses,
            ready: DenseMap::default(),
            unread: BTreeMap::new(),
            reading: None,
            refill_below: REFILL_BELOW,
            members: 0,
            hungry: VecDeque::new(),
            last_served: 0,
            stall: None,
        }
    }

    /// The next message, unless an earlier one may still be on disk.
    pub(super) fn head(&self) -> Option<Place> {
        let first = self.ready.first_key()?;
        self.first_unread().is_none_or(|unread| first < unread.start).then_some(first)
    }

    /// The same among the messages of one priority.
    pub(super) fn head_of(&self, lane: Lane) -> Option<Place> {
        let (first, ()) =
            self.ready.iter_from(lane.at(0)).next().filter(|(place, _)| place.lane() == lane)?;
        self.unread_in(lane).is_none_or(|unread| first.position() < unread.start).then_some(first)
    }

    pub(super) fn unread_in(&self, lane: Lane) -> Option<&Range<u64>> {
        self.unread.get(&lane)
    }

    pub(super) fn first_unread(&self) -> Option<Range<Place>> {
        self.unread().next()
    }

    pub(super) fn unread(&self) -> impl Iterator<Item = Range<Place>> {
        self.unread.iter().map(|(lane, range)| lane.at(range.start)..lane.at(range.end))
    }

    pub(super) fn wants_refill(&self) -> bool {
        self.members > 0 && self.ready.len() < self.refill_below
    }

    /// Takes a ready message if it matches and is near enough to be worth keeping. Only a window
    /// without a selector can take one whose content is not at hand.
    pub(super) fn consider(&mut self, place: Place, subject: Option<&Subject<'_>>) {
        let position = place.position();
        let is_far = self.unread.get(&place.lane()).is_some_and(|unread| {
            unread.contains(&position)
                || (position >= unread.end && unread.end - unread.start > NEARLY_CAUGHT_UP)
        });
        if is_far || (self.selector.is_some() && subject.is_none()) {
            self.miss(place);
        } else {
            self.admit(place, subject);
        }
    }

    pub(super) fn admit(&mut self, place: Place, subject: Option<&Subject<'_>>) {
        if self
            .selector
            .as_ref()
            .is_none_or(|selector| subject.is_some_and(|subject| subject.matches(selector)))
        {
            self.ready.insert(place, ());
        }
    }

    /// Leaves the last message to be read again later.
    pub(super) fn push_out_last(&mut self) -> Option<Place> {
        let place = self.ready.last_key()?;
        self.ready.remove(place);
        self.miss(place);
        self.refill_below = REFILL_BELOW.min(self.ready.len() / 2);
        Some(place)
    }

    pub(super) fn miss(&mut self, place: Place) {
        self.miss_range(place.lane(), place.position()..place.position() + 1);
    }

    pub(super) fn miss_range(&mut self, lane: Lane, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        let widened = hull(self.unread.remove(&lane), &range);
        self.unread.insert(lane, widened);
        if let Some((_, missed)) = self.reading.as_mut().filter(|(reading, _)| *reading == lane) {
            *missed = Some(hull(missed.take(), &range));
        }
    }

    pub(super) fn begin_read(&mut self, lane: Lane) {
        self.reading = Some((lane, None));
    }

    /// `rest` is the part of the range that the page did not reach.
    pub(super) fn end_read(&mut self, rest: Range<u64>) {
        let Some((lane, missed)) = self.reading.take() else { return };
        self.unread.remove(&lane);
        self.miss_range(lane, rest);
        self.miss_range(lane, missed.unwrap_or_default());
        self.refill_below = REFILL_BELOW;
    }

    pub(super) fn clear(&mut self) {
        self.ready = DenseMap::default();
        self.unread.clear();
        self.reading = None;
    }

    /// Puts a consumer behind all others of its rank.
    pub(super) fn line_up(&mut self, rank: Rank, consumer: ConsumerId) {
        let index = self.hungry.iter().rposition(|(other, _)| *other <= rank).map_or(0, |index| index + 1);
        self.hungry.insert(index, (rank, consumer));
    }

    pub(super) fn step_out(&mut self, consumer: ConsumerId) {
        if let Some(index) = self.hungry.iter().position(|(_, hungry)| *hungry == consumer) {
            self.hungry.remove(index);
        }
    }
}

fn hull(range: Option<Range<u64>>, other: &Range<u64>) -> Range<u64> {
    range.map_or(other.clone(), |range| range.start.min(other.start)..range.end.max(other.end))
}
