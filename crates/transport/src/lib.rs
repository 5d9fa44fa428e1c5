//! What the three protocols share at the socket: one loop that reads, writes and keeps time for
//! an I/O-free [`Protocol`], and the virtual hosts that a client can enter.

mod driver;
mod output;
mod protocol;
mod unfinished;

pub use driver::serve;
pub use output::Output;
pub use protocol::{CloseCause, Closed, Heartbeats, Protocol};
pub use unfinished::{Meter, Metered};
