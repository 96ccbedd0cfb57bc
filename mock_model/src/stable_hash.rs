//! Hierarchical hashes that identify a point in a simulated run. Generated values are derived from them instead of from
//! a shared random stream, so they do not depend on the order of concurrent events.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A stable hash of a sequence of keys (a path), such as task, conversation and turn. Taint tokens and trace digests
/// are derived from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StableHash(pub u64);

impl StableHash {
    /// The hash of this path extended with a text segment.
    #[must_use]
    pub fn with_text(self, segment: &str) -> Self {
        Self(xxh3_64_with_seed(segment.as_bytes(), self.0))
    }

    /// The hash of this path extended with a numeric segment.
    #[must_use]
    pub fn with_number(self, segment: impl Into<u64>) -> Self {
        Self(xxh3_64_with_seed(&segment.into().to_le_bytes(), self.0))
    }
}
