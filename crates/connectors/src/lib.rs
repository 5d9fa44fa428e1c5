//! Clients that live inside the broker. Each is a session like any other, and knows nothing of the journal.
//!
//! A [`Connector`] says what to do while it is active. [`Connectors`] runs them, stores their
//! activation, and shows their [`Status`].

mod alerts;
mod connectors;
mod context;
mod endpoint;
mod files;
mod forwarder;
mod import;
mod incident;
mod link;
mod pace;
mod remote;
mod runner;
mod secret;
mod status;
mod values;

pub use alerts::{Alert, AlertTable, Smtp};
pub use connectors::{Connector, Connectors, ControlError, Identity};
pub use context::{Context, Stop};
pub use endpoint::cryptography;
pub use files::{FileFault, FileMessage, FileMessages, FileSource};
pub use forwarder::Forwarder;
pub use import::{ImportError, NewJob, OldJob, OldJobs, Verdict};
pub use remote::{AckToken, Remote, RemoteError, RemoteMessage, RemoteOptions, RemoteUrl};
pub use secret::Secret;
pub use status::{Counters, Kind, LastError, State, Status};
