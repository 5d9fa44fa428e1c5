//! Reads all the parts of a schedule from a message's headers.

use belfry_message::{ControlHeaders, Timestamp};

use crate::cron::Cron;
use crate::headers::{FromHeader, ScheduleError, contradiction, read};
use crate::rule::{MissedPolicy, RepeatCount};
use crate::zone::Zone;
use crate::{header_names, values};

/// Two spellings of the time may differ by this much. A sender that supports several brokers may
/// set both, and read its clock for each.
const SAME_MOMENT_MILLIS: u64 = 60_000;

/// The parsed schedule headers of a message, before they are checked against each other.
pub(crate) struct ScheduleParts {
    /// Without cron, a time overrides a delay, as in Artemis. `delay` is then `None`.
    pub(crate) time: Option<FromHeader<Timestamp>>,
    pub(crate) delay: Option<FromHeader<u64>>,
    pub(crate) period: Option<FromHeader<u64>>,
    pub(crate) repeat: Option<FromHeader<RepeatCount>>,
    pub(crate) cron: Option<FromHeader<Cron>>,
    pub(crate) zone: Option<FromHeader<Zone>>,
    pub(crate) until: Option<FromHeader<Timestamp>>,
    pub(crate) missed: Option<FromHeader<MissedPolicy>>,
}

impl ScheduleParts {
    pub(crate) fn read(
        control_headers: &ControlHeaders,
        delayed_exchange: bool,
        default_zone: &Zone,
        now: Timestamp,
    ) -> Result<Self, ScheduleError> {
        let zone = read(control_headers, &[header_names::TIMEZONE], |name| {
            values::text(name)?.parse::<Zone>().map_err(|error| error.to_string())
        })?;
        let cron = read(control_headers, &header_names::CRONS, |expression| {
            let cron = Cron::parse_in(values::text(expression)?, value(zone.clone()), default_zone);
            cron.map_err(|error| error.to_string())
        })?;
        let time = read_time(control_headers, now)?;
        let delay =
            read_delay(control_headers, delayed_exchange)?.filter(|_| time.is_none() || cron.is_some());
        Ok(Self {
            time,
            delay,
            period: read(control_headers, &header_names::PERIODS, values::duration)?,
            repeat: read(control_headers, &header_names::REPEATS, values::repeat)?,
            cron,
            zone,
            until: read(control_headers, &[header_names::UNTIL], values::time)?,
            missed: read(control_headers, &[header_names::MISSED], values::missed)?,
        })
    }
}

/// The name of the header that gave a part, if one did.
pub(crate) fn header<T>(given: &Option<FromHeader<T>>) -> Option<&'static str> {
    given.as_ref().map(|given| given.header)
}

pub(crate) fn value<T>(given: Option<FromHeader<T>>) -> Option<T> {
    given.map(|given| given.value)
}

fn read_time(
    control_headers: &ControlHeaders,
    now: Timestamp,
) -> Result<Option<FromHeader<Timestamp>>, ScheduleError> {
    let mut chosen: Option<FromHeader<Timestamp>> = None;
    // A header of 0 is ignored, because Artemis's clients write that for "not scheduled". An
    // annotation in the past is ignored, because a delivered message keeps it and may be sent again.
    for (spellings, ignored_up_to) in
        [(header_names::TIMES, Timestamp::EPOCH), (header_names::ANNOTATED_TIMES, now)]
    {
        for spelling in spellings {
            let time =
                read(control_headers, &[spelling], values::time)?.filter(|time| time.value > ignored_up_to);
            if let Some((first, time)) = chosen.zip(time)
                && first.value.as_millis().abs_diff(time.value.as_millis()) > SAME_MOMENT_MILLIS
            {
                return Err(contradiction(time.header, first.header));
            }
            chosen = chosen.or(time);
        }
    }
    Ok(chosen)
}

fn read_delay(
    control_headers: &ControlHeaders,
    delayed_exchange: bool,
) -> Result<Option<FromHeader<u64>>, ScheduleError> {
    let delay = read(control_headers, &header_names::DELAYS, values::duration)?;
    if !delayed_exchange {
        return Ok(delay);
    }
    let exchange_delay = read(control_headers, &[header_names::EXCHANGE_DELAY], values::exchange_delay)?;
    match (delay, exchange_delay.filter(|delay| delay.value > 0)) {
        (Some(delay), Some(other)) if delay.value != other.value => {
            Err(contradiction(other.header, delay.header))
        }
        (delay, other) => Ok(delay.or(other)),
    }
}
