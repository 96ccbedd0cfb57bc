//! Repeats runs after an exploration. A run that differs from its repetition is nondeterministic, and invalidates the
//! scenario's pass or fail result.

use super::Lab;
use super::runner::{CompletedSeed, SeedRunner};
use crate::clock::Clock;
use crate::parallel;
use crate::report::describe_divergence;
use crate::target::{Target, TargetError};

/// In real time one difference may be timing noise, but changed shared state makes every attempt differ.
const REAL_TIME_ATTEMPT_COUNT: usize = 3;

impl Lab {
    /// Whether to repeat the run at `index` among this shard's `run_count` runs.
    pub(super) fn is_repeated(&self, target: &dyn Target, index: u64, run_count: u64) -> bool {
        let interval = run_count.checked_div(self.repeat_count).map(|interval| interval.max(1));
        let is_sampled = interval
            .is_some_and(|interval| index.is_multiple_of(interval) && index / interval < self.repeat_count);
        is_sampled || target.describe_shared_state().is_some()
    }

    /// Repeats each of `first_runs`, and describes the lowest seed whose run differs.
    ///
    /// If the runs may share state, a difference is an error, because that state can cause a finding or hide one.
    pub(super) fn find_divergence(
        &self,
        runner: &SeedRunner<'_>,
        target: &dyn Target,
        first_runs: &[CompletedSeed],
    ) -> Result<Option<String>, TargetError> {
        let attempt_count = match target.clock() {
            clock if !self.scenario.depends_on_real_time(clock) => 1,
            Clock::Real if target.describe_shared_state().is_none() => return Ok(None),
            _ => REAL_TIME_ATTEMPT_COUNT,
        };
        let differences = parallel::map_items(self.jobs, first_runs, |first_run| {
            for _ in 0..attempt_count {
                if self.progress.is_stopped()
                    || runner.repeat_seed(first_run)?.compute_repeatable_digest() == first_run.digest
                {
                    return Ok(false);
                }
            }
            Ok(true)
        })?;
        let differing_runs =
            first_runs.iter().zip(differences).filter_map(|(run, differs)| differs.then_some(run));
        let Some(first_run) = differing_runs.min_by_key(|run| run.seed) else { return Ok(None) };
        let seed = first_run.seed;
        if let Some(shared_state) = target.describe_shared_state() {
            return Err(TargetError::new(format!(
                "the runs are not independent: seed {seed} gave a different run when it was repeated. {shared_state}"
            )));
        }
        // Only the digest of the first run was kept, so naming the first differing event takes two more runs.
        let difference =
            describe_divergence(&runner.repeat_seed(first_run)?, &runner.repeat_seed(first_run)?, true);
        let difference = difference.as_deref().unwrap_or(
            "its run differed when it was repeated. The usual causes are state that outlives a run, and threads",
        );
        Ok(Some(format!("seed {seed} is nondeterministic: {difference}")))
    }
}
