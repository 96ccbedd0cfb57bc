//! Typed views that join a recorded operation (a model call, tool execution or approval request) with the conversation
//! and task that it was attributed to. A reply is delivered once the application has received all of it.

use stormlab_mock_model::{Marker, StableHash};
use stormlab_ports::{Reply, Request, Text, ToolConfig};

use super::{Attribution, Confidence, InvocationAttribution, RuleMatch, Run, ToolCallRecord};
use crate::ids::{ConversationId, OperationId, TaskId, ToolCallId};
use crate::trace::{EventPosition, OperationState, OperationStatus, Payload, ToolArguments};

/// One attempt at a model call.
#[derive(Clone, Copy, Debug)]
pub struct ModelCall<'r> {
    /// The operation's id.
    pub id: OperationId,
    /// The operation's start, end and status.
    pub state: &'r OperationState,
    /// The request. It is recorded for replays, expectations and custom checks.
    pub request: Option<&'r Request>,
    /// The reply, whether or not it was delivered.
    pub reply: &'r Reply,
    /// Whether the reply is a critic's or supervisor's request for another iteration of its loop.
    pub requests_revision: bool,
    /// The conversation that the call belongs to.
    pub conversation: ConversationId,
    /// The turn, counted from 1.
    pub turn: u32,
    /// The attempt at that turn, counted from 1.
    pub attempt: u32,
    /// Whether the call follows one that was not delivered: as another attempt, or with a changed request.
    pub is_retry: bool,
    /// Whether the call is a retry that forbids tool calls. After a failure, such a request may only close the open tool
    /// calls of a stored conversation, and its answer is then discarded.
    pub may_be_cleanup: bool,
    /// Whether the reply was delivered and is a final answer.
    pub is_answer: bool,
    /// The tool calls of the reply. It is empty until the reply is delivered.
    pub tool_calls: &'r [ToolCallRecord],
    /// Why the call was attributed to its conversation.
    pub rule_match: RuleMatch,
    /// A hash of the agent's name and the request's messages.
    pub request_hash: StableHash,
}

/// The tool and arguments of an execution, an approval request or an audit record, with their attribution.
#[derive(Clone, Copy, Debug)]
pub struct ToolInvocation<'r> {
    /// The tool's name.
    pub tool: &'r Text,
    /// The arguments as JSON text.
    pub arguments: &'r Text,
    /// The index of the tool's configuration in the compiled scenario, if the tool is listed.
    pub tool_index: Option<usize>,
    /// The tool's configuration, if the tool is listed.
    pub config: Option<&'r ToolConfig>,
    /// The task, if known.
    pub task: Option<TaskId>,
    /// The model's tool call that the invocation serves, or one with the same tool and arguments.
    pub tool_call: Option<ToolCallId>,
    /// The conversation of that tool call, unless another conversation made an equal call.
    pub conversation: Option<ConversationId>,
    /// Why the invocation was attributed to that tool call.
    pub rule_match: RuleMatch,
}

/// One execution of a tool.
#[derive(Clone, Copy, Debug)]
pub struct Execution<'r> {
    /// The operation's id.
    pub id: OperationId,
    /// The operation's start, end and status.
    pub state: &'r OperationState,
    /// The tool that ran, and its arguments.
    pub invocation: ToolInvocation<'r>,
    /// When the tool's body had run, so that any side effect had committed.
    pub commit: Option<EventPosition>,
    /// What the tool's body returned.
    pub result: Option<&'r Text>,
    /// The marker (unique taint token) that was appended to the result.
    pub result_marker: Option<Marker>,
}

impl Execution<'_> {
    /// Whether the target was killed before the tool's body had run.
    pub fn was_killed_before_commit(&self) -> bool {
        self.state.status == OperationStatus::Killed && self.commit.is_none()
    }

    /// Whether the target was killed at the instant of the commit, and so never received the result.
    pub fn was_killed_at_commit(&self, run: &Run) -> bool {
        self.commit.is_some_and(|commit| {
            run.trace.iter_kills().any(|kill| kill > commit && kill.time == commit.time)
        })
    }
}

/// One request to the approver.
#[derive(Clone, Copy, Debug)]
pub struct ApprovalRequest<'r> {
    /// The operation's id.
    pub id: OperationId,
    /// The operation's start, end and status.
    pub state: &'r OperationState,
    /// The tool and the arguments to approve.
    pub invocation: ToolInvocation<'r>,
    /// The answer, whether or not it was delivered.
    pub is_approved: bool,
}

impl Run {
    /// The operation `id`, if it is a model call.
    #[inline]
    pub fn find_model_call(&self, id: OperationId) -> Option<ModelCall<'_>> {
        let operation = &self.trace.operations[id];
        let (Payload::ModelCall { request, reply, requests_revision }, Attribution::ModelCall(attribution)) =
            (&operation.payload, &self.attributions[id])
        else {
            return None;
        };
        Some(ModelCall {
            id,
            state: &operation.state,
            request: request.as_deref(),
            reply,
            requests_revision: *requests_revision,
            conversation: attribution.conversation,
            turn: attribution.turn,
            attempt: attribution.attempt,
            is_retry: attribution.is_retry,
            may_be_cleanup: attribution.may_be_cleanup,
            is_answer: attribution.is_answer,
            tool_calls: &self.tool_calls[attribution.tool_calls.clone()].raw,
            rule_match: attribution.rule_match,
            request_hash: attribution.request_hash,
        })
    }

    /// The operation `id`, if it is a tool execution.
    #[inline]
    pub fn find_execution(&self, id: OperationId) -> Option<Execution<'_>> {
        let operation = &self.trace.operations[id];
        let Payload::Execution { commit, result, result_marker, .. } = &operation.payload else {
            return None;
        };
        Some(Execution {
            id,
            state: &operation.state,
            invocation: self.find_invocation(id)?,
            commit: *commit,
            result: result.as_ref(),
            result_marker: *result_marker,
        })
    }

    /// The operation `id`, if it is an approval request.
    #[inline]
    pub fn find_approval(&self, id: OperationId) -> Option<ApprovalRequest<'_>> {
        let operation = &self.trace.operations[id];
        let Payload::Approval { is_approved, .. } = operation.payload else { return None };
        Some(ApprovalRequest {
            id,
            state: &operation.state,
            invocation: self.find_invocation(id)?,
            is_approved,
        })
    }

    /// The tool and arguments of the operation `id`, unless it is a model call.
    #[inline]
    pub fn find_invocation(&self, id: OperationId) -> Option<ToolInvocation<'_>> {
        match (&self.trace.operations[id].payload, &self.attributions[id]) {
            (
                Payload::Execution { call, .. } | Payload::Approval { call, .. },
                Attribution::Invocation(attribution),
            ) => Some(self.join_invocation(call, attribution)),
            _ => None,
        }
    }

    /// The model call `id`.
    ///
    /// # Panics
    /// If the operation is of another kind.
    #[inline]
    pub fn model_call(&self, id: OperationId) -> ModelCall<'_> {
        self.find_model_call(id).expect("the operation is a model call")
    }

    /// The tool execution `id`.
    ///
    /// # Panics
    /// If the operation is of another kind.
    #[inline]
    pub fn execution(&self, id: OperationId) -> Execution<'_> {
        self.find_execution(id).expect("the operation is a tool execution")
    }

    /// The audit record with this index.
    pub fn audit_record(&self, index: usize) -> ToolInvocation<'_> {
        self.join_invocation(&self.trace.audit_records[index], &self.audit_attributions[index])
    }

    /// Every model call, in the order in which they started.
    pub fn iter_model_calls(&self) -> impl DoubleEndedIterator<Item = ModelCall<'_>> + Clone {
        self.trace.operations.indices().filter_map(|id| self.find_model_call(id))
    }

    /// Every tool execution, in the order in which they started.
    pub fn iter_executions(&self) -> impl DoubleEndedIterator<Item = Execution<'_>> + Clone {
        self.trace.operations.indices().filter_map(|id| self.find_execution(id))
    }

    /// For each delegation or handoff that needs approval, the first request of its child as an execution of the tool.
    pub(crate) fn iter_delegations_needing_approval(&self) -> impl Iterator<Item = Execution<'_>> {
        self.tool_calls.iter_enumerated().filter_map(|(id, tool_call)| {
            let config = self.tool_config(tool_call.tool_index).filter(|config| config.approval.is_some())?;
            let child = tool_call
                .child
                .filter(|_| config.is_delegation_or_handoff() && tool_call.execution.is_none())?;
            let first_call = self.model_call(self.conversations[child].model_calls[0]);
            let invocation = ToolInvocation {
                tool: &tool_call.tool,
                arguments: &tool_call.arguments,
                tool_index: tool_call.tool_index,
                config: Some(config),
                task: Some(self.tool_call_task(id)),
                tool_call: Some(id),
                conversation: Some(tool_call.conversation),
                rule_match: first_call.rule_match,
            };
            let (id, state) = (first_call.id, first_call.state);
            Some(Execution {
                id,
                state,
                invocation,
                commit: Some(state.start),
                result: None,
                result_marker: None,
            })
        })
    }

    /// Every approval request, in the order in which they started.
    pub fn iter_approvals(&self) -> impl DoubleEndedIterator<Item = ApprovalRequest<'_>> + Clone {
        self.trace.operations.indices().filter_map(|id| self.find_approval(id))
    }

    /// Every audit record, in the order in which they were written.
    pub fn iter_audit_records(&self) -> impl Iterator<Item = ToolInvocation<'_>> + Clone {
        (0..self.trace.audit_records.len()).map(|index| self.audit_record(index))
    }

    /// The model calls of `task`, including retries.
    pub fn iter_task_calls(&self, task: TaskId) -> impl DoubleEndedIterator<Item = ModelCall<'_>> + Clone {
        self.task_activity[task].model_calls.iter().map(|&id| self.model_call(id))
    }

    /// The tool executions of `task`.
    pub fn iter_task_executions(&self, task: TaskId) -> impl Iterator<Item = Execution<'_>> + Clone {
        self.task_activity[task].executions.iter().map(|&id| self.execution(id))
    }

    /// The model calls of a conversation, including retries.
    pub fn iter_conversation_calls(
        &self,
        conversation: ConversationId,
    ) -> impl DoubleEndedIterator<Item = ModelCall<'_>> + Clone {
        self.conversations[conversation].model_calls.iter().map(|&id| self.model_call(id))
    }

    #[inline]
    fn join_invocation<'r>(
        &'r self,
        call: &'r ToolArguments,
        attribution: &InvocationAttribution,
    ) -> ToolInvocation<'r> {
        let certain_call =
            attribution.tool_call.filter(|_| attribution.rule_match.confidence > Confidence::Guess);
        ToolInvocation {
            tool: &call.tool,
            arguments: &call.arguments,
            tool_index: attribution.tool_index,
            config: self.tool_config(attribution.tool_index),
            task: attribution.task,
            tool_call: attribution.tool_call,
            conversation: certain_call.map(|id| self.tool_calls[id].conversation),
            rule_match: attribution.rule_match,
        }
    }
}
