//! Which seeds an exploration runs, and when it stops.

use std::ops::Range;
use std::time::Instant;

/// The sizes of the batches between which a fail-fast exploration looks for a failure. The last size repeats.
const FAIL_FAST_BATCH_SIZES: [u64; 4] = [8, 8, 16, 32];

/// The options that extend or truncate a range of seeds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SeedSchedule {
    /// Until this time, the exploration continues past its last seed.
    pub deadline: Option<Instant>,
    pub stops_at_failure: bool,
}

impl SeedSchedule {
    /// Splits the indexes to run into batches. Each batch finishes before the next starts, so that an exploration
    /// which stops after one has made the same runs for any number of jobs.
    pub fn iter_batches(self, required_count: u64) -> impl Iterator<Item = Range<u64>> {
        let end = if self.deadline.is_some() { u64::MAX } else { required_count };
        let [.., last_size] = FAIL_FAST_BATCH_SIZES;
        let sizes = FAIL_FAST_BATCH_SIZES.into_iter().chain(std::iter::repeat(last_size));
        sizes.scan(0, move |start: &mut u64, size| {
            let batch_end = if self.stops_at_failure { start.saturating_add(size).min(end) } else { end };
            Some(std::mem::replace(start, batch_end)..batch_end).filter(|batch| !batch.is_empty())
        })
    }

    /// Whether the run at `index` should start. The first `required_count` runs always do.
    pub fn includes(self, index: u64, required_count: u64) -> bool {
        index < required_count || self.deadline.is_some_and(|deadline| Instant::now() < deadline)
    }
}
