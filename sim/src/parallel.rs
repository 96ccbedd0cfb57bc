//! Distributes indexed work items over threads. No result depends on which thread processed which item.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// A debug build of nested agents needs a deep stack, and an overflow would abort the whole process.
const STACK_SIZE: usize = 16 << 20;

/// A builder for a thread with enough stack to run an agent runtime.
pub(crate) fn build_worker_thread() -> std::thread::Builder {
    std::thread::Builder::new().name("stormlab".into()).stack_size(STACK_SIZE)
}

/// Folds `indexes` into one accumulator for each thread, while `should_process` holds for the next one. The indexes
/// that are processed have no gap. The first error stops every thread.
pub(crate) fn fold_indexes<T: Default + Send, E: Send>(
    jobs: NonZeroUsize,
    indexes: Range<u64>,
    should_process: impl Fn(u64) -> bool + Sync,
    process_index: impl Fn(&mut T, u64) -> Result<(), E> + Sync,
) -> Result<Vec<T>, E> {
    let next_index = AtomicU64::new(indexes.start);
    let advance_index = |index| (index < indexes.end && should_process(index)).then(|| index + 1);
    let run_worker = || {
        let mut accumulator = T::default();
        while let Ok(index) = next_index.try_update(Ordering::Relaxed, Ordering::Relaxed, advance_index) {
            process_index(&mut accumulator, index)
                .inspect_err(|_| next_index.store(indexes.end, Ordering::Relaxed))?;
        }
        Ok(accumulator)
    };
    std::thread::scope(|scope| {
        let spawn_worker =
            |_| build_worker_thread().spawn_scoped(scope, run_worker).expect("cannot start a thread");
        let workers: Vec<_> = indexes.clone().take(jobs.get()).map(spawn_worker).collect();
        workers
            .into_iter()
            .map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Applies `map_item` to each of `items`, and returns the results in the same order.
pub(crate) fn map_items<I: Sync, T: Send, E: Send>(
    jobs: NonZeroUsize,
    items: &[I],
    map_item: impl Fn(&I) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let push_result = |results: &mut Vec<(u64, T)>, index| {
        results.push((index, map_item(&items[index as usize])?));
        Ok(())
    };
    let mut results: Vec<_> =
        fold_indexes(jobs, 0..items.len() as u64, |_| true, push_result)?.into_iter().flatten().collect();
    results.sort_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
