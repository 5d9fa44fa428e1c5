use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

/// Whether this node may still deliver, confirm and forward. One of several nodes may only while it
/// holds the lease, and after a pause it must ask before it acts, not wait to be told.
#[derive(Clone, Default)]
pub struct Fence(Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl Fence {
    /// The default holds for ever.
    pub fn only_while(holds: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(holds)))
    }

    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|holds| holds())
    }

    /// Drops `work` rather than let it take another step without the permit.
    pub async fn run_while_held<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(
            |context| if self.holds() { work.as_mut().poll(context).map(Some) } else { Poll::Ready(None) },
        )
        .await
    }
}
