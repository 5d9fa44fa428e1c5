//! The parts of a schedule that a message's headers give.

use belfry_message::{ControlHeaders, Timestamp};

use crate::cron::Cron;
use crate::headers::{self, Given, ScheduleError, contradiction, read};
use crate::rule::{Count, Missed};
use crate::zone::Zone;

/// A sender that serves several brokers may give one moment in two ways, by a clock of its own.
const SAME_MOMENT_MILLIS: u64 = 60_000;

pub(crate) struct Terms {
    /// Without cron it beats a delay, as in Artemis, and `delay` is left out.
    pub(crate) time: Option<Given<Timestamp>>,
    pub(crate) delay: Option<Given<u64>>,
    pub(crate) period: Option<Given<u64>>,
    pub(crate) repeat: Option<Given<Count>>,
    pub(crate) cron: Option<Given<Cron>>,
    pub(crate) zone: Option<Given<Zone>>,
    pub(crate) until: Option<Given<Timestamp>>,
    pub(crate) missed: Option<Given<Missed>>,
}

impl Terms {
    pub(crate) fn read(
        control_headers: &ControlHeaders,
        delayed_exchange: bool,
        default_zone: &Zone,
        now: Timestamp,
    ) -> Result<Self, ScheduleError> {
        let zone = read(control_headers, &[headers::TIMEZONE], |name| {
            headers::text(name)?.parse::<Zone>().map_err(|error| error.to_string())
        })?;
        let cron = read(control_headers, &headers::CRONS, |expression| {
            let cron = Cron::parse_in(headers::text(expression)?, value(zone.clone()), default_zone);
            cron.map_err(|error| error.to_string())
        })?;
        let time = read_time(control_headers, now)?;
        let delay =
            read_delay(control_headers, delayed_exchange)?.filter(|_| time.is_none() || cron.is_some());
        Ok(Self {
            time,
            delay,
            period: read(control_headers, &headers::PERIODS, headers::duration)?,
            repeat: read(control_headers, &headers::REPEATS, headers::repeat)?,
            cron,
            zone,
            until: read(control_headers, &[headers::UNTIL], headers::time)?,
            missed: read(control_headers, &[headers::MISSED], headers::missed)?,
        })
    }
}

pub(crate) fn header<T>(given: &Option<Given<T>>) -> Option<&'static str> {
    given.as_ref().map(|given| given.header)
}

pub(crate) fn value<T>(given: Option<Given<T>>) -> Option<T> {
    given.map(|given| given.value)
}

fn read_time(
    control_headers: &ControlHeaders,
    now: Timestamp,
) -> Result<Option<Given<Timestamp>>, ScheduleError> {
    let mut chosen: Option<Given<Timestamp>> = None;
    // Artemis's clients write 0 for "not scheduled". A delivered message keeps its annotation, and
    // may be sent on with it.
    for (spellings, none_until) in [(headers::TIMES, Timestamp::EPOCH), (headers::ANNOTATED_TIMES, now)] {
        for spelling in spellings {
            let time =
                read(control_headers, &[spelling], headers::time)?.filter(|time| time.value > none_until);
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
) -> Result<Option<Given<u64>>, ScheduleError> {
    let delay = read(control_headers, &headers::DELAYS, headers::duration)?;
    if !delayed_exchange {
        return Ok(delay);
    }
    let exchange_delay = read(control_headers, &[headers::EXCHANGE_DELAY], headers::exchange_delay)?;
    match (delay, exchange_delay.filter(|delay| delay.value > 0)) {
        (Some(delay), Some(other)) if delay.value != other.value => {
            Err(contradiction(other.header, delay.header))
        }
        (delay, other) => Ok(delay.or(other)),
    }
}
