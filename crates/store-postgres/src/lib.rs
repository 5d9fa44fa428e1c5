//! The store in PostgreSQL, and the lease that lets only one of a broker's nodes use it at a time.
//!
//! Start in `lease_client.rs`: a [`LeaseClient`] acquires the [`Lease`], and only a lease can open a store.
//! `store.rs` implements the `Store` trait on the tables in `schema.sql`. Every read and write carries the
//! lease's fencing token, so the database refuses a node that has been replaced.
//!
//! Every call blocks, so none may run on a `tokio` worker.

mod changes;
mod database;
mod deadline;
mod epoch;
mod error;
mod lease;
mod lease_client;
mod lease_timer;
mod pooler_check;
mod reconnecting;
mod rows;
mod schema;
mod session;
mod store;
#[cfg(test)]
mod tests;
mod tls;
mod url;
mod vacuum;

pub use database::Settings;
pub use error::DatabaseError;
pub use lease::Lease;
pub use lease_client::{LeaseClient, LeaseOutcome};
pub use url::DatabaseUrl;
