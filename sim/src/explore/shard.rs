//! Splits the seeds of a scenario between machines.

/// One of several equal parts of a scenario's seeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// The shard's index, counted from 0.
    pub index: u64,
    /// The number of shards.
    pub count: u64,
}

impl Shard {
    /// How many of `total_count` items belong to this shard.
    pub(super) fn count_items(self, total_count: u64) -> u64 {
        total_count.saturating_sub(self.index).div_ceil(self.count)
    }

    /// The index among all items of this shard's item at `local_index`.
    pub(super) fn to_global_index(self, local_index: u64) -> u64 {
        self.index + local_index * self.count
    }
}
