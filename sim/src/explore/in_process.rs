//! Explores a runtime in this process, which may never yield or may be nondeterministic.

use std::sync::Arc;
use std::time::Duration;

use proptest::strategy::Strategy;
use stormlab_ports::{Millis, Outcome, Ports, Runtime, Task};

use super::Lab;
use crate::checks::{Check, Violation};
use crate::coverage::RunStatistics;
use crate::in_process::{FunctionRuntime, InProcess, StalledRun, Watchdog};
use crate::report::{Finding, Report};
use crate::scenario::Scenario;
use crate::target::{Target, TargetError};

const SPIN_ADVICE: &str = "Look for a loop that polls or never awaits, a std lock held across an await, or a blocking \
                           call. If the work is only slow, raise `Lab::patience`.";

impl Lab {
    /// Explores a runtime in this process. `make_runtime` creates a new one for each run.
    ///
    /// # Panics
    /// If the scenario is not valid.
    #[track_caller]
    pub fn run<R: Runtime>(&self, make_runtime: impl Fn() -> R + Send + Sync + 'static) -> Report {
        self.run_with_watchdog(make_runtime, |lab, target| lab.explore(target))
    }

    /// Like [`Self::run`], for an async function or closure that returns an [`Outcome`] or a `Result`.
    #[track_caller]
    pub fn run_fn<Answer: Future<Output: Into<Outcome>> + Send>(
        &self,
        handler: impl Fn(Task, Ports) -> Answer + Clone + Send + Sync + 'static,
    ) -> Report {
        self.run(move || FunctionRuntime(handler.clone()))
    }

    /// Like [`Self::explore_generated`], for a runtime in this process. `make_runtime` creates one for each run.
    ///
    /// # Panics
    /// If a scenario is not valid, or a generated scenario that failed does not fail again.
    #[track_caller]
    pub fn run_generated<S: Strategy<Value = Scenario>, R: Runtime>(
        &self,
        make_strategy: impl Fn() -> S + Send + Sync + 'static,
        case_count: u64,
        make_runtime: impl Fn() -> R + Send + Sync + 'static,
    ) -> Report {
        self.run_with_watchdog(make_runtime, move |lab, target| {
            lab.explore_generated(make_strategy, case_count, target)
        })
    }

    /// Sets the CPU time that a runtime in this process may use without awaiting anything. The default is 5 s.
    #[must_use]
    pub fn patience(mut self, spin_timeout: Duration) -> Self {
        self.spin_timeout = spin_timeout;
        self
    }

    #[track_caller]
    fn run_with_watchdog<R: Runtime>(
        &self,
        make_runtime: impl Fn() -> R + Send + Sync + 'static,
        explore: impl FnOnce(&Self, &dyn Target) -> Result<Report, TargetError> + Send + 'static,
    ) -> Report {
        let watchdog = Arc::new(Watchdog::new());
        let target = Arc::new(InProcess::new(make_runtime).with_watchdog(watchdog.clone()));
        let (lab, shared_target) = (self.clone(), target.clone());
        match watchdog.supervise(self.spin_timeout, move || explore(&lab, &*shared_target)) {
            Ok(Ok(report)) => report,
            Ok(Err(error)) => panic!("{error}"),
            Err(stalled_run) => self.build_spin_report(&*target, *stalled_run),
        }
    }

    /// Reports a busy loop. No later seed runs: each busy loop would leak a thread, and the first may hold a global
    /// lock.
    fn build_spin_report(&self, target: &dyn Target, StalledRun { seed, run }: StalledRun) -> Report {
        let timeout = Millis::from(self.spin_timeout);
        let message =
            format!("the runtime spins or blocks its thread: it did not await anything in {timeout}");
        let mut violation = Violation::new("spin", run.trace.last_position(), message).advice(SPIN_ADVICE);
        violation.cause.check = Check::HANG.id.into();
        let mut statistics = RunStatistics::default();
        statistics.add_run(seed, &run, None);
        statistics.add_notes([
            "the exploration stopped at this run, which is not shrunk; there may be more findings".into(),
        ]);
        let findings = vec![Finding::new(violation, seed, &run)];
        Report { requires_coverage: false, ..self.build_report(target, statistics, findings) }
    }
}
