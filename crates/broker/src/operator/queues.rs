use belfry_journal::{BindingTarget, ExchangeRecord, QueueKind, SubscriptionRecord};
use belfry_message::{Address, Name, Now, Properties};

use super::answer::WhenSynced;
use super::settings::explain;
use crate::{Bound, Broker, ConsumerId, QueueRef, QueueStats, Refusal, Reply, Role, Setting};

#[derive(Clone, Debug)]
pub struct QueueDetails {
    pub stats: QueueStats,
    pub durable: bool,
    pub why_stalled: Option<String>,
    /// Nothing moves until its first held message is retried or deleted.
    pub is_blocked_by_held: bool,
    pub settings: Vec<Setting>,
    pub consumers: Vec<ConsumerDetails>,
}

#[derive(Clone, Debug)]
pub struct ConsumerDetails {
    pub id: ConsumerId,
    pub queue: Name,
    pub connection: Option<Name>,
    pub role: Role,
    pub selector: Option<String>,
    pub unsettled: u32,
    pub prefetch: Option<u32>,
    pub why_idle: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub struct SubscriptionDetails {
    pub record: SubscriptionRecord,
    /// Its `name` serves wherever an operator names a queue.
    pub stats: QueueStats,
}

#[derive(Clone, Debug)]
pub struct BindingDetails {
    pub exchange: Name,
    pub target: Bound,
    pub key: Name,
    pub arguments: Properties,
}

impl Broker {
    /// A queue of any kind and any owner, a subscription too.
    pub(crate) fn any_queue(&self, name: &str) -> Result<QueueRef, Refusal> {
        let subscription = || self.all_queues().into_iter().find(|queue| &**queue.name() == name);
        self.queue_named(name).or_else(subscription).ok_or_else(|| self.not_found("queue", name))
    }

    fn all_queues(&self) -> Vec<QueueRef> {
        let mut queues: Vec<_> = self.queues_by_id.iter().map(|queue| queue.clone()).collect();
        queues.sort_by_key(|queue| queue.id());
        queues
    }

    pub fn queue_details(&self, name: &str) -> Result<QueueDetails, Refusal> {
        let queue = self.any_queue(name)?;
        let (scheduled, record) = (self.jobs.lock().count_for(name), queue.current_record());
        let stats = QueueStats { scheduled, ..queue.stats() };
        let state = queue.lock();
        Ok(QueueDetails {
            stats,
            durable: queue.durable,
            why_stalled: state.why_stalled(),
            is_blocked_by_held: state.is_blocked_by_held(),
            settings: explain(&record, &state.settings, &self.policies()),
            consumers: state.consumer_details(&record.name).collect(),
        })
    }

    /// Replies with whether it is new.
    pub fn create_named_queue(&self, name: &str, now: Now, reply: Reply<bool>) {
        let is_new = self.queue_named(name).is_none();
        let result = Address::check_name(name).map_err(Refusal::invalid).and_then(|name| {
            self.check_room_for(&name)?;
            self.queue_on_first_use(&name, now).map(|_| is_new).ok_or_else(|| Refusal::reserved(&name))
        });
        self.journal.submit(WhenSynced(reply, result));
    }

    /// A paused queue takes messages and delivers none, also after a restart.
    pub fn set_paused(&self, name: &str, paused: bool, now: Now, reply: Reply<()>) {
        let result =
            self.any_queue(name).map(|queue| self.operate(&queue, now, |state| state.set_paused(paused)));
        self.journal.submit(WhenSynced(reply, result));
    }

    /// Replies with how many messages went.
    pub fn purge_any_queue(&self, name: &str, now: Now, reply: Reply<u64>) {
        let result = self.any_queue(name).map(|queue| self.operate(&queue, now, |state| state.purge()));
        self.journal.submit(WhenSynced(reply, result));
    }

    /// Replies with how many messages were waiting in it.
    pub fn delete_any_queue(&self, name: &str, now: Now, reply: Reply<u64>) {
        let remove = |queue| self.remove_queue(&mut self.topology.lock(), &queue, now, |_| true).unwrap_or(0);
        self.journal.submit(WhenSynced(reply, self.any_queue(name).map(remove)));
    }

    pub fn subscriptions(&self) -> Vec<SubscriptionDetails> {
        let details = |queue: QueueRef| match &queue.record.kind {
            QueueKind::Subscription(record) => {
                Some(SubscriptionDetails { record: record.clone(), stats: queue.stats() })
            }
            _ => None,
        };
        self.all_queues().into_iter().filter_map(details).collect()
    }

    pub fn exchanges(&self) -> Vec<ExchangeRecord> {
        let lasting = self.exchanges.iter().filter(|exchange| exchange.owner.is_none());
        let mut records: Vec<_> = lasting.map(|exchange| exchange.record.clone()).collect();
        records.sort_by(|left, right| left.name.cmp(&right.name));
        records
    }

    /// Those that follow from subscriptions and virtual topics too.
    pub fn bindings(&self) -> Vec<BindingDetails> {
        let records: Vec<_> =
            self.topology.lock().routes_to.values().flatten().map(|route| route.record.clone()).collect();
        let bindings = records.into_iter().filter_map(|record| {
            let target = match record.target {
                BindingTarget::Queue(id) => Bound::Queue(self.queue_by_id(id)?.name().clone()),
                BindingTarget::Exchange(name) => Bound::Exchange(name),
            };
            Some(BindingDetails {
                exchange: record.exchange,
                target,
                key: record.key,
                arguments: record.arguments,
            })
        });
        let mut bindings: Vec<_> = bindings.collect();
        bindings.sort_by_cached_key(|binding| {
            let (Bound::Queue(target) | Bound::Exchange(target)) = &binding.target;
            (binding.exchange.clone(), binding.key.clone(), target.clone())
        });
        bindings
    }

    /// A consumer is listed once for each of its queues.
    pub fn consumers(&self) -> Vec<ConsumerDetails> {
        let of_queue = |queue: QueueRef| queue.lock().consumer_details(queue.name()).collect::<Vec<_>>();
        self.all_queues().into_iter().flat_map(of_queue).collect()
    }

    /// What it holds goes back to its queue, and its connection stays open.
    pub fn close_consumer(&self, id: ConsumerId) -> Result<(), Refusal> {
        let is_found = self.all_queues().iter().any(|queue| queue.lock().dismiss(id));
        is_found.then_some(()).ok_or_else(|| self.not_found("consumer", &id.0.to_string()))
    }
}
