use std::sync::Arc;

use belfry_message::{ControlHeaders, Timestamp};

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
    pub fn from_control_headers(
        control_headers: &ControlHeaders,
        delayed_exchange: bool,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<Option<Self>, ScheduleError> {
        if control_headers.is_empty() {
            return Ok(None);
        }
        let terms = Terms::read(control_headers, delayed_exchange, &settings.timezone, now)?;
        let job_id = read(control_headers, &[headers::JOB_ID], headers::job_id)?;
        let Terms { time, delay, period, repeat, until, missed, .. } = terms;

        // The header that decides when the first copy is due.
        let leading = header(&terms.cron).or(header(&time)).or(header(&delay)).or(header(&period));
        let leading = leading.or(header(&job_id));
        let is_sent_now = headers::ignores_schedule(control_headers);
        let Some(leading) = leading else {
            return if is_sent_now {
                Ok(None)
            } else {
                check_without_job(&terms, control_headers).map(|()| None)
            };
        };
        if is_sent_now && job_id.is_some() {
            let reason = format!("{} means \"send now\"; remove it to make a job", headers::SENDERS_JOB_ID);
            return Err(ScheduleError::new(headers::JOB_ID, reason));
        }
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

/// Refuses what shows that the sender meant to schedule a message which would be sent at once.
fn check_without_job(terms: &Terms, control_headers: &ControlHeaders) -> Result<(), ScheduleError> {
    if let Some(Given { header, value: Count::ENDLESS }) = terms.repeat {
        return Err(endless_without_period(header));
    }
    // A time of 0, or one that has just passed, is a schedule that asks for no wait.
    let mut times = headers::TIMES.into_iter().chain(headers::ANNOTATED_TIMES);
    match header(&terms.zone).or(header(&terms.until)).or(header(&terms.missed)) {
        Some(header) if !times.any(|name| headers::is_given(control_headers, name)) => {
            let reason = format!("it needs a schedule, such as {} or {}", headers::DELAY, headers::CRON);
            Err(ScheduleError::new(header, reason))
        }
        _ => Ok(()),
    }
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
