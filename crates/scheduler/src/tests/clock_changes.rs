//! A year of cron against a model that shares nothing with the zone data or the cron parser: each
//! zone's two changes are written out, and a clock is walked through the year a quarter hour at a time.

use super::*;

const QUARTER: i64 = 15;
const HOUR: i64 = 60;
const DAY: i64 = 24 * HOUR;

/// Times are in minutes from the start of the year in UTC, and offsets in minutes east.
struct Year {
    zone: &'static str,
    /// In seconds since 1970.
    start: u64,
    /// 0 is Sunday.
    first_weekday: i64,
    /// The offset in January and December, and the one between the changes.
    offsets: [i64; 2],
    changes: [i64; 2],
}

const DAYS_BEFORE_MONTH: [i64; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];

const fn utc(month: usize, day: i64, minutes: i64) -> i64 {
    (DAYS_BEFORE_MONTH[month - 1] + day - 1) * DAY + minutes
}

const START_OF_2018: u64 = 1_514_764_800;
const START_OF_2025: u64 = 1_735_689_600;

const YEARS: [Year; 4] = [
    // Forward at 02:00 on the second Sunday of March, back at 02:00 on the first of November.
    Year {
        zone: "America/New_York",
        start: START_OF_2025,
        first_weekday: 3,
        offsets: [-5 * HOUR, -4 * HOUR],
        changes: [utc(3, 9, 7 * HOUR), utc(11, 2, 6 * HOUR)],
    },
    // At 01:00 UTC on the last Sundays of March and October.
    Year {
        zone: "Europe/Berlin",
        start: START_OF_2025,
        first_weekday: 3,
        offsets: [HOUR, 2 * HOUR],
        changes: [utc(3, 30, HOUR), utc(10, 26, HOUR)],
    },
    // By half an hour: back at 02:00 on the first Sunday of April, forward at 02:00 on the first of October.
    Year {
        zone: "Australia/Lord_Howe",
        start: START_OF_2025,
        first_weekday: 3,
        offsets: [11 * HOUR, 10 * HOUR + 30],
        changes: [utc(4, 5, 15 * HOUR), utc(10, 4, 15 * HOUR + 30)],
    },
    // At midnight: back as 18 February began, forward as 4 November did.
    Year {
        zone: "America/Sao_Paulo",
        start: START_OF_2018,
        first_weekday: 1,
        offsets: [-2 * HOUR, -3 * HOUR],
        changes: [utc(2, 18, 2 * HOUR), utc(11, 4, 3 * HOUR)],
    },
];

type Matches = fn(Clock) -> bool;

struct Clock {
    weekday: i64,
    hour: i64,
    minute: i64,
}

impl Year {
    fn local(&self, minute: i64) -> i64 {
        minute + self.offsets[usize::from((self.changes[0]..self.changes[1]).contains(&minute))]
    }

    fn clock(&self, local: i64) -> Clock {
        let weekday = (self.first_weekday + local.div_euclid(DAY)).rem_euclid(7);
        Clock { weekday, hour: local.rem_euclid(DAY) / HOUR, minute: local.rem_euclid(HOUR) }
    }

    fn quarters() -> impl Iterator<Item = i64> {
        (1..=365 * DAY / QUARTER).map(|quarter| quarter * QUARTER)
    }

    /// Whenever the clock shows a matching time.
    fn interval_ticks(&self, matches: Matches) -> Vec<i64> {
        Self::quarters().filter(|&minute| matches(self.clock(self.local(minute)))).collect()
    }

    /// Whenever the clock first reaches or passes a matching time.
    fn fixed(&self, matches: Matches) -> Vec<i64> {
        let mut reached = self.local(0);
        let is_tick = |&minute: &i64| {
            let mut newly_reached = (reached + QUARTER..=self.local(minute)).step_by(QUARTER as usize);
            reached = reached.max(self.local(minute));
            newly_reached.any(|local| matches(self.clock(local)))
        };
        Self::quarters().filter(is_tick).collect()
    }

    /// When a job fires, on a simulated clock that jumps to each due time.
    fn firings(&self, expression: &str) -> Vec<i64> {
        let start = Timestamp::from_millis(self.start * 1000);
        let mut plan =
            schedule(&format!("C={expression}; BELFRY_TIMEZONE={}", self.zone)).start(start).unwrap();
        let mut minutes = Vec::new();
        while plan.next_due().since(start).as_secs() <= 365 * 86_400 {
            let since_start = plan.fire(plan.next_due(), start).occurrence.unwrap().due.since(start);
            assert_eq!(since_start.as_millis() % 60_000, 0);
            minutes.push(since_start.as_secs() as i64 / 60);
        }
        minutes
    }

    #[track_caller]
    fn check(&self, expression: &str, expected: &[i64]) {
        let firings = self.firings(expression);
        let difference = firings.iter().zip(expected).find(|(fired, expected)| fired != expected);
        assert_eq!((difference, firings.len()), (None, expected.len()), "{expression} in {}", self.zone);
    }
}

#[test]
fn a_fixed_time_fires_once_on_every_day_of_the_year() {
    let cases: [(&str, Matches); 8] = [
        ("@daily", |clock| (clock.hour, clock.minute) == (0, 0)),
        ("30 0 * * *", |clock| (clock.hour, clock.minute) == (0, 30)),
        ("45 1 * * *", |clock| (clock.hour, clock.minute) == (1, 45)),
        ("0 2 * * *", |clock| (clock.hour, clock.minute) == (2, 0)),
        ("0 15 2 * * ?", |clock| (clock.hour, clock.minute) == (2, 15)),
        ("0 3 * * *", |clock| (clock.hour, clock.minute) == (3, 0)),
        ("0 9 * * *", |clock| (clock.hour, clock.minute) == (9, 0)),
        ("30 23 * * *", |clock| (clock.hour, clock.minute) == (23, 30)),
    ];
    for year in &YEARS {
        for (expression, matches) in cases {
            let expected = year.fixed(matches);
            assert_eq!(expected.len(), 365);
            year.check(expression, &expected);
        }
    }
}

#[test]
fn several_fixed_times_and_weekly_ones_fire_once_each() {
    for year in &YEARS {
        year.check("15 2,14 * * *", &year.fixed(|clock| clock.hour % 12 == 2 && clock.minute == 15));
        year.check("0 */6 * * *", &year.fixed(|clock| clock.hour % 6 == 0 && clock.minute == 0));
        year.check(
            "0 0-2 * * SUN",
            &year.fixed(|clock| clock.weekday == 0 && clock.hour < 3 && clock.minute == 0),
        );
    }
}

#[test]
fn an_interval_stays_regular_across_clock_changes() {
    for year in &YEARS {
        year.check("*/15 * * * *", &Year::quarters().collect::<Vec<_>>());
        year.check("0 * * * *", &year.interval_ticks(|clock| clock.minute == 0));
        year.check("45 0-23 * * *", &year.interval_ticks(|clock| clock.minute == 45));
        year.check(
            "0 0/30 23-2 * * ?",
            &year.interval_ticks(|clock| (clock.hour + 1) % 24 < 4 && clock.minute % 30 == 0),
        );
        year.check("*/15 1 * * SUN", &year.interval_ticks(|clock| clock.weekday == 0 && clock.hour == 1));
    }
}

#[test]
fn a_rare_interval_is_found_across_many_changes() {
    let ticks = |headers: &str| schedule(headers).start(at(0)).unwrap().upcoming(5);
    let expected = ["00:00", "00:30", "01:00", "01:30"].map(|clock| time(&format!("2030-10-27T{clock}:00Z")));
    assert_eq!(ticks("C=0 */30 2 27 10 ? 2030; BELFRY_TIMEZONE=Europe/Berlin"), expected);
}

#[test]
fn a_job_made_in_a_repeated_hour_waits_for_the_next_day() {
    let schedule = schedule("C=30 2 * * *; BELFRY_TIMEZONE=Europe/Berlin");
    let first = |now: &str| schedule.start(time(now)).unwrap().next_due();
    assert_eq!(first("2027-10-31T02:10:00+02:00"), time("2027-10-31T02:30:00+02:00"));
    assert_eq!(first("2027-10-31T02:10:00+01:00"), time("2027-11-01T02:30:00+01:00"));
    assert_eq!(first("2027-03-28T01:59:59.999+01:00"), time("2027-03-28T03:00:00+02:00"));
}
