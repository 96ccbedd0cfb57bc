//! The progress of an exploration, which another thread can read and stop.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::checks::{Cause, Violation};

/// Shared between a [`Lab`](crate::Lab) and the thread that displays its progress.
#[derive(Debug, Default)]
pub struct Progress {
    done_count: AtomicU64,
    total_count: AtomicU64,
    is_stopped: AtomicBool,
    violation_queue: Mutex<ViolationQueue>,
}

#[derive(Debug, Default)]
struct ViolationQueue {
    known_causes: BTreeSet<Cause>,
    unread: Vec<(u64, Violation)>,
}

impl Progress {
    /// The number of seeds or generated scenarios of the current exploration that are done, and their total.
    pub fn get_counts(&self) -> (u64, u64) {
        (self.done_count.load(Relaxed), self.total_count.load(Relaxed))
    }

    /// Stops the exploration from starting more seeds or shrinking further. It still reports what it found.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    /// Whether [`Self::stop`] has been called.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }

    /// Removes and returns a violation of each cause (deduplication key) that has been found since the last call, with
    /// its seed.
    pub fn take_new_violations(&self) -> Vec<(u64, Violation)> {
        std::mem::take(&mut self.violation_queue.lock().unread)
    }

    pub(super) fn enqueue_violation(&self, seed: u64, violation: &Violation) {
        let mut violation_queue = self.violation_queue.lock();
        if violation_queue.known_causes.insert(violation.cause.clone()) {
            violation_queue.unread.push((seed, violation.clone()));
        }
    }

    pub(super) fn reset(&self, total_count: u64) {
        *self.violation_queue.lock() = ViolationQueue::default();
        self.done_count.store(0, Relaxed);
        self.total_count.store(total_count, Relaxed);
    }

    pub(super) fn increment_done_count(&self) {
        self.done_count.fetch_add(1, Relaxed);
    }
}
