use std::sync::Arc;

use belfry_message::{Directives, Timestamp};

use crate::headers::{self, Given, ScheduleError, read};
use crate::plan::Plan;
use crate::rule::{Count, Rule};
use crate::terms::{Terms, header, value};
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
        let terms = Terms::read(directives, delayed_exchange, &settings.timezone, now)?;
        let job_id = read(directives, &[headers::JOB_ID], headers::job_id)?;
        let Terms { time, delay, period, repeat, until, missed, .. } = terms;

        // The header that decides when the first copy is due.
        let leading = header(&terms.cron).or(header(&time)).or(header(&delay)).or(header(&period));
        let leading = leading.or(header(&job_id));
        if !headers::ignores_schedule(directives) {
            check_that_all_count(&terms, leading.is_some(), directives)?;
        } else if job_id.is_some() {
            let reason = format!("{} means \"send now\"; remove it to make a job", headers::SENDERS_JOB_ID);
            return Err(ScheduleError::new(headers::JOB_ID, reason));
        }
        let Some(leading) = leading else { return Ok(None) };
        let rule = Rule {
            time: value(time),
            delay: value(delay).unwrap_or_default(),
            period: value(period).unwrap_or_default(),
            repeat: value(repeat).unwrap_or_default(),
            cron: value(terms.cron).map(Arc::new),
            until: value(until),
            missed: value(missed).unwrap_or_default(),
        };
        if let Some(repeat) = repeat {
            check_repeat(repeat.header, &rule, settings)?;
        }
        check_end(&start_without_end(leading, &rule, now)?)?;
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

/// Refuses a header that would have no effect beside the others.
fn check_that_all_count(
    terms: &Terms,
    makes_job: bool,
    directives: &Directives,
) -> Result<(), ScheduleError> {
    if terms.zone.is_some() && terms.cron.is_none() {
        return Err(zone_without_cron());
    }
    // Without a delay or a time, the period is the wait for the only copy.
    let has_own_start =
        value(terms.delay).is_some_and(|delay| delay > 0) || (terms.time.is_some() && terms.cron.is_none());
    if let Some(Given { header, value: 1.. }) = terms.period
        && has_own_start
        && terms.repeat.is_none()
    {
        return Err(period_without_repeat(header));
    }
    if makes_job {
        return Ok(());
    }
    // A time of 0, or one that has just passed, is a schedule that asks for no wait.
    let mut times = headers::TIMES.into_iter().chain(headers::ANNOTATED_TIMES);
    let has_time = times.any(|name| headers::is_given(directives, name));
    match (terms.repeat, header(&terms.until).or(header(&terms.missed))) {
        (Some(Given { header, value: Count::ENDLESS }), _) => Err(endless_without_period(header)),
        (Some(Given { header, value: Count(1..) }), _) => Err(without_schedule(header)),
        (_, Some(header)) if !has_time => Err(without_schedule(header)),
        _ => Ok(()),
    }
}

fn without_schedule(header: &'static str) -> ScheduleError {
    let reason = format!("it needs a schedule, such as {} or {}", headers::DELAY, headers::PERIOD);
    ScheduleError::new(header, reason)
}

pub(crate) fn zone_without_cron() -> ScheduleError {
    ScheduleError::new(headers::TIMEZONE, format!("it is the zone of {}, and there is none", headers::CRON))
}

pub(crate) fn period_without_repeat(header: &'static str) -> ScheduleError {
    let reason = format!("it needs {}: the copies after the first, or -1 for endless", headers::REPEAT);
    ScheduleError::new(header, reason)
}

fn endless_without_period(header: &'static str) -> ScheduleError {
    ScheduleError::new(header, format!("-1 (endless) needs an {} above 0", headers::PERIOD))
}

pub(crate) fn check_repeat(
    header: &'static str,
    rule: &Rule,
    settings: &Settings,
) -> Result<(), ScheduleError> {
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

/// Starts the plan even if its first firing is after its end, which is for [`check_end`] to say.
pub(crate) fn start_without_end(
    leading: &'static str,
    rule: &Rule,
    now: Timestamp,
) -> Result<Plan, ScheduleError> {
    let Some(mut plan) = Plan::start(Rule { until: None, ..rule.clone() }, now) else {
        let reason = match &rule.cron {
            Some(cron) => format!("{:?} can never fire: no date to come matches it", cron.expression()),
            None => "the first firing would be beyond the year 9999".to_owned(),
        };
        return Err(ScheduleError::new(leading, reason));
    };
    plan.rule.until = rule.until;
    Ok(plan)
}

pub(crate) fn check_end(plan: &Plan) -> Result<(), ScheduleError> {
    if plan.next_due() > plan.rule.end() {
        let (until, next) = (plan.rule.end().as_millis(), plan.next_due().as_millis());
        let reason = format!("the job can never fire: {until} is before its next firing at {next}");
        return Err(ScheduleError::new(headers::UNTIL, reason));
    }
    Ok(())
}
