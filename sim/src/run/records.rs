//! The results of attribution (inferring from model traffic who made each call): conversations, tool calls, and the
//! owner of each operation (model call, tool execution or approval request).

use std::ops::Range;

use stormlab_mock_model::StableHash;
use stormlab_ports::Text;

use super::TaskUsage;
use crate::ids::{ConversationId, OperationId, TaskId, ToolCallId};
use crate::scenario::AgentIdentity;
use crate::trace::EventPosition;

/// How strong the evidence for an attribution is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// Several attributions fit the evidence, and one was picked.
    Guess,
    /// The content of the requests fits only this attribution.
    Likely,
    /// A call id or an exact match identifies it.
    Certain,
}

/// Why an operation was attributed as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuleMatch {
    /// The name of the attribution rule that matched.
    pub rule: &'static str,
    /// The strength of the evidence.
    pub confidence: Confidence,
}

/// What was attributed to one task.
#[derive(Clone, Debug, Default)]
pub struct TaskActivity {
    /// The task's conversations, in the order in which they started.
    pub conversations: Vec<ConversationId>,
    /// The task's model calls, including retries.
    pub model_calls: Vec<OperationId>,
    /// The task's tool executions.
    pub executions: Vec<OperationId>,
    /// The task's usage of each budget.
    pub usage: TaskUsage,
}

/// How a conversation was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParentEdge {
    /// The application under test started the conversation, with no delegation.
    Root,
    /// This delegation started the conversation, and waits for its answer.
    Child(ToolCallId),
    /// This tool call was pending when the conversation started, and no stronger evidence connects the two.
    Inferred(ToolCallId),
    /// This tool call handed the task off to the conversation.
    Handoff(ToolCallId),
    /// The conversation is a helper call without tools that reads other conversations, to summarise their history or to
    /// write a final answer. The value is the conversation that it serves, if known.
    Auxiliary(Option<ConversationId>),
}

impl ParentEdge {
    /// The tool call that started the conversation, if one did.
    pub fn tool_call(self) -> Option<ToolCallId> {
        match self {
            Self::Child(id) | Self::Inferred(id) | Self::Handoff(id) => Some(id),
            Self::Root | Self::Auxiliary(_) => None,
        }
    }
}

/// One agent's sequence of model calls over one history.
#[derive(Clone, Debug)]
pub struct Conversation {
    /// The conversation's task, or the most likely one.
    pub task: TaskId,
    /// Whether the evidence fits only that task.
    pub is_task_known: bool,
    /// The agent that makes the calls.
    pub agent: AgentIdentity,
    /// How the conversation was started.
    pub parent_edge: ParentEdge,
    /// The conversation that waits for this one's answer.
    pub parent: Option<ConversationId>,
    /// The number of pending [`ParentEdge::Child`] delegations above the conversation.
    pub depth: u32,
    /// The ordinal among this agent's conversations under the same parent, counted from 1.
    pub ordinal: u32,
    /// The model calls, including retries. There is at least one.
    pub model_calls: Vec<OperationId>,
    /// The model call that delivered the latest final answer.
    pub answer: Option<OperationId>,
    /// The conversation that this one handed off to.
    pub handoff_target: Option<ConversationId>,
}

impl Conversation {
    /// Whether the conversation is a helper call without tools that summarises other conversations or writes a final
    /// answer.
    pub fn is_summary_call(&self) -> bool {
        matches!(self.parent_edge, ParentEdge::Auxiliary(_))
    }
}

/// A tool call in a delivered reply.
#[derive(Clone, Debug)]
pub struct ToolCallRecord {
    /// The model call whose reply contains the tool call.
    pub model_call: OperationId,
    /// The conversation of that model call.
    pub conversation: ConversationId,
    /// The id that the model gave the tool call.
    pub call_id: Text,
    /// The tool's name.
    pub tool: Text,
    /// The index of the tool's configuration in the compiled scenario, if the tool is listed.
    pub tool_index: Option<usize>,
    /// The arguments as JSON text.
    pub arguments: Text,
    /// A hash of the tool's name and the arguments.
    pub signature: StableHash,
    /// When the reply was delivered.
    pub requested_at: EventPosition,
    /// The ordinal among the conversation's calls to this tool, counted from 1.
    pub ordinal: u32,
    /// The first execution that was attributed to the tool call.
    pub execution: Option<OperationId>,
    /// The first conversation that the tool call started.
    pub child: Option<ConversationId>,
    /// The result that a later request paired with the tool call's id.
    pub result: Option<ToolResult>,
    /// The earlier tool call that this one repeats, because the prompt had no result for it.
    pub repeated_call: Option<ToolCallId>,
    /// Where this tool call was first generated. A task that is sent again (after a restart, or as a duplicate)
    /// generates the same tool call again, with another id.
    pub original_call: OriginalToolCall,
    /// Whether the target was killed, and then had the model generate this tool call again.
    pub is_superseded: bool,
}

/// The result of a tool call, as the target sent it to the model.
#[derive(Clone, Debug)]
pub struct ToolResult {
    /// The position of the first request that contained the result.
    pub position: EventPosition,
    /// A hash of the tool call's signature and the result's text.
    pub content_hash: StableHash,
    /// The result's text.
    pub text: Text,
}

/// The owner of one operation.
#[derive(Clone, Debug)]
pub(crate) enum Attribution {
    ModelCall(CallAttribution),
    Invocation(InvocationAttribution),
}

/// The position of a model call in its conversation.
#[derive(Clone, Debug)]
pub(crate) struct CallAttribution {
    pub conversation: ConversationId,
    pub turn: u32,
    pub attempt: u32,
    pub is_retry: bool,
    pub may_be_cleanup: bool,
    pub rule_match: RuleMatch,
    /// A hash of the agent's name and the request's messages.
    pub request_hash: StableHash,
    /// The tool calls of the reply. The range is empty until the reply is delivered.
    pub tool_calls: Range<ToolCallId>,
    pub is_answer: bool,
}

/// The tool call and the task behind an execution, an approval request or an audit record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InvocationAttribution {
    pub task: Option<TaskId>,
    pub tool_index: Option<usize>,
    pub tool_call: Option<ToolCallId>,
    pub rule_match: RuleMatch,
}

/// The first generation of a tool call, which all its repetitions in a redelivered task share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OriginalToolCall {
    /// The model call whose reply contains the tool call.
    pub model_call: OperationId,
    /// The index of the tool call in that reply.
    pub index: usize,
}
