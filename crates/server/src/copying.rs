//! What an upgrade and `belfry copy-store` share.

use std::time::{Duration, Instant};

use belfry_journal::{Copied, CopyProgress, JournalError, Store};

/// The subfolder that `belfry copy-store` writes to until the copy is complete.
pub const UNFINISHED_COPY: &str = "unfinished-copy";

const REPORT_EVERY: Duration = Duration::from_secs(1);

/// Copies and verifies a virtual host. It calls `report` as each of the two steps begins, and then every second.
/// An error from `report` ends the copy.
pub fn copy_vhost(
    from: &dyn Store,
    to: &dyn Store,
    mut report: impl FnMut(CopyProgress) -> Result<(), JournalError>,
) -> Result<Copied, JournalError> {
    let (mut reported_at, mut was_verifying) = (None::<Instant>, false);
    belfry_journal::copy(from, to, &mut |progress| {
        let is_new_step =
            std::mem::replace(&mut was_verifying, progress.is_verifying) != progress.is_verifying;
        if !is_new_step && reported_at.is_some_and(|at| at.elapsed() < REPORT_EVERY) {
            return Ok(());
        }
        reported_at = Some(Instant::now());
        report(progress)
    })
}
