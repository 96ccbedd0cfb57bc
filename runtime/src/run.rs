//! The state that all agents of one task share.

use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use stormlab_ports::{Model, Task, Text};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Limit};
use crate::graph::Graph;
use crate::journal::Journal;
use crate::task_log::TaskLog;
use crate::tool_policy::ToolPolicyEnforcer;
use crate::working_memory::WorkingMemory;

/// One task in progress.
pub struct Run {
    pub graph: Arc<Graph>,
    pub task: Task,
    /// The first messages of each workflow step: recalled memory, then the task's input.
    pub initial_messages: Vec<Text>,
    pub model: Arc<dyn Model>,
    pub tool_policy: ToolPolicyEnforcer,
    pub task_log: Mutex<TaskLog>,
    pub working_memory: WorkingMemory,
    /// The failure that stops the whole workflow: a guardrail's rejection, or the failure of an agent that has side
    /// effects (`policy: effectful`).
    pub halt_reason: OnceLock<Failure>,
    pub stop_token: CancellationToken,
    pub started_at: Instant,
    pub journal: Option<Arc<Journal>>,
    #[cfg(feature = "defects")]
    pub defects: crate::defect::Defects,
}

impl Run {
    /// Runs `future` under a timeout of `duration`, which does not depend on the time already used.
    pub fn run_with_timeout<T>(
        &self,
        limit: Limit,
        mut duration: Duration,
        future: impl Future<Output = Result<T, Failure>>,
    ) -> impl Future<Output = Result<T, Failure>> {
        if is_defect_enabled!(self, NoStepDeadline)
            && (limit != Limit::Deadline || self.graph.plan.limits.deadline.is_none())
        {
            duration = Duration::MAX;
        }
        if is_defect_enabled!(self, DividedDeadline) && limit != Limit::Deadline {
            let share_count = self.graph.agents.len() as u32 * if limit == Limit::Call { 100 } else { 1 };
            duration = duration
                .min(self.graph.limits.deadline.saturating_sub(self.started_at.elapsed()) / share_count);
        }
        self.timeout(duration, future).map(move |result| result.unwrap_or(Err(Failure::TimedOut(limit))))
    }

    /// Returns the output of `future`, or `None` after `duration`.
    pub fn timeout<T>(
        &self,
        duration: Duration,
        future: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        let timer = self.sleep(duration);
        async {
            tokio::select! {
                biased;
                output = future => Some(output),
                () = timer => None,
            }
        }
    }

    /// Every timer of the task goes through the journal, so that a task that is resumed after a crash takes the same
    /// path as before.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> {
        match &self.journal {
            Some(journal) => journal.sleep(duration).left_future(),
            None => sleep(duration).right_future(),
        }
    }

    /// The task's running time, which includes the time before any restart.
    pub fn get_elapsed_time(&self) -> Duration {
        self.journal.as_ref().map_or_else(|| self.started_at.elapsed(), |journal| journal.get_elapsed_time())
    }

    /// Never returns once the task is stopping. Await this before every model, tool or approver call.
    pub async fn block_if_stopping(&self) {
        if self.stop_token.is_cancelled() && !is_defect_enabled!(self, DetachedChildren) {
            pending().await
        }
    }

    /// Stops the whole workflow with `failure`. It never returns.
    pub async fn halt<T>(&self, failure: Failure) -> T {
        self.halt_reason.get_or_init(|| failure);
        self.stop_token.cancel();
        pending().await
    }
}
