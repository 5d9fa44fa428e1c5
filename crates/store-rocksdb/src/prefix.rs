//! The prefix that keeps one virtual host's keys apart from the others'.

/// A virtual host's id, big-endian. It starts each of its keys in every table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Prefix(pub(crate) [u8; Self::BYTES]);

impl Prefix {
    pub(crate) const BYTES: usize = size_of::<u32>();

    /// The prefix of the registry's rows in the catalog. No virtual host has it.
    pub(crate) const REGISTRY: Self = Self::of(0);

    pub(crate) const fn of(id: u32) -> Self {
        Self(id.to_be_bytes())
    }

    pub(crate) fn id(self) -> u32 {
        u32::from_be_bytes(self.0)
    }

    /// The next prefix, which is also where this one's keys end.
    pub(crate) fn next(self) -> Self {
        Self::of(self.id().saturating_add(1))
    }

    pub(crate) fn key(self, key: &[u8]) -> Vec<u8> {
        [&self.0, key].concat()
    }

    /// Like [`Self::key`], but it reuses `buffer`.
    pub(crate) fn key_in<'a>(self, buffer: &'a mut Vec<u8>, key: &[u8]) -> &'a [u8] {
        buffer.clear();
        buffer.extend_from_slice(&self.0);
        buffer.extend_from_slice(key);
        buffer
    }
}
