use std::sync::Arc;

use belfry_message::{Properties, Timestamp, Value};

use crate::cron::Cron;
use crate::headers;

/// The end of the year 9999. Nothing is due later, so sums of times and delays cannot overflow.
pub(crate) const LATEST: Timestamp = Timestamp::from_millis(253_402_300_799_999);

/// What the sender asked for, whatever the spelling. Durations are in milliseconds, and 0 is none.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rule {
    /// The first copy's time or, with cron, the time before which there is no tick.
    pub(crate) time: Option<Timestamp>,
    pub(crate) delay: u64,
    pub(crate) period: u64,
    pub(crate) repeat: Count,
    pub(crate) cron: Option<Arc<Cron>>,
    pub(crate) until: Option<Timestamp>,
    pub(crate) missed: Missed,
}

/// A number of further copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Count(pub(crate) u64);

impl Count {
    pub(crate) const ENDLESS: Self = Self(u64::MAX);

    pub(crate) fn less(self, copies: u64) -> Option<Self> {
        if self == Self::ENDLESS { Some(self) } else { self.0.checked_sub(copies).map(Self) }
    }
}

/// What becomes of occurrences that fell in downtime or a pause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Missed {
    #[default]
    Once,
    All,
    Skip,
}

impl Missed {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::All => "all",
            Self::Skip => "skip",
        }
    }
}

impl Rule {
    /// From the commit, or from a tick, to the first copy. Without a delay it is one period.
    pub(crate) fn lead(&self) -> u64 {
        if self.delay > 0 { self.delay } else { self.period }
    }

    pub(crate) fn end(&self) -> Timestamp {
        self.until.unwrap_or(LATEST)
    }

    pub(crate) fn headers(&self) -> Properties {
        // Every value is at most `LATEST`, but for the endless count, whose spelling is -1.
        let number = |value: u64| Value::I64(value.try_into().unwrap_or(-1));
        let positive = |value: u64| (value > 0).then(|| number(value));
        let is_due_at_once = self.time.is_none() && self.cron.is_none() && self.lead() == 0;
        [
            (headers::TIME, self.time.map(|time| number(time.as_millis()))),
            (headers::DELAY, if is_due_at_once { Some(number(0)) } else { positive(self.delay) }),
            (headers::PERIOD, positive(self.period)),
            (headers::REPEAT, positive(self.repeat.0)),
            (headers::CRON, self.cron.as_ref().map(|cron| cron.expression().into())),
            (headers::TIMEZONE, self.cron.as_ref().map(|cron| cron.zone().name().into())),
            (headers::UNTIL, self.until.map(|time| number(time.as_millis()))),
            (headers::MISSED, (self.missed != Missed::Once).then(|| self.missed.name().into())),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
    }
}
