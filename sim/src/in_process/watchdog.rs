//! Detects, from another thread, a run that makes no progress because it spins or blocks its thread.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::run_state::SharedRunState;
use crate::parallel::build_worker_thread;
use crate::run::Run;
use crate::target::TargetError;
use crate::world::RunId;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A longer interval between two readings of the clock means that this thread was descheduled.
const DESCHEDULE_THRESHOLD: Duration = Duration::from_micros(200);

/// A run that the watchdog abandoned.
pub(crate) struct StalledRun {
    pub seed: u64,
    pub run: Run,
}

type ActiveRun = (RunId, Arc<SharedRunState>);

/// The runs in progress. The list is `None` once a run has been abandoned, so that no other starts.
pub(crate) struct Watchdog(Mutex<Option<Vec<ActiveRun>>>);

impl Watchdog {
    pub fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    /// Runs `work` on another thread. If one of its runs makes no progress for `timeout`, that thread is leaked.
    pub fn supervise<T: Send + 'static>(
        &self,
        timeout: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Box<StalledRun>> {
        let (sender, receiver) = mpsc::channel::<()>();
        let thread = build_worker_thread().spawn(move || {
            // The channel disconnects when the work returns or panics.
            let _sender = sender;
            work()
        });
        let thread = thread.expect("cannot start a thread");
        let mut previous_sample = None;
        while receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            // Runs start in the order of their ids, so the earliest stalled run is the same for any number of jobs.
            let Some((id, state)) = self.find_earliest_run() else { continue };
            let progress = state.get_progress_counter();
            let is_unchanged = previous_sample.replace((id, progress)) == Some((id, progress));
            if is_unchanged
                && stays_true_for_cpu_time(timeout, || {
                    state.get_progress_counter() == progress && self.is_registered(&state)
                })
            {
                let run = state.abandon_run();
                for (_, other_state) in self.0.lock().take().unwrap_or_default() {
                    other_state.abandon_run();
                }
                return Err(Box::new(StalledRun { seed: id.seed, run }));
            }
        }
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }

    /// Watches a run until the returned registration is dropped.
    pub(super) fn register<'a>(
        &'a self,
        id: RunId,
        state: &'a Arc<SharedRunState>,
    ) -> Result<Registration<'a>, TargetError> {
        let mut runs = self.0.lock();
        runs.as_mut().ok_or_else(|| TargetError::new("an earlier run stalled"))?.push((id, state.clone()));
        Ok(Registration { watchdog: self, state })
    }

    fn find_earliest_run(&self) -> Option<ActiveRun> {
        self.0.lock().iter().flatten().min_by_key(|(id, _)| *id).cloned()
    }

    fn is_registered(&self, state: &Arc<SharedRunState>) -> bool {
        self.0.lock().iter().flatten().any(|(_, other)| Arc::ptr_eq(other, state))
    }
}

pub(super) struct Registration<'a> {
    watchdog: &'a Watchdog,
    state: &'a Arc<SharedRunState>,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        if let Some(runs) = &mut *self.watchdog.0.lock() {
            runs.retain(|(_, state)| !Arc::ptr_eq(state, self.state));
        }
    }
}

/// Whether `condition` stays true while this thread uses `cpu_time`.
///
/// The thread competes with the run for a core, and counts only the time during which it is scheduled, so machine
/// load and suspension extend the wait.
fn stays_true_for_cpu_time(cpu_time: Duration, condition: impl Fn() -> bool) -> bool {
    let (mut used_time, mut previous_time) = (Duration::ZERO, Instant::now());
    while used_time < cpu_time && condition() {
        let current_time = Instant::now();
        let interval = current_time - std::mem::replace(&mut previous_time, current_time);
        if interval < DESCHEDULE_THRESHOLD {
            used_time += interval;
        }
    }
    condition()
}
