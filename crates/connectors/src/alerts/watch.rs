//! Feeds what happens to the incidents, and queues the alerts that come due.

use std::time::Duration;

use belfry_vhost::{Refusal, now};
use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::Alert;
use super::board::Board;
use super::incidents::{Incidents, Problem, Sighting, Subject};
use super::notice::Notice;
use super::survey::Survey;
use crate::Context;
use crate::incident::{Incident, Trouble};
use crate::link::draft;

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// After a long look, it rests this many times as long.
const REST_FACTOR: u32 = 4;

const MAX_ERROR_CHARACTERS: usize = 1024;

const INCIDENTS: &str = "incidents";

pub(super) struct Watch<'a> {
    alert: &'a Alert,
    context: &'a Context,
    incidents: Incidents,
    /// As they are on disk.
    stored: Incidents,
}

impl<'a> Watch<'a> {
    pub(super) fn new(alert: &'a Alert, context: &'a Context) -> Result<Self, Refusal> {
        let stored: Incidents = context.link()?.recall_json(&context.key(INCIDENTS)).unwrap_or_default();
        Ok(Self { alert, context, incidents: stored.clone(), stored })
    }

    /// Returns once it is interrupted.
    pub(super) async fn run(mut self, board: &Board<'_>) {
        let (alert, context) = (self.alert, self.context);
        let mut survey = Survey::new(context.broker.clone(), alert.pattern.clone(), alert.max_age);
        if context.is_first_run {
            survey.count_from_zero();
        }
        let mut next_look = Instant::now();
        loop {
            board.set_open_incidents(self.incidents.len());
            tokio::select! {
                biased;
                () = context.interrupted() => return,
                () = sleep_until(next_look) => {
                    let began = Instant::now();
                    let Ok(findings) = context.unless_interrupted(survey.look()).await else { return };
                    next_look = Instant::now() + BETWEEN_LOOKS.max(began.elapsed() * REST_FACTOR);
                    let standing = findings.standing.clone();
                    for (subject, sighting) in findings.passing.iter().cloned().chain(standing) {
                        self.incidents.see(subject, sighting, now().wall);
                    }
                    self.incidents.clear(|subject, latest| findings.rule_out(subject, latest), now().wall);
                }
                // Only a new incident is stored at once, so a flood of reports costs no syncs.
                report = context.next_incident() => {
                    let open = self.incidents.len();
                    self.hear(report);
                    if self.incidents.len() == open {
                        continue;
                    }
                }
            }
            if let Err(refusal) = self.queue_what_is_due().await {
                context.failed(format_args!("an alert cannot be queued yet: {refusal}"));
            }
        }
    }

    fn hear(&mut self, report: Incident) {
        let Incident { name, vhost, queue, trouble, cause, at, .. } = report;
        let is_watched = queue.iter().chain([&name]).any(|name| self.alert.pattern.matches(name));
        if vhost != self.alert.vhost || !is_watched {
            return;
        }
        let problem = match trouble {
            Trouble::Stopped => Problem::Stopped,
            Trouble::Outage => Problem::Outage,
            Trouble::FileFailed => Problem::FileFailed,
        };
        let subject = Subject { problem, name };
        match cause {
            Some(cause) => {
                let error = Some(cause.chars().take(MAX_ERROR_CHARACTERS).collect());
                self.incidents.see(subject, Sighting { failed_at: at, error, count: 0, queue }, at);
            }
            None => self.incidents.clear(|open, _| *open == subject, at),
        }
    }

    /// The alerts and the fact that they were raised are one commit, so a crash neither loses nor repeats one.
    async fn queue_what_is_due(&mut self) -> Result<(), Refusal> {
        let (mut incidents, time) = (self.incidents.clone(), now().wall);
        let due = incidents.take_due(self.alert.pacing, time);
        if due.is_empty() && incidents == self.stored {
            return Ok(());
        }
        let mut link = self.context.link()?;
        let transaction = link.begin();
        for notice in due.into_iter().map(|due| Notice::new(due, self.alert, time)) {
            let json = Bytes::from(serde_json::to_vec(&notice).expect("it has only text and numbers"));
            for recipient in &self.alert.recipients {
                let message = draft([("content-type", "application/json")], json.clone())?;
                link.send_in(transaction, &recipient.queue(&self.alert.name), message)?;
            }
            tracing::info!(alert = %self.alert.name, summary = ?notice.summary, "alert raised");
        }
        link.remember_json(transaction, self.context.key(INCIDENTS), &incidents);
        link.finish(transaction).await?;
        (self.stored, self.incidents) = (incidents.clone(), incidents);
        Ok(())
    }
}
