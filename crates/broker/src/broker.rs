use std::hash::RandomState;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use belfry_journal::{Batch, Change, Journal, JournalError, QueueId, Store, Work, Writer, recover};
use belfry_message::{MessageId, Name, Now, Timestamp};
use bytes::Bytes;
use dashmap::DashMap;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxBuildHasher;

use crate::budget::Budget;
use crate::destinations::Topology;
use crate::duplicates::DeleteExpired;
use crate::jobs::Jobs;
use crate::policy::Matching;
use crate::routing::Exchange;
use crate::timers::{Alarm, Timers};
use crate::{Observer, Policy, QueueRef, Resources};

/// One virtual host.
pub struct Broker {
    pub(crate) config: Config,
    /// Those of `config` at first, and then as they are reloaded.
    pub(crate) policies: RwLock<Arc<[Policy]>>,
    pub(crate) journal: Journal<Broker>,
    /// The queues that clients can name. Subscriptions are found through `topology`.
    pub(crate) queues: DashMap<Name, QueueRef>,
    pub(crate) queues_by_id: DashMap<QueueId, QueueRef, FxBuildHasher>,
    pub(crate) exchanges: DashMap<Name, Arc<Exchange>>,
    /// Held to make, bind or remove anything.
    pub(crate) topology: Mutex<Topology>,
    pub(crate) jobs: Mutex<Jobs>,
    /// Connectors' own state, as it is on disk.
    pub(crate) memos: DashMap<Name, Bytes>,
    pub(crate) timers: Arc<Timers>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) observer: Arc<dyn Observer>,
    pub(crate) unrouted: AtomicU64,
    pub(crate) duplicates: AtomicU64,
    pub(crate) ignored_schedules: AtomicU64,
    /// It has `max_destinations`, so no client may make another.
    pub(crate) is_crowded: AtomicBool,
    /// Each route holds a clone, which counts them.
    pub(crate) route_tally: Arc<()>,
    /// Makes generated names impossible to guess.
    pub(crate) name_key: RandomState,
    run: u64,
    next_number: AtomicU64,
    stopping: AtomicBool,
}

#[derive(Clone, Debug)]
pub struct Config {
    /// The virtual host's name, for messages to clients.
    pub name: Name,
    pub policies: Vec<Policy>,
    pub scheduler: belfry_scheduler::Settings,
    /// What all queues together keep in memory.
    pub queue_memory: usize,
    pub max_transaction_size: usize,
    /// Queues, subscriptions and exchanges together.
    pub max_destinations: usize,
    pub max_bindings: usize,
    pub resources: Arc<Resources>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "/".into(),
            policies: Vec::new(),
            scheduler: belfry_scheduler::Settings::default(),
            queue_memory: 64 << 20,
            max_transaction_size: 256 << 20,
            max_destinations: usize::MAX,
            max_bindings: usize::MAX,
            resources: Resources::new(usize::MAX),
        }
    }
}

impl Broker {
    /// Reads a store's definitions and counters. Nothing moves until the writer is driven.
    pub fn recover(
        store: Arc<dyn Store>,
        config: Config,
        observer: Arc<dyn Observer>,
        now: Now,
    ) -> Result<(Arc<Self>, Writer<Self>), JournalError> {
        let (recovered, batch) = recover(store, now.wall)?;
        let (journal, writer) = Journal::new(batch);
        let broker = Self {
            policies: RwLock::new(config.policies.as_slice().into()),
            is_crowded: AtomicBool::new(false),
            route_tally: Arc::default(),
            name_key: RandomState::new(),
            journal,
            queues: DashMap::new(),
            queues_by_id: DashMap::default(),
            exchanges: DashMap::new(),
            topology: Mutex::new(Topology::new(recovered.next_queue_id)),
            jobs: Mutex::new(Jobs::recovered(&recovered, now.wall)),
            memos: recovered.memos.into_iter().collect(),
            timers: Arc::default(),
            budget: Budget::new(config.queue_memory),
            observer,
            unrouted: AtomicU64::new(0),
            duplicates: AtomicU64::new(0),
            ignored_schedules: AtomicU64::new(0),
            run: recovered.run,
            next_number: AtomicU64::new(1),
            stopping: AtomicBool::new(false),
            config,
        };
        broker.restore_destinations(recovered.exchanges, recovered.queues, recovered.bindings, now);
        broker.watch_expiries(recovered.first_expiry);
        broker.resume_jobs(now);
        Ok((Arc::new(broker), writer))
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn journal(&self) -> &Journal<Self> {
        &self.journal
    }

    pub fn memo(&self, key: &str) -> Option<Bytes> {
        self.memos.get(key).map(|value| value.clone())
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.timers.next()
    }

    /// Does whatever is due by now.
    pub fn ring_alarms(&self, now: Now) {
        while let Some((at, alarm)) = self.timers.pop_due(now.wall) {
            match alarm {
                Alarm::Jobs => self.wake_jobs(at, now),
                Alarm::Expiries => self.journal.submit(DeleteExpired),
                Alarm::Queue(id) => {
                    self.queue_by_id(id).iter().for_each(|queue| self.wake_queue(queue, at, now))
                }
            }
        }
    }

    /// Starts no more work of its own, and lets the writer end. Close the sessions first.
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.timers.close();
        self.journal.close();
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    pub(crate) fn policies(&self) -> Arc<[Policy]> {
        self.policies.read().clone()
    }

    /// How long a transaction may hold work for the queue or topic of this name.
    pub(crate) fn transaction_timeout(&self, name: &str) -> Option<Duration> {
        Matching::new(&self.policies.read(), name).transaction_timeout()
    }

    /// A number that this run has not used for anything.
    pub(crate) fn next_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn next_id(&self) -> MessageId {
        MessageId { run: self.run, sequence: self.next_number() }
    }

    pub(crate) fn queue_by_id(&self, id: QueueId) -> Option<QueueRef> {
        self.queues_by_id.get(&id).map(|queue| queue.clone())
    }

    pub(crate) fn queue_named(&self, name: &str) -> Option<QueueRef> {
        self.queues.get(name).map(|queue| queue.clone())
    }

    pub(crate) fn store(&self, change: Change) {
        self.journal.submit(Single(Some(change)));
    }
}

struct Single(Option<Change>);

impl Work<Broker> for Single {
    fn prepare(&mut self, _: &Broker, batch: &mut Batch, _: Now) -> Result<(), JournalError> {
        self.0.take().map_or(Ok(()), |change| batch.apply(change))
    }

    fn written(self: Box<Self>, _: &Broker, _: Now) {}
}
