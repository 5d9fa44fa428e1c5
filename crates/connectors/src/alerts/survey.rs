//! Finds held, dead-lettered and old messages by looking at queues, as an operator would.
//!
//! What waits in a queue outlives a crash, so nothing is missed, and a message's path pays nothing.

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::time::Duration;

use belfry_message::{Name, Timestamp};
use belfry_vhost::{
    HistoryEvent, MessageFilter, MessageScan, MessageState, Pattern, QueueStats, ScanAction, ScanCursor,
    ScanPage, ScannedMessage, VirtualHost, now,
};
use tokio::sync::oneshot;

use super::QUEUE_PREFIX;
use super::incidents::{Problem, Sighting, Subject};

const PAGE: usize = 256;

/// The most of one queue that a look reads.
const MAX_MESSAGES: usize = 4096;
const MAX_BYTES: usize = 64 << 20;

pub(super) struct Survey {
    broker: Arc<VirtualHost>,
    pattern: Pattern,
    max_age: Option<Duration>,
    /// By the queue that holds the messages.
    tallies: BTreeMap<Subject, Tally>,
    /// Each queue's count of dead letters at the last look, and the time of that.
    counted: Option<(BTreeMap<Name, u64>, Timestamp)>,
    /// Queues whose count rose after these times. The letters may not have arrived by that look.
    risen: Vec<(Name, Timestamp)>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) standing: BTreeMap<Subject, Sighting>,
    /// Dead letters that a consumer may have taken already.
    pub(super) passing: Vec<(Subject, Sighting)>,
    /// Queues with more dead letters than were read.
    partly_read: Vec<Name>,
}

/// The failed messages in one queue, by the queue that they failed in.
struct Tally {
    /// How many the queue had when it was read, and how many it had ever had. It is read again once they differ.
    counts: [u64; 2],
    sightings: BTreeMap<Name, Sighting>,
    is_partial: bool,
}

impl Findings {
    pub(super) fn rule_out(&self, subject: &Subject, latest: &Sighting) -> bool {
        let may_hold_it = |queue| latest.queue.as_ref().is_none_or(|known| known == queue);
        let may_be_unread =
            subject.problem == Problem::DeadLettered && self.partly_read.iter().any(may_hold_it);
        subject.problem.is_of_queue() && !self.standing.contains_key(subject) && !may_be_unread
    }
}

impl Survey {
    pub(super) fn new(broker: Arc<VirtualHost>, pattern: Pattern, max_age: Option<Duration>) -> Self {
        Self { broker, pattern, max_age, tallies: BTreeMap::new(), counted: None, risen: Vec::new() }
    }

    /// Counts start at zero with the broker, so even the first look can tell that one has risen.
    pub(super) fn count_from_zero(&mut self) {
        self.counted = Some((BTreeMap::new(), Timestamp::EPOCH));
    }

    pub(super) async fn look(&mut self) -> Findings {
        let (time, queues) = (now().wall, self.broker.operator().stats().queues);
        let (topics, pattern) = (self.topics(&queues), self.pattern.clone());
        let is_own = |name: &Name| name.contains(QUEUE_PREFIX);
        let is_watched = |name: &Name| !is_own(name) && pattern.matches(topics.get(name).unwrap_or(name));
        let (mut findings, mut earlier) = (Findings::default(), std::mem::take(&mut self.tallies));

        let delaying: BTreeSet<_> = queues.iter().filter(|it| it.is_delaying).map(|it| &it.name).collect();

        for queue in &queues {
            // What comes from a delay queue has not failed, unless it ends where nobody takes it.
            let is_on_its_way = queue.is_delaying || queue.consumers > 0 || queue.counters.delivered > 0;
            let mut has_dead_letters = queue.kind == "dead-letters";
            let waiting = queue.ready + queue.in_flight + queue.retrying + queue.held;
            let held = (queue.held > 0 && is_watched(&queue.name))
                .then_some((Problem::Held, [queue.held, queue.counters.holds]));
            let letters = (queue.holds_dead_letters && waiting > 0)
                .then_some((Problem::DeadLettered, [waiting, queue.counters.enqueued]));
            for (problem, counts) in held.into_iter().chain(letters) {
                let holder = Subject { problem, name: queue.name.clone() };
                let tally = match earlier.remove(&holder).filter(|tally| tally.counts == counts) {
                    Some(tally) => tally,
                    None => self.tally(&holder, counts).await,
                };
                if tally.is_partial && problem == Problem::DeadLettered {
                    findings.partly_read.push(queue.name.clone());
                }
                for (name, sighting) in &tally.sightings {
                    if problem == Problem::DeadLettered {
                        if is_on_its_way && delaying.contains(name) {
                            continue;
                        }
                        has_dead_letters = true;
                    }
                    if is_watched(name) || (is_watched(&queue.name) && !is_own(name)) {
                        add(
                            &mut findings.standing,
                            Subject { problem, name: name.clone() },
                            sighting.clone(),
                        );
                    }
                }
                self.tallies.insert(holder, tally);
            }
            if is_watched(&queue.name)
                && !has_dead_letters
                && !queue.is_delaying
                && let Some(sighting) = self.too_old(queue, time).await
            {
                findings
                    .standing
                    .insert(Subject { problem: Problem::TooOld, name: queue.name.clone() }, sighting);
            }
        }

        let counts = queues.iter().filter(|queue| dead_letter_count(queue) > 0 && is_watched(&queue.name));
        let counts = counts.map(|queue| (queue.name.clone(), dead_letter_count(queue))).collect();
        for (name, after) in self.rises(counts, time) {
            let subject = Subject { problem: Problem::DeadLettered, name };
            match findings.standing.get_mut(&subject) {
                Some(sighting) => sighting.failed_at = sighting.failed_at.max(after),
                None => {
                    findings.passing.push((subject, Sighting { failed_at: after, ..Sighting::default() }))
                }
            }
        }
        findings
    }

    /// A subscription goes by its topic's name, as it does for policies.
    fn topics(&self, queues: &[QueueStats]) -> BTreeMap<Name, Name> {
        if queues.iter().all(|queue| queue.kind != "subscription") {
            return BTreeMap::new();
        }
        let subscriptions = self.broker.operator().subscriptions().into_iter();
        subscriptions
            .filter_map(|it| Some((it.stats.name, it.record.sources.first()?.name().clone())))
            .collect()
    }

    /// Notes which counts have risen, and gives those that had at the look before.
    fn rises(&mut self, counts: BTreeMap<Name, u64>, time: Timestamp) -> Vec<(Name, Timestamp)> {
        let risen = self.counted.iter().flat_map(|(before, then)| {
            let has_risen = |(name, count): &(&Name, &u64)| before.get(*name) != Some(count);
            counts.iter().filter(has_risen).map(|(name, _)| (name.clone(), *then))
        });
        let risen = risen.collect();
        self.counted = Some((counts, time));
        std::mem::replace(&mut self.risen, risen)
    }

    async fn tally(&self, holder: &Subject, counts: [u64; 2]) -> Tally {
        let state = (holder.problem == Problem::Held).then_some(MessageState::Held);
        let (mut sightings, mut from, mut examined, mut bytes) = (BTreeMap::new(), None, 0, 0);
        loop {
            let ScanPage { messages, next } = self.page(&holder.name, state, from, PAGE).await;
            examined += messages.len();
            bytes += messages.iter().map(|found| found.message.content.body.len()).sum::<usize>();
            for (name, sighting) in messages.into_iter().filter_map(|message| failure_of(message, holder)) {
                add(&mut sightings, name, sighting);
            }
            from = next;
            if from.is_none() || examined >= MAX_MESSAGES || bytes >= MAX_BYTES {
                return Tally { counts, sightings, is_partial: from.is_some() };
            }
        }
    }

    async fn too_old(&self, queue: &QueueStats, time: Timestamp) -> Option<Sighting> {
        let max_age = self.max_age?;
        let waiting = queue.oldest.map(|oldest| (oldest, None));
        // The queue's own figure leaves out a message that waits for its retry.
        let (mut retrying, mut from) = (None, None);
        while queue.retrying > 0 && retrying.is_none() {
            let ScanPage { mut messages, next } =
                self.page(&queue.name, Some(MessageState::Retrying), from, 1).await;
            retrying = messages.pop().map(|first| (first.message.envelope.enqueued_at, first.last_error));
            let Some(next) = next else { break };
            from = Some(next);
        }
        let (oldest, error) = waiting.into_iter().chain(retrying).min()?;
        (time.since(oldest) > max_age).then(|| Sighting {
            failed_at: oldest,
            error: error.or_else(|| self.broker.operator().queue_details(&queue.name).ok()?.why_stalled),
            count: 0,
            queue: Some(queue.name.clone()),
        })
    }

    /// A queue that has been deleted meanwhile is empty.
    async fn page(
        &self,
        queue: &str,
        state: Option<MessageState>,
        from: Option<ScanCursor>,
        limit: usize,
    ) -> ScanPage {
        let which = MessageFilter::Page { state, selector: None, from, limit };
        let visit = MessageScan { which, action: ScanAction::Read, who: "alert".into() };
        let (reply, answer) = oneshot::channel();
        self.broker.operator().scan_messages(queue, visit, now(), Box::new(|page| drop(reply.send(page))));
        match answer.await {
            Ok(page) => page.unwrap_or(ScanPage { messages: Vec::new(), next: None }),
            // The broker is stopping, which must not pass for a recovery.
            Err(_) => std::future::pending().await,
        }
    }
}

/// The queue counts an expired message as expired, also if it becomes a dead letter.
fn dead_letter_count(queue: &QueueStats) -> u64 {
    let is_expiry_a_failure = queue.dead_letters_expired && !queue.is_delaying;
    queue.counters.dead_lettered + if is_expiry_a_failure { queue.counters.expired } else { 0 }
}

/// The queue that the message failed in, and how. What an operator holds has not failed.
fn failure_of(message: ScannedMessage, holder: &Subject) -> Option<(Name, Sighting)> {
    let last = |event| message.history.iter().rfind(|entry| entry.event == event);
    let (name, failed_at, reason) = if holder.problem == Problem::Held {
        (holder.name.clone(), last(HistoryEvent::Held).filter(|entry| entry.by.is_none())?.at, None)
    } else {
        let reason = last(HistoryEvent::DeadLettered).and_then(|entry| entry.detail.clone());
        (message.dead_letter_of?, message.message.envelope.enqueued_at, reason)
    };
    let error = message.last_error.or(reason);
    Some((name, Sighting { failed_at, error, count: 1, queue: Some(holder.name.clone()) }))
}

/// The counts add up, and the later failure speaks for both.
fn add<K: Ord>(sightings: &mut BTreeMap<K, Sighting>, key: K, sighting: Sighting) {
    match sightings.entry(key) {
        Entry::Vacant(entry) => drop(entry.insert(sighting)),
        Entry::Occupied(entry) => {
            let known = entry.into_mut();
            let count = known.count + sighting.count;
            if sighting.failed_at >= known.failed_at {
                *known = sighting;
            }
            known.count = count;
        }
    }
}
