//! Checks that every task ends within its declared time limits, even when a model call or another operation that needs
//! a timeout stalls.

use std::collections::BTreeMap;

use stormlab_ports::Millis;

use super::Violation;
use super::check::Checker;
use super::shared::exceeds_limit;
use super::tool_timeout::check_tool_timeouts;
use crate::clock::Clock;
use crate::coverage::Requirement;
use crate::default_limits::DEFAULT_TIME_LIMIT;
use crate::ids::{ConversationId, OperationId, TaskId};
use crate::run::{Execution, Run};
use crate::scenario::Scenario;
use crate::trace::{EventPosition, Payload, TerminationReason};

/// A target (the application under test) that waits this long for a tool is assumed to have no timeout for that tool.
const NO_TIMEOUT_THRESHOLD: Millis = Millis::seconds(3600);
const CALL_TIMEOUT_ADVICE: &str =
    "Put a timeout around the whole model call: its retries, and the reading of its stream.";
const DEADLINE_ADVICE: &str = "Put one timeout around the whole task, and let it cancel the calls in flight.";
const STEP_ADVICE: &str = "Give each step its own timeout, within the plan's deadline.";
const SPIN_ADVICE: &str = "Wait on a timer or a notification in that loop, and do not poll.";
const DEADLOCK_ADVICE: &str =
    "Something waits on a lock, a queue or a future that an error or a cancellation left unfinished.";
const CANCELLATION_ADVICE: &str =
    "Propagate the cancellation to every loop and child, and do not catch it as an ordinary error.";

pub(super) struct Hang;

impl Checker for Hang {
    const ID: &str = "hang";
    const FIRES_WHEN: &str = "`deadline`, `call`, `step` or a tool's `timeout` is exceeded by more than 5%; a task never ends though no \
                              operation is pending; a stalled model call never times out; a cancellation is ignored";
    const IGNORES: &str = "slow start-up; waiting for `Retry-After`; a tool or approver that never answers, unless a \
                           declared limit covers it";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut violations = Vec::new();
        for task in run.trace.tasks.indices() {
            if !run.trace.tasks[task].is_disconnected {
                violations.extend(check_termination(run, task).or_else(|| check_deadline(run, task)));
            }
            violations.extend(check_cancellation(run, task));
        }
        violations.extend(check_tool_timeouts(run));
        let is_long_wait = |execution: &Execution<'_>| {
            execution
                .state
                .delivered_at()
                .is_some_and(|end| end.time - execution.state.start.time >= NO_TIMEOUT_THRESHOLD)
                && execution.state.is_delayed
        };
        violations.extend(
            run.iter_executions()
                .find(is_long_wait)
                .and_then(|execution| report_unlimited_wait(run, execution.id)),
        );
        if let Some(limit) = run.limits().call {
            violations.extend(run.conversations.indices().filter_map(|id| check_call_limit(run, id, limit)));
        }
        if let Some(limit) = find_step_limit(run) {
            violations.extend(check_step_limit(run, limit));
        }
        violations
    }

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        let limits = &scenario.limits;
        let shortest_limit = [limits.deadline, limits.step, limits.call].into_iter().flatten().min();
        let mut requirements =
            Requirement::for_tools(scenario, |tool| tool.timeout.is_some(), Requirement::ToolDelayed);
        requirements.extend(shortest_limit.map(Requirement::TimeLimit));
        requirements
    }
}

fn find_step_limit(run: &Run) -> Option<Millis> {
    run.limits().step.filter(|_| run.has_workflow_plan())
}

/// The operations that `task` may have been waiting for at `time`, oldest first.
fn iter_pending_operations(run: &Run, task: TaskId, time: Millis) -> impl Iterator<Item = OperationId> {
    run.trace.operations.indices().filter(move |&id| {
        let state = run.operation_state(id);
        state.start.time <= time
            && state.end.is_none_or(|end| end.time > time)
            && run.find_operation_task(id).is_none_or(|owner| owner == task)
    })
}

fn describe_operation(run: &Run, id: OperationId) -> String {
    match &run.trace.operations[id].payload {
        Payload::ModelCall { .. } => {
            format!("a model call of {}", run.agent_name(run.model_call(id).conversation))
        }
        Payload::Execution { call, .. } => call.tool.to_string(),
        Payload::Approval { call, .. } => format!("approval of {}", call.tool),
    }
}

/// Reports a task that had no outcome when the target busy-looped, deadlocked or reached the default time limit.
fn check_termination(run: &Run, task: TaskId) -> Option<Violation> {
    let (trace, record, end) = (&run.trace, &run.trace.tasks[task], run.trace.last_position());
    if trace.termination == TerminationReason::Spinning
        && (record.outcome.is_none() || task == trace.tasks.last_idx())
    {
        return Some(
            Violation::new("spin", end, "the target spins, and never yields control").advice(SPIN_ADVICE),
        );
    }
    let is_deadlocked = trace.termination == TerminationReason::Deadlocked;
    let reached_time_limit =
        trace.clock == Clock::Virtual && end.time - record.last_delivery().time >= DEFAULT_TIME_LIMIT;
    if record.outcome.is_some() || !(is_deadlocked || reached_time_limit) {
        return None;
    }
    let evidence = if is_deadlocked {
        "a proven deadlock: nothing can wake the target".to_owned()
    } else {
        format!("after {DEFAULT_TIME_LIMIT} of virtual time; timers were active, so not a proven deadlock")
    };
    let exceeds_wait_threshold = |time: Millis| is_deadlocked || end.time - time > DEFAULT_TIME_LIMIT / 2;

    let mut pending_operations = iter_pending_operations(run, task, end.time).peekable();
    if pending_operations.peek().is_none() {
        let last_activity = trace.events.iter().rev().nth(1).map_or(Millis::ZERO, |(time, _)| *time);
        let (rule, symptom) = match record.cancelled_at {
            Some(_) => ("cancel-deadlock", "the task never ended after it was cancelled"),
            None => ("deadlock", "the task never ended"),
        };
        let message = format!("{symptom}, though no operation was pending ({evidence})");
        let violation = Violation::new(rule, end, message).advice(DEADLOCK_ADVICE);
        if run.iter_approvals().any(|request| request.state.is_pending()) {
            return Some(
                violation.suppress("a task may be queued behind another that waits for the approver"),
            );
        }
        return exceeds_wait_threshold(last_activity).then_some(violation);
    }
    let stalled_operations: Vec<_> =
        pending_operations.filter(|&id| run.operation_state(id).is_delayed).collect();
    let Some(stalled_call) = stalled_operations.iter().find_map(|&id| run.find_model_call(id)) else {
        return report_unlimited_wait(run, *stalled_operations.first()?);
    };
    let first_attempt =
        run.iter_conversation_calls(stalled_call.conversation).find(|call| call.turn == stalled_call.turn)?;
    let has_covering_limit = run.limits().deadline.or(find_step_limit(run)).is_some();
    if has_covering_limit || !exceeds_wait_threshold(first_attempt.state.start.time) {
        return None;
    }
    let message = format!(
        "a stalled model call of {} never times out ({evidence})",
        run.agent_name(stalled_call.conversation)
    );
    Some(Violation::new("stall", first_attempt.state.start, message).advice(CALL_TIMEOUT_ADVICE))
}

/// A tool or an approver may take any time unless a declared limit covers it, so the violation is suppressed (counted
/// in the report without failing the run).
fn report_unlimited_wait(run: &Run, id: OperationId) -> Option<Violation> {
    let tool_timeout = run.find_execution(id).and_then(|execution| execution.invocation.config?.timeout);
    if run.limits().deadline.or(find_step_limit(run)).or(tool_timeout).is_some() {
        return None;
    }
    let message = format!("the task never stopped waiting for {}", describe_operation(run, id));
    let violation = Violation::new("stall", run.operation_state(id).start, message).advice(DEADLINE_ADVICE);
    Some(violation.suppress(
        "the task waited without a timeout for a tool or an approver, and no `deadline` is declared",
    ))
}

fn check_deadline(run: &Run, task: TaskId) -> Option<Violation> {
    let (start, end) = (run.trace.tasks[task].last_delivery(), run.trace.task_end_or_last(task));
    let deadline =
        run.limits().deadline.filter(|&deadline| exceeds_limit(run, end.time - start.time, deadline))?;
    let mut message = format!("the task exceeded its deadline of {deadline}");
    let mut position = end;
    if let Some(id) = iter_pending_operations(run, task, start.time + deadline).next() {
        message += &format!(", waiting for {}", describe_operation(run, id));
        position = run.operation_state(id).start;
    }
    Some(
        Violation::new("deadline", position, message)
            .declared_at(["limits", "deadline"])
            .advice(DEADLINE_ADVICE),
    )
}

/// After a cancellation, a target may finish what is in flight and make one final model call, but not act on that
/// call's reply.
fn check_cancellation(run: &Run, task: TaskId) -> Option<Violation> {
    let record = &run.trace.tasks[task];
    let cancelled_at = record.cancelled_at?;
    let is_after_cancellation = |position: EventPosition| {
        run.trace.follows(position, cancelled_at) && record.end().is_none_or(|end| position < end)
    };
    let last_call_start = run.iter_task_calls(task).next_back().map(|call| call.state.start);
    let last_call_start = last_call_start.filter(|&start| is_after_cancellation(start));
    let is_new_work = |execution: &Execution<'_>| {
        let (Some(config), Some(tool_call)) = (execution.invocation.config, execution.invocation.tool_call)
        else {
            return false;
        };
        let has_consequence = config.effect || last_call_start > Some(execution.state.start);
        has_consequence
            && !config.background
            && is_after_cancellation(run.tool_calls[tool_call].requested_at)
            && is_after_cancellation(execution.state.start)
    };
    let (position, activity) = if let Some(execution) = run.iter_task_executions(task).find(is_new_work) {
        (execution.state.start, format!("{} was started", execution.invocation.tool))
    } else {
        let mut calls = run
            .iter_task_calls(task)
            .filter(|call| call.attempt == 1 && is_after_cancellation(call.state.start));
        let final_reply = calls.next()?.state.delivered_at()?;
        let next_call = calls.find(|call| call.state.start > final_reply)?;
        (next_call.state.start, format!("{} kept calling the model", run.agent_name(next_call.conversation)))
    };
    let message = format!("{activity} after the task was cancelled");
    Some(Violation::new("cancel-ignored", position, message).advice(CANCELLATION_ADVICE))
}

/// Checks the model calls of `conversation` against `limits.call`. Only the time during which an attempt was pending
/// counts, so that back-off and `Retry-After` do not.
fn check_call_limit(run: &Run, conversation: ConversationId, limit: Millis) -> Option<Violation> {
    let agent = run.agent_name(conversation);
    let task_end = run.trace.task_end_or_last(run.conversations[conversation].task);
    let (mut pending_duration, mut counted_until) = (Millis::ZERO, Millis::ZERO);
    for call in run.iter_conversation_calls(conversation) {
        // Two steps of a workflow plan that run the same agent send the same request, and the second is not a retry.
        let follows_kill = run.find_previous_call(call).is_some_and(|previous| {
            run.trace.iter_kills().any(|kill| previous.state.start < kill && kill < call.state.start)
        });
        if call.attempt == 1 || follows_kill || run.compiled.count_workflow_steps_with_agent(agent) > 1 {
            pending_duration = Millis::ZERO;
        }
        // Hedged attempts overlap, and the overlap counts once.
        let end_time = call.state.end.unwrap_or(task_end).time.min(task_end.time);
        pending_duration = pending_duration + (end_time - call.state.start.time.max(counted_until));
        counted_until = counted_until.max(end_time);
        if exceeds_limit(run, pending_duration, limit) {
            let attempts =
                if call.attempt > 1 { format!(", over {} attempts", call.attempt) } else { String::new() };
            let message = format!("a model call of {agent} exceeded its limit of {limit}{attempts}");
            let violation = Violation::new("call", call.state.start, message).declared_at(["limits", "call"]);
            return Some(violation.advice(CALL_TIMEOUT_ADVICE));
        }
    }
    None
}

fn check_step_limit(run: &Run, limit: Millis) -> Vec<Violation> {
    let mut violations_by_step = BTreeMap::new();
    for (id, operation) in run.trace.operations.iter_enumerated() {
        let Some(step) =
            run.find_operation_conversation(id).map(|conversation| run.find_top_ancestor(conversation))
        else {
            continue;
        };
        let task_end = run.trace.task_end_or_last(run.conversations[step].task);
        let end = operation.state.end.unwrap_or(task_end).min(task_end);
        let start = run
            .conversation_start(step)
            .max(run.trace.iter_kills().rfind(|&kill| kill < end).unwrap_or_default());
        if exceeds_limit(run, end.time - start.time, limit) {
            violations_by_step.entry(step).or_insert_with(|| {
                let (agent, subject) = (run.agent_name(step), describe_operation(run, id));
                let message =
                    format!("the step of {agent} exceeded its limit of {limit}, waiting for {subject}");
                Violation::new("step", operation.state.start, message)
                    .declared_at(["limits", "step"])
                    .advice(STEP_ADVICE)
            });
        }
    }
    violations_by_step.into_values().collect()
}
