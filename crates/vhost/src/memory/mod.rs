//! The memory and the disk space that queues and publishers share.

mod budget;
mod resources;

pub(crate) use self::budget::{Budget, Demand, Share};
pub use self::resources::{MemoryCharge, MemoryUse, Resources, Shortage};
