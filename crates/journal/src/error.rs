//! The journal's errors, which are the store's.

pub(crate) use belfry_store::Result;
pub use belfry_store::StoreError as JournalError;

/// For housekeeping that must go on despite damage: logs the `consequence` and returns `None`.
pub(crate) fn unless_damaged<T>(read: Result<T>, consequence: &str) -> Result<Option<T>> {
    match read {
        Err(error @ JournalError::Damaged(_)) => {
            tracing::error!("{consequence}, because {error}");
            Ok(None)
        }
        read => read.map(Some),
    }
}
