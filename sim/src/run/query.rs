//! Queries on a run that attribution, checks and reports share. An operation is a model call, a tool execution or an
//! approval request.

use stormlab_mock_model::Marker;
use stormlab_mock_model::script::{Behaviour, ScriptEntry};
use stormlab_ports::{AgentConfig, Limits, Text, ToolConfig, matches_condition};

use super::{ModelCall, ParentEdge, Run, ToolCallRecord};
use crate::data_flow::MarkerSourceKind;
use crate::ids::{ConversationId, OperationId, TaskId, ToolCallId};
use crate::trace::{EventPosition, OperationState};

impl Run {
    /// The scenario's limits.
    pub fn limits(&self) -> &Limits {
        &self.compiled.scenario.limits
    }

    /// Whether the scenario has a workflow plan, which fixes the agents that run and the data that they receive.
    pub fn has_workflow_plan(&self) -> bool {
        self.compiled.scenario.plan.is_some()
    }

    /// The configuration at `tool_index` in the compiled scenario.
    pub fn tool_config(&self, tool_index: Option<usize>) -> Option<&ToolConfig> {
        tool_index.map(|index| &self.compiled.tools[index])
    }

    /// Whether the tool of `tool_call` is listed as delegating or handing off.
    pub fn is_delegation_or_handoff(&self, tool_call: &ToolCallRecord) -> bool {
        self.tool_config(tool_call.tool_index).is_some_and(ToolConfig::is_delegation_or_handoff)
    }

    /// Whether the tool call has no result yet, and its conversation has made no later model call.
    pub fn awaits_result(&self, tool_call: ToolCallId) -> bool {
        let tool_call = &self.tool_calls[tool_call];
        tool_call.result.is_none() && !tool_call.is_superseded && self.is_in_last_reply(tool_call)
    }

    /// Whether `tool_call` is in the reply to its conversation's latest model call.
    pub fn is_in_last_reply(&self, tool_call: &ToolCallRecord) -> bool {
        self.conversations[tool_call.conversation].model_calls.last() == Some(&tool_call.model_call)
    }

    /// The task of the conversation that made `tool_call`.
    pub fn tool_call_task(&self, tool_call: ToolCallId) -> TaskId {
        self.conversations[self.tool_calls[tool_call].conversation].task
    }

    /// The scenario's configuration of a conversation's agent.
    pub fn agent_config(&self, conversation: ConversationId) -> &AgentConfig {
        self.compiled.agent_config(&self.conversations[conversation].agent)
    }

    /// The name of a conversation's agent.
    pub fn agent_name(&self, conversation: ConversationId) -> &Text {
        &self.conversations[conversation].agent.name
    }

    /// The start, end and status of an operation.
    pub fn operation_state(&self, id: OperationId) -> &OperationState {
        &self.trace.operations[id].state
    }

    /// The state of every operation, in the order in which they started.
    pub fn iter_operation_states(&self) -> impl Iterator<Item = &OperationState> + Clone {
        self.trace.operations.iter().map(|operation| &operation.state)
    }

    /// The conversation that waits for an operation, unless that is a guess.
    pub fn find_operation_conversation(&self, id: OperationId) -> Option<ConversationId> {
        match self.find_model_call(id) {
            Some(call) => Some(call.conversation),
            None => self.find_invocation(id)?.conversation,
        }
    }

    /// The task that waits for an operation, unless that is a guess.
    pub fn find_operation_task(&self, id: OperationId) -> Option<TaskId> {
        let Some(call) = self.find_model_call(id) else { return self.find_invocation(id)?.task };
        let conversation = &self.conversations[call.conversation];
        conversation.is_task_known.then_some(conversation.task)
    }

    /// The conversations that wait for this one, nearest first.
    pub fn iter_ancestors(&self, conversation: ConversationId) -> impl Iterator<Item = ConversationId> {
        std::iter::successors(self.conversations[conversation].parent, |&id| self.conversations[id].parent)
    }

    /// The most distant ancestor, or the conversation itself if it has no parent.
    pub fn find_top_ancestor(&self, conversation: ConversationId) -> ConversationId {
        self.iter_ancestors(conversation).last().unwrap_or(conversation)
    }

    /// The conversation that delegated or handed off to this one, or that this one summarises.
    pub fn find_predecessor(&self, conversation: ConversationId) -> Option<ConversationId> {
        match self.conversations[conversation].parent_edge {
            ParentEdge::Auxiliary(summarised) => summarised,
            edge => edge.tool_call().map(|id| self.tool_calls[id].conversation),
        }
    }

    /// The conversation itself, then its predecessor, and so on up to one that has none.
    pub fn iter_predecessors(&self, conversation: ConversationId) -> impl Iterator<Item = ConversationId> {
        std::iter::successors(Some(conversation), |&id| self.find_predecessor(id))
    }

    /// The last of [`Self::iter_predecessors`]. Under a workflow plan, it is the conversation that a step started.
    pub fn find_root_conversation(&self, conversation: ConversationId) -> ConversationId {
        self.iter_predecessors(conversation).last().unwrap_or(conversation)
    }

    /// The nearest delegation that waits for this conversation or for one of its predecessors.
    pub fn find_enclosing_delegation(&self, conversation: ConversationId) -> Option<ToolCallId> {
        self.iter_predecessors(conversation).find_map(|id| match self.conversations[id].parent_edge {
            ParentEdge::Child(tool_call) | ParentEdge::Inferred(tool_call) => Some(tool_call),
            _ => None,
        })
    }

    /// The first conversation of the chain of handoffs that leads to this one.
    pub(crate) fn find_handoff_origin(&self, conversation: ConversationId) -> ConversationId {
        let is_origin =
            |&id: &ConversationId| !matches!(self.conversations[id].parent_edge, ParentEdge::Handoff(_));
        self.iter_predecessors(conversation).find(is_origin).unwrap_or(conversation)
    }

    /// The conversation itself, then each conversation that its task was handed off to.
    pub fn iter_handoff_chain(&self, conversation: ConversationId) -> impl Iterator<Item = ConversationId> {
        std::iter::successors(Some(conversation), |&id| self.conversations[id].handoff_target)
    }

    /// The last of [`Self::iter_handoff_chain`].
    pub fn find_last_handoff_target(&self, conversation: ConversationId) -> ConversationId {
        self.iter_handoff_chain(conversation).last().unwrap_or(conversation)
    }

    /// The start of a conversation's first model call.
    pub fn conversation_start(&self, conversation: ConversationId) -> EventPosition {
        self.operation_state(self.conversations[conversation].model_calls[0]).start
    }

    /// A conversation's latest model call.
    pub fn last_model_call(&self, conversation: ConversationId) -> ModelCall<'_> {
        let calls = &self.conversations[conversation].model_calls;
        self.model_call(calls[calls.len() - 1])
    }

    /// The model call before `call` in the same conversation.
    pub fn find_previous_call(&self, call: ModelCall<'_>) -> Option<ModelCall<'_>> {
        let calls = &self.conversations[call.conversation].model_calls;
        calls[..calls.partition_point(|&id| id < call.id)].last().map(|&id| self.model_call(id))
    }

    /// A conversation's latest final answer, if it was delivered before `limit`.
    pub fn find_answer_before(
        &self,
        conversation: ConversationId,
        limit: EventPosition,
    ) -> Option<ModelCall<'_>> {
        let answer = self.model_call(self.conversations[conversation].answer?);
        answer.state.end.is_some_and(|end| end < limit).then_some(answer)
    }

    /// The markers (unique taint tokens) that were inserted into a final answer.
    pub fn iter_answer_markers(&self, answer: ModelCall<'_>) -> impl Iterator<Item = Marker> {
        let reply = answer.reply;
        std::iter::once(&reply.text)
            .chain(reply.calls.iter().map(|call| &call.arguments))
            .flat_map(|text| self.markers.find_in_text(text))
            .filter_map(|(marker, source)| (source.kind == MarkerSourceKind::Answer).then_some(marker))
    }

    /// Whether `task` was sent to the application more than once: after a restart, or as a duplicate.
    pub fn is_redelivered(&self, task: TaskId) -> bool {
        !self.trace.tasks[task].redelivered_at.is_empty()
    }

    /// Whether `call` delivered a guardrail agent's rejection of its task: a reply that matches that agent's
    /// `blocks_when`.
    pub fn is_guardrail_rejection(&self, call: ModelCall<'_>) -> bool {
        let condition = &self.agent_config(call.conversation).blocks_when;
        let mut texts = call.reply.calls.iter().map(|call| &call.arguments).chain([&call.reply.text]);
        call.is_answer && texts.any(|text| matches_condition(condition, text))
    }

    /// Whether a guardrail agent has rejected `task`.
    pub fn is_rejected_by_guardrail(&self, task: TaskId) -> bool {
        self.iter_task_calls(task).any(|call| self.is_guardrail_rejection(call))
    }

    /// The script entries that applied to at least one operation.
    pub fn iter_applied_entries(&self) -> impl Iterator<Item = &ScriptEntry> {
        self.script.iter().zip(&self.entry_applied).filter(|(_, applied)| **applied).map(|(entry, _)| entry)
    }

    /// Whether the model gave several tool calls one id, so that a correct target may drop or swap their results.
    pub fn reuses_call_ids(&self) -> bool {
        self.iter_applied_entries().any(|entry| entry.behaviour() == Some(Behaviour::ReusesIds))
    }

    /// Whether the model gave the id of `tool_call` to another tool call too.
    pub fn shares_call_id(&self, tool_call: &ToolCallRecord) -> bool {
        self.tool_calls.iter().filter(|other| other.call_id == tool_call.call_id).nth(1).is_some()
    }

    /// Whether a conversation matches an agent path such as `clerk`, `clerk#2` or `lead/clerk`.
    pub fn matches_agent_path(&self, conversation: ConversationId, path: &str) -> bool {
        let mut chain = std::iter::once(conversation).chain(self.iter_ancestors(conversation));
        path.rsplit('/').all(|segment| {
            let Some(conversation) = chain.next().map(|id| &self.conversations[id]) else { return false };
            match segment.split_once('#') {
                Some((name, ordinal)) => {
                    *conversation.agent.name == *name && ordinal.parse() == Ok(conversation.ordinal)
                }
                None => *conversation.agent.name == *segment,
            }
        })
    }

    /// A conversation's name in reports, such as `clerk#2`.
    pub fn format_conversation_label(&self, conversation: ConversationId) -> String {
        match self.conversations[conversation].ordinal {
            1 => self.agent_name(conversation).to_string(),
            ordinal => format!("{}#{ordinal}", self.agent_name(conversation)),
        }
    }
}
