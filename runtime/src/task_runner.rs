//! Runs one task: sets up its shared state, enforces its deadline and builds its report.

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use parking_lot::Mutex;
use stormlab_ports::{Ports, Task};
use tokio::task::coop::unconstrained;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::episodic_memory::EpisodicMemory;
use crate::failure::{Failure, Limit};
use crate::graph::Graph;
use crate::journal::Journal;
use crate::report::Report;
use crate::run::Run;
use crate::scope::Scope;
use crate::step_result::{StepFailure, StepResult};
use crate::task_log::{TaskLog, hash_texts};
use crate::tool_policy::ToolPolicyEnforcer;
use crate::working_memory::WorkingMemory;
use crate::{PlanRuntime, flow, report_builder};

pub async fn run_task(
    runtime: &PlanRuntime,
    graph: Arc<Graph>,
    task: Task,
    ports: Ports,
    journal: Option<Arc<Journal>>,
    cancellation: &CancellationToken,
) -> Report {
    let span = tracing::info_span!("task", user = %task.user, thread = %task.thread);
    let (episodic_memory, records) = (EpisodicMemory(ports.memory.clone()), ports.memory.records());
    // Every task stores a record, so the record count distinguishes repeats of the same input.
    let task_id = hash_texts(records.len() as u64, [&*task.user, &task.thread, &task.input]);
    let run = Arc::new(Run {
        graph,
        initial_messages: EpisodicMemory::recall(runtime, records, &task)
            .into_iter()
            .chain([task.input.clone()])
            .collect(),
        task,
        model: ports.model.clone(),
        tool_policy: ToolPolicyEnforcer::new(ports),
        task_log: Mutex::new(TaskLog::new(task_id)),
        working_memory: WorkingMemory::default(),
        halt_reason: OnceLock::new(),
        stop_token: cancellation.child_token(),
        started_at: Instant::now(),
        journal,
        #[cfg(feature = "defects")]
        defects: runtime.defects.for_task(),
    });
    let task_future = async {
        let step_result = run_plan(&run).await;
        run.reconcile_all_effects().await;
        let report = report_builder::build_report(&run, step_result);
        episodic_memory.remember(&run, &report);
        tracing::info!(status = %report.status, "ended");
        report
    };
    task_future.instrument(span).await
}

/// Runs the workflow plan under the task's deadline. No work is pending when this returns.
async fn run_plan(run: &Arc<Run>) -> StepResult {
    // All branches share one tokio task. Its cooperative budget would make each wake-up poll a wide plan again.
    let plan = unconstrained(flow::run_step(&run.graph.root, Scope::root(run.clone())));
    let plan_result = tokio::select! {
    // The plan is polled first to collect ready results. `block_if_stopping` keeps it from starting more calls.
    biased;
    plan_result = run.run_with_timeout(Limit::Deadline, run.graph.limits.deadline, plan.map(Ok)) => plan_result,
    () = run.stop_token.cancelled() => Err(run.halt_reason.get().cloned().unwrap_or(Failure::Cancelled)),
    };
    plan_result.unwrap_or_else(|failure| {
        let mut task_log = run.task_log.lock();
        let interrupted_result =
            Err(if run.halt_reason.get().is_some() { Failure::Cancelled } else { failure.clone() });
        for conversation_id in 0..task_log.entries.len() {
            task_log.close_conversation(&run.graph, conversation_id, &interrupted_result);
        }
        StepResult {
            result: Err(StepFailure { failure, policy: None, tool_results: Vec::new() }),
            agent_results: Vec::new(),
        }
    })
}
