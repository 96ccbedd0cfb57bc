//! Loop detection: a loop ends when its recent rounds (iterations) produced no result that is new to the task.

use crate::failure::{Failure, Limit};
use crate::run::Run;

/// Tracks the rounds of one loop. Only a new result counts as progress.
pub struct ProgressTracker {
    rounds_left: u32,
    rounds_without_progress: u32,
    max_rounds_without_progress: u32,
}

impl ProgressTracker {
    pub fn new(run: &Run, max_rounds: u32) -> Self {
        Self {
            rounds_left: max_rounds,
            rounds_without_progress: 0,
            max_rounds_without_progress: run.graph.limits.max_rounds_without_progress,
        }
    }

    /// Records a finished round. Fails if the loop may not run another.
    pub fn record_round(&mut self, has_new_result: bool) -> Result<(), Failure> {
        self.rounds_without_progress = if has_new_result { 0 } else { self.rounds_without_progress + 1 };
        self.rounds_left = self.rounds_left.saturating_sub(1);
        if !has_new_result && self.rounds_without_progress >= self.max_rounds_without_progress {
            Err(Failure::LimitReached(Limit::Rounds))
        } else if self.rounds_left == 0 {
            Err(Failure::LimitReached(Limit::MaxRounds))
        } else {
            Ok(())
        }
    }
}
