//! [`VirtualHost`] itself: its state, recovery and timers.

use std::hash::RandomState;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use belfry_journal::{Batch, Change, Journal, JournalError, QueueId, Store, WriteRequest, Writer, recover};
use belfry_message::{MessageId, Name, Now, Timestamp};
use bytes::Bytes;
use dashmap::DashMap;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxBuildHasher;

use crate::jobs::SchedulerState;
use crate::memory::{Budget, Resources};
use crate::policy::{Matching, Policy};
use crate::publish::DeleteExpired;
use crate::queue::QueueRef;
use crate::runtime::Observer;
use crate::timers::{Timer, Timers};
use crate::topology::{Exchange, TopologyState};

/// A namespace of queues, exchanges and jobs, with a journal of its own. All connections to it share one.
pub struct VirtualHost {
    pub(crate) config: Config,
    /// Starts as `config.policies`, and is replaced by a reload.
    pub(crate) policies: RwLock<Arc<[Policy]>>,
    pub(crate) journal: Journal<VirtualHost>,
    /// The queues that clients can name. Subscriptions are found through `topology`.
    pub(crate) queues: DashMap<Name, QueueRef>,
    pub(crate) queues_by_id: DashMap<QueueId, QueueRef, FxBuildHasher>,
    pub(crate) exchanges: DashMap<Name, Arc<Exchange>>,
    /// Locked to create, bind or delete anything.
    pub(crate) topology: Mutex<TopologyState>,
    pub(crate) jobs: Mutex<SchedulerState>,
    /// Connectors' own state, as it is on disk.
    pub(crate) connector_states: DashMap<Name, Bytes>,
    pub(crate) timers: Arc<Timers>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) observer: Arc<dyn Observer>,
    pub(crate) unrouted: AtomicU64,
    pub(crate) duplicates: AtomicU64,
    pub(crate) ignored_schedules: AtomicU64,
    /// Whether `max_destinations` has been reached, so that clients may create no more.
    pub(crate) is_at_destination_limit: AtomicBool,
    /// Each binding holds a clone, so the reference count is the number of bindings.
    pub(crate) binding_count: Arc<()>,
    /// Makes generated names impossible to guess.
    pub(crate) name_key: RandomState,
    run: u64,
    next_number: AtomicU64,
    stopping: AtomicBool,
}

/// The settings of one virtual host.
#[derive(Clone, Debug)]
pub struct Config {
    /// The virtual host's name, for messages to clients.
    pub name: Name,
    pub policies: Vec<Policy>,
    pub scheduler: belfry_scheduler::Settings,
    /// The bytes of messages that all queues together may keep in memory.
    pub queue_memory: usize,
    pub max_transaction_size: usize,
    /// The limit on queues, subscriptions and exchanges together.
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

impl VirtualHost {
    /// Loads the definitions and counters from a store. Nothing is written or delivered until the caller
    /// drives the writer.
    pub fn recover(
        store: Arc<dyn Store>,
        config: Config,
        observer: Arc<dyn Observer>,
        now: Now,
    ) -> Result<(Arc<Self>, Writer<Self>), JournalError> {
        let (recovered, batch) = recover(store, now.wall)?;
        let (journal, writer) = Journal::new(batch);
        let vhost = Self {
            policies: RwLock::new(config.policies.as_slice().into()),
            is_at_destination_limit: AtomicBool::new(false),
            binding_count: Arc::default(),
            name_key: RandomState::new(),
            journal,
            queues: DashMap::new(),
            queues_by_id: DashMap::default(),
            exchanges: DashMap::new(),
            topology: Mutex::new(TopologyState::new(recovered.next_queue_id)),
            jobs: Mutex::new(SchedulerState::recovered(&recovered, now.wall)),
            connector_states: recovered.connector_states.into_iter().collect(),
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
        vhost.topology().restore_destinations(recovered.exchanges, recovered.queues, recovered.bindings, now);
        vhost.watch_expiries(recovered.first_expiry);
        vhost.scheduler().resume_jobs(now);
        Ok((Arc::new(vhost), writer))
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn journal(&self) -> &Journal<Self> {
        &self.journal
    }

    pub fn connector_state(&self, key: &str) -> Option<Bytes> {
        self.connector_states.get(key).map(|value| value.clone())
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.next()
    }

    /// Runs every timer that is due.
    pub fn run_timers(&self, now: Now) {
        while let Some((at, timer)) = self.timers.pop_due(now.wall) {
            match timer {
                Timer::Jobs => self.scheduler().wake_jobs(at, now),
                Timer::Expiries => self.journal.submit(DeleteExpired),
                Timer::Queue(id) => {
                    self.queue_by_id(id).iter().for_each(|queue| self.wake_queue(queue, at, now))
                }
            }
        }
    }

    /// Stops the timers and lets the writer finish. Close the sessions first.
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

    /// Returns a number that is unique within this run.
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
        self.journal.submit(SingleChange(Some(change)));
    }
}

/// A write of one change that needs no follow-up.
struct SingleChange(Option<Change>);

impl WriteRequest<VirtualHost> for SingleChange {
    fn prepare(&mut self, _: &VirtualHost, batch: &mut Batch, _: Now) -> Result<(), JournalError> {
        self.0.take().map_or(Ok(()), |change| batch.apply(change))
    }

    fn written(self: Box<Self>, _: &VirtualHost, _: Now) {}
}

impl VirtualHost {
    pub(crate) fn watch_expiries(&self, first_expiry: Option<Timestamp>) {
        self.timers.reset(
            Timer::Expiries,
            None,
            first_expiry.map(|first| first.saturating_add(DELETE_EXPIRED_EVERY)),
        );
    }
}

/// Expired duplicate ids and logged messages are deleted at most this often.
const DELETE_EXPIRED_EVERY: Duration = Duration::from_secs(1);

/// Defines a view of a virtual host, and the method that gives it. A folder's methods belong to its view, so
/// each caller sees only the part that it needs, and each call from one folder to another names that folder.
macro_rules! view {
    ($(#[$doc:meta])* $view:ident, $method:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $view<'a>(&'a $crate::VirtualHost);

        impl $crate::VirtualHost {
            $(#[$doc])*
            pub fn $method(&self) -> $view<'_> {
                $view(self)
            }
        }

        impl std::ops::Deref for $view<'_> {
            type Target = $crate::VirtualHost;

            fn deref(&self) -> &Self::Target {
                self.0
            }
        }
    };
}
pub(crate) use view;
