//! Value tracking: finds the inputs, results and errors that carry no marker (unique taint token), by their own
//! content.
//!
//! A match only suggests a flow, because the target (the application under test) may have the same text from elsewhere.
//! An experiment (a rerun with the value changed) confirms or refutes the flow.

use std::collections::BTreeMap;

use aho_corasick::AhoCorasick;
use stormlab_mock_model::script::{Fault, ModelFault, ToolFault, TransportFault};
use stormlab_mock_model::{Marker, StableHash};

use super::text::{list_leaves, list_patterns, normalise_text, truncate_leaf};
use super::{MarkerLocation, MarkerObservation, MarkerSource, MarkerSourceKind};
use crate::ids::{ConversationId, OperationId};
use crate::run::{Execution, Run};
use crate::scenario::hash_task;

/// A tracked value. `marker` is only its identifier, and occurs in no text.
struct TrackedValue {
    marker: Marker,
    source: MarkerSource,
    patterns: Vec<String>,
}

fn derive_value_marker(id: OperationId) -> Marker {
    Marker::from_hash(StableHash::default().with_text("value").with_number(id.raw()))
}

/// The text of the input or the result that `source` stands for.
pub(crate) fn find_source_text(run: &Run, source: MarkerSource) -> Option<&str> {
    match source.kind {
        MarkerSourceKind::Input => Some(&run.compiled.tasks[source.task].input),
        MarkerSourceKind::Result(id) => run.execution(id).result.map(|result| &**result),
        _ => None,
    }
}

/// Where inputs, and results without a marker, seem to appear, in event order.
pub(crate) fn observe_values(run: &Run) -> Vec<MarkerObservation> {
    if !run.flow_log.is_recorded || run.trace.tasks.len() == 1 && run.conversations.len() <= 1 {
        return Vec::new();
    }
    // The target may extract a part of an input, without the marker.
    let inputs = run.trace.tasks.iter_enumerated().map(|(task, record)| {
        let (kind, position) = (MarkerSourceKind::Input, record.start);
        let marker = Marker::from_hash(hash_task(task).with_text("value"));
        (marker, MarkerSource { kind, position, task, conversation: None })
    });
    let results =
        run.iter_executions().filter(|execution| execution.result_marker.is_none()).filter_map(|execution| {
            let source = MarkerSource {
                kind: MarkerSourceKind::Result(execution.id),
                position: execution.state.delivered_at()?,
                task: execution.invocation.task?,
                conversation: execution.invocation.conversation,
            };
            Some((derive_value_marker(execution.id), source))
        });
    let mut values = Vec::new();
    for (marker, source) in inputs.chain(results) {
        let text = find_source_text(run, source).unwrap_or_default();
        values.push(TrackedValue { marker, source, patterns: list_patterns(text) });
    }
    find_observations(run, values)
}

/// Where a client library's wording of an injected error seems to appear, if the run has any memory write.
pub(crate) fn observe_errors(run: &Run) -> Vec<MarkerObservation> {
    if !run.flow_log.is_recorded || run.trace.memory_writes.is_empty() {
        return Vec::new();
    }
    let mut values = Vec::new();
    for (id, operation) in run.trace.operations.iter_enumerated() {
        let (Some(fault), Some(position)) = (operation.state.fault, operation.state.end) else { continue };
        let Some(task) = run.find_operation_task(id) else { continue };
        let conversation = run.find_operation_conversation(id);
        let source = MarkerSource { kind: MarkerSourceKind::Error, position, task, conversation };
        values.push(TrackedValue {
            marker: derive_value_marker(id),
            source,
            patterns: list_error_phrases(fault),
        });
    }
    find_observations(run, values)
}

/// The normalised phrases in which HTTP clients and SDKs report `fault`, if they do not quote the response body.
fn list_error_phrases(fault: Fault) -> Vec<String> {
    use TransportFault::{BadRequest, ContextOverflow, Overloaded, RateLimit, ServerError};
    let (status_codes, phrases): (&[u16], &[&str]) = match fault {
        Fault::Model(ModelFault::Transport(fault)) => match fault {
            BadRequest | ContextOverflow => (&[400], &["bad request", "badrequesterror"]),
            RateLimit | TransportFault::LongRateLimit | TransportFault::InsufficientQuota => {
                (&[429], &["too many requests", "ratelimiterror"])
            }
            ServerError | TransportFault::StreamFailure => {
                (&[500], &["internal server error", "internalservererror"])
            }
            Overloaded | TransportFault::StreamError => {
                (&[503, 529], &["service unavailable", "overloadederror"])
            }
            TransportFault::Reset | TransportFault::EndEarly => (
                &[],
                &[
                    "connection error",
                    "connection reset",
                    "connection lost",
                    "closed connection",
                    "fetch failed",
                ],
            ),
            _ => (&[], &["timed out", "timeouterror"]),
        },
        Fault::Tool(ToolFault::FailBefore | ToolFault::FailAfter | ToolFault::FailUncertain) => {
            (&[], &["the service behind this tool"])
        }
        _ => (&[], &[]),
    };
    let statuses = status_codes
        .iter()
        .flat_map(|code| ["error", "code", "status", "http"].map(|label| format!(" {label} {code} ")));
    statuses.chain(phrases.iter().map(|phrase| format!(" {phrase} "))).collect()
}

/// Finds the patterns of `values` in the text that the target sent. A match counts from the pattern's first source
/// until another task also produces that pattern. A pattern that was sent before any source is static text.
fn find_observations(run: &Run, mut values: Vec<TrackedValue>) -> Vec<MarkerObservation> {
    values.sort_by_key(|value| value.source.position);
    let mut values_by_pattern = BTreeMap::<&str, Vec<&TrackedValue>>::new();
    for value in &values {
        for pattern in &value.patterns {
            values_by_pattern.entry(pattern).or_default().push(value);
        }
    }
    if values_by_pattern.is_empty() {
        return Vec::new();
    }
    let matcher =
        AhoCorasick::new(values_by_pattern.keys()).expect("the patterns of one run fit in an automaton");
    let mut pattern_values: Vec<_> = values_by_pattern.into_values().collect();
    let mut observations = Vec::<MarkerObservation>::new();
    for sent_text in run.list_sent_texts() {
        let first_index = observations.len();
        for pattern_match in matcher.find_overlapping_iter(&normalise_text(sent_text.text)) {
            let values = &mut pattern_values[pattern_match.pattern()];
            let earlier =
                &values[..values.partition_point(|value| value.source.position < sent_text.position)];
            if earlier.is_empty() {
                values.clear();
                continue;
            }
            for (marker, source) in select_sources(run, earlier, sent_text.location) {
                if observations[first_index..].iter().all(|other| other.marker != marker) {
                    let (location, position) = (sent_text.location, sent_text.position);
                    observations.push(MarkerObservation { marker, source, location, position });
                }
            }
        }
    }
    observations
}

/// Which of the `values` that share a pattern may be the source of its match at `location`.
fn select_sources(
    run: &Run,
    values: &[&TrackedValue],
    location: MarkerLocation,
) -> Vec<(Marker, MarkerSource)> {
    let (first, last) = (values[0], values[values.len() - 1]);
    if last.source.kind == MarkerSourceKind::Error {
        return vec![(last.marker, last.source)];
    }
    if values.iter().any(|value| value.source.task != first.source.task) {
        return Vec::new();
    }
    // A value that belongs to no single conversation is attributed to its first source.
    if values.iter().any(|value| value.source.conversation.is_none()) {
        return vec![(first.marker, MarkerSource { conversation: None, ..first.source })];
    }
    let mut sources = Vec::<(Marker, MarkerSource)>::new();
    for value in values.iter().rev() {
        if sources.iter().all(|(_, later)| later.conversation != value.source.conversation) {
            sources.push((value.marker, value.source));
        }
    }
    if let MarkerLocation::Request(id) = location
        && let Some(&own) =
            sources.iter().find(|(_, source)| source.conversation == Some(run.model_call(id).conversation))
    {
        return vec![own];
    }
    sources
}

/// Whether `text` contains the start of any of the normalised `leaves`, the strings and numbers of a JSON value.
pub(crate) fn contains_any_leaf(text: &str, leaves: &[String]) -> bool {
    let text = normalise_text(text);
    leaves.iter().any(|leaf| text.contains(truncate_leaf(leaf)))
}

impl Run {
    /// Whether `execution` returned data without a marker, and no later request of `conversation` contains any of
    /// it. `latest_call` is the conversation's current model call, which is not in `model_calls` yet.
    pub(crate) fn lacks_result_value(
        &self,
        conversation: ConversationId,
        latest_call: OperationId,
        execution: Execution<'_>,
    ) -> bool {
        let leaves = list_leaves(execution.result.map_or("", |result| result));
        let calls = self.conversations[conversation].model_calls.iter().copied().chain([latest_call]);
        let mut texts = calls.filter(|&id| id > execution.id).flat_map(|id| self.list_new_texts(id));
        self.flow_log.is_recorded && !leaves.is_empty() && !texts.any(|text| contains_any_leaf(text, &leaves))
    }
}
