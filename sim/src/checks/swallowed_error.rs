//! The rule of `false-success` that a task reported as complete never hides that a tool's side effect failed.
//!
//! A marker is a unique taint token in generated text.

use stormlab_mock_model::script::Behaviour;
use stormlab_ports::Outcome;

use super::Violation;
use super::error_text::mentions_failure;
use super::limit_proximity::is_near_limit;
use super::shared::repeats_execution;
use crate::data_flow::Experiment;
use crate::ids::{TaskId, ToolCallId};
use crate::run::{Confidence, Execution, Run};
use crate::trace::{EventPosition, OperationStatus};

const ADVICE: &str = "Give the tool's error to the model, or end the task as failed or partial.";

/// Reports each side effect of `task` that failed with an injected error that was reported to neither the model nor the
/// caller.
pub(super) fn find_swallowed_errors(
    run: &Run,
    task: TaskId,
    end: EventPosition,
    outcome: &Outcome,
) -> Vec<Violation> {
    let mut violations = Vec::new();
    for execution in run.iter_task_executions(task) {
        let (tool, state) = (execution.invocation.tool, execution.state);
        let is_effect = execution.invocation.config.is_some_and(|config| config.effect && !config.background);
        let has_failed =
            state.fault.is_some() && state.status == OperationStatus::Failed && execution.commit.is_none();
        let Some(failed_at) = state.end.filter(|&failed_at| is_effect && has_failed && failed_at < end)
        else {
            continue;
        };
        let is_listed = outcome.missing.iter().flatten().any(|name| **name == **tool);
        let was_forwarded =
            run.markers.observations.iter().any(|observation| observation.source.position == failed_at);
        let model_result = execution.invocation.tool_call.and_then(|id| run.tool_calls[id].result.as_ref());
        let mut possible_results = run
            .tool_calls
            .iter_enumerated()
            .filter_map(|(id, call)| call.result.as_ref().filter(|_| may_serve_call(run, &execution, id)));
        if is_listed
            || was_forwarded
            || possible_results.any(|result| mentions_failure(&result.text))
            || was_retried(run, task, &execution)
        {
            continue;
        }
        let concealment = match model_result {
            Some(_) => "the model received a result that reports no error",
            None => "the outcome is complete and reports no error",
        };
        let message = format!("{tool} failed before its effect, yet {concealment}");
        let violation = Violation::new("swallowed", end, message).tool(tool).advice(ADVICE);
        let has_later_effect = iter_later_direct_effects(run, task, &execution).next().is_some();
        let has_later_request = run.iter_task_calls(task).any(|call| call.state.start > failed_at);
        violations.push(if mentions_failure(&outcome.text) {
            violation.suppress("an effect failed, and the complete outcome seems to say so in its own words")
        } else if execution.invocation.rule_match.confidence == Confidence::Guess {
            violation.suppress(
                "an effect failed while several conversations had requested it with equal arguments",
            )
        } else if model_result.is_none() && has_later_request {
            violation.suppress("an effect failed, and a later prompt may say so in its own words")
        } else if model_result.is_none() && may_have_stopped_loop(run, task) {
            violation.suppress(
                "an effect failed as a limit or a cancellation ended the loop, so no turn could report it",
            )
        } else if has_later_effect {
            violation
                .require_experiment(Experiment::NoFallbackEffect { task, failed_execution: execution.id })
        } else {
            violation
        });
    }
    violations
}

/// Whether `execution` may have been for the tool call `id`. Equal calls that wait at the same time are
/// indistinguishable, so an execution is attributed to an arbitrary one.
fn may_serve_call(run: &Run, execution: &Execution<'_>, id: ToolCallId) -> bool {
    let (call, start) = (&run.tool_calls[id], execution.state.start);
    let is_waiting =
        call.requested_at < start && call.result.as_ref().is_none_or(|result| result.position > start);
    execution.invocation.tool_call.is_some_and(|attributed_id| {
        attributed_id == id || is_waiting && run.tool_calls[attributed_id].signature == call.signature
    })
}

/// Whether the application repeated the `failed` side effect, and it committed.
fn was_retried(run: &Run, task: TaskId, failed: &Execution<'_>) -> bool {
    iter_later_commits(run, task, failed).any(|later| match later.invocation.tool_call {
        Some(id) => may_serve_call(run, failed, id),
        None => repeats_execution(failed, &later),
    })
}

/// The side effects that `task` committed after `failed`, without a tool call. Each may be a fallback.
pub(crate) fn iter_later_direct_effects<'r>(
    run: &'r Run,
    task: TaskId,
    failed: &Execution<'_>,
) -> impl Iterator<Item = Execution<'r>> {
    iter_later_commits(run, task, failed).filter(|later| {
        later.invocation.tool_call.is_none() && later.invocation.config.is_some_and(|config| config.effect)
    })
}

fn iter_later_commits<'r>(
    run: &'r Run,
    task: TaskId,
    failed: &Execution<'_>,
) -> impl Iterator<Item = Execution<'r>> {
    let failed_at = failed.state.end;
    run.iter_task_executions(task)
        .filter(move |later| Some(later.state.start) > failed_at && later.commit.is_some())
}

fn may_have_stopped_loop(run: &Run, task: TaskId) -> bool {
    run.trace.tasks[task].cancelled_at.is_some()
        || is_near_limit(run, task)
        || run.iter_applied_entries().any(|entry| entry.behaviour().is_some_and(Behaviour::is_unbounded))
}
