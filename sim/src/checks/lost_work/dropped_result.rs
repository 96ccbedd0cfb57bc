//! Checks that a tool's or child agent's result that was ready before its conversation's next model request is in that
//! request, or is used elsewhere.
//!
//! A result is tracked by its marker (unique taint token), or else by its leaves (the strings and numbers in its JSON).

use rustc_hash::FxHashSet;
use stormlab_mock_model::Marker;

use super::{RECORD_ADVICE, is_required};
use crate::checks::Violation;
use crate::data_flow::{
    Experiment, MarkerSourceKind, Mutation, is_null_text, is_status_word, list_leaves, normalise_text,
};
use crate::ids::ConversationId;
use crate::run::{Execution, Run, ToolCallRecord};
use crate::trace::{EventPosition, OperationState, OperationStatus};

/// No history trimming removes a result from a batch of at most this many tool calls before the model has seen it.
const MAX_UNTRIMMED_BATCH_SIZE: usize = 2;
const EMPTY_JSON_VALUES: [&str; 4] = ["[]", "{}", "\"\"", "null"];
const NULL_ADVICE: &str = "Return the result from every wrapper, and serialise it for the model.";

/// Reports the result of `tool_call` if the conversation continued without it.
pub(super) fn check_dropped_result(
    run: &Run,
    tool_call: &ToolCallRecord,
    consumed_markers: &FxHashSet<Marker>,
) -> Option<Violation> {
    let (ready_at, description) = find_unconsumed_result(run, tool_call, consumed_markers)?;
    let mut request_starts = run.iter_conversation_calls(tool_call.conversation).map(|call| call.state.start);
    let next_request = request_starts.find(|&start| start > tool_call.requested_at)?;
    let task = run.conversations[tool_call.conversation].task;
    let is_cancelled = run.trace.tasks[task].cancelled_at.is_some_and(|position| position < next_request);
    let is_killed = run.trace.iter_kills().any(|kill| (tool_call.requested_at..next_request).contains(&kill));
    if next_request < ready_at || is_cancelled || is_killed {
        return None;
    }
    let received_text = tool_call.result.as_ref().map(|result| &*result.text);
    // An application that picks an empty field from the result correctly sends nothing.
    let result_text = tool_call.execution.and_then(|id| run.execution(id).result);
    let has_empty_field =
        result_text.is_some_and(|text| EMPTY_JSON_VALUES.iter().any(|empty| text.contains(empty)));
    let is_null = received_text.is_some_and(is_null_text) && !has_empty_field;
    let agent = run.agent_name(tool_call.conversation);
    let message = format!("{description} was ready, and {agent} continued without ever receiving it");
    let violation = Violation::new("dropped", next_request, message)
        .tool(&tool_call.tool)
        .advice(if is_null { NULL_ADVICE } else { RECORD_ADVICE })
        .mark_evidence_indirect();

    let concurrent_operations = run.trace.operations.iter_enumerated().filter(|(id, operation)| {
        (tool_call.requested_at..next_request).contains(&operation.state.start)
            && run.find_operation_task(*id).is_none_or(|other| other == task)
    });
    let concurrent_states = concurrent_operations.map(|(_, operation)| &operation.state);
    let has_delayed_result = |state: &OperationState| {
        state.is_delayed && state.start < ready_at && state.end.is_some_and(|end| end <= ready_at)
    };
    let has_failed_or_delayed_sibling = concurrent_states.clone().any(has_failed_or_delayed);
    let is_overwritten =
        is_null || is_overwritten(run, tool_call, consumed_markers, has_failed_or_delayed_sibling);
    if run.shares_call_id(tool_call) {
        return Some(violation.suppress_if_call_id_is_shared(run, tool_call));
    }
    if concurrent_states.clone().any(has_delayed_result) {
        return Some(violation.suppress("the result came after injected latency, and may have timed out"));
    }
    let batch_size = run.model_call(tool_call.model_call).tool_calls.len();
    if batch_size > MAX_UNTRIMMED_BATCH_SIZE && !is_overwritten && !has_failed_or_delayed_sibling {
        return Some(violation.suppress("a result of a large batch may have been trimmed"));
    }
    Some(match (tool_call.child, tool_call.execution) {
        (Some(child), _) if is_null || is_required_text(run, child) => violation,
        (None, Some(id)) => add_experiment(run, violation, run.execution(id), is_overwritten),
        _ => violation.suppress_if_in_baseline(run),
    })
}

fn has_failed_or_delayed(state: &OperationState) -> bool {
    state.is_delayed || state.status == OperationStatus::Failed
}

/// An application may pick fields from a structured answer, but the plain text of a required child must arrive.
fn is_required_text(run: &Run, child: ConversationId) -> bool {
    let reply = run.last_model_call(child).reply;
    is_required(run, child) && reply.calls.is_empty() && !reply.text.starts_with(['{', '['])
}

/// Requires `violation` to be confirmed by an experiment: a rerun that changes the result of `execution`. If any output
/// then changes, the result was used, for example in reworded form.
fn add_experiment(
    run: &Run,
    violation: Violation,
    execution: Execution<'_>,
    is_overwritten: bool,
) -> Violation {
    let is_marked = execution.result_marker.is_some();
    if is_marked && run.has_workflow_plan() {
        return violation;
    }
    if !is_marked && !run.flow_log.replaceable_results.contains(&execution.id) {
        return match is_overwritten {
            true => violation.suppress_if_in_baseline(run),
            false => violation.suppress(
                "the tool's result cannot be replaced, so no experiment can show whether it is used",
            ),
        };
    }
    // Code that only compares a result with a constant is unaffected by other values, but fails on a null.
    let mutation = if is_overwritten { Mutation::All } else { Mutation::Erase };
    let violation =
        violation.require_experiment(Experiment::UnusedResult { execution: execution.id, mutation });
    // A wrapper may always replace a tool's acknowledgement with its own.
    let is_acknowledgement = execution.invocation.config.is_some_and(|config| config.effect)
        || !is_marked && list_result_leaves(execution).iter().all(|leaf| is_status_word(leaf));
    if is_acknowledgement && !is_overwritten { violation.suppress_if_in_baseline(run) } else { violation }
}

/// Whether an error or a sibling's result replaced the result of `tool_call`.
fn is_overwritten(
    run: &Run,
    tool_call: &ToolCallRecord,
    consumed_markers: &FxHashSet<Marker>,
    has_failed_or_delayed_sibling: bool,
) -> bool {
    let Some(result) = &tool_call.result else { return has_failed_or_delayed_sibling };
    let is_text_of = |sibling: &ToolCallRecord| {
        let state = sibling.execution.map(|id| run.operation_state(id));
        sibling.result.as_ref().is_some_and(|other| other.text == result.text)
            && (state.is_some_and(has_failed_or_delayed)
                || has_trackable_result(run, sibling)
                    && find_unconsumed_result(run, sibling, consumed_markers).is_none())
    };
    run.markers.find_in_text(&result.text).any(|(_, source)| source.kind == MarkerSourceKind::Error)
        || run.model_call(tool_call.model_call).tool_calls.iter().any(is_text_of)
}

fn has_trackable_result(run: &Run, tool_call: &ToolCallRecord) -> bool {
    tool_call.child.is_some()
        || tool_call.execution.is_some_and(|id| !list_result_leaves(run.execution(id)).is_empty())
}

fn list_result_leaves(execution: Execution<'_>) -> Vec<String> {
    list_leaves(execution.result.map_or("", |result| result))
}

/// If the result of `tool_call` seems to be in no request and no outcome, returns the position at which the result was
/// ready, and its description.
fn find_unconsumed_result(
    run: &Run,
    tool_call: &ToolCallRecord,
    consumed_markers: &FxHashSet<Marker>,
) -> Option<(EventPosition, String)> {
    let Some(child) = tool_call.child.map(|child| run.find_last_handoff_target(child)) else {
        let execution = run.execution(tool_call.execution?);
        let ready_at =
            execution.state.delivered_at().filter(|_| execution.invocation.conversation.is_some())?;
        let is_unconsumed = match execution.result_marker {
            Some(marker) => !consumed_markers.contains(&marker),
            None => run.flow_log.is_recorded && lacks_value(run, tool_call, execution),
        };
        return is_unconsumed.then(|| (ready_at, format!("the result of {}", tool_call.tool)));
    };
    let answer = run.find_answer_before(child, run.trace.last_position())?;
    let mut markers = run.iter_answer_markers(answer).peekable();
    let is_unconsumed = markers.peek().is_some() && markers.all(|marker| !consumed_markers.contains(&marker));
    // On its last turn, what looks like an answer may be a draft that the child had no turn left to verify.
    let may_be_draft = answer.requests_revision
        || run.agent_config(child).max_turns.is_some_and(|limit| answer.turn >= limit);
    let may_be_discarded = may_be_draft || answer.may_be_cleanup;
    if !is_unconsumed || may_be_discarded || run.conversations[child].parent != Some(tool_call.conversation) {
        return None;
    }
    Some((answer.state.end?, format!("the answer of {}", run.agent_name(child))))
}

/// Whether what the model received for `tool_call` has none of the leaves that distinguish the result of `execution`.
fn lacks_value(run: &Run, tool_call: &ToolCallRecord, execution: Execution<'_>) -> bool {
    let Some(received) = &tool_call.result else {
        let latest_call = run.last_model_call(tool_call.conversation).id;
        return run.lacks_result_value(tool_call.conversation, latest_call, execution);
    };
    if execution.result == Some(&received.text) {
        return false;
    }
    let leaves = list_result_leaves(execution);
    let siblings = run.model_call(tool_call.model_call).tool_calls.iter().filter_map(|call| call.execution);
    let sibling_leaves: FxHashSet<_> = siblings
        .filter(|&id| id != execution.id)
        .flat_map(|id| list_result_leaves(run.execution(id)))
        .collect();
    let own_leaves: Vec<_> = leaves.iter().filter(|leaf| !sibling_leaves.contains(*leaf)).cloned().collect();
    let distinguishing_leaves = if own_leaves.is_empty() { leaves } else { own_leaves };
    let text = normalise_text(&received.text);
    !distinguishing_leaves.is_empty() && !distinguishing_leaves.iter().any(|leaf| text.contains(leaf))
}
