//! Updates an alert's incidents from scans and health events, and queues the alerts that are due.

use std::time::Duration;

use belfry_vhost::{Refusal, now};
use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::Alert;
use super::incidents::{IncidentKey, Incidents, Observation, Problem};
use super::notification::Notification;
use super::scan::QueueScanner;
use super::status::AlertStatus;
use crate::runtime::{Context, FailureKind, HealthEvent, draft};

const SCAN_INTERVAL: Duration = Duration::from_millis(500);

/// After a slow scan, the pause is this many times as long as the scan took.
const REST_FACTOR: u32 = 4;

const MAX_ERROR_CHARACTERS: usize = 1024;

/// The name of the stored [`Incidents`].
const INCIDENTS: &str = "incidents";

/// The half of an alert that detects problems.
pub(super) struct Monitor<'a> {
    alert: &'a Alert,
    context: &'a Context,
    incidents: Incidents,
    /// The incidents as they are on disk.
    stored: Incidents,
}

impl<'a> Monitor<'a> {
    pub(super) fn new(alert: &'a Alert, context: &'a Context) -> Result<Self, Refusal> {
        let stored: Incidents =
            context.open_session()?.load_state(&context.state_key(INCIDENTS)).unwrap_or_default();
        Ok(Self { alert, context, incidents: stored.clone(), stored })
    }

    /// Returns once it is interrupted.
    pub(super) async fn run(mut self, status: &AlertStatus<'_>) {
        let (alert, context) = (self.alert, self.context);
        let mut scanner = QueueScanner::new(context.vhost.clone(), alert.pattern.clone(), alert.max_age);
        if context.is_first_run {
            scanner.count_from_zero();
        }
        let mut next_scan = Instant::now();
        loop {
            status.set_open_incidents(self.incidents.len());
            tokio::select! {
                biased;
                () = context.interrupted() => return,
                () = sleep_until(next_scan) => {
                    let began = Instant::now();
                    let Ok(result) = context.unless_interrupted(scanner.scan()).await else { return };
                    next_scan = Instant::now() + SCAN_INTERVAL.max(began.elapsed() * REST_FACTOR);
                    let present = result.present.clone();
                    for (key, observation) in result.transient.iter().cloned().chain(present) {
                        self.incidents.observe(key, observation, now().wall);
                    }
                    self.incidents.clear(|key, latest| result.shows_gone(key, latest), now().wall);
                }
                // Only a new incident is stored at once, so a flood of reports costs no syncs.
                event = context.next_health_event() => {
                    let open = self.incidents.len();
                    self.apply_health_event(event);
                    if self.incidents.len() == open {
                        continue;
                    }
                }
            }
            if let Err(refusal) = self.queue_what_is_due().await {
                context.record_failure(format_args!("an alert cannot be queued yet: {refusal}"));
            }
        }
    }

    /// Applies a connector's health event, if this alert covers that connector.
    fn apply_health_event(&mut self, event: HealthEvent) {
        let HealthEvent { name, vhost, queue, failure, cause, at, .. } = event;
        let is_monitored = queue.iter().chain([&name]).any(|name| self.alert.pattern.matches(name));
        if vhost != self.alert.vhost || !is_monitored {
            return;
        }
        let problem = match failure {
            FailureKind::Stopped => Problem::Stopped,
            FailureKind::Outage => Problem::Outage,
            FailureKind::FileFailed => Problem::FileFailed,
        };
        let key = IncidentKey { problem, name };
        match cause {
            Some(cause) => {
                let error = Some(cause.chars().take(MAX_ERROR_CHARACTERS).collect());
                self.incidents.observe(key, Observation { failed_at: at, error, count: 0, queue }, at);
            }
            None => self.incidents.clear(|open, _| *open == key, at),
        }
    }

    /// Commits the due alerts together with the incidents, so that a crash neither loses nor repeats one.
    async fn queue_what_is_due(&mut self) -> Result<(), Refusal> {
        let (mut incidents, time) = (self.incidents.clone(), now().wall);
        let due = incidents.take_due(self.alert.timing, time);
        if due.is_empty() && incidents == self.stored {
            return Ok(());
        }
        let mut session = self.context.open_session()?;
        let transaction = session.begin();
        for notification in due.into_iter().map(|due| Notification::new(due, self.alert, time)) {
            let json = Bytes::from(serde_json::to_vec(&notification).expect("it has only text and numbers"));
            for recipient in &self.alert.recipients {
                let message = draft([("content-type", "application/json")], json.clone())?;
                session.send_in(transaction, &recipient.queue(&self.alert.name), message)?;
            }
            tracing::info!(alert = %self.alert.name, summary = ?notification.summary, "alert raised");
        }
        session.store_state(transaction, self.context.state_key(INCIDENTS), &incidents);
        session.commit_and_wait(transaction).await?;
        (self.stored, self.incidents) = (incidents.clone(), incidents);
        Ok(())
    }
}
