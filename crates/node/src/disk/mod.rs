//! Watches the free space of the data folder's disk.

mod reserve;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use belfry_vhost::Resources;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use self::reserve::Reserve;

/// The least time between two checks while the stores are written to.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// A low disk is polled, since space may come back without a write, as when an operator deletes a file.
const LOW_DISK_INTERVAL: Duration = Duration::from_secs(1);

/// Leaves room for compaction. On a small disk, the default is a quarter of the disk.
const DEFAULT_WATERMARK: u64 = 1 << 30;

/// Reports the free disk space to [`Resources`], which blocks publishers below the watermark.
pub struct DiskMonitor {
    data_dir: PathBuf,
    resources: Arc<Resources>,
    /// The configured `min_free_disk`, in bytes.
    watermark: Mutex<Option<u64>>,
    check_requested: Notify,
}

impl DiskMonitor {
    pub fn new(data_dir: PathBuf, watermark: Option<u64>, resources: Arc<Resources>) -> Self {
        Self { data_dir, resources, watermark: Mutex::new(watermark), check_requested: Notify::new() }
    }

    /// `None` is the default watermark.
    pub fn set_watermark(&self, watermark: Option<u64>) {
        *self.watermark.lock() = watermark;
        self.request_check();
    }

    pub(crate) fn request_check(&self) {
        self.check_requested.notify_one();
    }

    /// Checks after writes, and logs each crossing of the watermark. It never returns.
    pub async fn run(self: Arc<Self>) {
        let mut was_low = false;
        loop {
            let is_low = self.check();
            let (free, min_free_disk) = self.resources.disk();
            match (std::mem::replace(&mut was_low, is_low), is_low) {
                (false, true) => {
                    tracing::warn!(free, min_free_disk, "the disk is nearly full: publishers wait")
                }
                (true, false) => tracing::info!(free, min_free_disk, "the disk has room again"),
                _ => {}
            }
            sleep(MIN_CHECK_INTERVAL).await;
            tokio::select! {
                () = self.check_requested.notified() => {}
                () = sleep(LOW_DISK_INTERVAL), if is_low => {}
            }
        }
    }

    /// Measures the free space once, and returns whether it is below the watermark.
    pub fn check(&self) -> bool {
        // If the folder cannot be examined, its next write fails too, and that failure is handled.
        let Some(before) = Space::of(&self.data_dir) else { return false };
        let reserve = Reserve::of(&self.data_dir, before);
        reserve.adjust(before);
        let Space { free, total } = Space::of(&self.data_dir).unwrap_or(before);
        let watermark = self.watermark.lock().unwrap_or(DEFAULT_WATERMARK.min(total / 4));
        let (free, watermark) = match free.checked_sub(reserve.missing_bytes()) {
            Some(free) => (free, watermark),
            // The reserve is being used up. Sends are refused below half of the watermark, so even a
            // configured watermark of zero must count as two bytes.
            None => (0, watermark.max(2)),
        };
        self.resources.set_disk(free, watermark);
        free < watermark
    }

    /// Frees the reserve if the stores need it to recover. Returns how large a store's write-ahead
    /// logs may grow so that the reserve always has room to replay them.
    pub fn prepare_recovery(&self) -> Option<u64> {
        // A new data folder will be on the disk of its nearest parent.
        let space = std::path::absolute(&self.data_dir).ok()?.ancestors().find_map(Space::of)?;
        let reserve = Reserve::of(&self.data_dir, space);
        reserve.remove_if_unallocated();
        reserve.release_for_recovery(space);
        Some(reserve.log_bytes()).filter(|bytes| *bytes > 0)
    }
}

/// The size of a file system, in bytes.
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
