//! Decides what is worth an alert, and when. Time is an argument.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use belfry_message::{Name, Timestamp};
use serde::{Deserialize, Serialize};

/// The incidents that have begun, and whose end has not been told. Stored as JSON, so the names in
/// this file must stay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(Subject, Incident)>", into = "Vec<(Subject, Incident)>")]
pub(super) struct Incidents(BTreeMap<Subject, Incident>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Subject {
    pub(super) problem: Problem,
    /// Of a queue or a connector.
    pub(super) name: Name,
}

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

/// What is known of a problem.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Sighting {
    /// The time of the latest failure.
    pub(super) failed_at: Timestamp,
    pub(super) error: Option<String>,
    /// Failed messages that wait, or files that have failed.
    pub(super) count: u64,
    /// Where those messages wait, or the connector's queue.
    pub(super) queue: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Incident {
    began_at: Timestamp,
    latest: Sighting,
    alerts: u32,
    told_at: Timestamp,
    /// There has been a failure since the last alert.
    has_news: bool,
    clear_since: Option<Timestamp>,
    #[serde(skip)]
    is_restored: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pacing {
    pub(super) repeat_interval: Duration,
    /// A problem that comes back sooner than this is the same incident.
    pub(super) recover_after: Duration,
}

/// An alert that is due.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Due {
    pub(super) subject: Subject,
    pub(super) stage: Stage,
    pub(super) began_at: Timestamp,
    /// Counts the incident's alerts, from 1.
    pub(super) number: u32,
    pub(super) latest: Sighting,
}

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

impl From<Vec<(Subject, Incident)>> for Incidents {
    fn from(stored: Vec<(Subject, Incident)>) -> Self {
        let restored = |(subject, incident)| (subject, Incident { is_restored: true, ..incident });
        Self(stored.into_iter().map(restored).collect())
    }
}

impl From<Incidents> for Vec<(Subject, Incident)> {
    fn from(incidents: Incidents) -> Self {
        incidents.0.into_iter().collect()
    }
}

impl Incidents {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The problem is there. Seeing the same failure again is no news.
    pub(super) fn see(&mut self, subject: Subject, mut sighting: Sighting, now: Timestamp) {
        let problem = subject.problem;
        let incident = self.0.entry(subject).or_insert_with(|| Incident {
            began_at: now,
            latest: Sighting { count: 0, ..sighting.clone() },
            alerts: 0,
            told_at: now,
            has_news: true,
            clear_since: None,
            is_restored: false,
        });
        let (latest, is_restored) = (&mut incident.latest, std::mem::take(&mut incident.is_restored));
        if problem == Problem::FileFailed {
            sighting.count = latest.count + 1;
        }
        // A higher count gives a failure away even after the clock was set back.
        let is_new = sighting.failed_at > latest.failed_at || sighting.count > latest.count;
        incident.has_news |= match problem {
            // The next message in line is no new failure.
            Problem::TooOld => false,
            // A connector reports its state afresh at each start.
            Problem::Stopped | Problem::Outage => is_new && !is_restored,
            Problem::Held | Problem::DeadLettered | Problem::FileFailed => is_new,
        };
        if is_new {
            *latest = Sighting { failed_at: sighting.failed_at.max(latest.failed_at), ..sighting };
        } else {
            latest.count = sighting.count;
        }
        incident.clear_since = None;
    }

    /// The problems that `is_gone` picks are not there now.
    pub(super) fn clear(&mut self, is_gone: impl Fn(&Subject, &Sighting) -> bool, now: Timestamp) {
        for (subject, incident) in
            self.0.iter_mut().filter(|(subject, incident)| is_gone(subject, &incident.latest))
        {
            incident.clear_since.get_or_insert(now);
            if subject.problem.is_of_queue() {
                incident.latest.count = 0;
            }
        }
    }

    pub(super) fn take_due(&mut self, pacing: Pacing, now: Timestamp) -> Vec<Due> {
        let mut due = Vec::new();
        self.0.retain(|subject, incident| {
            while let Some(stage) = incident.next_stage(pacing, now) {
                (incident.alerts, incident.told_at, incident.has_news) = (incident.alerts + 1, now, false);
                let Incident { began_at, alerts: number, latest, .. } = incident.clone();
                due.push(Due { subject: subject.clone(), stage, began_at, number, latest });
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
    fn next_stage(&mut self, pacing: Pacing, now: Timestamp) -> Option<Stage> {
        // A clock that was set back must not silence it for as long.
        self.told_at = self.told_at.min(now);
        self.clear_since = self.clear_since.map(|since| since.min(now));
        match self.clear_since {
            _ if self.alerts == 0 => Some(Stage::Began),
            Some(since) if now.since(since) >= pacing.recover_after => Some(Stage::Resolved),
            _ if self.has_news && now.since(self.told_at) >= pacing.repeat_interval => Some(Stage::Repeated),
            _ => None,
        }
    }
}
