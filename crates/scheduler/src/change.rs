//! Rescheduling: the given headers replace their part of a plan, and the rest is kept.

use std::sync::Arc;

use belfry_message::{ControlHeaders, Timestamp, Value};

use crate::header_names;
use crate::headers::{self, FromHeader, ScheduleError};
use crate::parts::{ScheduleParts, header, value};
use crate::plan::Plan;
use crate::rule::{RepeatCount, Rule};
use crate::schedule::{Settings, check_end, check_repeat, start_ignoring_end};

/// The headers whose part of a schedule is removed by an empty value.
const REMOVABLE: [&str; 3] = [header_names::CRON, header_names::TIME, header_names::UNTIL];

/// A request to reschedule a job: the parts of its schedule to replace, and those to remove.
#[derive(Clone, Debug)]
pub struct ScheduleChange {
    /// Parsed again for each job, because a cron expression defaults to that job's zone.
    given: ControlHeaders,
    removed: Vec<&'static str>,
}

impl ScheduleChange {
    /// Reads and checks a request. Returns `None` if the headers change nothing.
    pub fn from_control_headers(
        control_headers: &ControlHeaders,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<Option<Self>, ScheduleError> {
        let is_empty = |name: &&str| {
            control_headers
                .get(name)
                .is_some_and(|value| *value == Value::Null || value.as_text() == Some(""))
        };
        let removed: Vec<&'static str> = REMOVABLE.into_iter().filter(is_empty).collect();
        let given: ControlHeaders = headers::schedule_headers()
            .filter(|name| !removed.contains(name))
            .filter_map(|name| Some((name.to_owned(), control_headers.get(name)?.clone())))
            .collect();
        let ScheduleParts { time, delay, period, repeat, cron, zone, until, missed } =
            ScheduleParts::read(&given, false, &settings.timezone, now)?;
        let series = header(&time).or(header(&delay)).or(header(&period)).or(header(&repeat));
        let any = series.or(header(&cron)).or(header(&zone)).or(header(&until)).or(header(&missed));
        Ok((any.is_some() || !removed.is_empty()).then_some(Self { given, removed }))
    }

    /// Returns the plan that replaces `old`.
    pub fn apply(&self, old: &Plan, settings: &Settings, now: Timestamp) -> Result<Plan, ScheduleError> {
        let zone = old.rule.cron.as_ref().map_or(&settings.timezone, |cron| cron.zone());
        let parts = ScheduleParts::read(&self.given, false, zone, now)?;
        let rule = self.merge(&old.rule, &parts)?;
        let mut plan = match rule.cron {
            Some(_) => with_cron(old, rule, now)?,
            None => without_cron(old, rule, &parts, now)?,
        };
        plan.copies_sent = old.copies_sent;

        if let Some(time) = parts.time.filter(|time| time.value < now)
            && (old.is_recurring() || plan.is_recurring())
        {
            let reason = "that time has passed, and the job recurs. To send a copy now, fire the job";
            return Err(ScheduleError::new(time.header, reason));
        }
        if let Some(header) = header(&parts.repeat).or(header(&parts.period)) {
            let repeat = if plan.rule.cron.is_some() { plan.rule.repeat } else { plan.repeats_left };
            check_repeat(header, &Rule { repeat, ..plan.rule.clone() }, settings)?;
        }
        check_end(&plan).map(|()| plan)
    }

    /// Builds a plan from the change alone, for a job whose stored plan cannot be read.
    pub fn replace(&self, settings: &Settings, now: Timestamp) -> Result<Plan, ScheduleError> {
        let ScheduleParts { time, delay, cron, .. } =
            ScheduleParts::read(&self.given, false, &settings.timezone, now)?;
        if header(&time).or(header(&delay)).or(header(&cron)).is_none() {
            let reason = "the job's stored schedule cannot be read, so give this, a time or a delay";
            return Err(ScheduleError::new(header_names::CRON, reason));
        }
        self.apply(&Plan::delayed(now, 0), settings, now)
    }

    fn merge(&self, old: &Rule, parts: &ScheduleParts) -> Result<Rule, ScheduleError> {
        let keeps = |name| !self.removed.contains(&name);
        let kept_cron = old.cron.clone().filter(|_| keeps(header_names::CRON));
        let cron = match (&parts.cron, kept_cron, &parts.zone) {
            (Some(given), ..) => Some(Arc::new(given.value.clone())),
            (None, Some(cron), Some(zone)) => Some(Arc::new(cron.in_zone(zone.value.clone()))),
            (None, None, Some(zone)) => {
                let reason = format!("it is the zone of {}, and the job has none", header_names::CRON);
                return Err(ScheduleError::new(zone.header, reason));
            }
            (None, cron, None) => cron,
        };
        let is_plain_cron = old.cron.is_some() && old.initial_delay() == 0 && old.repeat == RepeatCount(0);
        if let Some(header) = header(&parts.delay).or(header(&parts.period)).or(header(&parts.repeat))
            && is_plain_cron
            && cron.is_some()
            && parts.cron.is_none()
        {
            let reason = format!(
                "on a cron job this would count from every tick. Give {} too: the expression if that is \
                 meant, or an empty value to remove it",
                header_names::CRON
            );
            return Err(ScheduleError::new(header, reason));
        }
        // Time, delay, period and repeat mean something else with cron, so adding or removing cron resets them.
        let kept = if cron.is_some() == old.cron.is_some() { old.clone() } else { Rule::default() };
        Ok(Rule {
            time: value(parts.time).or(kept.time.filter(|_| keeps(header_names::TIME))),
            delay: value(parts.delay).unwrap_or(kept.delay),
            period: value(parts.period).unwrap_or(kept.period),
            repeat: value(parts.repeat).unwrap_or(kept.repeat),
            cron,
            until: value(parts.until).or(old.until.filter(|_| keeps(header_names::UNTIL))),
            missed: value(parts.missed).unwrap_or(old.missed),
        })
    }
}

/// The new plan for a rule with cron. If the firing times are unchanged, an overdue firing stays due.
fn with_cron(old: &Plan, rule: Rule, now: Timestamp) -> Result<Plan, ScheduleError> {
    if rule == (Rule { until: rule.until, missed: rule.missed, ..old.rule.clone() }) {
        return Ok(Plan { rule, ..old.clone() });
    }
    start_ignoring_end(header_names::CRON, &rule, now)
}

/// The new plan for a rule without cron. The next due time is kept unless a time or a delay is given.
fn without_cron(
    old: &Plan,
    mut rule: Rule,
    parts: &ScheduleParts,
    now: Timestamp,
) -> Result<Plan, ScheduleError> {
    if let (Some(FromHeader { header, value: 1.. }), None, RepeatCount(0)) =
        (parts.period, parts.repeat, rule.repeat)
    {
        let reason =
            format!("the job has one copy, so give {} too: the copies after it, or -1", header_names::REPEAT);
        return Err(ScheduleError::new(header, reason));
    }
    let had_cron = old.rule.cron.is_some();
    let due = match header(&parts.time).or(header(&parts.delay)) {
        Some(deciding_header) => {
            (rule.time, rule.delay) = (value(parts.time), value(parts.delay).unwrap_or_default());
            let first = Rule { time: rule.time, delay: rule.delay, ..Rule::default() };
            start_ignoring_end(deciding_header, &first, now)?.due
        }
        None => {
            rule.time = rule.time.or(had_cron.then_some(old.due));
            old.due
        }
    };
    let repeats_left = if had_cron || parts.repeat.is_some() { rule.repeat } else { old.repeats_left };
    Ok(Plan { rule, due, repeats_left, ticks_handled_until: Timestamp::EPOCH, copies_sent: 0 })
}
