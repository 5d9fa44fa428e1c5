//! One AMQP session: its windows, its links, and the deliveries that the client has yet to settle.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use belfry_codec::amqp10::{Begin, Flow};
use belfry_session::{DeliveryId, TransactionId};
use rustc_hash::FxHashMap;

use crate::delivering::Outgoing;
use crate::link::{Consumer, Link, LinkEnd, Producer};

/// A client is slowed by link credit and by its socket, so the window is as wide as all clients can count.
const WINDOW: u32 = i32::MAX.cast_unsigned();

pub(crate) const MAX_HANDLE: u32 = 65_535;

pub(crate) struct Channel {
    pub links: FxHashMap<u32, Link>,
    pub max_handle: u32,
    /// Belfry has ended it, and drops what comes until the client ends it too.
    pub is_ending: bool,
    /// It has had a link to the transaction coordinator.
    pub is_transacted: bool,
    next_incoming_id: u32,
    /// The value of `next_incoming_id` from which the client last heard the window measured.
    announced_id: u32,
    next_outgoing_id: u32,
    /// How many more frames the client takes.
    pub room: u32,
    /// Delivery ids are the low half of this. It starts a lap ahead, so that any id lies behind it.
    pub next_delivery: u64,
    pub unsettled: BTreeMap<u64, Unsettled>,
    /// A delivery that could not be written whole. Meanwhile the channel's consumers get no other.
    pub stalled: Option<Box<Outgoing>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Unsettled {
    pub delivery: DeliveryId,
    pub handle: u32,
    /// The transaction that has its outcome.
    pub transaction: Option<TransactionId>,
}

/// A delivery's id on the wire.
pub(crate) fn low_half(number: u64) -> u32 {
    number as u32
}

impl Channel {
    /// Also gives the answer.
    pub(crate) fn begin(number: u16, begin: &Begin) -> (Self, Begin) {
        let channel = Self {
            links: FxHashMap::default(),
            max_handle: begin.handle_max.unwrap_or(u32::MAX).min(MAX_HANDLE),
            is_ending: false,
            is_transacted: false,
            next_incoming_id: begin.next_outgoing_id,
            announced_id: begin.next_outgoing_id,
            next_outgoing_id: 0,
            room: begin.incoming_window,
            next_delivery: 1 << 32,
            unsettled: BTreeMap::new(),
            stalled: None,
        };
        let answer = Begin {
            remote_channel: Some(number),
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            handle_max: Some(MAX_HANDLE),
            ..Begin::default()
        };
        (channel, answer)
    }

    /// Gives whether it is time to reopen the window.
    pub(crate) fn count_incoming_frame(&mut self) -> bool {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.next_incoming_id.wrapping_sub(self.announced_id) >= WINDOW / 2
    }

    pub(crate) fn count_outgoing_frame(&mut self) {
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        self.room -= 1;
    }

    pub(crate) fn read_window(&mut self, flow: &Flow) {
        self.room = remaining(flow.incoming_window, flow.next_incoming_id, self.next_outgoing_id);
    }

    /// The state of the channel, and of a link if one is named.
    pub(crate) fn flow(&mut self, handle: Option<u32>) -> Flow {
        self.announced_id = self.next_incoming_id;
        let (counts, drain) = match handle.and_then(|handle| self.links.get(&handle)).map(|link| &link.end) {
            Some(LinkEnd::Producer(link)) => (Some((link.delivery_count, link.credit)), false),
            Some(LinkEnd::Consumer(link)) => (Some((link.delivery_count, link.credit)), link.wants_drain),
            _ => (None, false),
        };
        Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: WINDOW,
            handle,
            delivery_count: counts.map(|(count, _)| count),
            link_credit: counts.map(|(_, credit)| credit),
            drain,
            ..Flow::default()
        }
    }

    /// The numbers that a disposition's ids stand for.
    pub(crate) fn numbers(&self, first: u32, last: u32) -> RangeInclusive<u64> {
        let start = self.next_delivery - u64::from(low_half(self.next_delivery).wrapping_sub(first));
        // A last that comes before the first covers nothing more.
        let span = i32::try_from(last.wrapping_sub(first)).map_or(0, i32::cast_unsigned);
        start..=start + u64::from(span)
    }

    /// Whether no delivery that is older than this unsettled one is unsettled on its link.
    pub(crate) fn is_oldest_of_link(&mut self, number: u64, handle: u32) -> bool {
        let Some(from) = self.consumer(handle).map(|consumer| consumer.settled_below) else { return false };
        let oldest = self.unsettled.range(from..).find(|(_, unsettled)| unsettled.handle == handle);
        let oldest = oldest.map_or(number, |(oldest, _)| *oldest);
        self.consumer(handle).into_iter().for_each(|consumer| consumer.settled_below = oldest);
        oldest == number
    }

    pub(crate) fn producer(&mut self, handle: u32) -> Option<&mut Producer> {
        match &mut self.links.get_mut(&handle)?.end {
            LinkEnd::Producer(producer) => Some(producer),
            _ => None,
        }
    }

    pub(crate) fn consumer(&mut self, handle: u32) -> Option<&mut Consumer> {
        match &mut self.links.get_mut(&handle)?.end {
            LinkEnd::Consumer(consumer) => Some(consumer),
            _ => None,
        }
    }
}

/// What is left of a grant that the client made when it had seen `seen` of the `sent` frames or
/// deliveries. Belfry counts both from zero.
pub(crate) fn remaining(granted: u32, seen: Option<u32>, sent: u32) -> u32 {
    granted.saturating_sub(sent.wrapping_sub(seen.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_is_reduced_by_what_crossed_it_also_across_the_wrap() {
        assert_eq!(remaining(10, None, 3), 7);
        assert_eq!(remaining(10, Some(u32::MAX), 2), 7);
        assert_eq!(remaining(2, Some(0), 3), 0);
        assert_eq!(remaining(u32::MAX, Some(5), 5), u32::MAX);
    }

    #[test]
    fn a_range_of_ids_is_followed_across_the_wrap() {
        let (mut channel, _) = Channel::begin(0, &Begin::default());
        let lap = 2 << 32;
        channel.next_delivery = lap + 2;
        assert_eq!(channel.numbers(u32::MAX, 1), lap - 1..=lap + 1);
        assert_eq!(channel.numbers(1, 0), lap + 1..=lap + 1);
    }

    #[test]
    fn the_window_is_reopened_before_it_shuts() {
        let (mut channel, _) = Channel::begin(0, &Begin { next_outgoing_id: u32::MAX, ..Begin::default() });
        assert!(!channel.count_incoming_frame());
        channel.next_incoming_id = WINDOW / 2;
        assert!(channel.count_incoming_frame());
        assert_eq!(channel.flow(None).next_incoming_id, Some(WINDOW / 2 + 1));
        assert!(!channel.count_incoming_frame());
    }
}
