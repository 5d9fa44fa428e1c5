//! Destinations, routing, dispatch, policies and scheduled jobs: one virtual host.
//!
//! Nothing here reads a clock or waits. [`Runtime`] adds the threads that do, and a simulation
//! can take their place. Clients come in through `belfry-session`.
//!
//! Locks are taken in this order: jobs, topology, an exchange or one queue, and last an inbox, the
//! timers or the journal's mailbox. Topology is not on a message's path.

mod access;
mod admission;
mod argument_names;
mod arguments;
mod arrivals;
mod broker;
mod budget;
mod capacity;
mod clients;
mod commit;
mod dead_letter;
mod declarations;
mod deliveries;
mod dense_map;
mod destinations;
mod duplicates;
mod filter;
mod inbox;
mod jobs;
mod operator;
mod outgoing;
mod pattern;
mod policy;
mod queue;
mod refusal;
mod resources;
mod routing;
mod runtime;
mod settings;
mod stats;
mod subscription_names;
mod subscriptions;
mod timers;
mod units;

pub use access::{Access, Right, Rights};
pub use admission::{Admission, Patience};
pub use argument_names::ArgumentsOf;
pub use belfry_journal::{
    ExchangeKind, ExchangeRecord, FiringRecord, HistoryEntry, HistoryEvent, JournalError, QueueId,
    SnapshotFile, SubscriptionName, SubscriptionRecord,
};
pub use broker::{Broker, Config};
pub use clients::ClientKey;
pub use commit::Unit;
pub use declarations::{Binding, Bound, QueueDeclaration, QueueSummary, Removal};
pub use dense_map::DenseMap;
pub use inbox::{
    Allowance, Condition, ConsumerId, Inbox, Lease, Load, Notice, Offer, PoolId, Receipt, Ticket,
};
pub use jobs::is_scheduler;
pub use operator::*;
pub use outgoing::Outgoing;
pub use pattern::Pattern;
pub use policy::{OnExhausted, OnExpired, OnFull, Policy};
pub(crate) use queue::QueueRef;
pub use queue::{Attachment, Exclusivity, Failure, Fate, Role, Ruling, Settlement};
pub use refusal::{Refusal, RefusalKind};
pub use resources::{Claim, Resources, Shortage, Use};
pub use runtime::{Observer, Runtime, now};
pub use stats::{QueueCounters, QueueStats, Stats};
pub use subscriptions::Source;
pub use units::{Size, Span};
