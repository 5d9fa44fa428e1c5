//! What the node does when a virtual host reports a write or a failure.

use std::sync::Arc;
use std::time::Duration;

use belfry_message::Name;
use belfry_vhost::{JournalError, Observer};
use tokio_util::sync::CancellationToken;

use crate::{DiskMonitor, Fence};

/// Passes one virtual host's events on to its metrics, the disk monitor and the node.
pub(crate) struct VhostObserver {
    pub(crate) name: Name,
    pub(crate) metrics: Box<dyn Observer>,
    pub(crate) fence: Fence,
    /// Cancelling this fails the whole node.
    pub(crate) failure: CancellationToken,
    pub(crate) disk: Arc<DiskMonitor>,
}

impl Observer for VhostObserver {
    fn wrote(&self) {
        self.disk.request_check();
    }

    fn synced(&self, took: Duration) {
        self.metrics.synced(took);
    }

    fn fired(&self, late_by: Duration) {
        self.metrics.fired(late_by);
    }

    fn met_damage(&self) {
        self.metrics.met_damage();
    }

    fn failed(&self, error: JournalError) {
        // Once the lease is lost every call fails, and the loss is logged elsewhere with its cause.
        if self.fence.holds() {
            tracing::error!(vhost = ?self.name, "{error}");
            self.metrics.failed(error);
        }
        self.failure.cancel();
    }
}
