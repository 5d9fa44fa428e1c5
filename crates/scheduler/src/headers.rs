//! Finds the schedule headers of a message, whichever spelling they have.

use belfry_message::{ControlHeaders, Value};

use crate::header_names::{
    ANNOTATED_TIMES, CRON, CRONS, DELAY, DELAYS, EXCHANGE_DELAY, JMS_DELIVERY_TIME, JOB_ID, MISSED,
    OCCURRENCE, PERIOD, PERIODS, REPEAT, REPEATS, SCHEDULED_JOB_ID, TIME, TIMES, TIMEZONE, UNTIL,
};

/// The headers that are ignored if the sender has set `scheduledJobId`.
const ACTIVEMQ_HEADERS: [&str; 5] = [TIME, DELAY, PERIOD, REPEAT, CRON];

/// Why a schedule is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{header}: {reason}")]
pub struct ScheduleError {
    header: &'static str,
    reason: String,
}

impl ScheduleError {
    pub(crate) fn new(header: &'static str, reason: impl ToString) -> Self {
        Self { header, reason: reason.to_string() }
    }
}

/// Every header that a schedule is read from.
pub fn schedule_headers() -> impl Iterator<Item = &'static str> {
    let spellings = [TIMES, DELAYS, PERIODS, REPEATS, CRONS, ANNOTATED_TIMES];
    spellings.into_iter().flatten().chain([JOB_ID, TIMEZONE, UNTIL, MISSED, EXCHANGE_DELAY])
}

/// Whether this header is removed from the copies that a job delivers.
///
/// `x-opt-delivery-time` stays: it is `JMSDeliveryTime`, and schedules nothing once it has passed.
pub fn is_schedule_header(name: &str) -> bool {
    name != JMS_DELIVERY_TIME && schedule_headers().any(|header| header == name)
}

/// Whether the message has schedule headers that its `scheduledJobId` switches off.
///
/// To ActiveMQ that header means "send now". A job's copy is exempt: it is delivered without
/// schedule headers, so if a consumer sends it again with some, they were added on purpose.
pub fn ignores_schedule(control_headers: &ControlHeaders) -> bool {
    let has = |name: &str| has_header(control_headers, name);
    has(SCHEDULED_JOB_ID) && !has(OCCURRENCE) && ACTIVEMQ_HEADERS.into_iter().any(has)
}

pub(crate) fn has_header(control_headers: &ControlHeaders, name: &str) -> bool {
    control_headers.get(name).is_some_and(|value| *value != Value::Null)
}

/// A parsed value, with the name of the header that it came from, for error messages.
#[derive(Clone, Copy)]
pub(crate) struct FromHeader<T> {
    pub(crate) header: &'static str,
    pub(crate) value: T,
}

/// Parses a header that has several `spellings`. All that are present must have the same value.
pub(crate) fn read<'a, T: PartialEq>(
    control_headers: &'a ControlHeaders,
    spellings: &[&'static str],
    parse: impl Fn(&'a Value) -> Result<T, String>,
) -> Result<Option<FromHeader<T>>, ScheduleError> {
    let mut first: Option<FromHeader<T>> = None;
    for &header in spellings {
        let Some(value) = control_headers.get(header).filter(|&value| *value != Value::Null) else {
            continue;
        };
        if ACTIVEMQ_HEADERS.contains(&header) && ignores_schedule(control_headers) {
            continue;
        }
        let value = parse(value).map_err(|reason| ScheduleError::new(header, reason))?;
        match &first {
            Some(first) if first.value != value => return Err(contradiction(header, first.header)),
            Some(_) => {}
            None => first = Some(FromHeader { header, value }),
        }
    }
    Ok(first)
}

pub(crate) fn contradiction(header: &'static str, other: &str) -> ScheduleError {
    ScheduleError::new(header, format!("it contradicts {other}; give only one of them"))
}
