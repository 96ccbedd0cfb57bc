//! Records in the simulated environment (`World`) each event of a model response that is sent to the target (the
//! application under test).

use stormlab_mock_model::script::{Fault, ModelFault, ReplyFault};
use stormlab_mock_model::{Marker, ResponseEvent};
use stormlab_ports::{Millis, ToolCall};

use super::{DriverCommand, World};
use crate::data_flow::{MarkerSource, MarkerSourceKind};
use crate::ids::{ConversationId, OperationId};
use crate::run::{Attribution, Budget, ModelCall, OriginalToolCall};
use crate::trace::{EventPosition, OperationStatus};

const MALFORMED_ARGUMENTS: Fault = Fault::Model(ModelFault::Reply(ReplyFault::MalformedArguments));

impl World {
    pub(super) fn send_response(
        &mut self,
        now: Millis,
        id: OperationId,
        event: ResponseEvent,
    ) -> DriverCommand {
        match &event {
            ResponseEvent::Start(_) | ResponseEvent::Chunk => {}
            ResponseEvent::Complete(_) | ResponseEvent::Finish => {
                let end = self.end_operation(now, id, OperationStatus::Delivered);
                self.record_delivered_reply(id, end.expect("only a pending call gets a response"));
            }
            ResponseEvent::Error(_) | ResponseEvent::Disconnect | ResponseEvent::EndBody => {
                self.end_operation(now, id, OperationStatus::Failed);
                self.conversation_tracker.allow_retry(&self.run, id);
            }
        }
        if let ResponseEvent::Error(error) = &event {
            let conversation = self.run.model_call(id).conversation;
            self.insert_markers(&error.to_string(), MarkerSourceKind::Error, conversation);
        }
        DriverCommand::SendResponse(id, event)
    }

    /// Records the tool calls, markers (unique taint tokens) and usage of a reply that the target has received in full.
    fn record_delivered_reply(&mut self, id: OperationId, end: EventPosition) {
        let ModelCall { conversation, requests_revision, state, reply, .. } = self.run.model_call(id);
        let (fault, reply) = (state.fault, reply.clone());
        let first_tool_call = self.run.tool_calls.next_idx();
        let mut is_answer = reply.calls.is_empty() && !reply.stop.is_incomplete();
        // A task that is sent again gets the replies of its first delivery.
        let original_model_call = self.repeated_replies.get_origin(id);
        for (index, call) in reply.calls.iter().enumerate() {
            let finishes_conversation = self.record_tool_call(
                id,
                end,
                call,
                OriginalToolCall { model_call: original_model_call, index },
            );
            // A call with malformed arguments cannot be executed, so the model still has to make it.
            if fault != Some(MALFORMED_ARGUMENTS) && !reply.stop.is_incomplete() {
                is_answer |= finishes_conversation;
                self.conversation_tracker
                    .conversation_state_mut(conversation)
                    .call_counts
                    .add_call(call.name.clone());
            }
        }
        let kind = if is_answer { MarkerSourceKind::Answer } else { MarkerSourceKind::NonFinalReply };
        self.insert_markers(&reply.text, kind, conversation);
        if let Attribution::ModelCall(attribution) = &mut self.run.attributions[id] {
            attribution.tool_calls = first_tool_call..self.run.tool_calls.next_idx();
            attribution.is_answer = is_answer;
        }
        if is_answer {
            self.run.conversations[conversation].answer = Some(id);
            let agent_hash = self.conversation_tracker.conversation_state(conversation).agent_hash;
            *self.model.answer_counts.entry(agent_hash).or_default() += 1;
        }
        if let Some(Fault::Model(ModelFault::Reply(_))) = fault {
            self.conversation_tracker.allow_retry(&self.run, id);
        }
        let task = self.run.conversations[conversation].task;
        self.task_counters[task].loop_iteration_count += u32::from(requests_revision);
        self.charge_budget(task, Budget::Tokens, reply.usage.tokens(), end);
        self.charge_budget(task, Budget::Cost, reply.usage.cost.0, end);
    }

    /// Records one tool call of a delivered reply. Returns whether its tool finishes the conversation.
    fn record_tool_call(
        &mut self,
        model_call: OperationId,
        requested_at: EventPosition,
        call: &ToolCall,
        original_call: OriginalToolCall,
    ) -> bool {
        if original_call.model_call != model_call {
            self.run.markers.remove_sources(&call.arguments);
            let last_kill = self.run.trace.iter_kills().next_back();
            for earlier in
                self.run.tool_calls.iter_mut().filter(|earlier| earlier.original_call == original_call)
            {
                earlier.is_superseded |= Some(earlier.requested_at) < last_kill;
            }
        }
        let id = self.conversation_tracker.add_tool_call(
            &mut self.run,
            model_call,
            requested_at,
            call,
            original_call,
        );
        let tool_calls = &mut self.run.tool_calls;
        let mut unanswered_calls =
            self.model.unanswered_calls.get(&model_call).into_iter().flatten().copied();
        tool_calls[id].repeated_call =
            unanswered_calls.find(|&earlier| tool_calls[earlier].signature == tool_calls[id].signature);

        let tool_call = &self.run.tool_calls[id];
        let kind = match self.run.tool_config(tool_call.tool_index) {
            // A tool with `finishes` ends the conversation, so its arguments are the answer.
            Some(config) if config.finishes => MarkerSourceKind::Answer,
            Some(config) if config.is_delegation_or_handoff() => MarkerSourceKind::Delegation(id),
            _ => MarkerSourceKind::Argument(id),
        };
        self.insert_markers(&call.arguments, kind, tool_call.conversation);
        kind == MarkerSourceKind::Answer
    }

    /// Records the source of each marker in `text`, which the simulator has generated for `conversation`.
    fn insert_markers(&mut self, text: &str, kind: MarkerSourceKind, conversation: ConversationId) {
        let run = &mut self.run;
        let (task, position) = (run.conversations[conversation].task, run.trace.last_position());
        for (index, marker) in Marker::find_all(text).enumerate() {
            // After its own marker, a summary that compacts a history repeats markers that already have a source.
            let is_repeated = index > 0
                && run.conversations[conversation].is_summary_call()
                && run.markers.find_source(marker).is_some();
            if !is_repeated {
                run.markers
                    .insert(marker, MarkerSource { kind, position, task, conversation: Some(conversation) });
            }
        }
    }
}
