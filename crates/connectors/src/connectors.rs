use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_message::Name;
use belfry_node::Node;
use belfry_vhost::Refusal;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, mpsc, oneshot};
use tokio::task::JoinSet;

use crate::incident::{Incident, Trouble};
use crate::runner::{Command, Runner};
use crate::{Context, Counters, Kind, State, Status, Stop};

/// A reader that falls further behind misses the oldest.
const MAX_UNREAD_INCIDENTS: usize = 1024;

/// Every connector of the configuration. It outlives the stores, which are replaced after a failed write.
#[derive(Default)]
pub struct Connectors {
    all: Vec<Arc<Shared>>,
    running: Mutex<Running>,
}

/// One table of the configuration.
pub trait Connector: Send + Sync {
    fn identity(&self) -> Identity;

    /// Works until it is [interrupted](Context::interrupted), and is dropped if it has not returned
    /// soon after. It is called again on each activation, and a while after a fault.
    fn run<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<(), Stop>>;
}

#[derive(Clone, Debug)]
pub struct Identity {
    pub kind: Kind,
    pub name: Name,
    pub vhost: Name,
    pub(crate) queue: Option<Name>,
    pub(crate) source: String,
    pub(crate) target: String,
    /// Its state until an operator or a failure changes that.
    pub(crate) starts_active: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("no connector '{0}'")]
    Unknown(String),
    #[error("the connectors are not running: the broker is starting, stopping or recovering")]
    NotRunning,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// What is kept of a connector from one run to the next.
pub(crate) struct Shared {
    pub(crate) connector: Arc<dyn Connector>,
    pub(crate) identity: Identity,
    pub(crate) status: Mutex<Status>,
    /// An operator has activated it while it was active.
    pub(crate) nudge: Notify,
    /// Troubles whose end has been announced.
    pub(crate) over: Mutex<BTreeSet<Trouble>>,
    pub(crate) reports: broadcast::Sender<Incident>,
    pub(crate) incidents: tokio::sync::Mutex<broadcast::Receiver<Incident>>,
}

#[derive(Default)]
struct Running {
    /// In the order of `all`. Dropping one ends its task.
    commands: Vec<mpsc::Sender<Command>>,
    tasks: JoinSet<()>,
}

impl Connectors {
    /// Their names must differ.
    pub fn new(connectors: impl IntoIterator<Item = Arc<dyn Connector>>) -> Self {
        let reports = broadcast::Sender::new(MAX_UNREAD_INCIDENTS);
        let share = |connector: Arc<dyn Connector>| {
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
            Arc::new(Shared {
                connector,
                identity,
                status: Mutex::new(status),
                nudge: Notify::new(),
                over: Mutex::default(),
                reports: reports.clone(),
                incidents: reports.subscribe().into(),
            })
        };
        Self { all: connectors.into_iter().map(share).collect(), running: Mutex::default() }
    }

    pub fn start(&self, node: &Arc<Node>) {
        let mut running = self.running.lock();
        for shared in &self.all {
            let (commands, inbox) = mpsc::channel(1);
            running.commands.push(commands);
            let (runner, fence) = (Runner::new(shared.clone(), node.clone()), node.fence.clone());
            running
                .tasks
                .spawn(async move { fence.run_while_held(runner.run(inbox)).await.unwrap_or_default() });
        }
    }

    /// Returns once they have let go of the stores.
    pub async fn stop(&self) {
        let Running { commands, tasks } = std::mem::take(&mut *self.running.lock());
        drop(commands);
        tasks.join_all().await;
    }

    /// In the order of the configuration.
    pub fn statuses(&self) -> Vec<Status> {
        self.all.iter().map(|shared| shared.status.lock().clone()).collect()
    }

    pub fn status(&self, name: &str) -> Result<Status, ControlError> {
        Ok(self.all[self.position(name)?].status.lock().clone())
    }

    /// Answers once the change is on disk. Activating an active connector ends its pause.
    pub async fn set_active(&self, name: &str, active: bool, who: Name) -> Result<Status, ControlError> {
        let position = self.position(name)?;
        let commands = self.running.lock().commands.get(position).cloned().ok_or(ControlError::NotRunning)?;
        let (reply, answer) = oneshot::channel();
        commands.send(Command { active, who, reply }).await.map_err(|_| ControlError::NotRunning)?;
        drop(commands);
        Ok(answer.await.map_err(|_| ControlError::NotRunning)??)
    }

    fn position(&self, name: &str) -> Result<usize, ControlError> {
        let position = self.all.iter().position(|shared| &*shared.identity.name == name);
        position.ok_or_else(|| ControlError::Unknown(name.to_owned()))
    }
}
