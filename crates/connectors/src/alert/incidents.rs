//! Tracks open incidents, and decides when each is due an alert. It reads no clock and does no I/O.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use belfry_message::{Name, Timestamp};
use serde::{Deserialize, Serialize};

/// The incidents that have begun and have not been announced as resolved. Stored as JSON, so the field
/// names in this file must stay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(IncidentKey, Incident)>", into = "Vec<(IncidentKey, Incident)>")]
pub(super) struct Incidents(BTreeMap<IncidentKey, Incident>);

/// Identifies an incident: one kind of problem on one queue or connector.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct IncidentKey {
    pub(super) problem: Problem,
    /// The name of the queue or connector.
    pub(super) name: Name,
}

/// The kinds of problem that raise an alert. The first three concern queues, and the rest connectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Problem {
    Held,
    DeadLettered,
    TooOld,
    Stopped,
    Outage,
    FileFailed,
}

/// The details of a problem at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Observation {
    /// The time of the latest failure.
    pub(super) failed_at: Timestamp,
    pub(super) error: Option<String>,
    /// Failed messages that wait, or files that have failed.
    pub(super) count: u64,
    /// Where those messages wait, or the connector's queue.
    pub(super) queue: Option<Name>,
}

/// One problem, from its first observation until it is resolved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Incident {
    began_at: Timestamp,
    latest: Observation,
    /// How many alerts have been raised for it.
    alerts: u32,
    /// The time of the last alert.
    told_at: Timestamp,
    /// There has been a failure since the last alert.
    has_news: bool,
    /// Since when the problem has been absent.
    clear_since: Option<Timestamp>,
    /// It was loaded from disk, and has not been observed since.
    #[serde(skip)]
    is_restored: bool,
}

/// How often an incident is repeated, and how soon it is resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Timing {
    /// The least time between two alerts of one incident.
    pub(super) repeat_interval: Duration,
    /// A problem that comes back sooner than this is the same incident.
    pub(super) recover_after: Duration,
}

/// An alert that should be raised now.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct DueAlert {
    pub(super) key: IncidentKey,
    pub(super) stage: Stage,
    pub(super) began_at: Timestamp,
    /// Counts the incident's alerts, from 1.
    pub(super) number: u32,
    pub(super) latest: Observation,
}

/// Whether an alert opens, repeats or closes its incident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Stage {
    Began,
    Repeated,
    Resolved,
}

impl Problem {
    pub(super) fn is_of_queue(self) -> bool {
        matches!(self, Self::Held | Self::DeadLettered | Self::TooOld)
    }
}

impl From<Vec<(IncidentKey, Incident)>> for Incidents {
    fn from(stored: Vec<(IncidentKey, Incident)>) -> Self {
        let restored = |(key, incident)| (key, Incident { is_restored: true, ..incident });
        Self(stored.into_iter().map(restored).collect())
    }
}

impl From<Incidents> for Vec<(IncidentKey, Incident)> {
    fn from(incidents: Incidents) -> Self {
        incidents.0.into_iter().collect()
    }
}

impl Incidents {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Records that the problem is present. Observing the same failure again causes no further alert.
    pub(super) fn observe(&mut self, key: IncidentKey, mut observation: Observation, now: Timestamp) {
        let problem = key.problem;
        let incident = self.0.entry(key).or_insert_with(|| Incident {
            began_at: now,
            latest: Observation { count: 0, ..observation.clone() },
            alerts: 0,
            told_at: now,
            has_news: true,
            clear_since: None,
            is_restored: false,
        });
        let (latest, is_restored) = (&mut incident.latest, std::mem::take(&mut incident.is_restored));
        if problem == Problem::FileFailed {
            observation.count = latest.count + 1;
        }
        // A higher count reveals a new failure even after the clock was set back.
        let is_new = observation.failed_at > latest.failed_at || observation.count > latest.count;
        incident.has_news |= match problem {
            // Another message becoming the oldest is not a new failure.
            Problem::TooOld => false,
            // A connector reports its state afresh at each start.
            Problem::Stopped | Problem::Outage => is_new && !is_restored,
            Problem::Held | Problem::DeadLettered | Problem::FileFailed => is_new,
        };
        if is_new {
            *latest = Observation { failed_at: observation.failed_at.max(latest.failed_at), ..observation };
        } else {
            latest.count = observation.count;
        }
        incident.clear_since = None;
    }

    /// Records that the problems which `is_gone` selects are absent.
    pub(super) fn clear(&mut self, is_gone: impl Fn(&IncidentKey, &Observation) -> bool, now: Timestamp) {
        for (key, incident) in self.0.iter_mut().filter(|(key, incident)| is_gone(key, &incident.latest)) {
            incident.clear_since.get_or_insert(now);
            if key.problem.is_of_queue() {
                incident.latest.count = 0;
            }
        }
    }

    /// Returns the alerts that are due and records them as raised. Resolved incidents are removed.
    pub(super) fn take_due(&mut self, timing: Timing, now: Timestamp) -> Vec<DueAlert> {
        let mut due = Vec::new();
        self.0.retain(|key, incident| {
            while let Some(stage) = incident.next_stage(timing, now) {
                (incident.alerts, incident.told_at, incident.has_news) = (incident.alerts + 1, now, false);
                let Incident { began_at, alerts: number, latest, .. } = incident.clone();
                due.push(DueAlert { key: key.clone(), stage, began_at, number, latest });
                if stage == Stage::Resolved {
                    return false;
                }
            }
            true
        });
        due
    }
}

impl Incident {
    fn next_stage(&mut self, timing: Timing, now: Timestamp) -> Option<Stage> {
        // If the clock was set back, times in the future would delay the next alert.
        self.told_at = self.told_at.min(now);
        self.clear_since = self.clear_since.map(|since| since.min(now));
        match self.clear_since {
            _ if self.alerts == 0 => Some(Stage::Began),
            Some(since) if now.since(since) >= timing.recover_after => Some(Stage::Resolved),
            _ if self.has_news && now.since(self.told_at) >= timing.repeat_interval => Some(Stage::Repeated),
            _ => None,
        }
    }
}
