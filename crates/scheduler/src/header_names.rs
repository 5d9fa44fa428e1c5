//! The names of the schedule headers, in every broker's spelling.

/// When the first copy is due, in milliseconds since 1970.
pub const TIME: &str = "AMQ_SCHEDULED_TIME";
/// The milliseconds before the first copy.
pub const DELAY: &str = "AMQ_SCHEDULED_DELAY";
/// The milliseconds between copies.
pub const PERIOD: &str = "AMQ_SCHEDULED_PERIOD";
/// How many copies follow the first.
pub const REPEAT: &str = "AMQ_SCHEDULED_REPEAT";
/// A cron expression.
pub const CRON: &str = "AMQ_SCHEDULED_CRON";
/// The sender's own id for the job.
pub const JOB_ID: &str = "BELFRY_JOB_ID";
/// The zone of the cron expression.
pub const TIMEZONE: &str = "BELFRY_TIMEZONE";
/// The time after which nothing fires.
pub const UNTIL: &str = "BELFRY_UNTIL";
/// What to do about firings that were missed: see [`crate::MissedPolicy`].
pub const MISSED: &str = "BELFRY_MISSED";

/// RabbitMQ's delay, which counts only on a delayed exchange.
pub(crate) const EXCHANGE_DELAY: &str = "x-delay";
pub(crate) const JMS_DELIVERY_TIME: &str = "x-opt-delivery-time";
/// ActiveMQ puts this on a job's copies, and sends at once any message that has it.
pub(crate) const SCHEDULED_JOB_ID: &str = "scheduledJobId";
/// Belfry puts this on a job's copies.
pub(crate) const OCCURRENCE: &str = "BELFRY_OCCURRENCE";

// Each list holds the spellings of one header. If a message has several, their values must agree.
pub(crate) const TIMES: [&str; 2] = [TIME, "_AMQ_SCHED_DELIVERY"];
pub(crate) const ANNOTATED_TIMES: [&str; 2] = [JMS_DELIVERY_TIME, "x-opt-scheduled-enqueue-time"];
pub(crate) const DELAYS: [&str; 2] = [DELAY, "x-opt-delivery-delay"];
pub(crate) const PERIODS: [&str; 2] = [PERIOD, "x-opt-delivery-period"];
pub(crate) const REPEATS: [&str; 2] = [REPEAT, "x-opt-delivery-repeat"];
pub(crate) const CRONS: [&str; 2] = [CRON, "x-opt-delivery-cron"];
