//! Scheduled jobs, and previews of cron expressions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Message;

/// A message with a schedule.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: String,
    /// Such as `/queue/reports`.
    pub destinations: Vec<String>,
    /// The next firing.
    pub due_at: u64,
    pub paused: bool,
    /// The schedule headers, such as `AMQ_SCHEDULED_CRON`.
    pub schedule: BTreeMap<String, String>,
    /// The cron expression in words, if there is one.
    pub description: Option<String>,
    /// The copies that follow the next one, or -1 for endless. A job with cron or of one copy has none.
    pub repeats_left: Option<i64>,
    /// Why it cannot be read from the store. Such a job does not fire.
    pub error: Option<String>,
    /// What each firing sends.
    pub message: Message,
}

/// A job with its next and its last firings.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobDetails {
    #[serde(flatten)]
    pub job: Job,
    /// The next few firings.
    pub upcoming: Vec<u64>,
    /// The last few firings, oldest first.
    pub recent: Vec<Firing>,
}

/// One occasion on which a job sent its message.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Firing {
    pub at: u64,
    pub due_at: u64,
    pub late_ms: u64,
    /// The queues that it reached, as far as the user has a right over them.
    pub queues: Vec<String>,
}

/// The query of the list of jobs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct JobQuery {
    /// Only jobs addressed to this queue.
    pub queue: Option<String>,
    /// Only jobs that are next due at this time or later.
    pub from: Option<u64>,
    /// Only jobs that are next due at this time or earlier.
    pub to: Option<u64>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// From 1 to 1,000. The default is 100.
    pub limit: Option<usize>,
}

/// A cron expression to preview.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct CronQuery {
    pub expression: String,
    /// An IANA zone. The default is the broker's.
    pub timezone: Option<String>,
    /// How many firings, from 1 to 100. The default is 5.
    pub count: Option<usize>,
}

/// A cron expression in words, and its next firings.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CronPreview {
    pub description: String,
    pub timezone: String,
    pub upcoming: Vec<u64>,
    /// The same firings as a clock in that zone shows them.
    pub upcoming_local: Vec<String>,
}
