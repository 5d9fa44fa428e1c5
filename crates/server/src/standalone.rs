//! Runs a node on its own data folder, and starts it again after a storage failure.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use belfry_node::Node;
use belfry_transport::Listener;
use tokio::time::{Instant, sleep};

use crate::ServeError;
use crate::supervisor::{Supervisor, run_blocking};

/// The wait before a restart doubles between these, so that a full disk does not keep the broker recovering.
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// Serves until `stop` completes, or until a failure that a restart cannot mend.
pub(crate) async fn run(
    supervisor: &Arc<Supervisor>,
    mut node: Arc<Node>,
    listeners: Vec<Listener>,
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    let mut stop = pin!(stop);
    supervisor.activate(&node);
    let mut accepting = supervisor.serve_messaging(listeners);
    let mut backoff = MIN_BACKOFF;
    loop {
        let started_at = Instant::now();
        tokio::select! {
            () = &mut stop => break,
            () = node.failed() => {}
        }
        shut_down(supervisor, node).await;
        if started_at.elapsed() > MAX_BACKOFF {
            backoff = MIN_BACKOFF;
        }
        node = loop {
            tracing::warn!(after = ?backoff, "opening the stores again");
            tokio::select! {
                () = &mut stop => return Err(ServeError::StoppedAfterFailure),
                () = sleep(backoff) => backoff = MAX_BACKOFF.min(2 * backoff),
            }
            match supervisor.start_node(None).await {
                Ok(node) => break node,
                Err(error) if error.is_transient() => tracing::error!("{error}"),
                Err(error) => return Err(error),
            }
        };
        supervisor.activate(&node);
    }
    accepting.shutdown().await;
    if !shut_down(supervisor, node).await {
        return Err(ServeError::StoppedAfterFailure);
    }
    tracing::info!("stopped");
    Ok(())
}

/// Returns whether everything reached the disk.
async fn shut_down(supervisor: &Supervisor, node: Arc<Node>) -> bool {
    supervisor.deactivate().await;
    run_blocking(move || node.close()).await
}
