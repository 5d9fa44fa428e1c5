//! Rescheduling: the headers that are given replace their part of a plan, and the rest stays.

use std::sync::Arc;

use belfry_message::{ControlHeaders, Timestamp, Value};

use crate::headers::{self, Given, ScheduleError};
use crate::plan::Plan;
use crate::rule::{Count, Rule};
use crate::schedule::{Settings, check_end, check_repeat, start_without_end};
use crate::terms::{Terms, header, value};

/// An empty value removes these.
const REMOVABLE: [&str; 3] = [headers::CRON, headers::TIME, headers::UNTIL];

#[derive(Clone, Debug)]
pub struct ScheduleChange {
    /// Kept unread, because a cron expression takes the zone of the job.
    given: ControlHeaders,
    removed: Vec<&'static str>,
}

impl ScheduleChange {
    /// `None` if the headers change nothing.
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
        let Terms { time, delay, period, repeat, cron, zone, until, missed } =
            Terms::read(&given, false, &settings.timezone, now)?;
        let series = header(&time).or(header(&delay)).or(header(&period)).or(header(&repeat));
        let any = series.or(header(&cron)).or(header(&zone)).or(header(&until)).or(header(&missed));
        Ok((any.is_some() || !removed.is_empty()).then_some(Self { given, removed }))
    }

    pub fn apply(&self, old: &Plan, settings: &Settings, now: Timestamp) -> Result<Plan, ScheduleError> {
        let zone = old.rule.cron.as_ref().map_or(&settings.timezone, |cron| cron.zone());
        let terms = Terms::read(&self.given, false, zone, now)?;
        let rule = self.merge(&old.rule, &terms)?;
        let mut plan = match rule.cron {
            Some(_) => with_cron(old, rule, now)?,
            None => without_cron(old, rule, &terms, now)?,
        };
        plan.copies_sent = old.copies_sent;

        if let Some(time) = terms.time.filter(|time| time.value < now)
            && (old.is_recurring() || plan.is_recurring())
        {
            let reason = "that time has passed, and the job recurs. To send a copy now, fire the job";
            return Err(ScheduleError::new(time.header, reason));
        }
        if let Some(header) = header(&terms.repeat).or(header(&terms.period)) {
            let repeat = if plan.rule.cron.is_some() { plan.rule.repeat } else { plan.left };
            check_repeat(header, &Rule { repeat, ..plan.rule.clone() }, settings)?;
        }
        check_end(&plan).map(|()| plan)
    }

    /// For a job whose plan cannot be read, so that nothing of it can stay.
    pub fn replace(&self, settings: &Settings, now: Timestamp) -> Result<Plan, ScheduleError> {
        let Terms { time, delay, cron, .. } = Terms::read(&self.given, false, &settings.timezone, now)?;
        if header(&time).or(header(&delay)).or(header(&cron)).is_none() {
            let reason = "the job's stored schedule cannot be read, so give this, a time or a delay";
            return Err(ScheduleError::new(headers::CRON, reason));
        }
        self.apply(&Plan::delayed(now, 0), settings, now)
    }

    fn merge(&self, old: &Rule, terms: &Terms) -> Result<Rule, ScheduleError> {
        let keeps = |name| !self.removed.contains(&name);
        let kept_cron = old.cron.clone().filter(|_| keeps(headers::CRON));
        let cron = match (&terms.cron, kept_cron, &terms.zone) {
            (Some(given), ..) => Some(Arc::new(given.value.clone())),
            (None, Some(cron), Some(zone)) => Some(Arc::new(cron.in_zone(zone.value.clone()))),
            (None, None, Some(zone)) => {
                let reason = format!("it is the zone of {}, and the job has none", headers::CRON);
                return Err(ScheduleError::new(zone.header, reason));
            }
            (None, cron, None) => cron,
        };
        let is_plain_cron = old.cron.is_some() && old.lead() == 0 && old.repeat == Count(0);
        if let Some(header) = header(&terms.delay).or(header(&terms.period)).or(header(&terms.repeat))
            && is_plain_cron
            && cron.is_some()
            && terms.cron.is_none()
        {
            let reason = format!(
                "on a cron job this would count from every tick. Give {} too: the expression if that is \
                 meant, or an empty value to remove it",
                headers::CRON
            );
            return Err(ScheduleError::new(header, reason));
        }
        // With cron and without, these four mean different things.
        let kept = if cron.is_some() == old.cron.is_some() { old.clone() } else { Rule::default() };
        Ok(Rule {
            time: value(terms.time).or(kept.time.filter(|_| keeps(headers::TIME))),
            delay: value(terms.delay).unwrap_or(kept.delay),
            period: value(terms.period).unwrap_or(kept.period),
            repeat: value(terms.repeat).unwrap_or(kept.repeat),
            cron,
            until: value(terms.until).or(old.until.filter(|_| keeps(headers::UNTIL))),
            missed: value(terms.missed).unwrap_or(old.missed),
        })
    }
}

/// If the ticks are as before, an overdue one stays due.
fn with_cron(old: &Plan, rule: Rule, now: Timestamp) -> Result<Plan, ScheduleError> {
    if rule == (Rule { until: rule.until, missed: rule.missed, ..old.rule.clone() }) {
        return Ok(Plan { rule, ..old.clone() });
    }
    start_without_end(headers::CRON, &rule, now)
}

fn without_cron(old: &Plan, mut rule: Rule, terms: &Terms, now: Timestamp) -> Result<Plan, ScheduleError> {
    if let (Some(Given { header, value: 1.. }), None, Count(0)) = (terms.period, terms.repeat, rule.repeat) {
        let reason =
            format!("the job has one copy, so give {} too: the copies after it, or -1", headers::REPEAT);
        return Err(ScheduleError::new(header, reason));
    }
    let had_cron = old.rule.cron.is_some();
    let due = match header(&terms.time).or(header(&terms.delay)) {
        Some(leading) => {
            (rule.time, rule.delay) = (value(terms.time), value(terms.delay).unwrap_or_default());
            let first = Rule { time: rule.time, delay: rule.delay, ..Rule::default() };
            start_without_end(leading, &first, now)?.due
        }
        None => {
            rule.time = rule.time.or(had_cron.then_some(old.due));
            old.due
        }
    };
    let left = if had_cron || terms.repeat.is_some() { rule.repeat } else { old.left };
    Ok(Plan { rule, due, left, ticked_to: Timestamp::EPOCH, copies_sent: 0 })
}
