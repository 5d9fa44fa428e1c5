//! What the three protocols share at the socket: one loop that reads, writes and keeps time for
//! an I/O-free [`Protocol`], and the virtual hosts that a client can enter.

mod connections;
mod contested_ids;
mod driver;
mod host_names;
mod hosts;
mod identity;
mod logins;
mod output;
mod permit;
mod protocol;
mod tcp_table;
mod throttle;
mod unfinished;

pub use connections::{Login, OpenConnection};
pub use contested_ids::ContestedId;
pub use driver::serve;
pub use hosts::{Hosts, Limits};
pub use identity::Identity;
pub use logins::{Credentials, Logins, Password, User};
pub use output::Output;
pub use permit::Permit;
pub use protocol::{Closed, Ending, Heartbeats, Protocol};
pub use unfinished::{Meter, Metered};
