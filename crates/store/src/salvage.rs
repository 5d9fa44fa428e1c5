//! Reading a store that is too damaged to open.

use crate::{Result, StoreError, Table};

/// A read-only view of a damaged store. It skips what it cannot read, and keeps a list of those faults.
pub trait SalvageSource {
    /// Returns `None` if the key is absent or its value cannot be read.
    fn get(&self, table: Table, key: &[u8]) -> Option<Vec<u8>>;

    /// Visits the readable rows from `from` up to `to`, in order. Only `visit` can make it fail.
    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut SalvageVisitor<'_>,
    ) -> Result<()>;

    /// Adds a fault to the list, such as a record that the caller could not decode.
    fn record_fault(&self, fault: StoreError);

    /// The faults met so far.
    fn faults(&self) -> Vec<String>;
}

/// Receives the key and the value of each readable row.
pub type SalvageVisitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<()> + 'a;
