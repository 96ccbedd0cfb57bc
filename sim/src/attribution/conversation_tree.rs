//! Builds the tree of conversations, identifies each by a hash of its path from the root, and keeps the indexes that
//! are searched to attribute a model request to a conversation.

use std::collections::BTreeSet;

use oxc_index::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};
use stormlab_mock_model::{Marker, StableHash, ToolCallCounts};
use stormlab_ports::{Message, Request, Text, ToolCall};

use super::request_features::RequestFeatures;
use crate::data_flow::MarkerSourceKind;
use crate::ids::{ConversationId, OperationId, TaskId, ToolCallId};
use crate::run::{Conversation, ModelCall, ParentEdge, Run, ToolCallRecord};
use crate::scenario::SUMMARISER;
use crate::scenario::hash_task;

/// How a rule attributed the first request of a conversation.
#[derive(Clone, Copy)]
pub(super) struct ConversationStart {
    pub task: TaskId,
    pub is_task_known: bool,
    pub parent_edge: ParentEdge,
}

/// The state of a conversation that is needed only while the run is in progress.
#[derive(Debug, Default)]
pub(crate) struct ConversationState {
    /// Identifies the conversation by its path in the tree.
    pub identity_hash: StableHash,
    /// Identifies the agent within its task.
    pub agent_hash: StableHash,
    /// The conversation's tool calls, including those that the same agent made earlier in a cycle of handoffs.
    pub call_counts: ToolCallCounts,
    /// The delegation tools that the conversation's ancestors are waiting on.
    pub ancestor_pending_tools: Vec<Text>,
    /// A hash of the names of the tools in the latest request.
    pub offered_tools_hash: StableHash,
    /// The unfinished conversation that this one restarts.
    pub restarted_conversation: Option<ConversationId>,
    pub(super) initial_prompt_hash: StableHash,
    /// The marker (unique taint token) of the input or the delegation that the conversation started with.
    pub(super) goal_marker: Option<Marker>,
    pub(super) first_request_hash: StableHash,
}

#[derive(Debug, Default)]
pub(super) struct ConversationTree {
    pub states: IndexVec<ConversationId, ConversationState>,
    /// The tool calls with each id. Under `Behaviour::ReusesIds`, several tool calls share an id.
    pub tool_calls_by_id: FxHashMap<Text, Vec<ToolCallId>>,
    /// The number of tool calls without a result. It bounds how far back a history is searched for new results.
    pub unanswered_call_count: usize,
    /// The delegations that have not started a conversation yet.
    pub childless_delegations: BTreeSet<ToolCallId>,
    /// The markers of the delegation goals (instructions for a child agent) that some conversation has received.
    pub claimed_goals: FxHashSet<Marker>,
    /// The failed and abandoned model calls with each request hash.
    pub retriable_calls: FxHashMap<StableHash, Vec<OperationId>>,
    /// The latest conversation with each first message hash.
    pub latest_by_first_message: FxHashMap<StableHash, ConversationId>,
    /// Each delegation's ordinal among its conversation's delegations with the same tool and arguments, ignoring
    /// markers.
    delegation_ordinals: FxHashMap<ToolCallId, u32>,
    /// For each agent hash, the number of conversations that no delegation waits for.
    undelegated_counts: FxHashMap<StableHash, u32>,
    used_path_hashes: FxHashSet<StableHash>,
}

impl ConversationTree {
    pub fn add_tool_call(&mut self, id: ToolCallId, call: &ToolCall) {
        self.tool_calls_by_id.entry(call.id.clone()).or_default().push(id);
        self.unanswered_call_count += 1;
    }

    pub fn add_delegation(&mut self, id: ToolCallId, ordinal: u32) {
        self.delegation_ordinals.insert(id, ordinal);
        self.childless_delegations.insert(id);
    }

    pub fn add_retriable_call(&mut self, call: ModelCall<'_>) {
        self.retriable_calls.entry(call.request_hash).or_default().push(call.id);
    }

    pub fn remove_retriable_call(&mut self, call: ModelCall<'_>) {
        if let Some(calls) = self.retriable_calls.get_mut(&call.request_hash) {
            calls.retain(|&id| id != call.id);
        }
    }

    /// The tool calls that `request` is the first to contain a result for, newest first, each with that result.
    pub fn find_new_results<'r>(&self, request: &'r Request, run: &Run) -> Vec<(ToolCallId, &'r Text)> {
        let mut new_results: Vec<(ToolCallId, &Text)> = Vec::new();
        for message in request.messages.iter().rev() {
            let Message::Result { call, text } = message else { continue };
            let Some(candidates) = self.tool_calls_by_id.get(call) else { continue };
            let lacks_result = |id: &&ToolCallId| {
                run.tool_calls[**id].result.is_none()
                    && (candidates.len() == 1
                        || new_results.iter().all(|(result_call_id, _)| result_call_id != *id))
            };
            match candidates.iter().rfind(lacks_result) {
                Some(&id) => new_results.push((id, text)),
                None if new_results.len() >= self.unanswered_call_count => break,
                None => {}
            }
        }
        new_results
    }

    /// Adds a conversation to the run. Its path hash comes from its position in the tree, so that only identical
    /// concurrent requests are numbered in arrival order.
    pub fn start_conversation(
        &mut self,
        run: &mut Run,
        features: &RequestFeatures,
        ConversationStart { task, is_task_known, parent_edge }: ConversationStart,
    ) -> ConversationId {
        let mut conversation = Conversation {
            task,
            is_task_known,
            agent: features.agent.clone(),
            parent_edge,
            parent: None,
            depth: 0,
            ordinal: 0,
            model_calls: Vec::new(),
            answer: None,
            handoff_target: None,
        };
        if conversation.is_summary_call() {
            conversation.agent.name = SUMMARISER.into();
        }
        let goal = features.markers.iter().rfind(|occurrence| {
            matches!(occurrence.source.kind, MarkerSourceKind::Input | MarkerSourceKind::Delegation(_))
        });
        let mut state = ConversationState {
            agent_hash: hash_task(task).with_text(&conversation.agent.name),
            initial_prompt_hash: features.initial_prompt_hash,
            goal_marker: goal.map(|occurrence| occurrence.marker),
            first_request_hash: features.request_hash,
            ..ConversationState::default()
        };
        if let Some(tool_call) = parent_edge.tool_call() {
            self.link_to_caller(run, tool_call, &mut conversation, &mut state);
            let goal_occurrences = features.markers.iter();
            let goal_occurrences = goal_occurrences
                .filter(|occurrence| occurrence.source.kind == MarkerSourceKind::Delegation(tool_call));
            self.claimed_goals.extend(goal_occurrences.map(|occurrence| occurrence.marker));
        }
        (conversation.ordinal, state.identity_hash) =
            self.allocate_path(run, &conversation, state.agent_hash);

        let id = run.conversations.next_idx();
        let earlier_conversation = self.latest_by_first_message.insert(features.first_message_hash, id);
        // Two steps of a workflow plan that run the same agent have the same first message, and the second is not a
        // restart.
        if run.compiled.count_workflow_steps_with_agent(&conversation.agent.name) <= 1 {
            state.restarted_conversation = earlier_conversation.filter(|&earlier| {
                is_left_unfinished(run, earlier, task)
                    && self.has_same_goal(run, parent_edge, &state, earlier)
            });
        }
        self.states.push(state);
        run.task_activity[task].conversations.push(id);
        run.conversations.push(conversation)
    }

    /// Whether a new conversation, with `parent_edge` and `state`, does the same work as `earlier`. Their first message
    /// may be only the task's input or a recalled memory.
    fn has_same_goal(
        &self,
        run: &Run,
        parent_edge: ParentEdge,
        state: &ConversationState,
        earlier: ConversationId,
    ) -> bool {
        let ParentEdge::Handoff(call) = parent_edge else {
            return state.goal_marker == self.states[earlier].goal_marker;
        };
        let origin = run.find_handoff_origin(run.tool_calls[call].conversation);
        origin == run.find_handoff_origin(earlier)
            || run.iter_predecessors(origin).any(|id| self.states[id].restarted_conversation.is_some())
    }

    /// Connects the next conversation with the one that made `tool_call`, as its child or its handoff target.
    fn link_to_caller(
        &mut self,
        run: &mut Run,
        tool_call: ToolCallId,
        conversation: &mut Conversation,
        state: &mut ConversationState,
    ) {
        let (id, caller) = (run.conversations.next_idx(), run.tool_calls[tool_call].conversation);
        self.childless_delegations.remove(&tool_call);
        run.tool_calls[tool_call].child.get_or_insert(id);
        state.ancestor_pending_tools.clone_from(&self.states[caller].ancestor_pending_tools);
        conversation.depth = run.conversations[caller].depth;
        if let ParentEdge::Handoff(_) = conversation.parent_edge {
            conversation.parent = run.conversations[caller].parent;
            // A caller that has made another model call left this conversation running, and did not hand off.
            let is_handoff = run.is_in_last_reply(&run.tool_calls[tool_call]);
            run.conversations[caller].handoff_target = is_handoff.then_some(id);
            if let Some(earlier) = find_agent_in_handoff_chain(run, caller, &conversation.agent.name) {
                state.call_counts.clone_from(&self.states[earlier].call_counts);
            }
        } else {
            conversation.parent = Some(caller);
            conversation.depth += u32::from(matches!(conversation.parent_edge, ParentEdge::Child(_)));
            state.ancestor_pending_tools.push(run.tool_calls[tool_call].tool.clone());
        }
    }

    /// Returns the first unused ordinal for `conversation`, and the path hash that goes with it.
    fn allocate_path(
        &mut self,
        run: &Run,
        conversation: &Conversation,
        agent_hash: StableHash,
    ) -> (u32, StableHash) {
        let prefix_hash = match conversation.parent_edge.tool_call() {
            Some(id) => {
                self.states[run.tool_calls[id].conversation].identity_hash.with_text(&conversation.agent.name)
            }
            None => agent_hash,
        };
        let delegation_ordinal = match conversation.parent_edge {
            ParentEdge::Child(id) | ParentEdge::Inferred(id) => self.delegation_ordinals.get(&id).copied(),
            _ => None,
        };
        let mut ordinal = delegation_ordinal.unwrap_or_else(|| {
            let count = self.undelegated_counts.entry(agent_hash).or_default();
            *count += 1;
            *count
        });
        while !self.used_path_hashes.insert(prefix_hash.with_number(ordinal)) {
            ordinal += 1;
        }
        (ordinal, prefix_hash.with_number(ordinal))
    }
}

/// The latest conversation of `agent_name` among `last` and the conversations that handed off to it.
fn find_agent_in_handoff_chain(run: &Run, last: ConversationId, agent_name: &str) -> Option<ConversationId> {
    let mut chain = std::iter::successors(Some(last), |&id| match run.conversations[id].parent_edge {
        ParentEdge::Handoff(_) => run.find_predecessor(id),
        _ => None,
    });
    chain.find(|&id| **run.agent_name(id) == *agent_name)
}

/// Whether a conversation of `task` has no answer and no pending operation.
fn is_left_unfinished(run: &Run, conversation: ConversationId, task: TaskId) -> bool {
    let last_call = run.last_model_call(conversation);
    let has_finished = |tool_call: &ToolCallRecord| {
        tool_call.execution.is_some_and(|execution| !run.operation_state(execution).is_pending())
    };
    run.conversations[conversation].task == task
        && !last_call.state.is_pending()
        && !last_call.is_answer
        && last_call.tool_calls.iter().all(has_finished)
}

/// If `caller` was classified as having handed off, its next turn shows that `handoff_target` was its child
/// conversation. Relinks that subtree under `caller`.
pub(super) fn convert_handoff_to_delegation(run: &mut Run, caller: ConversationId) {
    if run.conversations[caller].handoff_target.take().is_none() {
        return;
    }
    let caller_depth = run.conversations[caller].depth;
    for id in (caller.index() + 1..run.conversations.len()).map(ConversationId::new) {
        if run.iter_predecessors(id).all(|predecessor| predecessor != caller) {
            continue;
        }
        let is_direct_successor = run.find_predecessor(id) == Some(caller);
        let conversation = &mut run.conversations[id];
        if is_direct_successor && let ParentEdge::Handoff(tool_call) = conversation.parent_edge {
            conversation.parent_edge = ParentEdge::Child(tool_call);
        }
        if conversation.depth == caller_depth {
            (conversation.parent, conversation.depth) = (Some(caller), caller_depth + 1);
        }
    }
}
