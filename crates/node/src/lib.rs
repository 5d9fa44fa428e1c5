//! One running Belfry: its virtual hosts, users and connections. Start at [`Node`].

mod connections;
mod contested_ids;
mod fence;
mod host_names;
mod identity;
mod local_session;
mod logins;
mod node;
mod tcp_table;
mod throttle;

pub use connections::{Endpoints, Login, OpenConnection, Registration};
pub use contested_ids::ContestedId;
pub use fence::Fence;
pub use identity::ServerIdentity;
pub use local_session::LocalSession;
pub use logins::{Credentials, Logins, Password, User};
pub use node::{Limits, Node};
