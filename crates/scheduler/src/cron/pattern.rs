//! Finds the dates and times of day that a cron expression matches, without regard to time zones.

use croner::{CronPattern, Direction, TimeComponent};
use jiff::civil::{Date, DateTime, Time, Weekday};

/// Quartz's last year. It bounds the search for a date that never comes.
const LAST_YEAR: i16 = 2199;

/// A parsed expression: the set of local dates and times that it matches.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    pub(super) fields: CronPattern,
    /// Narrows the days that `fields` matches.
    pub(super) before_month_end: Option<DaysBeforeMonthEnd>,
    /// Whether it means "every so often" rather than fixed times of day. They differ when the clocks change.
    pub(super) is_interval: bool,
}

/// A day counted back from the end of the month: Quartz's `L-3` and `L-3W`, which `croner` lacks.
#[derive(Clone, Copy, Debug)]
pub(super) struct DaysBeforeMonthEnd {
    pub(super) days: i8,
    pub(super) nearest_weekday: bool,
}

impl Pattern {
    /// The first match at or after `from`.
    pub(super) fn first_from(&self, from: DateTime) -> Option<DateTime> {
        let (mut date, mut earliest) = (from.date(), from.time());
        while date.year() <= LAST_YEAR {
            if self.fields.year_match(date.year().into()) != Ok(true) {
                date = date.last_of_year();
            } else if self.fields.month_match(date.month().unsigned_abs().into()) != Ok(true) {
                date = date.last_of_month();
            } else if self.matches_day(date)
                && let Some(time) = self.first_time_from(earliest)
            {
                return Some(date.to_datetime(time));
            }
            (date, earliest) = (date.tomorrow().ok()?, Time::midnight());
        }
        None
    }

    fn matches_day(&self, date: Date) -> bool {
        let [month, day, weekday] = [date.month(), date.day(), date.weekday().to_sunday_zero_offset()]
            .map(|number| u32::from(number.unsigned_abs()));
        let weekday = croner::Weekday::from_days_from_sunday(weekday);
        self.fields.day_match(date.year().into(), month, day, weekday) == Ok(true)
            && self.before_month_end.is_none_or(|rule| rule.day_in_month_of(date) == Some(date.day()))
    }

    fn first_time_from(&self, from: Time) -> Option<Time> {
        let first = |field, from: i8| {
            let found =
                self.fields.find_match_in_component(from.unsigned_abs().into(), field, Direction::Forward);
            i8::try_from(found.ok()??).ok()
        };
        let (mut hour, mut minute, mut second) = (from.hour(), from.minute(), from.second());
        loop {
            let next_hour = first(TimeComponent::Hour, hour)?;
            if next_hour > hour {
                (hour, minute, second) = (next_hour, 0, 0);
            }
            let Some(next_minute) = first(TimeComponent::Minute, minute) else {
                (hour, minute, second) = (hour + 1, 0, 0);
                continue;
            };
            if next_minute > minute {
                (minute, second) = (next_minute, 0);
            }
            match first(TimeComponent::Second, second) {
                Some(second) => return Time::new(hour, minute, second, 0).ok(),
                None => (minute, second) = (minute + 1, 0),
            }
        }
    }

    pub(super) fn describe(&self) -> String {
        let words = self.fields.describe().replace("At every", "Every");
        let Some(DaysBeforeMonthEnd { days, nearest_weekday }) = self.before_month_end else { return words };
        let nearest = if nearest_weekday { "on the weekday nearest to " } else { "" };
        let unit = if days == 1 { "day" } else { "days" };
        format!("{}, {nearest}{days} {unit} before the last day of the month.", words.trim_end_matches('.'))
    }
}

impl DaysBeforeMonthEnd {
    fn day_in_month_of(self, date: Date) -> Option<i8> {
        let last = date.days_in_month();
        let day = last - self.days;
        let weekday = Date::new(date.year(), date.month(), day).ok()?.weekday();
        // The nearest weekday is never in another month.
        Some(match weekday {
            Weekday::Saturday if self.nearest_weekday => {
                if day == 1 {
                    3
                } else {
                    day - 1
                }
            }
            Weekday::Sunday if self.nearest_weekday => {
                if day == last {
                    day - 2
                } else {
                    day + 1
                }
            }
            _ => day,
        })
    }
}
