//! The store on local disk, in RocksDB. It is Belfry's default.
//!
//! Start with [`RocksStore`], in `store.rs`. Around RocksDB it adds what a broker needs:
//!
//! - `sync_marker` and `open`: the store opens with every confirmed write, or not at all.
//! - `maintenance`, `reclaim` and `compactions`: deletes free disk space, even on a full disk.
//! - `snapshot` and `salvage`: backups, and [`SalvageReader`] for a store that is damaged.
//!
//! Whatever relies on RocksDB's private file formats or error texts is in `internals`.

mod compactions;
mod error;
mod internals;
mod maintenance;
mod open;
mod options;
mod reclaim;
mod salvage;
mod snapshot;
mod store;
mod sync_marker;

pub use options::RocksLimits;
pub use salvage::SalvageReader;
pub use store::RocksStore;
