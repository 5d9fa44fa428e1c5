//! What an operator can see and do. A change is answered once it is on disk.

mod answer;
mod conditions;
mod headroom;
mod jobs;
mod messages;
mod queues;
mod scope;
mod settings;

pub(crate) use self::answer::{Answer, Move, Target};
pub use self::conditions::{Conditions, Cutoff, Version};
pub(crate) use self::headroom::Headroom;
pub use self::jobs::{JobCursor, JobDetails, JobList, JobQuery};
pub use self::messages::{Action, Cursor, Edit, Inspected, MessageKey, MessageState, Visit, Visited, Which};
pub use self::queues::{BindingDetails, ConsumerDetails, QueueDetails, SubscriptionDetails};
pub use self::scope::Scope;
pub use self::settings::Setting;
use crate::Refusal;

/// Called at most once, perhaps on one of the broker's threads. If the broker stops first, it is dropped.
pub type Reply<T> = Box<dyn FnOnce(Result<T, Refusal>) + Send>;
