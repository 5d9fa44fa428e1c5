//! The set of configured connectors: starting, stopping and controlling them.

use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_message::Name;
use belfry_node::Node;
use belfry_vhost::Refusal;
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, mpsc, oneshot};
use tokio::task::JoinSet;

use super::connector::{Connector, Identity};
use super::health::{FailureKind, HealthEvent};
use super::runner::{Command, Runner};
use super::status::{Counters, State, Status};

/// An alert that falls further behind misses the oldest events.
const MAX_UNREAD_HEALTH_EVENTS: usize = 1024;

/// Every connector of the configuration. It outlives the stores, which are replaced after a failed write.
#[derive(Default)]
pub struct Connectors {
    all: Vec<Arc<ConnectorEntry>>,
    running: Mutex<Running>,
}

/// Why a connector could not be read, activated or deactivated.
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("no connector '{0}'")]
    Unknown(String),
    #[error("the connectors are not running: the broker is starting, stopping or recovering")]
    NotRunning,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// One connector with its live status, shared by its task and the API. It outlives each run.
pub(crate) struct ConnectorEntry {
    pub(crate) connector: Arc<dyn Connector>,
    pub(crate) identity: Identity,
    pub(crate) status: Mutex<Status>,
    /// Ends a pause when an operator activates a connector that is already active.
    pub(crate) wake: Notify,
    /// The failures whose recovery has been announced.
    pub(crate) recovered_from: Mutex<BTreeSet<FailureKind>>,
    /// One channel carries the health events of all connectors. Only alerts read it.
    pub(crate) health_sender: broadcast::Sender<HealthEvent>,
    pub(crate) health_receiver: tokio::sync::Mutex<broadcast::Receiver<HealthEvent>>,
}

/// The tasks of the connectors, between `start` and `stop`.
#[derive(Default)]
struct Running {
    /// In the order of `Connectors::all`. Dropping a sender ends its task.
    commands: Vec<mpsc::Sender<Command>>,
    tasks: JoinSet<()>,
}

impl Connectors {
    /// The connectors' names must be unique.
    pub fn new(registry: impl IntoIterator<Item = Arc<dyn Connector>>) -> Self {
        let health_sender = broadcast::Sender::new(MAX_UNREAD_HEALTH_EVENTS);
        let new_entry = |connector: Arc<dyn Connector>| {
            let identity = connector.identity();
            let Identity { kind, name, vhost, queue, source, target, .. } = identity.clone();
            let status = Status {
                kind,
                name,
                vhost,
                queue,
                source,
                target,
                state: State::Waiting,
                reason: "starting".to_owned(),
                counters: Counters::default(),
                last_error: None,
                next_run: None,
            };
            Arc::new(ConnectorEntry {
                connector,
                identity,
                status: Mutex::new(status),
                wake: Notify::new(),
                recovered_from: Mutex::default(),
                health_sender: health_sender.clone(),
                health_receiver: health_sender.subscribe().into(),
            })
        };
        Self { all: registry.into_iter().map(new_entry).collect(), running: Mutex::default() }
    }

    /// Spawns a task for each connector.
    pub fn start(&self, node: &Arc<Node>) {
        let mut running = self.running.lock();
        for entry in &self.all {
            let (commands, inbox) = mpsc::channel(1);
            running.commands.push(commands);
            let (runner, fence) = (Runner::new(entry.clone(), node.clone()), node.fence.clone());
            running
                .tasks
                .spawn(async move { fence.run_while_held(runner.run(inbox)).await.unwrap_or_default() });
        }
    }

    /// Returns once every task has ended and released the stores.
    pub async fn stop(&self) {
        let Running { commands, tasks } = std::mem::take(&mut *self.running.lock());
        drop(commands);
        tasks.join_all().await;
    }

    /// In the order of the configuration.
    pub fn statuses(&self) -> Vec<Status> {
        self.all.iter().map(|entry| entry.status.lock().clone()).collect()
    }

    pub fn status(&self, name: &str) -> Result<Status, ControlError> {
        Ok(self.all[self.index_of(name)?].status.lock().clone())
    }

    /// Returns once the change is on disk. Activating an active connector ends its pause.
    pub async fn set_active(&self, name: &str, active: bool, who: Name) -> Result<Status, ControlError> {
        let index = self.index_of(name)?;
        let commands = self.running.lock().commands.get(index).cloned().ok_or(ControlError::NotRunning)?;
        let (reply, response) = oneshot::channel();
        commands.send(Command { active, who, reply }).await.map_err(|_| ControlError::NotRunning)?;
        drop(commands);
        Ok(response.await.map_err(|_| ControlError::NotRunning)??)
    }

    fn index_of(&self, name: &str) -> Result<usize, ControlError> {
        let index = self.all.iter().position(|entry| &*entry.identity.name == name);
        index.ok_or_else(|| ControlError::Unknown(name.to_owned()))
    }
}
