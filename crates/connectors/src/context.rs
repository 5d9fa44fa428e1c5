use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use belfry_message::{Name, Timestamp};
use belfry_node::Node;
use belfry_scheduler::Zone;
use belfry_vhost::{Refusal, VirtualHost, now};
use tokio::sync::broadcast::error::RecvError;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::connectors::Shared;
use crate::incident::{Incident, Trouble};
use crate::link::Link;
use crate::values::QueueName;
use crate::{Counters, Identity, LastError, State};

/// A wait for a time of day looks at the clock this often, in case that was set.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(1);

pub(crate) const ROOM_CHECK: Duration = Duration::from_millis(50);

const MAX_ERROR_CHARACTERS: usize = 1024;

/// What one run of a connector is given.
#[derive(Clone)]
pub struct Context {
    pub(crate) shared: Arc<Shared>,
    pub(crate) node: Arc<Node>,
    /// That of the connector's virtual host.
    pub(crate) broker: Arc<VirtualHost>,
    pub(crate) interruption: CancellationToken,
    /// Whether it began with the broker, and not with a later activation.
    pub(crate) is_first_run: bool,
}

/// Why a run ends.
#[derive(Debug)]
pub enum Stop {
    Interrupted,
    /// It is shown, and the connector is run again after a pause.
    Fault(String),
    /// The connector is inactive from now on, also after a restart.
    Deactivate {
        cause: String,
        reactivate_after: Option<Duration>,
    },
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Fault(refusal.to_string())
    }
}

impl Context {
    pub(crate) fn link(&self) -> Result<Link, Refusal> {
        let Identity { kind, name, .. } = &self.shared.identity;
        Link::open(self.broker.clone(), format!("{kind} {name}").into())
    }

    /// A key of this connector's own, for `Session::set_connector_state`.
    pub(crate) fn key(&self, what: &str) -> Name {
        let Identity { kind, name, .. } = &self.shared.identity;
        format!("{}/{name}/{what}", kind.as_str()).into()
    }

    /// The zone of a cron expression that names none.
    pub(crate) fn default_zone(&self) -> &Zone {
        &self.broker.config().scheduler.timezone
    }

    /// Returns once the connector is deactivated or the broker stops.
    pub(crate) async fn interrupted(&self) {
        self.interruption.cancelled().await;
    }

    /// Drops `work` if the run is interrupted first.
    pub(crate) async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        self.interruption.run_until_cancelled(work).await.ok_or(Stop::Interrupted)
    }

    /// An operator can cut it short by activating the connector.
    pub(crate) async fn pause(&self, duration: Duration) -> Result<(), Stop> {
        let nudged = tokio::time::timeout(duration, self.shared.nudge.notified());
        self.unless_interrupted(nudged).await.map(drop)
    }

    /// Waits for the wall clock. `None` is never.
    pub(crate) async fn wait_until(&self, time: Option<Timestamp>) -> Result<(), Stop> {
        self.unless_interrupted(reach(time)).await
    }

    /// Shows a fault, and waits before the next try.
    pub(crate) async fn get_over(&self, fault: String) -> Result<(), Stop> {
        self.failed(&fault);
        self.show(State::Retrying, fault, Some(now().wall.saturating_add(PAUSE_AFTER_FAULT)));
        self.pause(PAUSE_AFTER_FAULT).await
    }

    /// Until a queue exists, it has no limit to ask about.
    pub(crate) fn make_queue(&self, queue: &QueueName) -> Result<(), Refusal> {
        self.broker.router().check_destination(&queue.address())?;
        self.broker.publisher().make_queues(&[queue.address()], now());
        Ok(())
    }

    /// How many more messages a queue takes from a sender. Nothing announces room in one that refuses,
    /// so ask again after [`ROOM_CHECK`].
    pub(crate) fn room(&self, queue: &str) -> usize {
        let (messages, bytes) = self.broker.publisher().room(queue);
        let is_full = bytes == 0 || self.node.resources().shortage().is_some();
        if is_full { 0 } else { messages.try_into().unwrap_or(usize::MAX) }
    }

    pub(crate) fn show(&self, state: State, reason: impl Into<String>, next_run: Option<Timestamp>) {
        let mut status = self.shared.status.lock();
        (status.state, status.reason, status.next_run) = (state, reason.into(), next_run);
    }

    pub(crate) fn count(&self, add: impl FnOnce(&mut Counters)) {
        add(&mut self.shared.status.lock().counters);
    }

    /// Counts a failure and keeps it as the last error. It is logged unless it repeats that.
    pub(crate) fn failed(&self, error: impl Display) {
        let text: String = error.to_string().chars().take(MAX_ERROR_CHARACTERS).collect();
        let mut status = self.shared.status.lock();
        status.counters.failures += 1;
        let (at, last) = (now().wall, status.last_error.take());
        if last.is_none_or(|last| last.text != text) {
            tracing::warn!(connector = %status.name, error = ?text, "failed");
        }
        status.last_error = Some(LastError { text, at });
    }

    /// Tells the alerts of a trouble, or that it has happened again.
    pub(crate) fn report(&self, trouble: Trouble, cause: impl Display) {
        self.shared.over.lock().remove(&trouble);
        self.announce(trouble, Some(cause.to_string()));
    }

    /// Cheap enough for each success. The first after a start is passed on too, because the
    /// trouble may be from before it.
    pub(crate) fn recovered(&self, trouble: Trouble) {
        if self.shared.over.lock().insert(trouble) {
            self.announce(trouble, None);
        }
    }

    /// The next report of any connector. Cancelling this loses nothing.
    pub(crate) async fn next_incident(&self) -> Incident {
        let mut incidents = self.shared.incidents.lock().await;
        loop {
            match incidents.recv().await {
                Ok(incident) => return incident,
                Err(RecvError::Lagged(missed)) => {
                    tracing::warn!(missed, "incidents came too fast for alerts")
                }
                Err(RecvError::Closed) => unreachable!("each connector keeps a sender"),
            }
        }
    }

    fn announce(&self, trouble: Trouble, cause: Option<String>) {
        let Identity { kind, name, vhost, queue, .. } = self.shared.identity.clone();
        self.shared.reports.send(Incident { kind, name, vhost, queue, trouble, cause, at: now().wall }).ok();
    }
}

pub(crate) async fn reach(time: Option<Timestamp>) {
    let Some(time) = time else { return std::future::pending().await };
    while let left = time.since(now().wall)
        && !left.is_zero()
    {
        sleep(left.min(CLOCK_CHECK)).await;
    }
}
