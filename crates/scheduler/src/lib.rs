//! What a schedule means and when it is next due. Time is always an argument.
//!
//! A message's headers give a [`Schedule`]. At the commit that becomes a [`Plan`], which is stored
//! with the job and advances with each firing. A [`ScheduleChange`] reschedules it.

mod change;
mod cron;
mod headers;
mod plan;
mod rule;
mod schedule;
mod stored;
mod terms;
#[cfg(test)]
mod tests;
mod zone;

pub use change::ScheduleChange;
pub use cron::{Cron, CronError};
pub use headers::{ScheduleError, check_time_unit, ignores_schedule, is_schedule_header, schedule_headers};
pub use plan::{Firing, Occurrence, Plan};
pub use schedule::{Schedule, Settings};
pub use stored::DecodeError;
pub use zone::{UnknownZone, Zone};
