//! The schedule headers in every broker's spelling, and their values.

use std::ops::Range;

use belfry_message::{ControlHeaders, Timestamp, Value};

use crate::rule::{Count, LATEST, Missed};

pub(crate) const TIME: &str = "AMQ_SCHEDULED_TIME";
pub(crate) const DELAY: &str = "AMQ_SCHEDULED_DELAY";
pub(crate) const PERIOD: &str = "AMQ_SCHEDULED_PERIOD";
pub(crate) const REPEAT: &str = "AMQ_SCHEDULED_REPEAT";
pub(crate) const CRON: &str = "AMQ_SCHEDULED_CRON";
pub(crate) const JOB_ID: &str = "BELFRY_JOB_ID";
pub(crate) const TIMEZONE: &str = "BELFRY_TIMEZONE";
pub(crate) const UNTIL: &str = "BELFRY_UNTIL";
pub(crate) const MISSED: &str = "BELFRY_MISSED";
pub(crate) const EXCHANGE_DELAY: &str = "x-delay";

const JMS_DELIVERY_TIME: &str = "x-opt-delivery-time";

// The spellings of each thing. A message that has several must give them one value.
pub(crate) const TIMES: [&str; 2] = [TIME, "_AMQ_SCHED_DELIVERY"];
pub(crate) const ANNOTATED_TIMES: [&str; 2] = [JMS_DELIVERY_TIME, "x-opt-scheduled-enqueue-time"];
pub(crate) const DELAYS: [&str; 2] = [DELAY, "x-opt-delivery-delay"];
pub(crate) const PERIODS: [&str; 2] = [PERIOD, "x-opt-delivery-period"];
pub(crate) const REPEATS: [&str; 2] = [REPEAT, "x-opt-delivery-repeat"];
pub(crate) const CRONS: [&str; 2] = [CRON, "x-opt-delivery-cron"];

pub(crate) const SENDERS_JOB_ID: &str = "scheduledJobId";
const OCCURRENCE: &str = "BELFRY_OCCURRENCE";

/// What a `scheduledJobId` that the sender set switches off.
const ACTIVEMQ: [&str; 5] = [TIME, DELAY, PERIOD, REPEAT, CRON];

const MAX_JOB_ID_BYTES: usize = 256;

/// Read as milliseconds, a smaller number is a time before 1974, which nobody means.
const EARLIEST_MILLIS: u64 = 100_000_000_000;

/// The years 2001 to 2096.
const USUAL_SECONDS: Range<u64> = 1_000_000_000..4_000_000_000;

/// How much of a bad value an error repeats.
const MAX_QUOTED_CHARACTERS: usize = 64;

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

/// Whether a delivered copy loses this header.
///
/// `x-opt-delivery-time` stays: it is `JMSDeliveryTime`, and schedules nothing once it has passed.
pub fn is_schedule_header(name: &str) -> bool {
    name != JMS_DELIVERY_TIME && schedule_headers().any(|header| header == name)
}

/// Whether the message has schedule headers that its `scheduledJobId` switches off.
///
/// To ActiveMQ that header means "send now". A job's copy has it too, but carries no schedule
/// headers, so any that it is sent on with are new and count.
pub fn ignores_schedule(control_headers: &ControlHeaders) -> bool {
    let has = |name: &str| is_given(control_headers, name);
    has(SENDERS_JOB_ID) && !has(OCCURRENCE) && ACTIVEMQ.into_iter().any(has)
}

pub(crate) fn is_given(control_headers: &ControlHeaders, name: &str) -> bool {
    control_headers.get(name).is_some_and(|value| *value != Value::Null)
}

/// Refuses a number that is plainly not milliseconds since 1970, and says what it looks like.
pub fn check_time_unit(number: u64) -> Result<(), String> {
    let is_in = |parts_of_a_second: u64| USUAL_SECONDS.contains(&(number / parts_of_a_second));
    let (unit, remedy) = match number {
        1..EARLIEST_MILLIS if number < USUAL_SECONDS.start => ("a duration", "add the present time"),
        1..EARLIEST_MILLIS => ("seconds", "multiply it by 1,000"),
        _ if is_in(1_000_000) => ("microseconds", "divide it by 1,000"),
        _ if is_in(1_000_000_000) => ("nanoseconds", "divide it by 1,000,000"),
        _ => return Ok(()),
    };
    Err(format!("{number} looks like {unit}, but a time is milliseconds since 1970: {remedy}"))
}

/// A value, and the header that gave it.
#[derive(Clone, Copy)]
pub(crate) struct Given<T> {
    pub(crate) header: &'static str,
    pub(crate) value: T,
}

/// Reads whichever of `spellings` are present. They must agree.
pub(crate) fn read<'a, T: PartialEq>(
    control_headers: &'a ControlHeaders,
    spellings: &[&'static str],
    parse: impl Fn(&'a Value) -> Result<T, String>,
) -> Result<Option<Given<T>>, ScheduleError> {
    let mut first: Option<Given<T>> = None;
    for &header in spellings {
        let Some(value) = control_headers.get(header).filter(|&value| *value != Value::Null) else {
            continue;
        };
        if ACTIVEMQ.contains(&header) && ignores_schedule(control_headers) {
            continue;
        }
        let value = parse(value).map_err(|reason| ScheduleError::new(header, reason))?;
        match &first {
            Some(first) if first.value != value => return Err(contradiction(header, first.header)),
            Some(_) => {}
            None => first = Some(Given { header, value }),
        }
    }
    Ok(first)
}

pub(crate) fn contradiction(header: &'static str, other: &str) -> ScheduleError {
    ScheduleError::new(header, format!("it contradicts {other}; give only one of them"))
}

pub(crate) fn duration(value: &Value) -> Result<u64, String> {
    match integer(value) {
        None => Err(format!("{} is not a whole number of milliseconds", quote(value))),
        Some(..0) => Err(format!("{} is negative", quote(value))),
        Some(millis) => within_reach(millis, value),
    }
}

/// As in RabbitMQ, a fraction is cut off and a negative delay is none.
pub(crate) fn exchange_delay(value: &Value) -> Result<u64, String> {
    let millis = match *value {
        Value::F32(millis) if !millis.is_nan() => Some(millis as i128),
        Value::F64(millis) if !millis.is_nan() => Some(millis as i128),
        _ => integer(value),
    };
    let millis = millis.ok_or_else(|| format!("{} is not a whole number of milliseconds", quote(value)))?;
    within_reach(millis.max(0), value)
}

pub(crate) fn time(value: &Value) -> Result<Timestamp, String> {
    let millis = match value {
        Value::Timestamp(millis) => Some(i128::from(*millis)),
        Value::Text(text) => integer(value).or_else(|| {
            // Rounded up, so that a finer time is not early.
            let nanoseconds = text.parse::<jiff::Timestamp>().ok()?.as_nanosecond();
            Some((nanoseconds + 999_999).div_euclid(1_000_000))
        }),
        _ => integer(value),
    };
    match millis {
        None => Err(format!(
            "{} is neither milliseconds since 1970 nor an RFC 3339 time with its offset, such as \
             2030-01-31T09:00:00Z",
            quote(value)
        )),
        Some(..0) => Err(format!("{} is before 1970", quote(value))),
        Some(millis) => {
            if integer(value).is_some() || matches!(value, Value::Timestamp(_)) {
                u64::try_from(millis).map_or(Ok(()), check_time_unit)?;
            }
            within_reach(millis, value).map(Timestamp::from_millis)
        }
    }
}

pub(crate) fn repeat(value: &Value) -> Result<Count, String> {
    match integer(value) {
        Some(-1) => Ok(Count::ENDLESS),
        Some(count @ 0..=0x7fff_ffff) => Ok(Count(count as u64)),
        _ => {
            Err(format!("{} is neither a whole number from 0 to {} nor -1 (endless)", quote(value), i32::MAX))
        }
    }
}

pub(crate) fn missed(value: &Value) -> Result<Missed, String> {
    let name = text(value)?;
    [Missed::Once, Missed::All, Missed::Skip]
        .into_iter()
        .find(|policy| policy.name().eq_ignore_ascii_case(name))
        .ok_or_else(|| format!("{} is none of once, all and skip", quote(value)))
}

pub(crate) fn job_id(value: &Value) -> Result<String, String> {
    let id = match value {
        Value::Uuid(_) => value.to_string(),
        _ if value.as_integer().is_some() => value.to_string(),
        _ => text(value)?.to_owned(),
    };
    if id.is_empty() {
        Err("the id is empty".to_owned())
    } else if id.len() > MAX_JOB_ID_BYTES {
        Err(format!("the id is longer than the limit of {MAX_JOB_ID_BYTES} bytes"))
    } else if id.contains(char::is_control) {
        Err("the id contains a control character".to_owned())
    } else {
        Ok(id)
    }
}

pub(crate) fn text(value: &Value) -> Result<&str, String> {
    value.as_text().ok_or_else(|| format!("{} is not text", quote(value)))
}

fn integer(value: &Value) -> Option<i128> {
    value.as_integer().or_else(|| value.as_text()?.parse().ok())
}

fn within_reach(millis: i128, value: &Value) -> Result<u64, String> {
    let millis = u64::try_from(millis).ok().filter(|&millis| millis <= LATEST.as_millis());
    millis.ok_or_else(|| format!("{} milliseconds reach beyond the year 9999", quote(value)))
}

fn quote(value: &Value) -> String {
    match value {
        Value::Text(text) => format!("{:?}", text.chars().take(MAX_QUOTED_CHARACTERS).collect::<String>()),
        Value::F32(number) => format!("the floating-point number {number:?}"),
        Value::F64(number) => format!("the floating-point number {number:?}"),
        Value::Timestamp(millis) => format!("the timestamp {millis}"),
        Value::Binary(_) => "a binary value".to_owned(),
        Value::List(_) => "a list".to_owned(),
        Value::Map(_) => "a map".to_owned(),
        _ => value.to_string(),
    }
}
