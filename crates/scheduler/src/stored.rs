//! A plan on disk. Fields are stored by position: change nothing here but by adding a variant.

use std::sync::Arc;

use belfry_message::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cron::{Cron, CronError};
use crate::plan::Plan;
use crate::rule::{Count, LATEST, Missed, Rule};

#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    /// One copy after a delay, which most jobs are.
    Delay { due: u64, delay: u64 },
    Full {
        due: u64,
        left: u64,
        ticked_to: u64,
        copies_sent: u64,
        time: Option<u64>,
        delay: u64,
        period: u64,
        repeat: u64,
        #[serde(borrow)]
        cron: Option<StoredCron<'a>>,
        until: Option<u64>,
        missed: StoredMissed,
    },
}

#[derive(Serialize, Deserialize)]
struct StoredCron<'a> {
    expression: &'a str,
    zone: &'a str,
}

#[derive(Serialize, Deserialize)]
enum StoredMissed {
    Once,
    All,
    Skip,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("its stored schedule is damaged")]
    Damaged,
    #[error("its stored cron expression {expression:?} cannot be read: {cause}")]
    Cron { expression: String, cause: CronError },
}

impl StoredCron<'_> {
    fn read(&self) -> Result<Arc<Cron>, DecodeError> {
        let zone = self.zone.parse().map_err(CronError::Zone);
        let cron = zone.and_then(|zone| Cron::from_stored(self.expression, zone));
        cron.map(Arc::new)
            .map_err(|cause| DecodeError::Cron { expression: self.expression.to_owned(), cause })
    }
}

impl Plan {
    pub fn encode(&self) -> Vec<u8> {
        let rule = &self.rule;
        let stored = if *self == Self::delayed(self.due, rule.delay) {
            Stored::Delay { due: self.due.as_millis(), delay: rule.delay }
        } else {
            Stored::Full {
                due: self.due.as_millis(),
                left: self.left.0,
                ticked_to: self.ticked_to.as_millis(),
                copies_sent: self.copies_sent,
                time: rule.time.map(Timestamp::as_millis),
                delay: rule.delay,
                period: rule.period,
                repeat: rule.repeat.0,
                cron: (rule.cron.as_ref())
                    .map(|cron| StoredCron { expression: cron.expression(), zone: cron.zone().name() }),
                until: rule.until.map(Timestamp::as_millis),
                missed: match rule.missed {
                    Missed::Once => StoredMissed::Once,
                    Missed::All => StoredMissed::All,
                    Missed::Skip => StoredMissed::Skip,
                },
            }
        };
        postcard::to_extend(&stored, Vec::with_capacity(32)).expect("numbers and text always fit a vector")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let Ok((stored, [])) = postcard::take_from_bytes(bytes) else { return Err(DecodeError::Damaged) };
        let plan = match stored {
            Stored::Delay { due, delay } => Self::delayed(Timestamp::from_millis(due), delay),
            Stored::Full {
                due,
                left,
                ticked_to,
                copies_sent,
                time,
                delay,
                period,
                repeat,
                cron,
                until,
                missed,
            } => {
                let cron = cron.map(|cron| cron.read()).transpose()?;
                let rule = Rule {
                    time: time.map(Timestamp::from_millis),
                    delay,
                    period,
                    repeat: Count(repeat),
                    cron,
                    until: until.map(Timestamp::from_millis),
                    missed: match missed {
                        StoredMissed::Once => Missed::Once,
                        StoredMissed::All => Missed::All,
                        StoredMissed::Skip => Missed::Skip,
                    },
                };
                let [due, ticked_to] = [due, ticked_to].map(Timestamp::from_millis);
                Self { rule, due, left: Count(left), ticked_to, copies_sent }
            }
        };
        // Firing relies on these bounds, which every schedule is held to when it is sent.
        let Rule { delay, period, .. } = plan.rule;
        let largest = delay.max(period).max(plan.rule.end().as_millis());
        if largest > LATEST.as_millis() { Err(DecodeError::Damaged) } else { Ok(plan) }
    }

    pub(crate) fn delayed(due: Timestamp, delay: u64) -> Self {
        let rule = Rule { delay, ..Rule::default() };
        Self { rule, due, left: Count(0), ticked_to: Timestamp::EPOCH, copies_sent: 0 }
    }
}
