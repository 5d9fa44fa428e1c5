use std::sync::Arc;

use belfry_message::{Directives, Timestamp};

use crate::cron::Cron;
use crate::headers::{self, Given, ScheduleError, read};
use crate::plan::Plan;
use crate::rule::{Count, Rule};
use crate::zone::Zone;

/// What a message's headers ask for. It has no due time before it is [started](Self::start).
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    rule: Rule,
    job_id: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// The zone of a cron expression that names none.
    pub timezone: Zone,
    /// The most copies of one job that may be due at once.
    pub max_burst: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { timezone: Zone::local(), max_burst: 1000 }
    }
}

impl Schedule {
    /// `None` means that the message makes no job, and is sent at once.
    pub fn from_directives(
        directives: &Directives,
        delayed_exchange: bool,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<Option<Self>, ScheduleError> {
        if directives.is_empty() {
            return Ok(None);
        }
        let time = read_time(directives, now)?;
        let delay = read_delay(directives, delayed_exchange)?;
        let period = read(directives, &headers::PERIODS, headers::duration)?;
        let repeat = read(directives, &headers::REPEATS, headers::repeat)?;
        let cron = read_cron(directives, settings)?;
        let until = read(directives, &[headers::UNTIL], headers::time)?;
        let missed = read(directives, &[headers::MISSED], headers::missed)?;
        let job_id = read(directives, &[headers::JOB_ID], headers::job_id)?;

        // The header that decides when the first copy is due.
        let Some(leading) =
            header(&cron).or(header(&time)).or(header(&delay)).or(header(&period)).or(header(&job_id))
        else {
            return match repeat {
                Some(Given { header, value: Count::ENDLESS }) => Err(endless_without_period(header)),
                _ => Ok(None),
            };
        };
        let rule = Rule {
            time: value(time),
            delay: value(delay).filter(|_| time.is_none() || cron.is_some()).unwrap_or_default(),
            period: value(period).unwrap_or_default(),
            repeat: value(repeat).unwrap_or_default(),
            cron: value(cron).map(Arc::new),
            until: value(until),
            missed: value(missed).unwrap_or_default(),
        };
        if let Some(repeat) = repeat {
            check_repeat(repeat.header, &rule, settings)?;
        }
        check_that_it_fires(leading, &rule, now)?;
        Ok(Some(Self { rule, job_id: value(job_id) }))
    }

    /// The id that the sender chose.
    pub fn job_id(&self) -> Option<&str> {
        self.job_id.as_deref()
    }

    /// Fixes the times, counting from the commit. `None` if by now nothing is left to fire.
    pub fn start(&self, now: Timestamp) -> Option<Plan> {
        Plan::start(self.rule.clone(), now)
    }
}

fn header<T>(given: &Option<Given<T>>) -> Option<&'static str> {
    given.as_ref().map(|given| given.header)
}

fn value<T>(given: Option<Given<T>>) -> Option<T> {
    given.map(|given| given.value)
}

fn read_time(directives: &Directives, now: Timestamp) -> Result<Option<Given<Timestamp>>, ScheduleError> {
    // Artemis's clients write 0 for "not scheduled".
    let time = read(directives, &headers::TIMES, headers::time)?.filter(|time| time.value > Timestamp::EPOCH);
    // A delivered message keeps its annotation, and may be sent on with it.
    let annotated =
        read(directives, &headers::ANNOTATED_TIMES, headers::time)?.filter(|time| time.value > now);
    Ok(time.or(annotated))
}

fn read_delay(directives: &Directives, delayed_exchange: bool) -> Result<Option<Given<u64>>, ScheduleError> {
    let delay = read(directives, &headers::DELAYS, headers::duration)?;
    if !delayed_exchange {
        return Ok(delay);
    }
    let exchange_delay = read(directives, &[headers::EXCHANGE_DELAY], headers::exchange_delay)?;
    Ok(delay.or(exchange_delay.filter(|delay| delay.value > 0)))
}

fn read_cron(directives: &Directives, settings: &Settings) -> Result<Option<Given<Cron>>, ScheduleError> {
    let zone = value(read(directives, &[headers::TIMEZONE], |name| {
        headers::text(name)?.parse::<Zone>().map_err(|error| error.to_string())
    })?);
    read(directives, &headers::CRONS, |expression| {
        let zone = zone.as_ref().unwrap_or(&settings.timezone).clone();
        Cron::parse(headers::text(expression)?, zone).map_err(|error| error.to_string())
    })
}

fn endless_without_period(header: &'static str) -> ScheduleError {
    ScheduleError::new(header, format!("-1 (endless) needs an {} above 0", headers::PERIOD))
}

fn check_repeat(header: &'static str, rule: &Rule, settings: &Settings) -> Result<(), ScheduleError> {
    match rule.repeat {
        Count::ENDLESS if rule.cron.is_some() => Err(ScheduleError::new(
            header,
            "-1 (endless) cannot go with cron, which is endless already and repeats within each tick",
        )),
        Count::ENDLESS if rule.period == 0 => Err(endless_without_period(header)),
        Count(repeat @ 1..) if rule.period == 0 && repeat >= settings.max_burst.into() => {
            let (copies, limit) = (repeat + 1, settings.max_burst);
            let reason = format!(
                "{copies} copies would be due at once, and the limit is {limit}; add {} or repeat less",
                headers::PERIOD
            );
            Err(ScheduleError::new(header, reason))
        }
        _ => Ok(()),
    }
}

fn check_that_it_fires(leading: &'static str, rule: &Rule, now: Timestamp) -> Result<(), ScheduleError> {
    let Some(first) = Plan::start(Rule { until: None, ..rule.clone() }, now) else {
        let reason = match &rule.cron {
            Some(cron) => format!("{:?} can never fire: no date to come matches it", cron.expression()),
            None => "the first firing would be beyond the year 9999".to_owned(),
        };
        return Err(ScheduleError::new(leading, reason));
    };
    if first.next_due() > rule.end() {
        let (until, first) = (rule.end().as_millis(), first.next_due().as_millis());
        let reason = format!("the job can never fire: {until} is before its first firing at {first}");
        return Err(ScheduleError::new(headers::UNTIL, reason));
    }
    Ok(())
}
