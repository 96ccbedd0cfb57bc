//! Queries on which data a model reply or a task received as input.

use super::text::{list_leaves, list_patterns, normalise_text};
use super::{MarkerLocation, MarkerObservation, MarkerSource, MarkerSourceKind};
use crate::ids::{OperationId, TaskId};
use crate::run::Run;

/// A shorter leaf (string or number) of an input does not identify its task.
const MIN_INPUT_LEAF_LENGTH: usize = 8;
/// A shorter user id is in many texts by chance.
const MIN_USER_ID_LENGTH: usize = 2;

impl Run {
    /// The model calls that led to the reply `source`: those of its conversation, and of each one that they quote.
    pub(crate) fn list_contributing_calls(&self, source: MarkerSource) -> Vec<OperationId> {
        let mut conversations = Vec::from_iter(source.conversation);
        for observation in self.markers.observations.iter().rev() {
            if let MarkerLocation::Request(id) = observation.location
                && observation.position < source.position
                && conversations.contains(&self.model_call(id).conversation)
                && let Some(author) =
                    observation.source.conversation.filter(|author| !conversations.contains(author))
            {
                conversations.push(author);
            }
        }
        let calls = conversations.into_iter().flat_map(|id| self.iter_conversation_calls(id));
        calls.filter(|call| call.state.start < source.position).map(|call| call.id).collect()
    }

    /// Whether a request that led to the reply `source` contains the marker (unique taint token) of an input, which
    /// makes it private.
    pub(crate) fn is_derived_from_task_input(&self, source: MarkerSource) -> bool {
        let calls = self.list_contributing_calls(source);
        self.markers.observations.iter().any(|observation| {
            observation.source.kind == MarkerSourceKind::Input
                && matches!(observation.location, MarkerLocation::Request(id) if calls.contains(&id))
        })
    }

    /// The earlier tasks whose input or replies are in a request of `task`.
    pub(crate) fn list_received_turns(&self, task: TaskId) -> Vec<TaskId> {
        let is_received = |observation: &&MarkerObservation| matches!(observation.location, MarkerLocation::Request(id) if self.find_operation_task(id) == Some(task));
        let sources =
            self.markers.observations.iter().filter(is_received).map(|observation| observation.source.task);
        sources.filter(|&source| source < task).collect()
    }

    /// Whether two tasks have the same user and the same thread.
    pub(crate) fn is_same_thread(&self, left: TaskId, right: TaskId) -> bool {
        let (left, right) = (&self.compiled.tasks[left], &self.compiled.tasks[right]);
        left.user == right.user && left.thread == right.thread
    }

    /// Whether another task of the same thread was running at the same time as `task`.
    pub(crate) fn overlaps_own_thread(&self, task: TaskId) -> bool {
        let starts_before_end =
            |left: TaskId, right| self.trace.tasks[left].start < self.trace.task_end_or_last(right);
        self.trace.tasks.indices().any(|other| {
            other != task
                && self.is_same_thread(task, other)
                && starts_before_end(task, other)
                && starts_before_end(other, task)
        })
    }

    /// Whether the normalised `text` contains the id of the user of `task`.
    pub(crate) fn mentions_user(&self, text: &str, task: TaskId) -> bool {
        let pattern = normalise_text(&self.compiled.tasks[task].user);
        pattern.trim().len() >= MIN_USER_ID_LENGTH && text.contains(&pattern)
    }

    /// The started tasks whose unmarked input is in `text`, by a part that no other task's input has.
    pub(crate) fn find_unmarked_inputs(&self, text: &str) -> Vec<TaskId> {
        let text = normalise_text(text);
        let is_in_text =
            |&task: &TaskId| self.compiled.input_patterns[task].iter().any(|pattern| text.contains(pattern));
        self.trace.tasks.indices().filter(is_in_text).collect()
    }
}

/// For each of `inputs`, the patterns that no other input contains.
pub(crate) fn list_unique_patterns(inputs: &[&str]) -> Vec<Vec<String>> {
    let normalised: Vec<_> = inputs.iter().map(|input| normalise_text(input)).collect();
    let is_unique = |pattern: &String| normalised.iter().filter(|input| input.contains(pattern)).count() <= 1;
    let list_candidates = |input: &str| {
        list_patterns(input)
            .into_iter()
            .chain(list_leaves(input).into_iter().filter(|leaf| leaf.len() > MIN_INPUT_LEAF_LENGTH))
    };
    inputs.iter().map(|input| list_candidates(input).filter(is_unique).collect()).collect()
}
