//! One connector's task: it runs the connector while that is active, and stores what changes that.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use belfry_message::{Name, Timestamp};
use belfry_node::Node;
use belfry_vhost::{Refusal, now};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::connectors::Shared;
use crate::context::reach;
use crate::incident::Trouble;
use crate::{Context, State, Status, Stop};

/// How long an interrupted run may take to finish what it has begun.
const GRACE: Duration = Duration::from_secs(2);

const ACTIVATION: &str = "activation";

pub(crate) struct Runner {
    context: Context,
    activation: Activation,
}

pub(crate) struct Command {
    pub(crate) active: bool,
    pub(crate) who: Name,
    pub(crate) reply: oneshot::Sender<Result<Status, Refusal>>,
}

/// Stored as JSON, so these names must stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Activation {
    Active,
    Inactive { reason: String },
    Stopped { cause: String, until: Option<Timestamp> },
}

/// What a task does next.
enum Step {
    Change(Activation),
    Obey(Command),
    End,
}

impl Runner {
    pub(crate) fn new(shared: Arc<Shared>, node: Arc<Node>) -> Self {
        let broker = node.vhost(&shared.identity.vhost).expect("the configuration was checked").clone();
        let context =
            Context { shared, node, broker, interruption: CancellationToken::new(), is_first_run: true };
        let stored = context.link().ok().and_then(|link| link.recall_json(&context.key(ACTIVATION)));
        let activation = match stored {
            Some(activation) => activation,
            None if context.shared.identity.starts_active => Activation::Active,
            None => Activation::Inactive { reason: "the configuration says active = false".to_owned() },
        };
        let mut runner = Self { context, activation: Activation::Active };
        runner.enter(activation);
        runner
    }

    pub(crate) async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        loop {
            let step = match self.activation {
                Activation::Active => self.work(&mut commands).await,
                Activation::Inactive { .. } => rest(None, &mut commands).await,
                Activation::Stopped { until, .. } => rest(until, &mut commands).await,
            };
            self.context.is_first_run = false;
            let (activation, reply) = match step {
                Step::End => return,
                Step::Change(activation) => (activation, None),
                Step::Obey(Command { active: true, reply, .. }) => (Activation::Active, Some(reply)),
                Step::Obey(Command { who, reply, .. }) => {
                    (Activation::Inactive { reason: format!("deactivated by {who}") }, Some(reply))
                }
            };
            let Some(stored) = self.store(&activation, &commands).await else { return };
            match &stored {
                Err(refusal) if reply.is_some() => self.context.failed(refusal),
                _ => self.enter(activation),
            }
            if let Some(reply) = reply {
                reply.send(stored.map(|()| self.context.shared.status.lock().clone())).ok();
            }
        }
    }

    async fn work(&self, commands: &mut mpsc::Receiver<Command>) -> Step {
        let context = Context { interruption: CancellationToken::new(), ..self.context.clone() };
        let mut running = pin!(run_through_faults(&context));
        let step = loop {
            tokio::select! {
                Some(stopped) = &mut running => return Step::Change(stopped),
                command = commands.recv() => match command {
                    Some(Command { active: true, reply, .. }) => {
                        context.shared.nudge.notify_waiters();
                        let Some(stored) = self.store(&Activation::Active, commands).await else { break Step::End };
                        reply.send(stored.map(|()| context.shared.status.lock().clone())).ok();
                    }
                    Some(command) => break Step::Obey(command),
                    None => break Step::End,
                },
            }
        };
        context.interruption.cancel();
        match (timeout(GRACE, running).await, step) {
            (Ok(Some(stopped)), Step::End) => Step::Change(stopped),
            (_, step) => step,
        }
    }

    /// A store that has failed never answers, so this gives up once the task is told to end.
    async fn store(
        &self,
        activation: &Activation,
        commands: &mpsc::Receiver<Command>,
    ) -> Option<Result<(), Refusal>> {
        let mut storing = pin!(async {
            let mut link = self.context.link()?;
            let transaction = link.begin();
            link.remember_json(transaction, self.context.key(ACTIVATION), activation);
            link.finish(transaction).await.map(drop)
        });
        loop {
            match timeout(GRACE, &mut storing).await {
                Ok(stored) => return Some(stored),
                Err(_) if commands.is_closed() => return None,
                Err(_) => {}
            }
        }
    }

    fn enter(&mut self, activation: Activation) {
        let (context, connector) = (&self.context, &self.context.shared.identity.name);
        match &activation {
            Activation::Active => context.show(State::Waiting, "starting", None),
            Activation::Inactive { reason } => context.show(State::Inactive, reason, None),
            Activation::Stopped { cause, until } => {
                tracing::error!(%connector, ?cause, "stopped");
                context.show(State::Stopped, cause, *until);
                context.report(Trouble::Stopped, cause);
            }
        }
        self.activation = activation;
    }
}

async fn rest(until: Option<Timestamp>, commands: &mut mpsc::Receiver<Command>) -> Step {
    tokio::select! {
        () = reach(until) => Step::Change(Activation::Active),
        command = commands.recv() => command.map_or(Step::End, Step::Obey),
    }
}

/// Gives the connector's new state if it deactivates itself, and nothing if it is interrupted.
async fn run_through_faults(context: &Context) -> Option<Activation> {
    loop {
        match context.shared.connector.run(context).await {
            Ok(()) | Err(Stop::Interrupted) => {
                context.interrupted().await;
                return None;
            }
            Err(Stop::Deactivate { cause, reactivate_after }) => {
                let until = reactivate_after.map(|after| now().wall.saturating_add(after));
                return Some(Activation::Stopped { cause, until });
            }
            Err(Stop::Fault(fault)) => context.get_over(fault).await.ok()?,
        }
    }
}
