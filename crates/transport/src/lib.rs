//! What the three protocols share at the socket: one loop that reads, writes and keeps time for
//! an I/O-free [`Protocol`], and the virtual hosts that a client can enter.

mod connections;
mod contested_ids;
mod driver;
mod fence;
mod host_names;
mod hosts;
mod identity;
mod logins;
mod output;
mod protocol;
mod tcp_table;
mod throttle;
mod unfinished;

pub use connections::{Login, OpenConnection};
pub use contested_ids::ContestedId;
pub use driver::serve;
pub use fence::Fence;
pub use hosts::{Hosts, Limits};
pub use identity::Identity;
pub use logins::{Credentials, Logins, Password, User};
pub use output::Output;
pub use protocol::{CloseCause, Closed, Heartbeats, Protocol};
pub use unfinished::{Meter, Metered};
