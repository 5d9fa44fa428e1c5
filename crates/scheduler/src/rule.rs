//! The rule of a schedule: what the sender asked for, apart from how far the job has come.

use std::sync::Arc;

use belfry_message::{Properties, Timestamp, Value};

use crate::cron::Cron;
use crate::header_names;

/// The end of the year 9999. Nothing is due later, so sums of times and delays cannot overflow.
pub(crate) const LATEST: Timestamp = Timestamp::from_millis(253_402_300_799_999);

/// The value of `AMQ_SCHEDULED_REPEAT` that repeats without end.
pub const REPEAT_FOREVER: i64 = -1;

/// When a job fires, as its sender asked. Durations are in milliseconds, and 0 means not set.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rule {
    /// The time of the first copy. With cron, ticks before this time are ignored.
    pub(crate) time: Option<Timestamp>,
    pub(crate) delay: u64,
    pub(crate) period: u64,
    pub(crate) repeat: RepeatCount,
    pub(crate) cron: Option<Arc<Cron>>,
    pub(crate) until: Option<Timestamp>,
    pub(crate) missed: MissedPolicy,
}

/// How many more copies to send: a number, or endless.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RepeatCount(pub(crate) u64);

impl RepeatCount {
    pub(crate) const ENDLESS: Self = Self(u64::MAX);

    /// Returns `None` if fewer than `copies` are left.
    pub(crate) fn checked_sub(self, copies: u64) -> Option<Self> {
        if self == Self::ENDLESS { Some(self) } else { self.0.checked_sub(copies).map(Self) }
    }
}

/// What a job does about firings that it missed while the broker was down or the job was paused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MissedPolicy {
    /// Send one copy for all of them.
    #[default]
    Once,
    /// Send a copy for each.
    All,
    /// Send none, if the job recurs.
    Skip,
}

impl MissedPolicy {
    /// Every policy.
    pub const VALUES: [Self; 3] = [Self::Once, Self::All, Self::Skip];

    /// The policy as a value of `BELFRY_MISSED`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::All => "all",
            Self::Skip => "skip",
        }
    }
}

impl Rule {
    /// The wait from the commit, or from a cron tick, to the first copy: the delay, or else one period.
    pub(crate) fn initial_delay(&self) -> u64 {
        if self.delay > 0 { self.delay } else { self.period }
    }

    pub(crate) fn end(&self) -> Timestamp {
        self.until.unwrap_or(LATEST)
    }

    /// Writes the rule as headers that give the same rule when they are read.
    pub(crate) fn headers(&self) -> Properties {
        // Only the endless count is too large for an `i64`.
        let number = |value: u64| Value::I64(value.try_into().unwrap_or(REPEAT_FOREVER));
        let positive = |value: u64| (value > 0).then(|| number(value));
        let is_due_at_once = self.time.is_none() && self.cron.is_none() && self.initial_delay() == 0;
        [
            (header_names::TIME, self.time.map(|time| number(time.as_millis()))),
            (header_names::DELAY, if is_due_at_once { Some(number(0)) } else { positive(self.delay) }),
            (header_names::PERIOD, positive(self.period)),
            (header_names::REPEAT, positive(self.repeat.0)),
            (header_names::CRON, self.cron.as_ref().map(|cron| cron.expression().into())),
            (header_names::TIMEZONE, self.cron.as_ref().map(|cron| cron.zone().name().into())),
            (header_names::UNTIL, self.until.map(|time| number(time.as_millis()))),
            (header_names::MISSED, (self.missed != MissedPolicy::Once).then(|| self.missed.name().into())),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
    }
}
