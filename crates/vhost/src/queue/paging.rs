//! Deciding what to read and what to let go. A queue has one read on its way at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use belfry_journal::{
    ExpiryKey, ExpiryPage, JournalError, Page, PageLimit, Position, PriorityLevel, QueueId, Reader, RetryKey,
    Status,
};
use belfry_message::{Fingerprint, Timestamp};

use super::QueueState;
use super::entries::Phase;
use super::levels::Oldest;
use super::scanning::{MessageSet, PendingScan};
use super::selecting::SelectorInput;
use super::window::WindowId;
use crate::refusal::Refusal;

const PAGE_MESSAGES: usize = 1024;
const PAGE_BYTES: usize = 1 << 20;

/// The variants of [`ReadKind`], which take turns.
const KINDS_OF_READ: usize = 6;

#[derive(Default)]
pub(super) struct Paging {
    pub(super) active: Option<ActiveRead>,
    /// Entries whose content is needed.
    pub(super) recalls: BTreeSet<Position>,
    /// The lane with the oldest message, if that is to be dropped and is not in memory.
    pub(super) level_to_shed: Option<PriorityLevel>,
    /// The first is being read for, if any is.
    pub(super) scans: VecDeque<PendingScan>,
    /// Counts reads, so that each kind and each window has its turn.
    turn: usize,
    /// Stored messages that have left or been parked since the floors were written.
    pub(super) passed_since_first_ready: u32,
    /// Why the queue is set aside. It reads nothing meanwhile.
    pub(super) damage: Option<Refusal>,
}

pub(super) struct ActiveRead {
    pub(super) kind: ReadKind,
    /// Entries that left memory while a range was read, which may still show them.
    departed: BTreeMap<Position, Departure>,
    /// The queue was purged meanwhile.
    pub(super) is_void: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Departure {
    ForGood,
    ToDisk,
}

#[derive(Clone)]
pub(super) enum ReadKind {
    MessageScan { set: MessageSet, range: Range<Position> },
    Window { id: WindowId, range: Range<Position> },
    Contents(Vec<Position>),
    Retries { from: RetryKey, until: Timestamp },
    Group { group: Fingerprint, from: u64 },
    Expiries { from: ExpiryKey, now: Timestamp },
}

pub(crate) struct Read {
    kind: ReadKind,
    limit: PageLimit,
}

pub(crate) enum Found {
    Places(Page<Position>),
    Retries(Page<RetryKey>),
    Group(Page<u64>),
    Expiries(ExpiryPage),
}

impl Read {
    pub(crate) fn run(self, queue: QueueId, reader: &Reader) -> Result<Found, JournalError> {
        Ok(match self.kind {
            ReadKind::Window { range, .. } => Found::Places(reader.range(queue, range, self.limit)?),
            ReadKind::MessageScan { set, range } => {
                Found::Places(set.read(reader, queue, range, self.limit)?)
            }
            ReadKind::Contents(positions) => Found::Places(reader.positions(queue, &positions, self.limit)?),
            ReadKind::Retries { from, until } => {
                Found::Retries(reader.due_retries(queue, from, until, self.limit)?)
            }
            ReadKind::Group { group, from } => Found::Group(reader.group(queue, group, from, self.limit)?),
            ReadKind::Expiries { from, now } => {
                Found::Expiries(reader.expired(queue, from, now, self.limit)?)
            }
        })
    }
}

impl Paging {
    pub(super) fn recall(&mut self, position: Position) {
        self.recalls.insert(position);
    }

    /// The window whose read covers the place.
    pub(super) fn window_reading(&self, position: Position) -> Option<WindowId> {
        match &self.active.as_ref()?.kind {
            ReadKind::Window { id, range } if range.contains(&position) => Some(*id),
            _ => None,
        }
    }

    pub(super) fn note_departure(&mut self, position: Position, departure: Departure) {
        let Some(ActiveRead { kind, departed, .. }) = &mut self.active else { return };
        let may_be_on_page = match kind {
            ReadKind::Window { range, .. } | ReadKind::MessageScan { range, .. } => range.contains(&position),
            ReadKind::Expiries { .. } => true,
            ReadKind::Contents(_) | ReadKind::Retries { .. } | ReadKind::Group { .. } => false,
        };
        if may_be_on_page {
            departed.insert(position, departure);
        }
    }

    pub(super) fn void_read(&mut self) {
        if let Some(active) = &mut self.active {
            // The messages that a purge spares still need their contents.
            active.is_void = !matches!(active.kind, ReadKind::Contents(_));
        }
    }
}

impl QueueState {
    /// Shortens the longest windows until the queue is within its allowance. Each keeps its head.
    pub(super) fn trim(&mut self, allowance: usize) {
        while self.entries.ready_cost() > allowance {
            let longest = self.windows.values_mut().max_by_key(|window| window.ready.len());
            let Some(position) =
                longest.filter(|window| window.ready.len() > 1).and_then(|window| window.push_out_last())
            else {
                break;
            };
            self.evict_if_unwanted(position);
        }
        if self.entries.ready_cost() > allowance
            && self.consumers.is_empty()
            && let Some(head) = self.main().ready.first_key()
        {
            self.drop_content(head);
        }
    }

    /// If a window's head lacks its content, those behind it are likely to as well.
    pub(super) fn recall_ahead(&mut self, id: WindowId, head: Position) {
        if self.entries[head].message.is_none() && self.paging.active.is_none() {
            let ahead = self.windows[&id].ready.keys().take(PAGE_MESSAGES / 4);
            self.paging
                .recalls
                .extend(ahead.take_while(|position| self.entries[*position].message.is_none()));
        }
    }

    pub(super) fn plan_read(&mut self, now: Timestamp, allowance: usize) {
        if self.paging.active.is_some() || self.refuse_reads() {
            return;
        }
        let turn = self.paging.turn;
        let kind = (turn..turn + KINDS_OF_READ).find_map(|kind| match kind % KINDS_OF_READ {
            5 => self.begin_expiry_read().map(|from| ReadKind::Expiries { from, now }),
            4 => self.scan_to_read().map(|(set, range)| ReadKind::MessageScan { set, range }),
            0 => self.contents_to_read(),
            1 => self.window_to_read(turn / KINDS_OF_READ, allowance),
            2 => self.parking.begin_retry_read(now).map(|from| ReadKind::Retries { from, until: now }),
            _ => self.parking.begin_group_read().map(|(group, from)| ReadKind::Group { group, from }),
        });
        let Some(kind) = kind else { return };
        self.paging.turn += 1;
        // What these read is not kept.
        let bytes = if matches!(kind, ReadKind::MessageScan { .. } | ReadKind::Expiries { .. }) {
            PAGE_BYTES
        } else {
            (allowance / 2).clamp(1, PAGE_BYTES)
        };
        let limit = PageLimit { messages: PAGE_MESSAGES, bytes };
        self.effects.read = Some(Read { kind: kind.clone(), limit });
        self.paging.active = Some(ActiveRead { kind, departed: BTreeMap::new(), is_void: false });
    }

    fn contents_to_read(&mut self) -> Option<ReadKind> {
        let recalls = std::iter::from_fn(|| self.paging.recalls.pop_first());
        let lacking = recalls.filter(|position| self.entries.get(*position).is_some());
        let positions: Vec<_> = lacking.take(PAGE_MESSAGES).collect();
        (!positions.is_empty()).then_some(ReadKind::Contents(positions))
    }

    fn window_to_read(&mut self, turn: usize, allowance: usize) -> Option<ReadKind> {
        let has_room = self.entries.ready_cost() < allowance / 2;
        let to_shed = self.paging.level_to_shed.take();
        // The main window also looks into a lane out of turn, to drop or expire from it, or to learn its age.
        let out_of_turn = self.main().unread().find(|range| {
            let level = range.start.level();
            Some(level) == to_shed
                || self.has_expired_on_disk(level)
                || self.levels[&level].oldest_on_disk == Oldest::Unknown
        });
        let wanting = self.windows.iter().filter_map(|(id, window)| {
            let range = window.first_unread()?;
            (window.head().is_none() || (has_room && window.wants_refill())).then_some((*id, range))
        });
        let mut wanting: Vec<_> =
            out_of_turn.map(|range| (WindowId::MAIN, range)).into_iter().chain(wanting).collect();
        let (id, range) = (!wanting.is_empty()).then(|| wanting.swap_remove(turn % wanting.len()))?;
        self.window_mut(id).begin_read(range.start.level());
        Some(ReadKind::Window { id, range })
    }

    pub(crate) fn read_done(&mut self, found: Found, now: Timestamp) {
        let Some(active) = self.paging.active.take().filter(|active| !active.is_void && !self.deleted) else {
            return;
        };
        if self.damage().is_some() {
            return;
        }
        match (active.kind, found) {
            (ReadKind::Window { id, range }, Found::Places(page)) => {
                self.window_read(id, range, page, &active.departed)
            }
            (ReadKind::MessageScan { set, range }, Found::Places(page)) => {
                self.scan_read(set, range, page, &active.departed, now)
            }
            (ReadKind::Contents(positions), Found::Places(page)) => self.contents_read(&positions, page),
            (_, Found::Retries(page)) => self.retries_read(page),
            (_, Found::Group(page)) => self.group_read(page),
            (_, Found::Expiries(page)) => self.expiries_read(page, &active.departed),
            (_, Found::Places(_)) => unreachable!("a read is answered in kind"),
        }
    }

    fn window_read(
        &mut self,
        id: WindowId,
        range: Range<Position>,
        page: Page<Position>,
        departed: &BTreeMap<Position, Departure>,
    ) {
        let Some(window) = self.windows.get_mut(&id) else { return };
        let reached = page.next.unwrap_or(range.end);
        window.end_read(reached.offset()..range.end.offset());
        if id == WindowId::MAIN {
            let is_caught_up = window.unread().all(|unread| unread.start.level() != range.start.level());
            let last = page.messages.last().map(|stored| &stored.message.envelope).filter(|_| !is_caught_up);
            // What follows the page is unknown, so it is read as soon as the page has expired.
            let level = self.levels.entry(range.start.level()).or_default();
            level.head_expiry_on_disk = Some(Timestamp::EPOCH);
            level.oldest_on_disk =
                last.map_or(Oldest::None, |envelope| Oldest::NotBefore(envelope.enqueued_at));
        }
        for stored in page.messages {
            match self.entries.get(stored.position).map(|entry| entry.phase) {
                None if stored.status() == Status::Ready && !departed.contains_key(&stored.position) => {
                    self.load(stored)
                }
                Some(Phase::Ready | Phase::Dormant) => self.entries.update(stored.position, |entry| {
                    entry.message.get_or_insert(stored.message);
                    entry.phase = Phase::Ready;
                }),
                _ => {}
            }
        }
        // Messages that were never written are found here too.
        let window = self.windows.get_mut(&id).expect("it was there a moment ago");
        let mut passed_over = Vec::new();
        for (position, entry) in
            self.entries.range(range.start..reached).filter(|(_, entry)| entry.phase == Phase::Ready)
        {
            match &entry.message {
                Some(message) => window.admit(position, Some(&SelectorInput::new(message, entry.attempt()))),
                None => window.consider(position, None),
            }
            passed_over.extend((!window.ready.contains(position)).then_some(position));
        }
        passed_over.into_iter().for_each(|position| self.evict_if_unwanted(position));
    }

    fn contents_read(&mut self, positions: &[Position], page: Page<Position>) {
        let (read, rest) = positions
            .split_at(positions.partition_point(|position| page.next.is_none_or(|next| *position < next)));
        // Ready ones were only wanted ahead of time, and are asked for again when their turn comes.
        let is_awaited = |position: &&Position| {
            self.entries.get(**position).is_some_and(|entry| entry.phase != Phase::Ready)
        };
        self.paging.recalls.extend(rest.iter().filter(is_awaited));
        let mut found = page.messages.into_iter().peekable();
        for &position in read {
            let stored = found.next_if(|stored| stored.position == position);
            let Some(phase) = self.entries.get(position).map(|entry| entry.phase) else { continue };
            // Any other entry has moved on since it was asked for.
            if let Some(stored) =
                stored.filter(|_| !matches!(phase, Phase::Dormant | Phase::Out { .. } | Phase::Leaving))
            {
                self.entries
                    .update(position, |entry| entry.message = entry.message.take().or(Some(stored.message)));
            }
            match phase {
                Phase::Returning { awaited: None } => self.finish_return(position),
                Phase::Dying(cause) => self.send_away(position, cause),
                _ => {}
            }
        }
    }
}
