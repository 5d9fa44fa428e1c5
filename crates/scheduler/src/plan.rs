use belfry_message::{Properties, Timestamp};

use crate::rule::{Count, Missed, Rule};

/// An occurrence that is later than this was not held up by load: the clock has stepped.
const MISSED_AFTER_MILLIS: u64 = 60_000;

/// A started schedule, and how far it has come.
///
/// A *series* is a first copy and its repeats. Without cron a plan is one series. With cron each
/// tick starts one, whose first copy ends the series before.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub(crate) rule: Rule,
    pub(crate) due: Timestamp,
    /// The copies of this series after the one at `due`.
    pub(crate) left: Count,
    /// Ticks up to this time have started their series or been passed over.
    pub(crate) ticked_to: Timestamp,
    pub(crate) copies_sent: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Firing {
    /// The copy to send, or `None` if what was due is skipped.
    pub occurrence: Option<Occurrence>,
    /// Nothing more will be due.
    pub finished: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occurrence {
    pub due: Timestamp,
    /// Counts the copies sent, from 1.
    pub number: u64,
}

/// A copy further on in the current series.
struct Repeat {
    due: Timestamp,
    left: Count,
}

impl Plan {
    pub(crate) fn start(rule: Rule, now: Timestamp) -> Option<Self> {
        let mut plan =
            Self { due: now, left: rule.repeat, ticked_to: Timestamp::EPOCH, copies_sent: 0, rule };
        match (&plan.rule.cron, plan.rule.time) {
            (Some(_), time) => {
                plan.ticked_to = time.map_or(now, |time| minus(time, 1).max(now));
                plan.move_on(None);
            }
            (None, Some(time)) => plan.due = time.max(now),
            (None, None) if plan.rule.lead() == 0 => {}
            // `now` has lost its fraction of a millisecond, which must not make the copy early.
            (None, None) => plan.due = plus(now, plan.rule.lead() + 1),
        }
        (!plan.is_finished()).then_some(plan)
    }

    pub fn next_due(&self) -> Timestamp {
        self.due
    }

    /// Takes what is due at [`Self::next_due`], which must not be after `now`, and advances.
    ///
    /// What was due before `missed_before`, or more than a minute ago, falls under `BELFRY_MISSED`.
    pub fn fire(&mut self, now: Timestamp, missed_before: Timestamp) -> Firing {
        let missed_before = missed_before.max(minus(now, MISSED_AFTER_MILLIS));
        let is_missed = self.due < missed_before;
        let occurrence = if self.is_finished() || (is_missed && now > self.rule.end()) {
            self.due = Timestamp::MAX;
            None
        } else if is_missed && self.rule.missed == Missed::Skip && self.is_recurring() {
            self.skip_to(missed_before);
            None
        } else {
            let occurrence = self.number(self.due);
            if is_missed && self.rule.missed == Missed::Once {
                self.resume_at(missed_before);
            } else {
                self.step();
            }
            Some(occurrence)
        };
        Firing { occurrence, finished: self.is_finished() }
    }

    /// One copy outside the schedule, whose times and remaining count stay as they are.
    pub fn fire_extra(&mut self, now: Timestamp) -> Occurrence {
        self.number(now)
    }

    /// Whether the schedule asks for more than one copy in all.
    pub fn is_recurring(&self) -> bool {
        self.rule.cron.is_some() || self.rule.repeat != Count(0)
    }

    /// Whether both are cron plans that were made from equal schedules.
    pub fn is_same_cron(&self, other: &Self) -> bool {
        self.rule.cron.is_some() && self.rule == other.rule
    }

    /// The due times of the next `count` copies, if none is missed.
    pub fn upcoming(&self, count: usize) -> Vec<Timestamp> {
        let mut plan = self.clone();
        let mut times = Vec::new();
        while times.len() < count && !plan.is_finished() {
            times.push(plan.due);
            plan.step();
        }
        times
    }

    /// How many copies follow the next one, or -1 for endless. `None` with cron, or if there is only one in all.
    pub fn repeats_left(&self) -> Option<i64> {
        (self.rule.cron.is_none() && self.is_recurring()).then(|| self.left.0.try_into().unwrap_or(-1))
    }

    /// The cron expression in English.
    pub fn describe_cron(&self) -> Option<String> {
        self.rule.cron.as_ref().map(|cron| cron.describe())
    }

    /// The schedule as it was given, in ActiveMQ's and Belfry's own headers.
    pub fn headers(&self) -> Properties {
        self.rule.headers()
    }

    fn is_finished(&self) -> bool {
        self.due > self.rule.end()
    }

    fn number(&mut self, due: Timestamp) -> Occurrence {
        self.copies_sent = self.copies_sent.saturating_add(1);
        Occurrence { due, number: self.copies_sent }
    }

    fn step(&mut self) {
        self.move_on(self.repeat(1, 1));
    }

    /// Leaves out the times before `time`, but none of the series' copies.
    fn resume_at(&mut self, time: Timestamp) {
        if self.rule.cron.is_some() {
            self.ticked_to = self.ticked_to.max(self.last_missed_tick_time(time));
        }
        self.move_on(self.repeat(self.periods_until(time).unwrap_or(1), 1));
    }

    /// Leaves out the copies before `time`.
    fn skip_to(&mut self, time: Timestamp) {
        let limit = self.last_missed_tick_time(time);
        if let Some(tick) = self.rule.cron.as_ref().and_then(|cron| cron.last_between(self.ticked_to, limit))
        {
            self.begin_series(tick);
        }
        self.move_on(self.periods_until(time).and_then(|periods| self.repeat(periods, periods)));
    }

    /// The latest that a tick can be if its first copy is due before `time`.
    fn last_missed_tick_time(&self, time: Timestamp) -> Timestamp {
        minus(time, self.rule.lead() + 1)
    }

    fn periods_until(&self, time: Timestamp) -> Option<u64> {
        let millis = time.as_millis().saturating_sub(self.due.as_millis());
        (self.rule.period > 0).then(|| millis.div_ceil(self.rule.period))
    }

    fn repeat(&self, periods: u64, copies: u64) -> Option<Repeat> {
        let due = plus(self.due, self.rule.period.saturating_mul(periods));
        Some(Repeat { due, left: self.left.less(copies)? })
    }

    /// Goes to `repeat` or to the next tick, whichever is due first.
    fn move_on(&mut self, repeat: Option<Repeat>) {
        let tick = self.rule.cron.as_ref().and_then(|cron| cron.next_after(self.ticked_to));
        let repeat =
            repeat.filter(|repeat| tick.is_none_or(|tick| repeat.due < plus(tick, self.rule.lead())));
        match (repeat, tick) {
            (Some(Repeat { due, left }), _) => (self.due, self.left) = (due, left),
            (None, Some(tick)) => self.begin_series(tick),
            (None, None) => self.due = Timestamp::MAX,
        }
    }

    fn begin_series(&mut self, tick: Timestamp) {
        (self.ticked_to, self.due, self.left) = (tick, plus(tick, self.rule.lead()), self.rule.repeat);
    }
}

fn plus(time: Timestamp, millis: u64) -> Timestamp {
    Timestamp::from_millis(time.as_millis().saturating_add(millis))
}

fn minus(time: Timestamp, millis: u64) -> Timestamp {
    Timestamp::from_millis(time.as_millis().saturating_sub(millis))
}
