//! The abstract state of a run at each model call: which kinds of unusual event precede the call.

use rustc_hash::FxHashMap;

use crate::ids::{OperationId, TaskId};
use crate::run::{Run, ToolCallRecord};
use crate::trace::EventPosition;

/// The default value is the state of a model call that no unusual event precedes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AbstractState {
    /// The previous model call of the conversation had a fault, or was abandoned.
    follows_failed_model_call: bool,
    /// A tool call of the previous turn failed or was denied, or its child agent gave no answer.
    follows_failed_tool_call: bool,
    /// Another conversation of the task had ended without an answer when this one started.
    follows_failed_conversation: bool,
    /// The agent has had an earlier conversation under the same parent, as in a second round.
    is_repeated_conversation: bool,
    /// A conversation of the task has called one tool more than once.
    follows_repeated_tool_call: bool,
    /// The target (the application under test) has been killed.
    follows_restart: bool,
}

/// The abstract state at each model call of a run.
pub(super) type StatesByCall = FxHashMap<OperationId, AbstractState>;

pub(super) fn compute_states(run: &Run) -> StatesByCall {
    let first_failures =
        find_first_in_each_task(run.conversations.iter_enumerated().filter_map(|(id, conversation)| {
            let has_failed = conversation.answer.is_none() && conversation.handoff_target.is_none();
            Some((conversation.task, run.last_model_call(id).state.end.filter(|_| has_failed)?))
        }));
    let repeated_calls = run.tool_calls.iter().filter(|call| call.ordinal > 1);
    let first_repeats = find_first_in_each_task(
        repeated_calls.map(|call| (run.conversations[call.conversation].task, call.requested_at)),
    );
    let first_kill = run.trace.iter_kills().next();

    let mut states = StatesByCall::default();
    for (id, conversation) in run.conversations.iter_enumerated() {
        let first_failure = first_failures.get(&conversation.task);
        let first_repeat = first_repeats.get(&conversation.task);
        let mut state = AbstractState {
            follows_failed_conversation: first_failure.is_some_and(|&end| end < run.conversation_start(id)),
            is_repeated_conversation: conversation.ordinal > 1,
            ..AbstractState::default()
        };
        for call in run.iter_conversation_calls(id) {
            state.follows_repeated_tool_call = first_repeat.is_some_and(|&repeat| repeat < call.state.start);
            state.follows_restart = first_kill.is_some_and(|kill| kill < call.state.start);
            states.insert(call.id, state);
            state.follows_failed_model_call =
                call.state.fault.is_some() || call.state.delivered_at().is_none();
            state.follows_failed_tool_call = !call.tool_calls.iter().all(|call| has_succeeded(run, call));
        }
    }
    states
}

fn find_first_in_each_task(
    events: impl Iterator<Item = (TaskId, EventPosition)>,
) -> FxHashMap<TaskId, EventPosition> {
    let mut first_positions = FxHashMap::default();
    for (task, position) in events {
        let first_position = first_positions.entry(task).or_insert(position);
        *first_position = position.min(*first_position);
    }
    first_positions
}

fn has_succeeded(run: &Run, call: &ToolCallRecord) -> bool {
    match (call.child, call.execution) {
        (Some(child), _) => run.conversations[child].answer.is_some(),
        (None, Some(execution)) => run.operation_state(execution).delivered_at().is_some(),
        (None, None) => run.tool_config(call.tool_index).is_some_and(|config| config.approval.is_none()),
    }
}
