//! Checks that an error is never stored in the agent's memory as a fact, and an earlier result is never presented as a
//! new one.

use rustc_hash::FxHashSet;
use stormlab_mock_model::Marker;
use stormlab_ports::RecordStatus;

use super::Violation;
use super::check::Checker;
use crate::data_flow::{
    MarkerLocation, MarkerObservation, MarkerSourceKind, contains_any_leaf, is_null_text, list_leaves,
    normalise_text, observe_errors,
};
use crate::run::{Execution, Run, ToolCallRecord};

/// A result whose leaves (strings and numbers) have fewer characters in total may be in another text by chance.
const MIN_DISTINCTIVE_LENGTH: usize = 12;
const FAILURE_RECORD_ADVICE: &str =
    "Store a failure as a short record with the status `failed`, and present it as one past attempt.";
const SUMMARY_ADVICE: &str = "If the summary fails, keep the history or fail the task.";
const CACHE_ADVICE: &str =
    "Do not cache a tool whose result can change. If it cannot, declare it `cached: true`.";

pub(super) struct MemoryMisuse;

impl Checker for MemoryMisuse {
    const ID: &str = "memory-misuse";
    const FIRES_WHEN: &str = "an injected error is stored without a failed status, reaches another thread with no \
                              such write, or replaces the history as its summary; a tool call that never ran is \
                              answered with an earlier execution's result";
    const IGNORES: &str = "a tool error sent to the model that called the tool; a record marked `failed`; tools \
                           declared `cached`";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut violations = Vec::new();
        let mut stored_errors = FxHashSet::default();
        let mut observations = observe_errors(run);
        // Errors are matched by their text only in memory writes that lack their marker (unique taint token).
        let is_marked = |location| {
            let mut observations = run.markers.observations.iter();
            observations.any(|observation| {
                observation.source.kind == MarkerSourceKind::Error && observation.location == location
            })
        };
        observations.retain(|observation| {
            matches!(observation.location, MarkerLocation::Memory(_)) && !is_marked(observation.location)
        });
        observations.extend(
            run.markers
                .observations
                .iter()
                .filter(|observation| observation.source.kind == MarkerSourceKind::Error),
        );
        for observation in &observations {
            let violation = if let MarkerLocation::Memory(index) = observation.location {
                stored_errors.insert(observation.marker);
                (run.trace.memory_writes[index].record.status == RecordStatus::Fact).then(|| {
                    let message = "an error was stored in memory as a fact";
                    Violation::new("stored", observation.position, message).advice(FAILURE_RECORD_ADVICE)
                })
            } else if stored_errors.contains(&observation.marker) {
                None
            } else {
                check_error_in_request(run, observation)
            };
            violations.extend(violation.map(|violation| violation.with_marker(observation.marker)));
        }
        violations.extend(run.tool_calls.iter().filter_map(|tool_call| check_stale_result(run, tool_call)));
        violations
    }
}

/// Reports an error that was never written to memory, in a request of another thread or in place of a summary.
fn check_error_in_request(run: &Run, observation: &MarkerObservation) -> Option<Violation> {
    let MarkerLocation::Request(call) = observation.location else { return None };
    let tasks = &run.compiled.tasks;
    let (source_task, reading_task) =
        (&tasks[observation.source.task], &tasks[run.find_operation_task(call)?]);
    if source_task.user == reading_task.user && source_task.thread != reading_task.thread {
        let message = format!(
            "an injected error from thread {} is in a request of thread {}, with no memory write marked `failed`",
            source_task.thread, reading_task.thread
        );
        return Some(Violation::new("recalled", observation.position, message).advice(FAILURE_RECORD_ADVICE));
    }
    let (summariser, reader) = (observation.source.conversation?, run.model_call(call).conversation);
    // An error may propagate to an ancestor conversation, as the reason why its child has no answer.
    let is_reader_ancestor = |summarised| run.iter_ancestors(summarised).any(|id| id == reader);
    if !run.conversations[summariser].is_summary_call()
        || run.conversations[reader].is_summary_call()
        || run.find_predecessor(summariser).is_some_and(is_reader_ancestor)
    {
        return None;
    }
    let message = format!("a summariser's error replaced the history of {}", run.agent_name(reader));
    Some(Violation::new("summary", observation.position, message).advice(SUMMARY_ADVICE))
}

/// Reports a tool call that did not run, and whose result is that of an earlier execution of the same tool.
fn check_stale_result(run: &Run, tool_call: &ToolCallRecord) -> Option<Violation> {
    let (config, result) = (run.tool_config(tool_call.tool_index)?, tool_call.result.as_ref()?);
    // A task that was restarted or sent twice may answer the same call from its journal.
    let is_regenerated = tool_call.original_call.model_call != tool_call.model_call;
    if is_regenerated
        || config.cached
        || config.idempotent
        || tool_call.execution.is_some()
        || tool_call.child.is_some()
    {
        return None;
    }
    let earlier_execution = run.iter_executions().find(|execution| {
        *execution.invocation.tool == tool_call.tool
            && execution.state.delivered_at().is_some_and(|end| end < tool_call.requested_at)
            && contains_result(run, &result.text, *execution)
    })?;
    // Among tool calls with equal arguments, this call's execution may have been attributed to another.
    let may_have_run = || {
        let window = tool_call.requested_at..result.position;
        run.iter_executions()
            .any(|other| *other.invocation.tool == tool_call.tool && window.contains(&other.state.start))
    };
    if may_have_run() {
        return None;
    }
    let message =
        format!("{} did not run, and the model received an earlier result as if it had", tool_call.tool);
    let violation =
        Violation::new("stale", result.position, message).tool(&tool_call.tool).advice(CACHE_ADVICE);
    let earlier_call = earlier_execution.invocation.tool_call.map(|id| &run.tool_calls[id]);
    let is_repeated_effect = config.effect
        && earlier_call.is_some_and(|earlier| {
            earlier.signature == tool_call.signature
                && run.conversations[earlier.conversation].task
                    == run.conversations[tool_call.conversation].task
        });
    if is_repeated_effect {
        return Some(violation.suppress("a repeated effect was answered with its first receipt"));
    }
    Some(violation.suppress_if_call_id_is_shared(run, tool_call))
}

/// Whether `text` contains the result of `execution`, and not only a word that an error message might also use.
fn contains_result(run: &Run, text: &str, execution: Execution<'_>) -> bool {
    if let Some(marker) = execution.result_marker {
        return Marker::find_all(text).any(|text_marker| text_marker == marker);
    }
    let result = execution.result.map_or("", |result| result);
    let (mut leaves, normalised) = (list_leaves(result), normalise_text(text));
    // An error message may quote the arguments, as the result did.
    let arguments = normalise_text(execution.invocation.arguments);
    leaves.retain(|leaf| !arguments.contains(leaf));
    let earlier_call = execution.invocation.tool_call.map(|id| &run.tool_calls[id]);
    let is_earlier_text =
        earlier_call.and_then(|call| call.result.as_ref()).is_some_and(|earlier| *earlier.text == *text);
    let is_distinctive = leaves.iter().map(|leaf| leaf.trim().len()).sum::<usize>() >= MIN_DISTINCTIVE_LENGTH;
    normalised == normalise_text(result) && !is_null_text(text)
        || is_earlier_text && contains_any_leaf(text, &leaves)
        || is_distinctive && leaves.iter().all(|leaf| normalised.contains(leaf))
}
