//! The options of an exploration, and the exploration of one scenario.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::runner::{CompletedSeed, SeedResults, SeedRunner};
use super::seed_schedule::SeedSchedule;
use super::strategies::count_covering_seeds;
use super::{Progress, Shard};
use crate::checks::Check;
use crate::coverage::RunStatistics;
use crate::parallel;
use crate::report::{Finding, Report};
use crate::run::Run;
use crate::scenario::Scenario;
use crate::target::{Target, TargetError};

/// Explores a scenario: runs its seeds against a target (the application under test), and reports what fails.
#[derive(Clone, Debug)]
pub struct Lab {
    pub(super) scenario: Scenario,
    first_seed: u64,
    /// `None` means the scenario's own number of seeds.
    pub(super) seed_count: Option<u64>,
    duration: Option<Duration>,
    stops_at_failure: bool,
    pub(super) uses_feedback: bool,
    pub(super) has_exact_timers: bool,
    pub(super) shard: Shard,
    /// Whether the seeds are meant to cover the scenario. A single seed and a shard are not.
    requires_coverage: bool,
    pub(super) jobs: NonZeroUsize,
    checks: Vec<Check>,
    pub(super) spin_timeout: Duration,
    pub(super) repeat_count: u64,
    pub(super) progress: Arc<Progress>,
}

impl Lab {
    /// A lab for the scenario's own seeds and every check that it does not skip, on all cores.
    pub fn new(scenario: Scenario) -> Self {
        let is_enabled = |check: &&Check| match &scenario.replay {
            Some(replay) if Check::find_by_id(&replay.check).is_ok() => replay.check == check.id,
            _ => !scenario.skip.contains_key(check.id),
        };
        Self {
            first_seed: 0,
            seed_count: None,
            duration: None,
            stops_at_failure: false,
            uses_feedback: true,
            has_exact_timers: false,
            shard: Shard { index: 0, count: 1 },
            requires_coverage: true,
            jobs: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            checks: Check::ALL.iter().filter(is_enabled).copied().collect(),
            spin_timeout: Duration::from_secs(5),
            repeat_count: 16,
            progress: Arc::default(),
            scenario,
        }
    }

    /// Runs `count` seeds, from 0 or from [`Self::first_seed`].
    #[must_use]
    pub fn seeds(self, count: u64) -> Self {
        Self { seed_count: Some(count), ..self }
    }

    /// Runs only `seed`.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { first_seed: seed, seed_count: Some(1), duration: None, requires_coverage: false, ..self }
    }

    /// Starts the range of seeds at `first_seed`. The low seeds run the fault plans that inject one fault each, so a
    /// range that skips them need not exercise every declared rule.
    #[must_use]
    pub fn first_seed(self, first_seed: u64) -> Self {
        Self { first_seed, requires_coverage: self.requires_coverage && first_seed == 0, ..self }
    }

    /// Continues past the last seed until `duration` of wall time has passed since the exploration started.
    #[must_use]
    pub fn duration(self, duration: Duration) -> Self {
        // A replay file is one run.
        Self { duration: self.scenario.replay.is_none().then_some(duration), ..self }
    }

    /// Stops soon after the first seed that fails.
    #[must_use]
    pub fn fail_fast(self) -> Self {
        Self { stops_at_failure: true, ..self }
    }

    /// Combines fault plans (lists of faults to inject) only at random, without coverage feedback. It is for comparing
    /// the search strategies.
    #[must_use]
    pub fn without_feedback(self) -> Self {
        Self { uses_feedback: false, ..self }
    }

    /// Runs only the seeds of `shard`.
    ///
    /// # Panics
    /// Unless the shard's index is below its count.
    #[must_use]
    #[track_caller]
    pub fn shard(self, shard: Shard) -> Self {
        assert!(shard.index < shard.count, "the index must be below the count: {shard:?}");
        Self { shard, requires_coverage: false, ..self }
    }

    /// Runs on `jobs` threads. The report is the same for any number.
    #[must_use]
    pub fn jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs, ..self }
    }

    /// Sets how many seeds run twice, to verify that a passing target is deterministic. The default is 16.
    #[must_use]
    pub fn repeats(self, repeat_count: u64) -> Self {
        Self { repeat_count, ..self }
    }

    /// Evaluates only `checks`.
    #[must_use]
    pub fn only(self, checks: impl IntoIterator<Item = Check>) -> Self {
        Self { checks: checks.into_iter().collect(), ..self }
    }

    /// Also evaluates `check`.
    #[must_use]
    pub fn check(mut self, check: Check) -> Self {
        self.checks.push(check);
        self
    }

    /// Reports progress to `progress`, and stops early after [`Progress::stop`].
    #[must_use]
    pub fn progress(self, progress: Arc<Progress>) -> Self {
        Self { progress, ..self }
    }

    /// How many runs an exploration makes at once: the number of jobs, unless there are fewer seeds.
    pub fn count_busy_jobs(&self) -> NonZeroUsize {
        let seed_count = self.shard.count_items(self.seed_range().end - self.seed_range().start);
        NonZeroUsize::new(seed_count as usize).map_or(NonZeroUsize::MIN, |count| count.min(self.jobs))
    }

    /// Runs the seeds against `target`, and shrinks each failure into a finding.
    ///
    /// Without a number of seeds from the caller or the scenario, it runs every fault plan that injects a single fault.
    pub fn explore(&self, target: &dyn Target) -> Result<Report, TargetError> {
        let schedule = SeedSchedule {
            deadline: self.duration.and_then(|duration| Instant::now().checked_add(duration)),
            stops_at_failure: self.stops_at_failure,
        };
        let runner = self.create_runner(target, 0)?;
        let ((statistics, failures), sampled_seeds) = self.check_seeds(&runner, target, schedule)?;
        let mut failures: Vec<_> = failures.into_failures().collect();
        failures.sort_by_key(|failure| failure.seed);
        // Each finding is repeated when it is shrunk, which is enough unless the runs share state.
        let divergence = if failures.iter().all(|failure| failure.violation.cause.accepted_by.is_some())
            || target.describe_shared_state().is_some()
        {
            self.find_divergence(&runner, target, &sampled_seeds)?
        } else {
            None
        };
        let findings = parallel::map_items(self.jobs, &failures, |failure| runner.shrink_failure(failure))?;
        if parallel::map_items(self.jobs, &findings, |finding| runner.is_caused_by_late_timers(finding))?
            .contains(&true)
        {
            return Self { has_exact_timers: true, ..self.clone() }.explore(target);
        }
        let mut report = Report { divergence, ..self.build_report(target, statistics, findings) };
        for plan in &runner.catalog().plans {
            report.fault_plan_count += 1;
            *report.fault_category_totals.entry(plan.category.into()).or_default() += 1;
        }
        Ok(report)
    }

    /// Runs this shard's seeds. Returns their results, and those that are to be repeated.
    fn check_seeds(
        &self,
        runner: &SeedRunner<'_>,
        target: &dyn Target,
        schedule: SeedSchedule,
    ) -> Result<(SeedResults, Vec<CompletedSeed>), TargetError> {
        let seeds = self.seed_range();
        let mut seed_count = seeds.end - seeds.start;
        if self.seed_count.is_none() && self.scenario.seeds.is_none() {
            seed_count = seed_count.max(count_covering_seeds(runner.catalog()));
        }
        let run_count = self.shard.count_items(seed_count);
        self.progress.reset(run_count);
        let should_process = |index| schedule.includes(index, run_count);
        let check_seed = |(results, sampled_seeds): &mut (SeedResults, Vec<CompletedSeed>), offset| {
            let seed = seeds.start.wrapping_add(offset);
            let completed_seed = runner.check_seed(seed, results)?;
            if self.is_repeated(target, offset / self.shard.count, run_count) {
                sampled_seeds.push(completed_seed);
            }
            Ok(())
        };
        let ((mut statistics, mut failures), mut sampled_seeds) = (SeedResults::default(), Vec::new());
        for batch in schedule.iter_batches(run_count) {
            if failures.iter_causes().any(|cause| cause.accepted_by.is_none())
                || !should_process(batch.start)
                || self.progress.is_stopped()
            {
                break;
            }
            for ((batch_statistics, batch_failures), batch_sample) in
                self.fold_shard(batch, should_process, check_seed)?
            {
                statistics.merge(batch_statistics);
                batch_failures.into_failures().for_each(|failure| failures.add(failure));
                sampled_seeds.extend(batch_sample);
            }
        }
        if schedule.deadline.is_some() && self.shard.count == 1 {
            let next_seed = seeds.start.wrapping_add(statistics.run_count);
            statistics.add_notes([format!("the search can continue with `--first-seed {next_seed}`")]);
        }
        Ok(((statistics, failures), sampled_seeds))
    }

    /// Runs `seed` and records every model request. For a replay file, it repeats the recorded run.
    pub fn record_run(&self, target: &dyn Target, seed: u64) -> Result<Run, TargetError> {
        let lab = self.clone().seed(seed);
        lab.create_runner(target, 0)?.record_seed(lab.seed_range().start)
    }

    /// Passes one run for each seed to `visit`, in order. The seeds vary only the timing, and no check is evaluated.
    pub fn run_without_faults(
        &self,
        target: &dyn Target,
        mut visit: impl FnMut(&Run),
    ) -> Result<(), TargetError> {
        let runner = SeedRunner::new(self, &[], target, 0)?;
        let seeds = self.seed_range();
        self.progress.reset(seeds.end - seeds.start);
        for seed in seeds.take_while(|_| !self.progress.is_stopped()) {
            visit(&runner.run_seed(seed)?);
            self.progress.increment_done_count();
        }
        Ok(())
    }

    /// A runner for the scenario, with its fault plans if any seed needs them.
    pub(super) fn create_runner<'a>(
        &'a self,
        target: &'a dyn Target,
        case: u64,
    ) -> Result<SeedRunner<'a>, TargetError> {
        let mut runner = SeedRunner::new(self, &self.checks, target, case)?;
        if !self.scenario.is_scripted() && (self.seed_range().end > 1 || self.duration.is_some()) {
            runner.discover_fault_plans()?;
        }
        Ok(runner)
    }

    /// Folds this shard's items at `local_indexes` into one value for each job, while `should_process` holds for the
    /// next.
    pub(super) fn fold_shard<T: Default + Send>(
        &self,
        local_indexes: Range<u64>,
        should_process: impl Fn(u64) -> bool + Sync,
        process_index: impl Fn(&mut T, u64) -> Result<(), TargetError> + Sync,
    ) -> Result<Vec<T>, TargetError> {
        parallel::fold_indexes(
            self.jobs,
            local_indexes,
            |local_index| should_process(local_index) && !self.progress.is_stopped(),
            |accumulator, local_index| {
                process_index(accumulator, self.shard.to_global_index(local_index))?;
                self.progress.increment_done_count();
                Ok(())
            },
        )
    }

    pub(super) fn seed_range(&self) -> Range<u64> {
        // A replay file is one run, and its script has all of that run's entries.
        if self.scenario.replay.is_some() {
            0..1
        } else {
            self.first_seed..self.first_seed.saturating_add(self.seed_count.unwrap_or(self.scenario.seeds()))
        }
    }

    pub(super) fn build_report(
        &self,
        target: &dyn Target,
        mut statistics: RunStatistics,
        findings: Vec<Finding>,
    ) -> Report {
        statistics.add_notes(target.notes());
        let (accepted_findings, findings) =
            findings.into_iter().partition(|finding| finding.violation.cause.accepted_by.is_some());
        Report {
            scenario: self.scenario.clone(),
            clock: target.clock(),
            checks: self.checks.iter().map(|check| check.id.to_owned()).collect(),
            requires_coverage: self.requires_coverage && self.scenario.replay.is_none(),
            first_seed: self.first_seed,
            fault_plan_count: 0,
            fault_category_totals: BTreeMap::new(),
            statistics,
            findings,
            accepted_findings,
            divergence: None,
            was_stopped: self.progress.is_stopped(),
        }
    }
}
