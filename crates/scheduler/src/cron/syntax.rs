//! Parses a Unix or Quartz cron expression, rewriting what `croner` does not read by itself.

use croner::parser::CronParser;

use super::pattern::{DaysBeforeMonthEnd, Pattern};
use crate::header_names::{PERIOD, REPEAT};
use crate::zone::UnknownZone;

const MAX_EXPRESSION_BYTES: usize = 1024;

const MONTHS: [&str; 12] = [
    "JANUARY",
    "FEBRUARY",
    "MARCH",
    "APRIL",
    "MAY",
    "JUNE",
    "JULY",
    "AUGUST",
    "SEPTEMBER",
    "OCTOBER",
    "NOVEMBER",
    "DECEMBER",
];
const WEEKDAYS: [&str; 7] = ["SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"];

/// How many letters of a name `croner` reads.
const SHORT_NAME: usize = 3;

/// Why a cron expression is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CronError {
    #[error("the expression is longer than the limit of {MAX_EXPRESSION_BYTES} bytes")]
    TooLong,
    #[error(
        "a cron expression has 5 fields (Unix: minute, hour, day, month, weekday) or 6 or 7 (Quartz: \
         second first, year last), but this has {0}"
    )]
    FieldCount(usize),
    #[error("{0:?} is none of @hourly, @daily, @midnight, @weekly, @monthly, @yearly and @annually")]
    UnknownNickname(String),
    #[error("{text:?} is not a valid {field} field, which takes {allowed}, with * , - and /")]
    Field { field: &'static str, text: String, allowed: &'static str },
    #[error(
        "the weekday {0:?} is ambiguous: 1 is Sunday in Quartz and Monday in Spring. Use names such as \
         MON-FRI, or put ? in the day-of-month field for Quartz's numbers"
    )]
    AmbiguousWeekday(String),
    #[error("with six fields, ? belongs in the fourth or the sixth.{0}")]
    AwsForm(String),
    #[error(
        "a step of {step} is beyond the {field} field, which starts again after {values} values. For a \
         fixed interval, use {PERIOD} with {REPEAT}"
    )]
    Step { field: &'static str, step: u64, values: u64 },
    #[error(transparent)]
    Zone(#[from] UnknownZone),
    #[error("the expression names the zone {0}, and {1} is given too")]
    TwoZones(String, String),
}

/// The flavour of an expression, which its number of fields decides.
#[derive(Clone, Copy, PartialEq)]
enum CronFlavor {
    Unix,
    Quartz,
}

pub(super) fn check_length(expression: &str) -> Result<(), CronError> {
    if expression.len() > MAX_EXPRESSION_BYTES { Err(CronError::TooLong) } else { Ok(()) }
}

/// Stored jobs are read with this, so an expression that it accepts must keep its meaning.
pub(super) fn parse(expression: &str) -> Result<Pattern, CronError> {
    check_length(expression)?;
    let upper = expression.trim().to_ascii_uppercase();
    let given: Vec<&str> = match upper.as_str() {
        "@HOURLY" => "0 * * * *",
        "@DAILY" | "@MIDNIGHT" => "0 0 * * *",
        "@WEEKLY" => "0 0 * * 0",
        "@MONTHLY" => "0 0 1 * *",
        "@YEARLY" | "@ANNUALLY" => "0 0 1 1 *",
        other if other.starts_with('@') => return Err(CronError::UnknownNickname(expression.to_owned())),
        other => other,
    }
    .split_whitespace()
    .collect();

    let (flavor, given) = match given[..] {
        [minute, hour, day, month, weekday] => {
            (CronFlavor::Unix, ["0", minute, hour, day, month, weekday, "*"])
        }
        [_, _, _, day, _, weekday] if day != "?" && uses_weekday_numbers(weekday) => {
            return Err(CronError::AmbiguousWeekday(weekday.to_owned()));
        }
        [second, minute, hour, day, month, weekday] => {
            (CronFlavor::Quartz, [second, minute, hour, day, month, weekday, "*"])
        }
        [second, minute, hour, day, month, weekday, year] => {
            (CronFlavor::Quartz, [second, minute, hour, day, month, weekday, year])
        }
        _ => return Err(CronError::FieldCount(given.len())),
    };

    let mut fields = given.map(|field| if field == "?" { "*" } else { field }.to_owned());
    fields[4] = shorten_names(&fields[4], &MONTHS);
    fields[5] = shorten_names(&fields[5], &WEEKDAYS);
    let before_month_end = before_month_end(given[3]).filter(|_| flavor == CronFlavor::Quartz);
    if flavor == CronFlavor::Quartz {
        for (field, bounds) in fields.iter_mut().zip([(0, 59), (0, 59), (0, 23), (1, 31), (1, 12)]) {
            *field = expand_wrapping_ranges(field, bounds);
        }
        if before_month_end.is_some() {
            fields[3] = "*".to_owned();
        }
        if fields[5] == "L" {
            fields[5] = "SAT".to_owned();
        }
    }

    let parser = CronParser::builder()
        .sloppy_ranges(true)
        .alternative_weekdays(flavor == CronFlavor::Quartz)
        // Quartz never restricts both day fields. Spring does, and means both.
        .dom_and_dow(flavor == CronFlavor::Quartz)
        .build();
    let Ok(cron) = parser.parse(&fields.join(" ")) else {
        // `croner` does not say which field is at fault.
        let fails_alone = |&index: &usize| {
            let mut alone = ["*"; 7];
            alone[index] = &fields[index];
            parser.parse(&alone.join(" ")).is_err()
        };
        let index = (0..fields.len()).find(fails_alone).unwrap_or_default();
        return Err(field_error(flavor, index, given[index]));
    };
    let is_interval = cron.pattern.hours.values().len() == 24 || given[1].contains(['*', '?', '/']);
    Ok(Pattern { fields: cron.pattern, before_month_end, is_interval })
}

/// Turns `MONDAY` into `MON`, and also `TUES` or `SEPT` into their three letters.
fn shorten_names(field: &str, names: &[&str]) -> String {
    let shorten = |piece: &str| {
        let word = piece.trim_end_matches(|symbol: char| !symbol.is_ascii_alphabetic());
        let is_name = word.len() > SHORT_NAME && names.iter().any(|name| name.starts_with(word));
        if is_name { [&word[..SHORT_NAME], &piece[word.len()..]].concat() } else { piece.to_owned() }
    };
    field.split_inclusive(|symbol: char| !symbol.is_ascii_alphabetic()).map(shorten).collect()
}

/// Whether the field's meaning depends on which weekday has which number.
fn uses_weekday_numbers(field: &str) -> bool {
    field.split(',').any(|item| {
        let days = item.split(['#', '/']).next().unwrap_or_default();
        days.contains(|symbol: char| symbol.is_ascii_digit())
            || (item.contains('/') && matches!(days, "*" | ""))
    })
}

fn before_month_end(field: &str) -> Option<DaysBeforeMonthEnd> {
    let rest = field.strip_prefix("L-")?;
    let days = rest.strip_suffix('W').unwrap_or(rest).parse().ok().filter(|days| (0..=30).contains(days))?;
    Some(DaysBeforeMonthEnd { days, nearest_weekday: rest.ends_with('W') })
}

/// Lists the values of Quartz's ranges that wrap around, such as `22-2` and `NOV-FEB`.
fn expand_wrapping_ranges(field: &str, (low, high): (usize, usize)) -> String {
    let value = |text: &str| {
        let month = || {
            MONTHS.iter().position(|name| name[..SHORT_NAME] == *text && high == 12).map(|index| index + 1)
        };
        text.parse().ok().or_else(month).filter(|value| (low..=high).contains(value))
    };
    let unwrap = |item: &str| {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (start, end) = range.split_once('-')?;
        let (start, end, step) = (value(start)?, value(end)?, step.parse().ok().filter(|&step| step > 0)?);
        let values = (start..=high).chain(low..=end).step_by(step).map(|value| value.to_string());
        (start > end).then(|| values.collect::<Vec<_>>().join(","))
    };
    field.split(',').map(|item| unwrap(item).unwrap_or_else(|| item.to_owned())).collect::<Vec<_>>().join(",")
}

fn field_error(flavor: CronFlavor, index: usize, text: &str) -> CronError {
    let (field, allowed) = match (index, flavor) {
        (0, _) => ("second", "0 to 59"),
        (1, _) => ("minute", "0 to 59"),
        (2, _) => ("hour", "0 to 23"),
        (3, CronFlavor::Unix) => ("day-of-month", "1 to 31"),
        (3, CronFlavor::Quartz) => ("day-of-month", "1 to 31, ?, L, L-3, 15W or LW"),
        (4, _) => ("month", "1 to 12 or JAN to DEC"),
        (5, CronFlavor::Unix) => ("weekday", "0 to 7 (both are Sunday) or SUN to SAT"),
        (5, CronFlavor::Quartz) => ("weekday", "1 (Sunday) to 7, SUN to SAT, ?, FRIL or FRI#3"),
        _ => ("year", "years up to 2199"),
    };
    CronError::Field { field, text: text.to_owned(), allowed }
}
