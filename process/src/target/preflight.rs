//! The baseline (fault-free) runs that verify, before the seeded test runs, that the clock supports the application
//! under test (the target) and that runs are independent.
//!
//! They also select when to take the snapshot: the target's suspended processes, which are forked for each run. It
//! can be taken when the target is ready, or at a pause of start-up before a socket, a pipe or a database is opened.
//! Warm-up runs the lazy initialisation of libraries before the snapshot. `Lab` is the test runner, and `World` is one
//! run's simulated environment.

use std::fs::File;
use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::thread;

use stormlab_ports::Status;
use stormlab_sim::{Clock, Lab, Run, Scenario, Target, TargetError, World};

use super::{IsolationResult, Observations, ProcessTarget};
use crate::error::DriverError;
use crate::external_state::{RunSummary, Traffic};
use crate::instance::{SnapshotPolicy, TargetInstance};
use crate::session::RunCache;

const MAX_CAUSE_BYTES: usize = 600;

impl ProcessTarget {
    /// Makes a baseline run of `scenario`, and selects the latest snapshot whose forks repeat it.
    pub(super) fn run_preflight(
        &mut self,
        scenario: &Scenario,
        jobs: NonZeroUsize,
    ) -> Result<(), TargetError> {
        self.set_snapshot_policy(SnapshotPolicy::Search);
        let baseline_lab =
            Lab::new(Scenario { script: Vec::new(), replay: None, ..scenario.clone() }).only([]);
        let first_run = match self.check_run_isolation(&baseline_lab)? {
            IsolationResult::Summary(first_run) => first_run,
            IsolationResult::StaleData(evidence) => {
                return Err(TargetError::new(self.external_state.format_error(&evidence)));
            }
        };
        self.observes_tools |= self.observations.get_mut().has_tool_report;
        // A library may depend on something that a fork does not inherit, and a start-up may reset external state.
        let policies = self.list_snapshot_policies(&baseline_lab)?;
        for &policy in &policies {
            self.set_snapshot_policy(policy);
            let is_repeated = self.verify_snapshot(&baseline_lab, &first_run, jobs);
            // An instance is idle only if the changes of its run could be undone.
            if is_repeated && !self.idle_instances.get_mut().is_empty() {
                return Ok(());
            }
        }
        self.set_snapshot_policy(SnapshotPolicy::Never);
        if !policies.is_empty() && !self.external_state.is_accessible_to_target() {
            self.notes.push(
                "Each run starts a new process, as no fork of a snapshot could repeat the baseline run."
                    .into(),
            );
        }
        // A single difference may be random, but a real change of state persists in every repetition.
        if self.external_state.is_accessible_to_target()
            && let Some(evidence) = self.find_difference(&baseline_lab, &first_run)?
            && self.find_difference(&baseline_lab, &first_run)?.is_some()
        {
            return Err(TargetError::new(self.external_state.format_error(&evidence)));
        }
        Ok(())
    }

    fn set_snapshot_policy(&mut self, policy: SnapshotPolicy) {
        self.idle_instances.get_mut().clear();
        self.run_cache = RunCache::default();
        self.launch_options.snapshot_policy = policy;
        self.launch_options.should_warm_up = policy == SnapshotPolicy::WhenReady;
    }

    /// The points at which the first run has shown that a snapshot can be taken, latest first.
    fn list_snapshot_policies(&mut self, baseline_lab: &Lab) -> Result<Vec<SnapshotPolicy>, TargetError> {
        // The instrumentation library writes this file only if it is missing, so creating it makes all later start-ups
        // identical. Warm-up changes the heap layout, which orders Python's sets.
        let warmup_cache =
            File::options().create(true).append(true).open(self.launch_options.assets.warmup_cache());
        let has_warmup = warmup_cache.and_then(|file| file.metadata()).map_err(DriverError::Io)?.len() > 0;
        let search = self.observations.get_mut().snapshot_search;
        let is_usable_when_ready =
            search.is_usable_when_ready && self.launch_options.target_command.reset.is_empty();
        if !is_usable_when_ready && has_warmup && search.last_pause.is_some() {
            // Warm-up adds pauses to start-up, so they are counted again.
            self.check_run_isolation(baseline_lab)?;
        }
        let search = self.observations.get_mut().snapshot_search;
        let pauses = search.last_pause.into_iter().chain(search.last_pause_without_helpers);
        let mut policies = Vec::from_iter(is_usable_when_ready.then_some(SnapshotPolicy::WhenReady));
        policies.extend(pauses.map(SnapshotPolicy::AtPause));
        policies.dedup();
        Ok(policies)
    }

    /// Whether the forks of the current policy's snapshot repeat `first_run`, with no error.
    fn verify_snapshot(&self, baseline_lab: &Lab, first_run: &RunSummary, jobs: NonZeroUsize) -> bool {
        let repeats_first_run = || matches!(self.find_difference(baseline_lab, first_run), Ok(None));
        if self.external_state.is_accessible_to_target() {
            // Only the second fork of a snapshot sees what the first has left.
            return (0..2).all(|_| repeats_first_run());
        }
        thread::scope(|scope| {
            let threads: Vec<_> = (0..jobs.get()).map(|_| scope.spawn(repeats_first_run)).collect();
            threads.into_iter().all(|thread| thread.join().expect("a run does not panic"))
        })
    }

    /// Repeats the baseline run, and describes how it differs from `first_run`.
    fn find_difference(
        &self,
        baseline_lab: &Lab,
        first_run: &RunSummary,
    ) -> Result<Option<String>, TargetError> {
        Ok(match self.check_run_isolation(baseline_lab)? {
            IsolationResult::Summary(run) => (run != *first_run).then(|| first_run.describe_difference(&run)),
            IsolationResult::StaleData(evidence) => Some(evidence),
        })
    }

    /// Records what the first `run` has shown. Fails if a service did not understand its first request.
    pub(super) fn finish_first_run(
        &self,
        instance: &mut TargetInstance,
        traffic: &mut Traffic,
        run: &Run,
    ) -> Result<(), TargetError> {
        *self.observations.lock() = Observations {
            has_tool_report: traffic.has_tool_report,
            tool_hints: std::mem::take(&mut traffic.tool_hints),
            snapshot_search: instance.snapshot_search,
        };
        let Some(service) = &self.launch_options.target_command.http else { return Ok(()) };
        let failure = run.trace.outcomes().find(|(_, _, outcome)| outcome.status == Status::Failed);
        let cause = failure.map(|(_, _, outcome)| outcome.text.as_str()).or(traffic.crash.as_deref());
        if let Some(cause) = cause.filter(|_| run.iter_model_calls().next().is_none()) {
            let (request, cause) =
                (&service.path, self.redactor.redact(cause.lines().next().unwrap_or_default()));
            let cause = &cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)];
            let message =
                format!("the request to {request} failed before the service called the model: {cause}");
            return Err(self.attach_stderr(TargetError::new(message), instance));
        }
        Ok(instance.record_service_warmup()?)
    }

    fn check_run_isolation(&self, baseline_lab: &Lab) -> Result<IsolationResult, TargetError> {
        let checker = IsolationChecker { target: self, isolation_result: OnceLock::new() };
        baseline_lab.record_run(&checker, 0)?;
        Ok(checker.isolation_result.into_inner().expect("`record_run` drives its target"))
    }
}

/// A target that makes one run, and records its [`IsolationResult`] instead of failing on stale data.
struct IsolationChecker<'a> {
    target: &'a ProcessTarget,
    isolation_result: OnceLock<IsolationResult>,
}

impl Target for IsolationChecker<'_> {
    fn clock(&self) -> Clock {
        self.target.clock()
    }

    fn drive(&self, world: &mut World) -> Result<(), TargetError> {
        // The first run precedes warm-up, so it may differ from the later ones.
        let is_recorded = self.target.launch_options.snapshot_policy != SnapshotPolicy::Search
            && self.target.is_cacheable();
        _ = self.isolation_result.set(self.target.execute_run(world, is_recorded)?);
        Ok(())
    }
}
