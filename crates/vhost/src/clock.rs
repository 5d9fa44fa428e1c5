//! The real clock. Callers read it and pass the time in, so that a simulation can pass another.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use belfry_message::Now;

/// Reads the wall clock and the monotonic clock.
pub fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now { wall: SystemTime::now().into(), uptime: START.elapsed() }
}
