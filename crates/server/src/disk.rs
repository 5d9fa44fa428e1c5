//! Watches the data folder's free space.

mod reserve;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use belfry_vhost::Resources;
use tokio::time::sleep;

use self::reserve::Reserve;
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
    let Some(before) = Space::of(&config.data_dir) else { return false };
    let reserve = Reserve::of(&config.data_dir, before);
    reserve.follow(before);
    let Space { free, total } = Space::of(&config.data_dir).unwrap_or(before);
    let watermark = config.limits.min_free_disk.map_or(USUAL_WATERMARK.min(total / 4), |size| size.0);
    let (free, watermark) = match free.checked_sub(reserve.missing_bytes()) {
        Some(free) => (free, watermark),
        // The reserve is in use. Even a watermark of zero must then be above twice what is free, to refuse sends.
        None => (0, watermark.max(2)),
    };
    resources.set_disk(free, watermark);
    free < watermark
}

/// Makes room for the stores to recover, and gives the size of the logs for which there always is room.
pub(crate) fn prepare_recovery(data_dir: &Path) -> Option<u64> {
    // A new data folder will be on the disk of its nearest parent.
    let space = std::path::absolute(data_dir).ok()?.ancestors().find_map(Space::of)?;
    let reserve = Reserve::of(data_dir, space);
    reserve.forget_if_hollow();
    reserve.release_for_recovery(space);
    Some(reserve.log_bytes()).filter(|bytes| *bytes > 0)
}

#[derive(Clone, Copy)]
struct Space {
    free: u64,
    total: u64,
}

impl Space {
    fn of(folder: &Path) -> Option<Self> {
        let disk = rustix::fs::statvfs(folder).ok()?;
        Some(Self {
            free: disk.f_bavail.saturating_mul(disk.f_frsize),
            total: disk.f_blocks.saturating_mul(disk.f_frsize),
        })
    }
}
