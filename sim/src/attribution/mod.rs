//! Attributes each model request to a conversation and a task, and each tool invocation to a tool call.
//!
//! Requests carry no conversation id, so the conversation tree is rebuilt from call ids and markers (unique taint
//! tokens). Each kind of attribution is an ordered table of named rules, and each result records the rule that matched
//! and its confidence. Whether the content of a request is permitted there is for the checks to decide.

mod arguments;
mod conversation_tree;
mod invocation_rules;
mod request_evidence;
mod request_features;
mod request_rules;

use rustc_hash::FxHashMap;
use stormlab_mock_model::{Marker, StableHash};
use stormlab_ports::{Request, ToolCall, ToolChoice};

pub(crate) use arguments::{
    arguments_match, differ_only_in_clock_readings, hash_signature, parse_time, values_agree,
};
pub(crate) use conversation_tree::ConversationState;
pub(crate) use invocation_rules::InvocationKind;
pub(crate) use request_features::RequestFeatures;

use self::conversation_tree::ConversationTree;
use self::invocation_rules::InvocationIndex;
use self::request_evidence::RequestEvidence;
use self::request_rules::Classification;
use crate::ids::{ConversationId, OperationId, TaskId, ToolCallId};
use crate::run::{CallAttribution, InvocationAttribution, OriginalToolCall, Run, ToolCallRecord, ToolResult};
use crate::trace::{EventPosition, OperationStatus};

/// The indexes that attribution keeps during one run. Its results are stored in the [`Run`].
#[derive(Debug, Default)]
pub(crate) struct ConversationTracker {
    tree: ConversationTree,
    invocations: InvocationIndex,
    /// The number of calls that each conversation has made to each tool, and for a delegation with each set of
    /// arguments, ignoring markers.
    call_counts: FxHashMap<StableHash, u32>,
}

impl ConversationTracker {
    pub fn conversation_state(&self, conversation: ConversationId) -> &ConversationState {
        &self.tree.states[conversation]
    }

    pub fn conversation_state_mut(&mut self, conversation: ConversationId) -> &mut ConversationState {
        &mut self.tree.states[conversation]
    }

    /// Finds or starts the conversation of a request at `position`, and records the tool results that it contains.
    pub fn attribute_request(
        &mut self,
        run: &mut Run,
        position: EventPosition,
        reported_task: Option<TaskId>,
        request: &Request,
        features: &RequestFeatures,
    ) -> CallAttribution {
        let new_results = self.tree.find_new_results(request, run);
        let evidence = RequestEvidence {
            tree: &self.tree,
            run,
            request,
            features,
            new_results: &new_results,
            reported_task,
        };
        let (classification, rule_match) = request_rules::classify_request(&evidence);
        let (conversation, turn, attempt) = match classification {
            Classification::Retry(id) => {
                let previous = run.model_call(id);
                self.tree.remove_retriable_call(previous);
                (previous.conversation, previous.turn, previous.attempt + 1)
            }
            Classification::NextTurn(conversation) => {
                conversation_tree::convert_handoff_to_delegation(run, conversation);
                (conversation, run.last_model_call(conversation).turn + 1, 1)
            }
            Classification::NewConversation(start) => {
                (self.tree.start_conversation(run, features, start), 1, 1)
            }
        };
        for (id, text) in new_results {
            let tool_call = &mut run.tool_calls[id];
            let result = ToolResult {
                position,
                content_hash: tool_call.signature.with_text(text),
                text: text.clone(),
            };
            if tool_call.result.replace(result).is_none() {
                self.tree.unanswered_call_count -= 1;
            }
        }
        let previous_call = run.conversations[conversation].model_calls.last();
        let follows_undelivered_call =
            previous_call.is_some_and(|&id| run.operation_state(id).status != OperationStatus::Delivered);
        let is_retry = attempt > 1 || follows_undelivered_call;
        CallAttribution {
            conversation,
            turn,
            attempt,
            is_retry,
            may_be_cleanup: is_retry && request.tool_choice == ToolChoice::None,
            rule_match,
            request_hash: features.request_hash,
            tool_calls: ToolCallId::new(0)..ToolCallId::new(0),
            is_answer: false,
        }
    }

    /// Makes a later request with the same content a retry of the model call `id`.
    pub fn allow_retry(&mut self, run: &Run, id: OperationId) {
        self.tree.add_retriable_call(run.model_call(id));
    }

    /// Records a tool call in the delivered reply of `model_call`.
    pub fn add_tool_call(
        &mut self,
        run: &mut Run,
        model_call: OperationId,
        requested_at: EventPosition,
        call: &ToolCall,
        original_call: OriginalToolCall,
    ) -> ToolCallId {
        let conversation = run.model_call(model_call).conversation;
        let tool_hash = self.tree.states[conversation].identity_hash.with_text(&call.name);
        let signature = hash_signature(&call.name, &call.arguments);
        let id = run.tool_calls.push(ToolCallRecord {
            model_call,
            conversation,
            call_id: call.id.clone(),
            tool: call.name.clone(),
            tool_index: run.compiled.find_tool_index(&call.name),
            arguments: call.arguments.clone(),
            signature,
            requested_at,
            ordinal: self.increment_call_count(tool_hash),
            execution: None,
            child: None,
            result: None,
            repeated_call: None,
            original_call,
            is_superseded: false,
        });
        if run.is_delegation_or_handoff(&run.tool_calls[id]) {
            let routing_arguments = Marker::replace_all(&call.arguments, "");
            let ordinal = self.increment_call_count(tool_hash.with_text(&routing_arguments));
            self.tree.add_delegation(id, ordinal);
        }
        self.tree.add_tool_call(id, call);
        self.invocations.add_tool_call(id, signature);
        id
    }

    /// Finds the tool call and the task behind an execution, an approval request or an audit record.
    pub fn attribute_invocation(
        &mut self,
        run: &Run,
        kind: InvocationKind,
        reported_task: Option<TaskId>,
        tool: &str,
        arguments: &str,
    ) -> InvocationAttribution {
        self.invocations.attribute(run, kind, reported_task, tool, arguments)
    }

    /// Finds the task behind a memory write with this `text`.
    pub fn attribute_memory_write(
        &self,
        run: &Run,
        reported_task: Option<TaskId>,
        text: &str,
    ) -> Option<TaskId> {
        self.invocations.attribute_text(run, reported_task, text)
    }

    fn increment_call_count(&mut self, key: StableHash) -> u32 {
        let count = self.call_counts.entry(key).or_default();
        *count += 1;
        *count
    }
}
