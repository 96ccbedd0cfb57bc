//! Explores generated scenarios. proptest shrinks the workflow plan of a failing scenario, and then the script (list of
//! injected faults) of the failing run is shrunk like any other.
//!
//! A `Lab` holds a scenario and the settings for exploring it.

use std::collections::BTreeMap;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use stormlab_mock_model::StableHash;

use super::Lab;
use super::failures::{Failure, Failures};
use super::runner::SeedResults;
use crate::checks::Cause;
use crate::coverage::RunStatistics;
use crate::parallel;
use crate::report::{Finding, Report};
use crate::scenario::Scenario;
use crate::target::{Target, TargetError};

/// The number of runs of each generated scenario: enough to inject one fault of every category. Beyond that, another
/// generated scenario finds more bugs than another seed.
const SEEDS_PER_SCENARIO: u64 = 60;
const MAX_SHRINK_STEPS: usize = 400;

/// For each cause (the deduplication key of a violation), without its agent and tool names: the index of the first
/// scenario with that cause, and its run count.
#[derive(Default)]
struct CauseOccurrences(BTreeMap<Cause, (u64, u64)>);

impl CauseOccurrences {
    fn add(&mut self, cause: Cause, case: u64, run_count: u64) {
        let (first_case, total_run_count) = self.0.entry(cause).or_insert((case, 0));
        *first_case = case.min(*first_case);
        *total_run_count += run_count;
    }
}

impl Lab {
    /// Explores `case_count` scenarios from a strategy, such as
    /// [`Plans::scenarios`](crate::strategy::Plans::scenarios).
    ///
    /// Each takes its name, `target`, guarantees (`promises`) and seeds from this lab's scenario, and its workflow plan
    /// reaches the target as `task.plan`. The cases are the same every time. Each kind of failure is reported once, for
    /// a shrunk workflow plan.
    pub fn explore_generated<S: Strategy<Value = Scenario>>(
        &self,
        make_strategy: impl Fn() -> S + Sync,
        case_count: u64,
        target: &dyn Target,
    ) -> Result<Report, TargetError> {
        let shard_case_count = self.shard.count_items(case_count);
        self.progress.reset(shard_case_count);
        let partial_results = self.fold_shard(
            0..shard_case_count,
            |_| true,
            |(statistics, occurrences): &mut (RunStatistics, CauseOccurrences), case| {
                let lab = self.with_generated_scenario(generate_case(make_strategy(), case)?.current());
                let (mut case_statistics, failures) = lab.run_seeds_until(target, case, |_| false)?;
                case_statistics.digest = StableHash(case).with_number(case_statistics.digest).0;
                // Coverage of one generated scenario does not apply to the next.
                case_statistics.coverage_points.clear();
                case_statistics.fault_category_counts.clear();
                (case_statistics.generated_plan_count, case_statistics.fault_plan_count) = (1, 0);
                statistics.merge(case_statistics);
                for failure in failures.into_failures() {
                    occurrences.add(failure.violation.cause.without_names(), case, failure.run_count);
                }
                Ok(())
            },
        )?;
        let (mut statistics, mut occurrences) = (RunStatistics::default(), CauseOccurrences::default());
        for (partial_statistics, partial_occurrences) in partial_results {
            statistics.merge(partial_statistics);
            for (cause, (case, run_count)) in partial_occurrences.0 {
                occurrences.add(cause, case, run_count);
            }
        }
        let mut occurrences = Vec::from_iter(occurrences.0);
        occurrences.sort_by_key(|(_, (case, _))| *case);
        let findings = parallel::map_items(self.jobs, &occurrences, |&(ref cause, (case, run_count))| {
            let finding = self.shrink_scenario(generate_case(make_strategy(), case)?, case, cause, target)?;
            Ok(Finding { run_count, generated_case: Some(case), ..finding })
        })?;
        Ok(Report { requires_coverage: false, ..self.build_report(target, statistics, findings) })
    }

    fn with_generated_scenario(&self, generated: Scenario) -> Self {
        let Scenario { name, target, promises, seeds, .. } = self.scenario.clone();
        let name = if name.is_empty() { generated.name.clone() } else { name };
        let mut lab = self.clone();
        lab.scenario = Scenario { name, target, promises, ..generated };
        lab.seed_count.get_or_insert(seeds.unwrap_or(SEEDS_PER_SCENARIO));
        lab
    }

    /// Runs the seeds in order on this thread, until `is_done` holds for the failures so far.
    fn run_seeds_until(
        &self,
        target: &dyn Target,
        case: u64,
        is_done: impl Fn(&Failures) -> bool,
    ) -> Result<SeedResults, TargetError> {
        let runner = self.create_runner(target, case)?;
        let mut results = SeedResults::default();
        for seed in self.seed_range() {
            runner.check_seed(seed, &mut results)?;
            if is_done(&results.1) {
                break;
            }
        }
        Ok(results)
    }

    /// The finding with `cause` for the simplest scenario that `tree` shrinks to.
    fn shrink_scenario(
        &self,
        mut tree: impl ValueTree<Value = Scenario>,
        case: u64,
        cause: &Cause,
        target: &dyn Target,
    ) -> Result<Finding, TargetError> {
        let is_same_kind = |other: &Cause| other.without_names() == *cause;
        let mut simplest_failure: Option<(Self, Failure)> = None;
        for _ in 0..MAX_SHRINK_STEPS {
            let lab = self.with_generated_scenario(tree.current());
            // proptest often simplifies a value that the scenario does not use, which leaves the scenario unchanged.
            let mut still_fails =
                simplest_failure.as_ref().is_some_and(|(earlier, _)| earlier.scenario == lab.scenario);
            if !still_fails {
                let (_, failures) =
                    lab.run_seeds_until(target, case, |failures| failures.iter_causes().any(is_same_kind))?;
                if let Some(failure) =
                    failures.into_failures().find(|failure| is_same_kind(&failure.violation.cause))
                {
                    (simplest_failure, still_fails) = (Some((lab, failure)), true);
                }
            }
            let has_next_candidate =
                if still_fails { tree.simplify() } else { simplest_failure.is_some() && tree.complicate() };
            if !has_next_candidate || self.progress.is_stopped() {
                break;
            }
        }
        let Some((lab, failure)) = simplest_failure else {
            return Err(TargetError::new(
                "a generated plan failed once and then passed, so the target is nondeterministic",
            ));
        };
        lab.create_runner(target, case)?.shrink_failure(&failure)
    }
}

/// The value tree of the scenario with index `case`, from a random generator that depends only on that index.
fn generate_case<S: Strategy<Value = Scenario>>(strategy: S, case: u64) -> Result<S::Tree, TargetError> {
    let seed: Vec<u8> =
        (0..4u8).flat_map(|word| StableHash(case).with_number(word).0.to_le_bytes()).collect();
    let mut runner =
        TestRunner::new_with_rng(Config::default(), TestRng::from_seed(RngAlgorithm::ChaCha, &seed));
    strategy
        .new_tree(&mut runner)
        .map_err(|reason| TargetError::new(format!("cannot generate a scenario: {reason}")))
}
