//! Tracks data through the target (the application under test).
//!
//! Text that the simulator generates carries a marker (unique taint token). Values that come from the scenario or from
//! the target's own tools are tracked by their content, and an experiment (a rerun that changes them) confirms where
//! they flow.

mod experiment;
mod flow_log;
mod provenance;
mod text;
mod values;
mod variation;

use rustc_hash::FxHashMap;
use stormlab_mock_model::Marker;

pub(crate) use experiment::Experiment;
pub(crate) use flow_log::{FlowLog, SentText};
pub(crate) use provenance::list_unique_patterns;
pub(crate) use text::{
    is_null_text, is_prose, is_status_word, list_leaves, list_patterns, normalise_text, parse_container,
};
pub(crate) use values::{contains_any_leaf, find_source_text, observe_errors, observe_values};
pub use variation::ResultReplacement;
pub(crate) use variation::{Mutation, Variation, vary_marker, vary_text};

use crate::ids::{ConversationId, OperationId, TaskId, ToolCallId};
use crate::trace::EventPosition;

/// The kind of text that a marker was inserted into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkerSourceKind {
    /// A task's input.
    Input,
    /// An argument of this tool call.
    Argument(ToolCallId),
    /// An argument of this call to a tool that delegates or hands off.
    Delegation(ToolCallId),
    /// A final answer.
    Answer,
    /// The text of a reply that is not a final answer, such as a truncated one.
    NonFinalReply,
    /// The result of this tool execution.
    Result(OperationId),
    /// An injected error.
    Error,
}

/// Where a marker was first inserted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MarkerSource {
    /// The kind of text that contains it.
    pub kind: MarkerSourceKind,
    /// The event at which the target received it.
    pub position: EventPosition,
    /// The task that it was generated for.
    pub task: TaskId,
    /// The conversation that it was generated for, unless there are none or several.
    pub conversation: Option<ConversationId>,
}

/// Where a marker can appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkerLocation {
    /// In the request of this model call. Only the first appearance in each conversation is recorded.
    Request(OperationId),
    /// In the arguments of this tool execution or approval request.
    Arguments(OperationId),
    /// In what the body of this tool execution returned.
    Result(OperationId),
    /// In the memory write with this index.
    Memory(usize),
    /// In this task's outcome.
    Outcome(TaskId),
}

/// One appearance of a marker in what the target sent.
#[derive(Clone, Copy, Debug)]
pub struct MarkerObservation {
    /// The marker.
    pub marker: Marker,
    /// Where the marker was inserted.
    pub source: MarkerSource,
    /// Where the marker appeared.
    pub location: MarkerLocation,
    /// The event in which the marker appeared.
    pub position: EventPosition,
}

/// The sources and observations of the markers of one run.
#[derive(Clone, Debug, Default)]
pub struct MarkerIndex {
    sources: FxHashMap<Marker, MarkerSource>,
    /// Every appearance of an inserted marker, in event order.
    pub observations: Vec<MarkerObservation>,
}

impl MarkerIndex {
    /// Where `marker` was first inserted, if this run inserted it.
    pub fn find_source(&self, marker: Marker) -> Option<MarkerSource> {
        self.sources.get(&marker).copied()
    }

    /// Every marker that this run inserted, in no particular order.
    pub fn iter_markers(&self) -> impl Iterator<Item = Marker> {
        self.sources.keys().copied()
    }

    /// The markers in `text` that this run inserted, in order, each with its source.
    pub fn find_in_text(&self, text: &str) -> impl Iterator<Item = (Marker, MarkerSource)> {
        Marker::find_all(text).filter_map(|marker| Some((marker, self.find_source(marker)?)))
    }

    /// Records the source of a marker. Content that several conversations repeat belongs to none of them.
    pub(crate) fn insert(&mut self, marker: Marker, source: MarkerSource) {
        let first_source = self.sources.entry(marker).or_insert(source);
        if first_source.conversation != source.conversation {
            first_source.conversation = None;
        }
    }

    /// Forgets the source of each marker in `text`, which is about to be generated again.
    pub(crate) fn remove_sources(&mut self, text: &str) {
        for marker in Marker::find_all(text) {
            self.sources.remove(&marker);
        }
    }

    /// Records an observation for each inserted marker in `text`.
    pub(crate) fn observe_text(&mut self, text: &str, location: MarkerLocation, position: EventPosition) {
        for marker in Marker::find_all(text) {
            if let Some(source) = self.find_source(marker) {
                self.observations.push(MarkerObservation { marker, source, location, position });
            }
        }
    }
}
