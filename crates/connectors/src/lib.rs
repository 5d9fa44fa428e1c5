//! Clients that run inside the broker. Each uses a session, as a network client does.
//!
//! Start with the [`Connector`] trait and [`Connectors`], which runs them. Then read the `mod.rs` of
//! one connector. A folder imports only from the rows below its own:
//!
//! | Folder | Job |
//! |---|---|
//! | `forwarder` | Delivers a queue's messages to an HTTP endpoint, or moves them from another broker |
//! | `file_source` | Loads the files of a folder into a queue |
//! | `alert` | Sends mail or calls a webhook when something is stuck |
//! | `activemq_import` | Reads ActiveMQ's scheduled jobs, for the command line |
//! | `runtime` | Starts and stops connectors, and keeps their status |
//! | `stomp_client` | Connects to another broker |
//! | `config` | Secrets, URLs, schedules and other values that connectors share |

mod activemq_import;
mod alert;
mod config;
mod file_source;
mod forwarder;
mod runtime;
mod stomp_client;

pub use activemq_import::{ImportError, NewJob, OldJob, OldJobs, Verdict};
pub use alert::{Alert, AlertTable, Smtp};
pub use config::{Secret, cryptography};
pub use file_source::{FileError, FileMessage, FileMessages, FileSource};
pub use forwarder::Forwarder;
pub use runtime::{
    Connector, Connectors, Context, ControlError, Counters, Exit, Identity, Kind, LastError, State, Status,
};
pub use stomp_client::{RemoteError, RemoteUrl};
