//! One virtual host: its queues, exchanges, consumers and scheduled jobs.
//!
//! Start at [`VirtualHost`]. Callers work through one of its views: [`Publisher`], [`Dispatcher`], [`Topology`],
//! [`Router`], [`Scheduler`] or [`Operator`]. Clients do so by way of `belfry-session`.
//!
//! Each folder uses only those before it: `policy`, `memory`, `queue`, `topology`, `routing`, `jobs`, `publish`,
//! `consume` and `inspect`. `host.rs` holds the state that they share, and `effects.rs` carries out what a
//! queue decides.
//!
//! Nothing here reads a clock or waits, except [`Runtime`], whose threads a simulation can replace.
//!
//! Locks are taken in this order: jobs, topology, an exchange or one queue, and last an inbox or the timers.
//! The topology's lock is not on a message's path.

mod client_key;
mod consume;
mod effects;
mod host;
mod inbox;
mod inspect;
mod jobs;
mod memory;
mod message_key;
mod names;
mod policy;
mod publish;
mod queue;
mod refusal;
mod routing;
mod runtime;
mod timers;
mod topology;

pub use belfry_journal::{
    ExchangeKind, ExchangeRecord, FiringRecord, HistoryEntry, HistoryEvent, JournalError, QueueId,
    SnapshotFile, SubscriptionName, SubscriptionRecord,
};
pub use client_key::ClientKey;
pub use consume::{Dispatcher, Source};
pub use host::{Config, VirtualHost};
pub use inbox::{
    ConfirmId, ConsumerCredit, ConsumerId, DeliveryHandle, Inbox, InboxEvent, InboxStatus, PendingDelivery,
    PendingWrites, PoolId, Receipt,
};
pub use inspect::{
    BindingDetails, Conditions, Cutoff, JobCursor, JobDetails, JobList, JobQuery, MessageFilter, MessageScan,
    Operator, QueueDetails, Scope, Setting, Stats, SubscriptionDetails,
};
pub use jobs::Scheduler;
pub use memory::{MemoryCharge, MemoryUse, Resources, Shortage};
pub use message_key::{MessageKey, ScanCursor};
pub use names::is_scheduler;
pub use policy::{
    Access, ArgumentsOf, ConfigDuration, ConfigSize, OnExhausted, OnExpired, OnFull, Pattern, Policy, Right,
    Rights,
};
pub use publish::{Admission, Commit, Publish, Publisher, WhenFull};
pub use queue::{
    ConsumerDetails, ConsumerSpec, DenseMap, Edit, Exclusivity, Failure, FailureAction, FailureDecision,
    MessageState, QueueMetrics, QueueStats, Reply, Role, ScanAction, ScanPage, ScannedMessage, Settlement,
    Version,
};
pub use refusal::{Refusal, RefusalKind};
pub use routing::Router;
pub use runtime::{Observer, Runtime, now};
pub use topology::{Binding, DeleteConditions, NamedTarget, QueueDeclaration, QueueSummary, Topology};
