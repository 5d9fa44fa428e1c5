//! The ordered key-value store that the journal is written to.
//!
//! Start with the [`Store`] trait. `belfry-store-rocksdb` and `belfry-store-postgres` implement it, and
//! so does [`MemoryStore`], for simulations. Each of them runs the tests in `contract`.
//!
//! A store sees only tables, keys and bytes. What they mean is the business of `belfry-journal`.

#[cfg(any(test, feature = "contract"))]
pub mod contract;
mod error;
mod memory;
mod salvage;
mod store;
mod table;
mod writes;

pub use error::{Result, StoreError};
pub use memory::MemoryStore;
pub use salvage::{SalvageSource, SalvageVisitor};
pub use store::{GET_MANY_BYTES, ORDERED_KEY_BYTES, SnapshotFile, Store, Visitor};
pub use table::{LAST_SYNC_KEY, Table};
pub use writes::{Write, Writes};
