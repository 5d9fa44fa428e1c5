//! A queue behind its lock, and the carrying out of its effects.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use belfry_journal::{
    Batch, Change, JournalError, QueueId, QueueKind, QueueRecord, ReadAhead, RecoveredQueue, Work,
};
use belfry_message::{Name, Now, Timestamp};
use belfry_selector::Selector;
use parking_lot::{Mutex, MutexGuard};

use super::{Effects, QueueState, Synced};
use crate::budget::Share;
use crate::dead_letter::DeadLetters;
use crate::settings::Settings;
use crate::timers::Alarm;
use crate::{Broker, ClientKey, Policy, QueueStats};

pub(crate) type QueueRef = Arc<Queue>;

pub(crate) struct Queue {
    /// As it was made. It may since have become a dead-letter queue.
    pub(crate) record: QueueRecord,
    pub(crate) durable: bool,
    /// Only this client consumes from it, and it ends with that client.
    pub(crate) owner: Option<ClientKey>,
    /// A subscription's selector, which decides what it is sent.
    pub(crate) selector: Option<Selector>,
    /// Saves a send to any other queue a lock.
    pub(crate) limits_senders: AtomicBool,
    pub(crate) takes_dead_letters: AtomicBool,
    /// Whether its record has been put in a batch.
    pub(crate) is_recorded: AtomicBool,
    state: Mutex<QueueState>,
    /// Only used under the lock of `state`.
    alarm: Mutex<Option<Timestamp>>,
}

impl Queue {
    pub(crate) fn new(
        stored: RecoveredQueue,
        durable: bool,
        owner: Option<ClientKey>,
        settings: Settings,
        memory: Share,
    ) -> Self {
        let selector = match &stored.record.kind {
            QueueKind::Subscription(subscription) => subscription.selector.as_deref(),
            _ => None,
        };
        Self {
            // It parsed when the subscription was made.
            selector: selector.and_then(|source| Selector::parse(source).ok().flatten()),
            durable,
            owner,
            limits_senders: AtomicBool::new(settings.limits_senders()),
            takes_dead_letters: AtomicBool::new(stored.record.kind == QueueKind::DeadLetters),
            is_recorded: AtomicBool::new(false),
            state: Mutex::new(QueueState::new(&stored, durable, settings, memory)),
            alarm: Mutex::new(None),
            record: stored.record,
        }
    }

    pub(crate) fn id(&self) -> QueueId {
        self.record.id
    }

    pub(crate) fn name(&self) -> &Name {
        &self.record.name
    }

    /// Whether a message that was routed here is stored: a removed queue is made again only if
    /// it is of a kind that first use makes.
    pub(crate) fn can_take_messages(&self) -> bool {
        self.is_made_on_use() || !self.lock().deleted
    }

    pub(crate) fn is_made_on_use(&self) -> bool {
        matches!(self.record.kind, QueueKind::FirstUse | QueueKind::DeadLetters)
    }

    pub(crate) fn current_record(&self) -> QueueRecord {
        let mut record = self.record.clone();
        if self.takes_dead_letters.load(Ordering::Relaxed) {
            record.kind = QueueKind::DeadLetters;
        }
        record
    }

    pub(crate) fn renew_settings(&self, state: &mut QueueState, policies: &[Policy]) {
        let mut settings = Settings::of(&self.current_record(), policies);
        // The messages that it has were put in order by these.
        if settings.sequential != state.settings.sequential
            && state.next_position - state.arrived + state.messages > 0
        {
            tracing::warn!(queue = ?self.name(), "sequential changes at the next restart: the queue is not empty");
            (settings.sequential, settings.priorities) =
                (state.settings.sequential, state.settings.priorities);
        }
        self.limits_senders.store(settings.limits_senders(), Ordering::Relaxed);
        state.settings = settings;
        state.promises.notify_all();
    }

    pub(crate) fn stats(&self) -> QueueStats {
        let takes_dead_letters = self.takes_dead_letters.load(Ordering::Relaxed);
        let kind = match self.record.kind {
            _ if takes_dead_letters => "dead-letters",
            QueueKind::FirstUse | QueueKind::DeadLetters => "queue",
            QueueKind::Declared { .. } => "declared",
            QueueKind::Subscription(_) => "subscription",
            QueueKind::Temporary => "temporary",
        };
        let mut stats = self.lock().stats(self.name().clone(), kind);
        stats.holds_dead_letters |= takes_dead_letters;
        stats
    }

    /// For looking, and for changes that have no effects. All else goes through [`Broker::operate`].
    pub(crate) fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock()
    }
}

impl Broker {
    /// Runs a command on a queue, lets the queue do what follows, and submits what that needs.
    pub(crate) fn operate<T>(
        &self,
        queue: &QueueRef,
        now: Now,
        command: impl FnOnce(&mut QueueState) -> T,
    ) -> T {
        let (result, is_abandoned) = self.operate_in_place(queue, now, command);
        if is_abandoned {
            self.remove_if_abandoned(queue, now);
        }
        result
    }

    /// Like [`Self::operate`], for callers that hold the topology's lock: it removes no queue, but
    /// says whether one should be.
    pub(crate) fn operate_in_place<T>(
        &self,
        queue: &QueueRef,
        now: Now,
        command: impl FnOnce(&mut QueueState) -> T,
    ) -> (T, bool) {
        let mut state = queue.lock();
        (state.now, state.is_disk_short) = (now.wall, self.config.resources.lacks_disk());
        let result = command(&mut state);
        let wake_at = state.advance(now.wall);

        let Effects { changes, awaited, dead_letters, read, answers } = std::mem::take(&mut state.effects);
        if !changes.is_empty() {
            self.journal.submit(QueueChanges { queue: queue.clone(), changes, awaited });
        }
        if !dead_letters.is_empty() {
            self.journal.submit(DeadLetters::new(queue.clone(), dead_letters, &state.settings));
        }
        answers.into_iter().for_each(|answer| self.journal.submit(answer.from(queue.clone())));
        if let Some(read) = read.filter(|_| !self.is_stopping()) {
            self.start_read(queue.clone(), read);
        }
        if state.waits_for_disk() {
            self.config.resources.ring_when_disk_has_room(&self.timers, Alarm::Queue(queue.id()));
        }
        // An alarm that rings too soon costs less than moving it for every message.
        let mut alarm = queue.alarm.lock();
        if state.deleted || wake_at.is_some_and(|at| alarm.is_none_or(|set| at < set)) {
            self.timers.reset(Alarm::Queue(queue.id()), std::mem::replace(&mut *alarm, wake_at), wake_at);
        }
        (result, state.is_abandoned(now.wall))
    }

    /// Not generic: closures inside `operate_in_place` that call it again would instantiate it without end.
    fn start_read(&self, queue: QueueRef, read: super::paging::Read) {
        let id = queue.id();
        self.journal.read(
            move |reader| match read.run(id, reader) {
                Err(error @ JournalError::Damaged(_)) => Ok(Err(error)),
                found => found.map(Ok),
            },
            move |broker, found, now| {
                let found = found.map_err(|error| broker.report_damage(&queue, &error));
                broker.operate(&queue, now, |state| match found {
                    Ok(found) => state.read_done(found, now.wall),
                    Err(reason) => state.read_failed(reason),
                });
            },
        );
    }

    pub(crate) fn wake_queue(&self, queue: &QueueRef, rung_for: Timestamp, now: Now) {
        self.operate(queue, now, |_| queue.alarm.lock().take_if(|set| *set == rung_for));
    }
}

struct QueueChanges {
    queue: QueueRef,
    changes: Vec<Change>,
    awaited: Vec<Synced>,
}

impl Work<Broker> for QueueChanges {
    fn foresee(&self, ahead: &mut ReadAhead) {
        self.changes.iter().for_each(|change| ahead.want_for_change(change));
    }

    fn prepare(&mut self, broker: &Broker, batch: &mut Batch, _: Now) -> Result<(), JournalError> {
        if !self.awaited.is_empty() {
            batch.require_sync();
        }
        let first_expiry = batch.first_expiry();
        self.changes.drain(..).try_for_each(|change| batch.apply(change))?;
        if batch.first_expiry() != first_expiry {
            broker.watch_expiries(batch.first_expiry());
        }
        Ok(())
    }

    fn written(self: Box<Self>, broker: &Broker, now: Now) {
        if self.awaited.is_empty() {
            return;
        }
        broker.operate(&self.queue, now, |state| {
            for synced in &self.awaited {
                match *synced {
                    Synced::Mark { lane, mark } => state.mark_synced(lane, mark),
                    Synced::Failure { place, serial } => state.failure_synced(place, serial),
                    Synced::Parked => {}
                }
            }
        });
    }
}
