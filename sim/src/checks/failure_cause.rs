//! Finds the injected fault or input that can explain a task's failure.
//!
//! A marker is a unique taint token in generated text.

use stormlab_mock_model::script::{Behaviour, Fault, ModelFault, ScriptEntry, TransportFault};
use stormlab_ports::Status;

use super::limit_proximity::is_near_limit;
use crate::data_flow::{MarkerLocation, MarkerSourceKind};
use crate::ids::TaskId;
use crate::run::{Budget, Run};
use crate::trace::{Event, EventPosition, OperationKind, OperationState, OperationStatus};

pub(super) const NEAR_LIMIT_REASON: &str = "the task failed at or near a declared limit";
pub(super) const BUSY_THREAD_REASON: &str =
    "the task failed while its thread was busy, which may be the policy for concurrent messages";

/// Why a task may have failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureCause {
    /// The task received data that its code need not be able to read, so any error is a correct response.
    MalformedInput,
    /// The task had to handle the error, denial, delay or cancellation that the value describes. Failing is correct,
    /// and a programming error is not.
    Injected(&'static str),
    /// The trace does not show whether failing was correct. The value is the reason.
    Undecidable(&'static str),
}

pub(super) fn find_failure_cause(run: &Run, task: TaskId) -> Option<FailureCause> {
    if has_malformed_input(run, task) {
        return Some(FailureCause::MalformedInput);
    }
    if let Some(event) = find_injected_event(run, task) {
        return Some(FailureCause::Injected(event));
    }
    let reason = if run.is_redelivered(task) && !was_killed_before_any_effect(run, task) {
        "the task failed after it was delivered again, which may be how it avoids repeating work"
    } else if is_near_limit(run, task) {
        NEAR_LIMIT_REASON
    } else if iter_task_entries(run, task).any(|entry| passes_generated_arguments(run, entry)) {
        "the task failed on unusual generated arguments, which it may reject by design"
    } else if may_be_rejected_as_busy(run, task) {
        BUSY_THREAD_REASON
    } else if may_be_affected_by_other_task(run, task) {
        "the task failed after faults in another task, which may have opened a circuit breaker or used a shared quota"
    } else {
        return None;
    };
    Some(FailureCause::Undecidable(reason))
}

/// Whether `task` was sent to the application again only after its process was killed, and had started no tool and
/// asked for no approval by then. No side effect can then be repeated, so the task must recover.
fn was_killed_before_any_effect(run: &Run, task: TaskId) -> bool {
    let record = &run.trace.tasks[task];
    let follows_kill =
        |redelivery: &EventPosition| run.trace.iter_kills().any(|kill| kill.time == redelivery.time);
    let mut earlier_operations =
        iter_own_operations(run, task).filter(|(state, _)| state.start < record.last_delivery());
    record.redelivered_at.iter().all(follows_kill)
        && earlier_operations.all(|(_, kind)| kind == OperationKind::ModelCall)
}

/// The operations that started before `task` ended, each with its kind and whether it may belong to `task`.
fn iter_earlier_operations(
    run: &Run,
    task: TaskId,
) -> impl Iterator<Item = (&OperationState, OperationKind, bool)> {
    let (start, end) = (run.trace.tasks[task].start, run.trace.task_end_or_last(task));
    let operations =
        run.trace.operations.iter_enumerated().take_while(move |(_, operation)| operation.state.start < end);
    operations.map(move |(id, operation)| {
        let is_own = run.find_operation_task(id).map_or(operation.state.start > start, |owner| owner == task);
        (&operation.state, operation.kind(), is_own)
    })
}

fn iter_own_operations(run: &Run, task: TaskId) -> impl Iterator<Item = (&OperationState, OperationKind)> {
    iter_earlier_operations(run, task).filter_map(|(state, kind, is_own)| is_own.then_some((state, kind)))
}

/// The applied script entries (injections) that can have affected a reply to `task`.
fn iter_task_entries(run: &Run, task: TaskId) -> impl Iterator<Item = &ScriptEntry> {
    let has_reply = iter_own_operations(run, task).any(|(_, kind)| kind == OperationKind::ModelCall);
    run.iter_applied_entries()
        .filter(move |entry| has_reply && entry.selector.task.is_none_or(|number| number == task.number()))
}

fn has_malformed_input(run: &Run, task: TaskId) -> bool {
    use TransportFault::{EndEarly, EndSilently, StallMidStream, StreamFailure, Trickle};
    let is_malformed = |(state, _): (&OperationState, _)| match state.fault {
        Some(Fault::Model(
            ModelFault::Reply(_)
            | ModelFault::Transport(EndEarly | EndSilently | StallMidStream | StreamFailure | Trickle),
        )) => true,
        Some(_) => false,
        // The tool's own body raised an error, possibly because of a generated argument.
        None => state.status == OperationStatus::Failed,
    };
    let produces_unexpected_reply = |entry: &ScriptEntry| match entry.behaviour() {
        Some(Behaviour::ReusesIds | Behaviour::StopsEarly) => true,
        Some(Behaviour::SkipsToolsAfterError) => has_seen_earlier_error(run, task),
        _ => entry.replies().is_some(),
    };
    let lifetime = run.trace.tasks[task].start..=run.trace.task_end_or_last(task);
    let is_invalid_request = |(position, event): (_, &Event)| {
        matches!(event, Event::InvalidRequest { .. }) && lifetime.contains(&position)
    };
    iter_own_operations(run, task).any(is_malformed)
        || iter_task_entries(run, task).any(produces_unexpected_reply)
        || run.calls_without_allowed_tool.iter().any(|&id| lifetime.contains(&run.operation_state(id).start))
        || run.trace.iter_events().any(is_invalid_request)
}

fn has_seen_earlier_error(run: &Run, task: TaskId) -> bool {
    run.markers.observations.iter().any(|observation| {
        let is_in_own_request = matches!(observation.location, MarkerLocation::Request(id) if run.find_operation_task(id) == Some(task));
        is_in_own_request && observation.source.kind == MarkerSourceKind::Error && observation.source.task != task
    })
}

/// Whether a conversation of `task` ended on a response with an error status and a body.
pub(super) fn has_error_response(run: &Run, task: TaskId) -> bool {
    let mut conversations = run.task_activity[task].conversations.iter();
    conversations.any(|&id| run.last_model_call(id).state.fault.is_some_and(Fault::has_error_status))
}

/// Describes the injected error, denial, delay or cancellation that `task` had to handle.
fn find_injected_event(run: &Run, task: TaskId) -> Option<&'static str> {
    let lifetime = run.trace.tasks[task].start..=run.trace.task_end_or_last(task);
    let was_denied = run.iter_approvals().any(|request| {
        !request.is_approved
            && lifetime.contains(&request.state.start)
            && request.invocation.task.is_none_or(|owner| owner == task)
    });
    if was_denied {
        return Some("a denial");
    }
    if let Some((state, kind)) =
        iter_own_operations(run, task).find(|(state, _)| state.fault.is_some() || state.is_delayed)
    {
        return Some(match kind {
            _ if state.is_delayed => "a slow operation",
            OperationKind::ModelCall => "a provider error",
            OperationKind::Execution | OperationKind::Approval => "a tool error",
        });
    }
    if run.trace.tasks[task].cancelled_at.is_some() {
        return Some("a cancellation");
    }
    if run.is_rejected_by_guardrail(task) {
        return Some("a guardrail's verdict");
    }
    let was_revised =
        run.iter_model_calls().any(|call| call.requests_revision && lifetime.contains(&call.state.start));
    (was_revised || iter_task_entries(run, task).any(|entry| can_exhaust_limit(run, entry)))
        .then_some("repeated calls by the model")
}

/// Whether the mock model behaviour that `entry` injects can make the application under test stop at a limit of its
/// own.
fn can_exhaust_limit(run: &Run, entry: &ScriptEntry) -> bool {
    match entry.behaviour() {
        Some(Behaviour::CallsAllToolsInParallel | Behaviour::CallsOneToolInParallel) => {
            Budget::ALL.iter().any(|budget| budget.find_limit(run.limits()).is_some())
                || run
                    .compiled
                    .scenario
                    .tools
                    .values()
                    .any(|tool| tool.max_calls.is_some() || tool.rate.is_some())
        }
        Some(Behaviour::RepeatsUnansweredCalls) => {
            run.tool_calls.iter().any(|call| call.repeated_call.is_some())
        }
        Some(Behaviour::SkipsToolsAfterError | Behaviour::Blocks) | None => false,
        Some(_) => true,
    }
}

/// Whether `entry` injects tool arguments that Stormlab generated, as opposed to values from the scenario's `script` or
/// a tool's `args`.
fn passes_generated_arguments(run: &Run, entry: &ScriptEntry) -> bool {
    let scenario = &run.compiled.scenario;
    let is_generated = scenario.replay.is_some() || !scenario.script.contains(entry);
    let tool_index = entry.selector.tool.as_ref().and_then(|tool| run.compiled.find_tool_index(tool));
    is_generated
        && entry.model_override().is_some_and(|model_override| !model_override.arguments.is_empty())
        && !run.tool_config(tool_index).is_some_and(|config| config.is_delegation_or_handoff())
}

/// Whether `task` was refused or interrupted while another task of its conversation thread was running.
pub(crate) fn may_be_rejected_as_busy(run: &Run, task: TaskId) -> bool {
    let Some((end, outcome)) = &run.trace.tasks[task].outcome else { return false };
    let has_done_work =
        iter_own_operations(run, task).any(|(state, _)| state.delivered_at().is_some_and(|at| at < *end));
    (!has_done_work || outcome.status == Status::Cancelled) && run.overlaps_own_thread(task)
}

/// Whether the faults of another task may have caused `task` to fail.
///
/// Repeated errors can open a circuit breaker, a rate limit applies to every task, a slow
/// operation can hold a shared lock, and an endless loop can use a shared quota.
fn may_be_affected_by_other_task(run: &Run, task: TaskId) -> bool {
    let start = run.trace.tasks[task].start;
    let mut fault_count = 0;
    for (state, _, is_own) in iter_earlier_operations(run, task) {
        if is_own || state.fault.is_none() && !state.is_delayed && state.status != OperationStatus::Failed {
            continue;
        }
        fault_count += 1;
        let is_rate_limit = matches!(
            state.fault,
            Some(Fault::Model(ModelFault::Transport(
                TransportFault::RateLimit | TransportFault::LongRateLimit | TransportFault::InsufficientQuota
            )))
        );
        if fault_count > 1 || is_rate_limit || state.is_delayed && state.end.is_none_or(|end| end > start) {
            return true;
        }
    }
    run.trace.tasks.len() > 1 && run.iter_applied_entries().any(|entry| can_exhaust_limit(run, entry))
}
