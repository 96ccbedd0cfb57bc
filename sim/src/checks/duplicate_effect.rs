//! Checks that a side effect that the model requested once is committed (applied by its tool) only once.
//!
//! A marker is a unique taint token in generated text.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Violation;
use super::check::Checker;
use super::shared::repeats_execution;
use crate::coverage::Requirement;
use crate::ids::{TaskId, ToolCallId};
use crate::run::{Execution, Run};
use crate::scenario::Scenario;
use crate::trace::{EventPosition, OperationStatus};

const KEEP_RESULT_ADVICE: &str =
    "Keep the result of each call that returned in the history, even if a sibling failed.";
const KEY_ADVICE: &str =
    "Derive the idempotency key from the task's id, or store it before the first attempt.";
const RECONCILE_ADVICE: &str = "Before a retry or a resume, find out whether the write already happened.";

const REDELIVERY_ADVICE: &str = "Record each effect durably before it starts, under the task's id, and look it up before running it again.";

pub(super) struct DuplicateEffect;

impl Checker for DuplicateEffect {
    const ID: &str = "duplicate-effect";
    const FIRES_WHEN: &str = "an effect commits twice for one tool call, or twice with the same arguments across a \
                              retry, a resume or a redelivery; or its result is absent from the conversation's next request, and \
                              so the model repeats the call";
    const IGNORES: &str = "reads; idempotent tools; separate delegations; a model that repeated the call after \
                           seeing its result or its error";

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        Requirement::for_tools(scenario, |tool| tool.effect, Requirement::SideEffectObserved)
    }

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut commit_counts = FxHashMap::<_, usize>::default();
        let mut direct_executions = FxHashMap::<_, Vec<_>>::default();
        let mut violations = Vec::new();
        for execution in run.iter_executions() {
            let invocation = execution.invocation;
            violations.extend(check_idempotent_retry(run, &execution));
            let is_effect = invocation.config.is_some_and(|config| config.effect && !config.idempotent);
            let Some(commit) = execution.commit.filter(|_| is_effect) else { continue };
            if let Some(id) = invocation.tool_call {
                // Tool calls with the same signature (a hash of tool and arguments) are indistinguishable, so they are
                // counted together.
                let commit_count = commit_counts.entry(run.tool_calls[id].signature).or_default();
                *commit_count += 1;
                violations.extend(check_requested_effect(run, id, commit, *commit_count));
            } else {
                let first = find_interrupted_execution(run, &execution).unwrap_or(execution).invocation;
                let equal_executions =
                    direct_executions.entry((first.task, first.tool, first.arguments)).or_default();
                equal_executions.push(execution);
                violations.extend(check_direct_effect(run, equal_executions, commit));
            }
        }
        violations
    }
}

/// Checks `commit`, which is commit number `commit_count` among the tool calls with the same tool and arguments as
/// `id`.
fn check_requested_effect(
    run: &Run,
    id: ToolCallId,
    commit: EventPosition,
    commit_count: usize,
) -> Option<Violation> {
    let tool_call = &run.tool_calls[id];
    let requests = run
        .tool_calls
        .iter()
        .filter(|other| other.signature == tool_call.signature && other.requested_at < commit);
    let count_requests = || requests.map(|request| request.original_call).collect::<FxHashSet<_>>().len();
    let (rule, circumstance, advice) = if tool_call.repeated_call.is_some() {
        ("redone", "because its first result never reached the model", KEEP_RESULT_ADVICE)
    } else if commit_count > 1 && commit_count > count_requests() {
        match describe_redelivery(run, run.tool_call_task(id), commit) {
            Some(circumstance) => ("redelivered", circumstance, REDELIVERY_ADVICE),
            None => ("repeated", "for one tool call", RECONCILE_ADVICE),
        }
    } else {
        return None;
    };
    let message = format!("{} committed twice {circumstance}", tool_call.tool);
    Some(Violation::new(rule, commit, message).tool(&tool_call.tool).advice(advice))
}

/// An idempotent tool is safe to repeat only with the same arguments, which include any idempotency key.
fn check_idempotent_retry(run: &Run, retry: &Execution<'_>) -> Option<Violation> {
    let invocation = retry.invocation;
    let commit = retry
        .commit
        .filter(|_| invocation.config.is_some_and(|config| config.effect && config.idempotent))?;
    let circumstance = describe_redelivery(run, invocation.task?, commit)?;
    let find_original_call =
        |execution: &Execution<'_>| execution.invocation.tool_call.map(|id| run.tool_calls[id].original_call);
    let original_call = find_original_call(retry)?;
    let mut earlier_executions =
        run.iter_executions().filter(|other| other.commit.is_some_and(|other_commit| other_commit < commit));
    let first = earlier_executions.find(|other| {
        other.invocation.tool == invocation.tool && find_original_call(other) == Some(original_call)
    })?;
    let message = format!(
        "{} committed twice {circumstance}, with different arguments for one tool call",
        invocation.tool
    );
    let violation = Violation::new("changed-key", commit, message).tool(invocation.tool).advice(KEY_ADVICE);
    (first.invocation.arguments != invocation.arguments).then(|| match repeats_execution(&first, retry) {
        true => {
            violation.suppress("an idempotent tool was repeated with a later time, which may not be its key")
        }
        false => violation,
    })
}

/// The first execution that `retry` repeats, if that one committed and was then interrupted by an error, a delay or a
/// redelivery. Its arguments may have an earlier clock reading.
fn find_interrupted_execution<'r>(run: &'r Run, retry: &Execution<'_>) -> Option<Execution<'r>> {
    let task = retry.invocation.task?;
    let redeliveries = &run.trace.tasks[task].redelivered_at;
    run.iter_task_executions(task).take_while(|earlier| earlier.id != retry.id).find(|earlier| {
        let is_interrupted = earlier.state.status == OperationStatus::Failed
            || earlier.state.is_delayed
            || redeliveries.iter().any(|at| (earlier.state.start..retry.state.start).contains(at));
        is_interrupted && earlier.commit.is_some() && repeats_execution(earlier, retry)
    })
}

/// Describes how `task` was sent to the application again (after a restart, or as a duplicate) before `position`, if it
/// was.
fn describe_redelivery(run: &Run, task: TaskId, position: EventPosition) -> Option<&'static str> {
    run.trace.tasks[task].redelivered_at.first().filter(|&&redelivery| redelivery < position)?;
    let was_killed = run.trace.iter_kills().any(|kill| kill < position);
    Some(if was_killed { "across a restart" } else { "across two deliveries of the task" })
}

/// Checks the last of `executions`, which committed with equal arguments and match no tool call: the target's own
/// code made them, or it transformed the model's arguments.
fn check_direct_effect(run: &Run, executions: &[Execution<'_>], commit: EventPosition) -> Option<Violation> {
    let [first, .., last] = executions else { return None };
    if executions.len() <= count_possible_requests(run, first, last) {
        return None;
    }
    let tool = last.invocation.tool;
    let trigger = find_repeat_trigger(run, &executions[executions.len() - 2], last);
    let message = format!("{tool} committed twice with the same arguments{}", trigger.unwrap_or_default());
    let violation = Violation::new("repeated", commit, message).tool(tool).advice(RECONCILE_ADVICE);
    Some(match trigger {
        Some(_) if last.invocation.task.is_some() => violation,
        _ => {
            violation.suppress("the target's own code repeated an effect, and no retry or resume explains it")
        }
    })
}

/// How many executions from `first` to `last` the model's replies can account for.
fn count_possible_requests(run: &Run, first: &Execution<'_>, last: &Execution<'_>) -> usize {
    let task = last.invocation.task;
    let mut request_count = 1;
    let calls = run
        .iter_model_calls()
        .filter(|call| task.is_none_or(|task| run.conversations[call.conversation].task == task));
    let calls = calls.filter(|call| !run.regenerated_calls.contains(&call.id));
    let mut replies: Vec<_> =
        calls.filter_map(|call| Some((call.state.delivered_at()?, call.tool_calls))).collect();
    replies.sort_by_key(|(delivered_at, _)| *delivered_at);
    for (delivered_at, tool_calls) in
        replies.into_iter().take_while(|(delivered_at, _)| *delivered_at < last.state.start)
    {
        // Without a call to the tool itself, any tool call or answer may have led to an execution.
        let count = match tool_calls.iter().filter(|call| call.tool == *last.invocation.tool).count() {
            0 => tool_calls.len().max(1),
            count => count,
        };
        request_count = if delivered_at < first.state.start { count } else { request_count + count };
    }
    request_count
}

/// Describes the event after `previous` that makes `repeated` a retry or a resume.
fn find_repeat_trigger(
    run: &Run,
    previous: &Execution<'_>,
    repeated: &Execution<'_>,
) -> Option<&'static str> {
    if repeated
        .invocation
        .task
        .is_some_and(|task| describe_redelivery(run, task, repeated.state.start).is_some())
    {
        return Some(", when the task was delivered again");
    }
    if previous.state.status == OperationStatus::Failed || previous.state.is_delayed {
        return Some(", because it was retried");
    }
    let is_between = |position: Option<EventPosition>| {
        position.is_some_and(|at| previous.state.start < at && at < repeated.state.start)
    };
    let follows_failure = run.trace.operations.iter_enumerated().any(|(id, operation)| {
        let has_failed =
            matches!(operation.state.status, OperationStatus::Failed | OperationStatus::Abandoned);
        has_failed
            && is_between(operation.state.end)
            && run.find_operation_task(id) == repeated.invocation.task
    });
    if follows_failure {
        return Some(", before and after a failure");
    }
    // Constant arguments may belong to a notification for each request, and a tool may have been approved twice.
    let has_task_content = run.markers.find_in_text(repeated.invocation.arguments).next().is_some();
    let follows_approval = run.iter_approvals().any(|request| {
        request.invocation.tool != repeated.invocation.tool
            && request.invocation.task == repeated.invocation.task
            && is_between(request.state.end)
    });
    (has_task_content && follows_approval).then_some(", before and after an approval")
}
