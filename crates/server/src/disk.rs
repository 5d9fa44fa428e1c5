//! Watches the data folder's free space.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use belfry_broker::Resources;
use tokio::time::sleep;

use crate::Live;

/// The least time between two looks while the stores are written to.
const WHILE_WRITING: Duration = Duration::from_millis(50);

/// Space may come back without a write, as when an operator deletes something else.
const WHILE_SHORT: Duration = Duration::from_secs(1);

/// Compaction needs room of its own. On a small disk, the default is a quarter of it.
const USUAL_WATERMARK: u64 = 1 << 30;

pub(crate) async fn watch(live: Arc<Live>, resources: Arc<Resources>) {
    let mut was_short = false;
    loop {
        let is_short = look(&live, &resources);
        let (free, min_free_disk) = resources.disk();
        match (std::mem::replace(&mut was_short, is_short), is_short) {
            (false, true) => tracing::warn!(free, min_free_disk, "the disk is nearly full: publishers wait"),
            (true, false) => tracing::info!(free, min_free_disk, "the disk has room again"),
            _ => {}
        }
        sleep(WHILE_WRITING).await;
        tokio::select! {
            () = live.disk_changed.notified() => {}
            () = sleep(WHILE_SHORT), if is_short => {}
        }
    }
}

/// Says whether it is below the watermark.
pub(crate) fn look(live: &Live, resources: &Resources) -> bool {
    let config = live.config();
    // A folder that cannot be asked will fail its next write, which is dealt with.
    let Some((free, total)) = space(&config.data_dir) else { return false };
    let watermark = config.limits.min_free_disk.map_or(USUAL_WATERMARK.min(total / 4), |size| size.0);
    resources.set_disk(free, watermark);
    free < watermark
}

fn space(folder: &Path) -> Option<(u64, u64)> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    Some((disk.f_bavail.saturating_mul(disk.f_frsize), disk.f_blocks.saturating_mul(disk.f_frsize)))
}
