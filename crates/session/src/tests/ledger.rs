//! What clients have sent, been told and seen, and what the promises then allow.

use std::collections::{BTreeMap, BTreeSet};

use belfry_dialect::{Attempt, View};
use belfry_message::{Message, MessageId, Timestamp};

/// A body's label, the queue that it was sent to, and its occurrence (0 if it was not scheduled).
pub(super) type Key = (u64, &'static str, u64);

/// The simulation's model of every message, against which each delivery is checked.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) sends: BTreeMap<u64, Sent>,
    pub(super) copies: BTreeMap<Key, Copy>,
    commits: Vec<Commit>,
    /// Counts crashes.
    pub(super) run: u32,
    /// For each line of messages that must stay in order, the last one seen in this run.
    last_in_line: BTreeMap<(&'static str, u64, u8), u64>,
}

/// A committed transaction, which must happen whole or not at all.
struct Commit {
    sends: Vec<u64>,
    /// Each accepted message, and how often it had been delivered by then.
    accepts: Vec<(Key, u32)>,
}

/// What a client sent.
#[derive(Clone, Default)]
pub(super) struct Sent {
    pub(super) queues: Vec<&'static str>,
    pub(super) producer: u64,
    /// The priority or group within which its producer's order holds.
    pub(super) line: u8,
    /// Its rank in its producer's order, given when it is submitted.
    pub(super) rank: Option<u64>,
    pub(super) persistent: bool,
    pub(super) may_expire: bool,
    pub(super) run: u32,
    pub(super) confirmed: bool,
    pub(super) job: Option<Job>,
}

/// The schedule of a send.
#[derive(Clone)]
pub(super) struct Job {
    pub(super) copies: u64,
    pub(super) period: u64,
    /// The earliest that its first copy can be due, whatever the clock did before its commit.
    pub(super) not_before: u64,
    pub(super) cancel_sent: bool,
    /// The latest that the clock had ever shown when its cancellation was confirmed.
    pub(super) cancelled_by: Option<Timestamp>,
}

/// What has happened to one copy of a send.
#[derive(Default)]
pub(super) struct Copy {
    id: Option<MessageId>,
    seen: bool,
    seen_before: bool,
    failures: u32,
    is_dead_letter: bool,
    /// Delivered to a consumer that has not let go of it.
    pub(super) is_out: bool,
    /// The run in which it was last accepted for certain, and whether that is known to be on disk.
    pub(super) accepted_in: Option<u32>,
    pub(super) gone_for_good: bool,
    /// An ack that may or may not have taken effect.
    pub(super) maybe_accepted: bool,
    pub(super) deliveries: u32,
}

pub(super) fn label_of(message: &Message) -> u64 {
    u64::from_be_bytes(message.content.body[..8].try_into().unwrap())
}

impl Ledger {
    pub(super) fn crash(&mut self) {
        self.run += 1;
        self.last_in_line.clear();
        self.copies.values_mut().for_each(|copy| copy.is_out = false);
    }

    /// Checks one delivery against everything before it.
    pub(super) fn delivered(&mut self, message: &Message, attempt: Attempt, is_browsed: bool) -> Key {
        let view = View::of(message);
        let number = |name| view.property(name).map(|value| value.to_string().parse::<u64>().unwrap());
        let label = label_of(message);
        let sent = &self.sends[&label];
        let name = message.envelope.destination.name();
        let is_dead_letter = name.starts_with("DLQ.");
        let queue = *sent
            .queues
            .iter()
            .find(|queue| **queue == name.trim_start_matches("DLQ."))
            .expect("a stray message");
        let key = (label, queue, number("BELFRY_OCCURRENCE").unwrap_or(0));
        assert!(sent.rank.is_some(), "{key:?} was never committed, and arrived");

        if let Some(job) = &sent.job {
            let due = number("BELFRY_DUE_TIME").unwrap();
            assert!((1..=job.copies).contains(&key.2), "{key:?} is beyond its repeats");
            assert!(due >= job.not_before + (key.2 - 1) * job.period, "{key:?} is due too soon");
            assert!(is_dead_letter || message.envelope.enqueued_at.as_millis() >= due, "{key:?} fired early");
            assert!(
                job.cancelled_by.is_none_or(|time| due <= time.as_millis()),
                "{key:?} fired after its cancellation"
            );
        }
        if is_browsed {
            return key;
        }
        let copy = self.copies.entry(key).or_default();
        assert_eq!(*copy.id.get_or_insert(message.id), message.id, "{key:?} was enqueued twice");
        assert!(!copy.gone_for_good, "{key:?} came again after its ack was confirmed");
        assert_ne!(copy.accepted_in, Some(self.run), "{key:?} came again after its ack");
        assert!(!copy.is_out, "{key:?} is with two consumers");
        if is_dead_letter && !copy.is_dead_letter {
            (copy.is_dead_letter, copy.seen, copy.failures) = (true, false, 0);
        }
        // After a crash, a transient message may be in either queue, because its move was not synced. An
        // operator may also redrive a dead letter, which resets its count.
        let is_durable = (sent.persistent || sent.run == self.run) && queue != "tended";
        if queue == "tended" && attempt.deliveries == 0 {
            copy.seen = false;
        }
        assert!(
            is_dead_letter == copy.is_dead_letter || !is_durable,
            "{key:?} is in its queue and a dead letter too"
        );
        assert!(attempt.redelivered || !copy.seen, "{key:?} came again unmarked");
        assert!(attempt.failures >= copy.failures || !is_durable, "{key:?} lost count of its failures");
        (copy.seen_before, copy.seen, copy.is_out) = (copy.seen, true, true);
        (copy.failures, copy.accepted_in) = (attempt.failures, None);
        copy.deliveries += 1;

        let is_strict = matches!(queue, "sequential" | "grouped");
        if !is_dead_letter
            && sent.job.is_none()
            && (is_strict || (queue == "ordered" && copy.deliveries == 1))
        {
            let last = self.last_in_line.entry((queue, sent.producer, sent.line)).or_default();
            assert!(sent.rank.unwrap() >= *last, "{key:?} was overtaken");
            *last = sent.rank.unwrap();
        }
        key
    }

    /// The consumer gives it back and says that it never looked at it.
    pub(super) fn released(&mut self, key: Key) {
        self.copies.entry(key).and_modify(|copy| copy.seen = copy.seen_before);
    }

    pub(super) fn is_dead_letter(&self, key: Key) -> bool {
        self.copies[&key].is_dead_letter
    }

    pub(super) fn committed(&mut self, sends: Vec<u64>, accepts: Vec<Key>) {
        let accepts = accepts.into_iter().map(|key| {
            let copy = self.copies.get_mut(&key).unwrap();
            (copy.accepted_in, copy.is_out) = (Some(self.run), false);
            (key, copy.deliveries)
        });
        let accepts = accepts.collect();
        self.commits.push(Commit { sends, accepts });
    }

    /// After every queue has been drained.
    pub(super) fn check_nothing_is_lost(&self) {
        let arrived: BTreeSet<_> = self.copies.keys().map(|(label, ..)| *label).collect();
        let is_done = |key: &Key| {
            self.copies.get(key).is_some_and(|copy| copy.accepted_in.is_some() || copy.maybe_accepted)
        };
        for (label, sent) in &self.sends {
            let must_last = !sent.may_expire && (sent.persistent || sent.run == self.run);
            let occurrences = match &sent.job {
                Some(job) if job.cancel_sent => continue,
                Some(job) => 1..=job.copies,
                None => 0..=0,
            };
            if must_last && (sent.confirmed || arrived.contains(label)) {
                for key in occurrences
                    .flat_map(|occurrence| sent.queues.iter().map(move |queue| (*label, *queue, occurrence)))
                {
                    assert!(is_done(&key), "{key:?} is lost");
                }
            }
        }
        for Commit { sends: labels, accepts } in &self.commits {
            // The first send of each commit is persistent and cannot expire, so it is the witness.
            let has_happened = arrived.contains(&labels[0]);
            for label in labels {
                let sent = &self.sends[label];
                let may_vanish = sent.may_expire
                    || !sent.persistent
                    || sent.job.as_ref().is_some_and(|job| job.cancel_sent);
                assert!(
                    arrived.contains(label) == has_happened || (has_happened && may_vanish),
                    "commit {labels:?} is torn at {label}"
                );
            }
            for (key, deliveries) in accepts {
                let (sent, copy) = (&self.sends[&key.0], &self.copies[key]);
                let came_again = copy.deliveries > *deliveries;
                let may_vanish = sent.may_expire || !sent.persistent || copy.maybe_accepted;
                assert!(
                    came_again != has_happened || (!has_happened && may_vanish),
                    "commit {labels:?} is torn at {key:?}"
                );
            }
        }
    }
}
