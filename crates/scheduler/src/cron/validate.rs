//! The checks and rewrites for a new cron expression.
//!
//! A stored expression is read by `syntax` alone, so these rules can change without moving any job's times.

use super::syntax::{self, CronError};
use crate::zone::Zone;

/// Each field of Quartz but the year, and how many values it has.
const FIELDS: [(&str, u64); 6] =
    [("second", 60), ("minute", 60), ("hour", 24), ("day-of-month", 31), ("month", 12), ("weekday", 7)];

/// Takes off a leading `CRON_TZ=` or `TZ=`.
pub(super) fn split_zone(expression: &str) -> Result<(Option<Zone>, &str), CronError> {
    let expression = expression.trim_start();
    let (first, rest) = expression.split_once(char::is_whitespace).unwrap_or((expression, ""));
    match first.strip_prefix("CRON_TZ=").or_else(|| first.strip_prefix("TZ=")) {
        Some(name) => Ok((Some(name.parse()?), rest)),
        None => Ok((None, expression)),
    }
}

/// Refuses an expression that would not fire when its author expects, and returns the form to store.
pub(super) fn normalize(expression: &str) -> Result<String, CronError> {
    syntax::check_length(expression)?;
    let fields: Vec<&str> = expression.split_whitespace().collect();
    if let [_, _, "?", _, _, _] | [_, _, _, _, "?", _] = fields[..] {
        return Err(aws_form_error(&fields.join(" ")));
    }
    match fields.len() {
        5 => check_steps(&fields, &FIELDS[1..])?,
        6 | 7 => check_steps(&fields, &FIELDS)?,
        _ => {}
    }
    Ok(match fields[..] {
        // `croner` takes a plus before the weekday for "both day fields must match".
        [minute, hour, day, month, weekday] if needs_both_days(day, weekday) => {
            format!("{minute} {hour} {day} {month} +{weekday}")
        }
        _ => expression.to_owned(),
    })
}

/// The error for six fields in AWS's order, from the minute to the year. It shows as a `?` where Quartz
/// has the hour or the month. The error offers both readings.
fn aws_form_error(expression: &str) -> CronError {
    let readings = [
        ("AWS (minute first)", format!("0 {expression}")),
        ("Quartz (second first)", expression.replace('?', "*")),
    ];
    let advice = readings.iter().filter_map(|(flavor, spelling)| {
        let meaning = syntax::parse(spelling).ok()?.describe();
        Some(format!(
            " As in {flavor} it means {:?}: for that, write {spelling:?}.",
            meaning.trim_end_matches('.')
        ))
    });
    CronError::AwsForm(advice.collect())
}

fn check_steps(given: &[&str], fields: &[(&'static str, u64)]) -> Result<(), CronError> {
    for (text, &(field, values)) in given.iter().zip(fields) {
        let mut steps = text.split(',').filter_map(|item| item.split_once('/')?.1.parse().ok());
        if let Some(step) = steps.find(|&step: &u64| step > values) {
            return Err(CronError::Step { field, step, values });
        }
    }
    Ok(())
}

/// In cronie, both day fields must match if either begins with a star, even one with a step such as `*/2`.
fn needs_both_days(day: &str, weekday: &str) -> bool {
    let fields = [day, weekday];
    fields.iter().any(|field| field.starts_with(['*', '?']))
        && !fields.iter().any(|field| matches!(*field, "*" | "?") || field.starts_with('+'))
}
