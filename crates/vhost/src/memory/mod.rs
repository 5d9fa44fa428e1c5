//! The memory and the disk space that queues and publishers share.

mod budget;
mod resources;

pub use self::budget::Budget;
pub(crate) use self::budget::{Demand, Share};
pub use self::resources::{MemoryCharge, MemoryUse, Resources, Shortage};
