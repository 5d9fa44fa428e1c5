//! The journal in PostgreSQL, and the lease that lets one of a broker's nodes use it.
//!
//! A [`LeaseClient`] asks for the [`Lease`], and only a lease opens a store. Every call blocks, so none
//! belongs on a `tokio` worker.

mod candidate;
mod changes;
mod database;
mod error;
mod lease;
mod line;
mod patience;
mod pooling;
mod rows;
mod session;
mod store;
mod tenure;
mod term;
#[cfg(test)]
mod tests;
mod tls;
mod url;
mod vacuum;

pub use candidate::{LeaseClient, LeaseOutcome};
pub use database::Settings;
pub use error::DatabaseError;
pub use lease::Lease;
pub use url::DatabaseUrl;
