//! Runs one seed, evaluates the checks on it, and shrinks a failure into a finding.
//!
//! In error messages, the probe is the instrumentation library that reports an application's tasks, tools and
//! approvals. A violation's `clause` is the name of the rule that it breaks, within its check.

use std::sync::{Arc, OnceLock};

use stormlab_mock_model::StableHash;
use stormlab_mock_model::script::ScriptEntry;

use super::catalog::FaultCatalog;
use super::experiments::{Experimenter, ReferenceRuns, calibrate_input_markers};
use super::failures::{Failure, Failures};
use super::injection_points::InjectionPoints;
use super::shrink::shrink_script;
use super::strategies::{FrontierCache, SearchContext, SeedScript, build_seed_script, observe_seed_run};
use super::{Lab, Progress};
use crate::checks::{BUDGET_OVERRUN_ID, Cause, Check, UNBOUNDED_LOOP_RULE, USER_LEAK_RULE, Violation};
use crate::coverage::{RunStatistics, find_rule_needing_instrumentation};
use crate::data_flow::Variation;
use crate::report::{Finding, describe_divergence};
use crate::run::Run;
use crate::scenario::CompiledScenario;
use crate::target::{Target, TargetError};
use crate::trace::TerminationReason;
use crate::world::{RunId, RunOptions, World};

/// The statistics and the failures of a set of runs.
pub(super) type SeedResults = (RunStatistics, Failures);

/// A seed that has run. Its script is kept, because a nondeterministic target may make the search build another.
pub(super) struct CompletedSeed {
    pub seed: u64,
    entries: Vec<ScriptEntry>,
    /// The digest that a repetition should have.
    pub digest: StableHash,
}

/// Whether a run may come from the cache, and whether it records model requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RunMode {
    /// The driver (the adapter that runs the application) may replay an equal run from its cache.
    Cached,
    /// The target executes, to show whether it is deterministic.
    Executed,
    /// The target executes, and the trace keeps every model request.
    Recorded,
    /// Like `Cached`, and the trace keeps every model request.
    CachedAndRecorded,
    /// Like `Cached`, and no timer of a running task fires late.
    ExactTimers,
}

/// Runs the seeds of one scenario against one target.
pub(super) struct SeedRunner<'a> {
    target: &'a dyn Target,
    compiled: Arc<CompiledScenario>,
    checks: &'a [Check],
    progress: &'a Progress,
    /// The index of the generated scenario, or 0.
    case: u64,
    /// Whether any check reads model requests.
    records_requests: bool,
    uses_feedback: bool,
    has_exact_timers: bool,
    did_baseline_exceed_call_limit: bool,
    catalog: FaultCatalog,
    frontiers: FrontierCache,
    reference_runs: ReferenceRuns,
    baseline_causes: OnceLock<Result<Vec<Cause>, TargetError>>,
}

impl<'a> SeedRunner<'a> {
    /// A runner with an empty catalog, whose seeds vary only the timing.
    pub fn new(
        lab: &'a Lab,
        checks: &'a [Check],
        target: &'a dyn Target,
        case: u64,
    ) -> Result<Self, TargetError> {
        let scenario = &lab.scenario;
        scenario.validate().map_err(|validation_error| TargetError::new(validation_error.to_string()))?;
        let mut runner = Self {
            target,
            compiled: CompiledScenario::new(scenario.clone()),
            checks,
            progress: &lab.progress,
            case,
            records_requests: checks.iter().any(|check| (check.reads_requests)(scenario)),
            uses_feedback: lab.uses_feedback,
            has_exact_timers: lab.has_exact_timers,
            did_baseline_exceed_call_limit: false,
            catalog: FaultCatalog::default(),
            frontiers: FrontierCache::default(),
            reference_runs: ReferenceRuns::default(),
            baseline_causes: OnceLock::new(),
        };
        if !checks.is_empty() {
            runner.compiled = calibrate_input_markers(&runner.compiled, &|compiled, script, variation| {
                runner.run_experiment(0, compiled, script, variation)
            })?;
        }
        Ok(runner)
    }

    /// Discovers the injection points of the target, and builds the catalog of fault plans from them.
    pub fn discover_fault_plans(&mut self) -> Result<(), TargetError> {
        let baseline = self.run_entries(0, &[], RunMode::Cached)?;
        self.did_baseline_exceed_call_limit = baseline.trace.termination
            == TerminationReason::CallLimitExceeded
            && self.checks.iter().any(|check| check.id == BUDGET_OVERRUN_ID);
        let points = InjectionPoints::discover(&baseline, |setup_script| {
            self.run_entries(0, setup_script, RunMode::Cached)
        })?;
        self.catalog = FaultCatalog::new(&points, &self.compiled.scenario, self.target.clock());
        self.frontiers = FrontierCache::new(&baseline);
        if self.compiled.has_several_users() {
            // An unbounded loop is slow, so it is rerun to test for leaks between users only if it sends a word that a
            // short loop does not explain.
            let plans = self.catalog.plans.iter();
            self.reference_runs =
                ReferenceRuns::new(plans.map(|plan| self.catalog.apply_default_repeat_counts(&plan.entries)));
        }
        Ok(())
    }

    pub fn catalog(&self) -> &FaultCatalog {
        &self.catalog
    }

    /// Runs `seed`, evaluates the checks, and adds the results. Returns what a repetition needs.
    pub fn check_seed(
        &self,
        seed: u64,
        (statistics, failures): &mut SeedResults,
    ) -> Result<CompletedSeed, TargetError> {
        let script = self.build_script(seed)?;
        let run = self.run_entries(seed, &script.entries, RunMode::Cached)?;
        self.with_search_context(seed, |search| observe_seed_run(search, seed, &script, &run));
        let digest = statistics.add_run(seed, &run, script.fault_category);
        for violation in self.evaluate_checks(self.checks, seed, &run, &self.reference_runs)? {
            match violation.suppression {
                Some(reason) => statistics.add_suppression(&violation.cause.check, reason),
                None => {
                    let is_unconfirmed = run.trace.has_late_timers && violation.cause.check == Check::HANG.id;
                    if violation.cause.accepted_by.is_none() && !is_unconfirmed {
                        self.progress.enqueue_violation(seed, &violation);
                    }
                    failures.add(Failure {
                        seed,
                        entries: script.entries.clone(),
                        digest,
                        violation,
                        run_count: 1,
                    });
                }
            }
        }
        let is_exact = !self.compiled.scenario.depends_on_real_time(run.trace.clock);
        let digest = if is_exact { digest } else { run.compute_repeatable_digest() };
        Ok(CompletedSeed { seed, entries: script.entries, digest })
    }

    /// Executes the script of `completed_seed` again, and evaluates no check.
    pub fn repeat_seed(&self, completed_seed: &CompletedSeed) -> Result<Run, TargetError> {
        self.run_entries(completed_seed.seed, &completed_seed.entries, RunMode::Executed)
    }

    /// Executes `seed`, and evaluates no check.
    pub fn run_seed(&self, seed: u64) -> Result<Run, TargetError> {
        self.run_entries(seed, &self.build_script(seed)?.entries, RunMode::Executed)
    }

    /// Like [`Self::run_seed`], and records every model request.
    pub fn record_seed(&self, seed: u64) -> Result<Run, TargetError> {
        self.run_entries(seed, &self.build_script(seed)?.entries, RunMode::Recorded)
    }

    /// Shrinks the script of `failure`, then runs the result again to verify that it is deterministic.
    pub fn shrink_failure(&self, failure: &Failure) -> Result<Finding, TargetError> {
        let seed = failure.seed;
        let find_violation = |run: &Run| {
            let checks = self.checks.iter().filter(|check| check.id == failure.violation.cause.check);
            let violations = self.evaluate_checks(checks, seed, run, &ReferenceRuns::default())?;
            Ok(violations.into_iter().find(|violation| {
                violation.suppression.is_none() && violation.cause == failure.violation.cause
            }))
        };
        let mut failing_digest = failure.digest;
        let entries = shrink_script(failure.entries.clone(), |entries| {
            if self.progress.is_stopped() {
                return Ok(false);
            }
            let run = self.run_entries(seed, entries, RunMode::Cached)?;
            let still_fails = find_violation(&run)?.is_some();
            if still_fails {
                failing_digest = run.digest();
            }
            Ok(still_fails)
        })?;

        // An unbounded loop is slow to rerun in an SDK, and has already repeated itself hundreds of times.
        let is_long_loop = failure.violation.cause.clause == UNBOUNDED_LOOP_RULE;
        let mode = if is_long_loop { RunMode::CachedAndRecorded } else { RunMode::Recorded };
        let run = self.run_entries(seed, &entries, mode)?;
        let violation = find_violation(&run)?;
        let mut divergence = None;
        if violation.is_none() || run.digest() != failing_digest {
            // Only the digest of the earlier run was kept, so finding the first differing event takes another run.
            let rerun = self.run_entries(seed, &entries, RunMode::Executed)?;
            divergence =
                describe_divergence(&run, &rerun, violation.is_some() && find_violation(&rerun)?.is_some());
        }
        let violation = violation.unwrap_or_else(|| Violation {
            position: run.trace.last_position(),
            ..failure.violation.clone()
        });
        let trigger = if self.compiled.scenario.replay.is_some() { run.script.clone() } else { entries };
        Ok(Finding {
            run_count: failure.run_count,
            shrunk_from: failure.entries.len().max(trigger.len()),
            trigger,
            divergence,
            ..Finding::new(violation, seed, &run)
        })
    }

    /// Whether `finding` is a hang that occurs only because the target's timers fired late.
    pub fn is_caused_by_late_timers(&self, finding: &Finding) -> Result<bool, TargetError> {
        let run_script = |mode| {
            self.run_world(
                finding.seed,
                &self.compiled,
                finding.replay.script.clone(),
                Variation::default(),
                mode,
            )
        };
        let may_have_late_timers =
            finding.check() == Check::HANG.id && self.compiled.scenario.target.is_some();
        if !may_have_late_timers
            || self.progress.is_stopped()
            || !run_script(RunMode::Cached)?.trace.has_late_timers
        {
            return Ok(false);
        }
        let violations = Check::HANG.evaluate(&run_script(RunMode::ExactTimers)?);
        Ok(violations.iter().all(|violation| violation.cause != finding.violation.cause))
    }

    fn build_script(&self, seed: u64) -> Result<SeedScript, TargetError> {
        self.with_search_context(seed, |search| build_seed_script(search, seed))
    }

    fn with_search_context<T>(&self, seed: u64, use_context: impl FnOnce(&SearchContext<'_>) -> T) -> T {
        use_context(&SearchContext {
            catalog: &self.catalog,
            run_script: &|entries| self.run_entries(seed, entries, RunMode::Cached),
            frontiers: &self.frontiers,
            uses_feedback: self.uses_feedback,
        })
    }

    /// Runs the scenario's own script, followed by `entries`.
    fn run_entries(&self, seed: u64, entries: &[ScriptEntry], mode: RunMode) -> Result<Run, TargetError> {
        let script = [&self.compiled.scenario.script, entries].concat();
        self.run_world(seed, &self.compiled, script, Variation::default(), mode)
    }

    fn run_experiment(
        &self,
        seed: u64,
        compiled: &Arc<CompiledScenario>,
        script: Vec<ScriptEntry>,
        variation: Option<Variation>,
    ) -> Result<Run, TargetError> {
        let mode = if variation.is_some() { RunMode::Cached } else { RunMode::Executed };
        self.run_world(seed, compiled, script, variation.unwrap_or_default(), mode)
    }

    fn run_world(
        &self,
        seed: u64,
        compiled: &Arc<CompiledScenario>,
        script: Vec<ScriptEntry>,
        variation: Variation,
        mode: RunMode,
    ) -> Result<Run, TargetError> {
        let options = RunOptions {
            id: RunId { case: self.case, seed },
            clock: self.target.clock(),
            records_requests: self.records_requests
                || matches!(mode, RunMode::Recorded | RunMode::CachedAndRecorded),
            allows_cached_run: !matches!(mode, RunMode::Executed | RunMode::Recorded),
            did_baseline_exceed_call_limit: self.did_baseline_exceed_call_limit,
            has_exact_timers: self.has_exact_timers || mode == RunMode::ExactTimers,
        };
        let mut world = World::new(compiled, script, options);
        world.set_variation(variation);
        self.target.drive(&mut world)?;
        let run = world.into_run();
        super::unsupported_endpoint::check_endpoints(&run)?;
        if !run.trace.has_probe
            && let Some(rule) = find_rule_needing_instrumentation(&self.compiled.scenario)
        {
            return Err(TargetError::new(format!(
                "{rule} needs the probe, and the application has none. Wrap its tools in `stormlab.tool`, set \
                 `target.instrument: true` for Python, or start its MCP server through `stormlab mcp`"
            )));
        }
        Ok(run)
    }

    /// The violations of `checks` in `run`, including the suppressed (undecidable) ones, without those that an
    /// experiment (a rerun with altered data) refutes.
    fn evaluate_checks(
        &self,
        checks: impl IntoIterator<Item = &'a Check>,
        seed: u64,
        run: &Run,
        reference_runs: &ReferenceRuns,
    ) -> Result<Vec<Violation>, TargetError> {
        let execute_run =
            &|compiled: &_, script, variation| self.run_experiment(seed, compiled, script, variation);
        let experimenter = Experimenter { original: run, execute_run };
        let learn_vocabulary = |script: &[ScriptEntry]| {
            let original = &self.run_entries(seed, script, RunMode::Cached)?;
            Experimenter { original, execute_run }.learn_vocabulary()
        };
        let is_user_leak = |violation: &Violation| {
            violation.cause.clause == USER_LEAK_RULE && violation.suppression.is_none()
        };
        let mut all_violations = Vec::new();
        for check in checks {
            let mut violations = experimenter.confirm_violations(check.list_candidates(run))?;
            let needs_noninterference = check.id == Check::STATE_LEAK.id
                && run.flow_log.is_recorded
                && run.compiled.has_several_users()
                && !violations.iter().any(is_user_leak);
            if needs_noninterference && !reference_runs.can_skip_experiment(run, learn_vocabulary)? {
                violations.extend(experimenter.find_interference()?);
            }
            for violation in violations.iter_mut().filter(|violation| violation.needs_baseline_comparison) {
                if self.list_baseline_causes(seed)?.contains(&violation.cause) {
                    violation
                        .suppression
                        .get_or_insert("the baseline run does the same, so it may be intended");
                }
            }
            all_violations.extend(check.deduplicate(violations));
        }
        Ok(all_violations)
    }

    /// The causes of the violations in the run without a script, before any experiment.
    fn list_baseline_causes(&self, seed: u64) -> Result<&[Cause], TargetError> {
        let causes = self.baseline_causes.get_or_init(|| {
            let baseline =
                self.run_world(seed, &self.compiled, Vec::new(), Variation::default(), RunMode::Cached)?;
            let violations = self.checks.iter().flat_map(|check| check.list_candidates(&baseline));
            Ok(violations.map(|violation| violation.cause).collect())
        });
        causes.as_deref().map_err(Clone::clone)
    }
}
