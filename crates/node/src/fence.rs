//! Keeps a node that has lost its lease from acting on stale state.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

/// Whether this node may still deliver, confirm and forward. On PostgreSQL, it may only while it holds
/// the lease. The fence is checked before each action, since a paused process hears of the loss too late.
///
/// The default fence always holds.
#[derive(Clone, Default)]
pub struct Fence(Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl Fence {
    pub fn only_while(holds: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(holds)))
    }

    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|holds| holds())
    }

    /// Checks the fence before each poll of `work`. Once it is broken, drops `work` and returns `None`.
    pub async fn run_while_held<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(
            |context| if self.holds() { work.as_mut().poll(context).map(Some) } else { Poll::Ready(None) },
        )
        .await
    }
}
