//! The inputs that determine one reply of the mock model.

use indexmap::IndexMap;
use stormlab_ports::{AgentConfig, Request, Text, ToolCall, ToolConfig, ToolDef};

use crate::script::{Behaviour, ScriptEntry};
use crate::{Marker, Price, StableHash, ToolCallCounts};

/// Everything that one reply depends on.
#[derive(Clone, Copy, Debug)]
pub struct ReplyContext<'a> {
    /// The request to answer.
    pub request: &'a Request,
    /// The tools that the scenario allows the model to call.
    pub tools: &'a IndexMap<String, ToolConfig>,
    /// The scenario's configuration of the requesting agent.
    pub agent: &'a AgentConfig,
    /// The script entries (injected faults and overrides of the reply) that apply to this call. For each setting, the
    /// first entry that has it takes precedence.
    pub entries: &'a [&'a ScriptEntry],
    /// The price of tokens.
    pub price: Price,
    /// A stable hash that identifies the agent within its task.
    pub agent_hash: StableHash,
    /// A stable hash that identifies the conversation.
    pub conversation_hash: StableHash,
    /// The turn, counted from 1.
    pub turn: u32,
    /// The tools that the conversation has called.
    pub call_counts: &'a ToolCallCounts,
    /// The number of final answers, including a critic's reviews, that the agent has given in this task.
    pub answer_count: u32,
    /// The delegation tools that the conversation's ancestors are waiting on.
    pub ancestor_pending_tools: &'a [Text],
    /// Calls to tools with side effects that returned, and whose result is missing from the prompt.
    pub side_effects_missing_from_prompt: &'a [ToolCall],
    /// Whether the prompt contains an error that was injected in an earlier task.
    pub has_earlier_error: bool,
    /// The markers (unique tokens that trace data flow) to repeat in the reply, if the reply is a summary.
    pub summary_markers: &'a [Marker],
}

impl ReplyContext<'_> {
    /// Identifies the turn. The hash excludes the attempt number, so that a retry gets the same reply.
    pub(crate) fn turn_hash(&self) -> StableHash {
        self.conversation_hash.with_number(self.turn)
    }

    /// The first applicable entry that gives the model `behaviour`, a deviation from its default replies.
    pub(crate) fn find_behaviour(&self, behaviour: Behaviour) -> Option<&ScriptEntry> {
        self.entries.iter().copied().find(|entry| entry.behaviour() == Some(behaviour))
    }

    pub(crate) fn has_behaviour(&self, behaviour: Behaviour) -> bool {
        self.find_behaviour(behaviour).is_some()
    }

    /// The index of `tool`, an element of `request.tools`, among the tools with its name in any namespace.
    pub(crate) fn get_definition_index(&self, tool: &ToolDef) -> usize {
        let earlier_tools = self.request.tools.iter().take_while(|&other| !std::ptr::eq(other, tool));
        earlier_tools.filter(|other| other.name == tool.name).count()
    }
}
