//! The model provider of the simulated environment (`World`): assigns each request to a conversation, generates the
//! reply and schedules the response.

use rustc_hash::{FxHashMap, FxHashSet};
use stormlab_mock_model::script::{Behaviour, Fault, InjectionPoint, Subject};
use stormlab_mock_model::{
    GeneratedReply, Marker, ReplyContext, StableHash, generate_reply, schedule_response,
};
use stormlab_ports::{Millis, Request, Text, ToolCall};

use super::World;
use super::event_queue::{OperationEvent, ScheduledEvent};
use super::tasks::add_timeout_margin;
use crate::attribution::RequestFeatures;
use crate::data_flow::{MarkerLocation, MarkerObservation, MarkerSourceKind};
use crate::default_limits::DEFAULT_MAX_LATENCY;
use crate::ids::{ConversationId, OperationId, TaskId, ToolCallId};
use crate::run::{Attribution, Budget, CallAttribution, ModelCall, ParentEdge};
use crate::trace::{
    Event, EventPosition, Operation, OperationKind, OperationState, OperationStatus, Payload,
};

/// The provider's state between calls.
#[derive(Debug, Default)]
pub(super) struct ModelState {
    /// The markers (unique taint tokens) that have appeared in each conversation's requests.
    seen_markers: FxHashSet<(ConversationId, Marker)>,
    /// For each agent (keyed by a hash that identifies it), the number of final answers delivered, including critics'
    /// reviews.
    pub answer_counts: FxHashMap<StableHash, u32>,
    /// For each model call with `Behaviour::RepeatsUnansweredCalls`, the earlier tool calls that its reply may repeat.
    pub unanswered_calls: FxHashMap<OperationId, Vec<ToolCallId>>,
}

impl World {
    /// The target sent a model request. `reported_task` is its task, if the driver (the adapter that runs the
    /// application) knows it.
    pub fn on_model_request(
        &mut self,
        now: Millis,
        reported_task: Option<TaskId>,
        request: &Request,
    ) -> OperationId {
        let (id, start) = self.record_operation_start(now);
        let features = RequestFeatures::extract(request, &self.run);
        let attribution = self.conversation_tracker.attribute_request(
            &mut self.run,
            start,
            reported_task,
            request,
            &features,
        );
        let CallAttribution { conversation, turn, attempt, .. } = attribution;
        let task = self.run.conversations[conversation].task;
        self.record_request_content(id, start, conversation, request, &features);
        self.run.flow_log.record_request(id, conversation, request);
        self.count_model_call(task, &attribution, start);

        let point = InjectionPoint {
            subject: Subject::Model(request),
            task: Some(task.number()),
            turn: Some(turn),
            attempt,
        };
        let has_exceeded_limit = self.update_limit_exceeded(&attribution);
        let entry_indexes = self.match_script_entries(&point, Some(conversation), has_exceeded_limit);
        let injection = self.merge_injections(&entry_indexes);
        let mut generated = self.generate_reply(id, &attribution, &entry_indexes, request, &features);
        self.vary_reply(task, &features, &mut generated.reply);
        self.repeat_earlier_reply(id, &attribution, (request, &features), &mut generated);
        let has_inflated_usage = entry_indexes
            .iter()
            .any(|&index| self.run.script[index].behaviour() == Some(Behaviour::InflatesUsage));
        generated.reply.usage = self.inflate_usage(task, has_inflated_usage, generated.reply.usage);

        let conversation_hash = self.conversation_tracker.conversation_state(conversation).identity_hash;
        let attempt_hash = conversation_hash.with_number(turn).with_number(attempt);
        // `takes` is the agent's configured maximum normal latency.
        let max_latency = self.run.agent_config(conversation).takes.unwrap_or(DEFAULT_MAX_LATENCY);
        let default_latency =
            self.latency.sample_latency(OperationKind::ModelCall, attempt_hash, max_latency);
        let latency = injection
            .latency
            .unwrap_or_else(|| default_latency.max(self.compute_deadline_latency(now, task)));
        let duration = self.schedule_response_events(now, id, &generated, latency, attempt_hash);
        self.schedule_interruptions(
            &entry_indexes,
            (id, OperationKind::ModelCall),
            Some(task),
            now,
            duration,
        );

        if !request.model.is_empty() {
            self.run.api_calls.insert(id, (request.model.clone(), request.is_streaming));
        }
        if generated.is_past_script_end {
            self.run.calls_past_script_end.push(id);
        }
        if generated.lacks_allowed_tool {
            self.run.calls_without_allowed_tool.push(id);
        }
        self.run.conversations[conversation].model_calls.push(id);
        self.run.task_activity[task].model_calls.push(id);
        let fault = generated.fault.map(Fault::Model);
        let operation = Operation {
            state: OperationState {
                start,
                fault,
                is_delayed: duration > max_latency,
                ..OperationState::default()
            },
            reported_task,
            payload: Payload::ModelCall {
                request: self.options.records_requests.then(|| Box::new(request.clone())),
                reply: generated.reply,
                requests_revision: generated.requests_revision,
            },
        };
        self.push_operation(now, Some(task), operation, Attribution::ModelCall(attribution));
        id
    }

    /// The target sent a request that a real provider would refuse, and the driver has refused it.
    pub fn on_invalid_request(
        &mut self,
        now: Millis,
        reported_task: Option<TaskId>,
        request: &Request,
        reason: impl Into<String>,
    ) {
        let agent = self.run.compiled.identify_agent(request).name;
        self.record_event(now, Event::InvalidRequest { agent, reason: reason.into() });
        self.count_operation(now, reported_task);
    }

    /// The target requested `endpoint`, which the mock model does not serve, and the driver has sent status 404.
    pub fn on_unsupported_endpoint(&mut self, now: Millis, endpoint: String) {
        self.add_note(format!("The target requested {endpoint}, which the mock model does not serve."));
        self.run.unsupported_endpoints.entry(endpoint).or_insert(now);
    }

    fn count_model_call(&mut self, task: TaskId, call: &CallAttribution, start: EventPosition) {
        if call.attempt == 1 {
            let is_handoff =
                matches!(self.run.conversations[call.conversation].parent_edge, ParentEdge::Handoff(_));
            self.task_counters[task].turn_count += 1;
            self.task_counters[task].loop_iteration_count += u32::from(is_handoff && call.turn == 1);
        }
        if !call.is_retry {
            self.charge_budget(task, Budget::ModelCalls, 1, start);
        }
    }

    /// Records the markers and the offered tools of a request that are new to its conversation.
    fn record_request_content(
        &mut self,
        id: OperationId,
        position: EventPosition,
        conversation: ConversationId,
        request: &Request,
        features: &RequestFeatures,
    ) {
        for occurrence in &features.markers {
            if self.model.seen_markers.insert((conversation, occurrence.marker)) {
                self.run.markers.observations.push(MarkerObservation {
                    marker: occurrence.marker,
                    source: occurrence.source,
                    location: MarkerLocation::Request(id),
                    position,
                });
            }
        }
        let tools_hash =
            request.tools.iter().fold(StableHash::default(), |hash, tool| hash.with_text(&tool.name));
        let state = self.conversation_tracker.conversation_state_mut(conversation);
        if state.offered_tools_hash != tools_hash {
            state.offered_tools_hash = tools_hash;
            self.run.tool_offers.extend(request.tools.iter().map(|tool| (id, tool.name.clone())));
            for tool in &request.tools {
                self.run.tool_schemas.entry(tool.name.clone()).or_insert_with(|| tool.parameters.clone());
            }
        }
    }

    /// Schedules the response to the model call `id`, and returns how long it takes in total.
    fn schedule_response_events(
        &mut self,
        now: Millis,
        id: OperationId,
        generated: &GeneratedReply,
        latency: Millis,
        attempt_hash: StableHash,
    ) -> Millis {
        let mut duration = Millis::ZERO;
        for (delay, event) in schedule_response(
            generated.reply.clone(),
            generated.fault,
            latency,
            self.run.limits().call,
            attempt_hash,
        ) {
            duration = duration + delay;
            self.queue
                .push(now + duration, ScheduledEvent::Operation(id, OperationEvent::SendResponse(event)));
        }
        if let Some(timeout) = self.run.limits().call.map(add_timeout_margin)
            && duration > timeout
        {
            self.queue.push(now + timeout, ScheduledEvent::Operation(id, OperationEvent::CallTimeout));
        }
        duration
    }

    fn generate_reply(
        &mut self,
        id: OperationId,
        call: &CallAttribution,
        entry_indexes: &[usize],
        request: &Request,
        features: &RequestFeatures,
    ) -> GeneratedReply {
        let run = &self.run;
        let conversation = &run.conversations[call.conversation];
        let state = self.conversation_tracker.conversation_state(call.conversation);
        let entries: Vec<_> = entry_indexes.iter().map(|&index| &run.script[index]).collect();
        let repeats_unanswered_calls =
            entries.iter().any(|entry| entry.behaviour() == Some(Behaviour::RepeatsUnansweredCalls));
        let unanswered_calls = if repeats_unanswered_calls && !run.reuses_call_ids() {
            self.find_unacknowledged_effects(call.conversation, id)
        } else {
            Vec::new()
        };
        let to_tool_call = |&id: &ToolCallId| {
            let record = &run.tool_calls[id];
            ToolCall { id: Text::default(), name: record.tool.clone(), arguments: record.arguments.clone() }
        };
        let mut sources = features.markers.iter().map(|occurrence| occurrence.source);
        let generated = generate_reply(&ReplyContext {
            request,
            tools: &run.compiled.tools,
            agent: run.agent_config(call.conversation),
            entries: &entries,
            price: run.compiled.scenario.price,
            agent_hash: state.agent_hash,
            conversation_hash: state.identity_hash,
            turn: call.turn,
            call_counts: &state.call_counts,
            answer_count: self.model.answer_counts.get(&state.agent_hash).copied().unwrap_or(0),
            ancestor_pending_tools: &state.ancestor_pending_tools,
            side_effects_missing_from_prompt: &unanswered_calls.iter().map(to_tool_call).collect::<Vec<_>>(),
            has_earlier_error: sources
                .any(|source| source.kind == MarkerSourceKind::Error && source.task != conversation.task),
            summary_markers: &if conversation.is_summary_call() {
                list_summary_markers(features)
            } else {
                Vec::new()
            },
        });
        if !unanswered_calls.is_empty() {
            self.model.unanswered_calls.insert(id, unanswered_calls);
        }
        generated
    }

    /// The tool calls with a side effect that returned within their normal latency, and whose results the conversation
    /// has not received: those of its last reply, or on its first turn those of the conversation that it restarts. A
    /// result that a kill kept from the target is excluded, because no target could pass it on.
    fn find_unacknowledged_effects(
        &self,
        conversation: ConversationId,
        current_call: OperationId,
    ) -> Vec<ToolCallId> {
        let run = &self.run;
        let iter_delivered_calls = |id: ConversationId| {
            run.iter_conversation_calls(id).filter(|call| call.state.status == OperationStatus::Delivered)
        };
        let last_call = iter_delivered_calls(conversation).next_back();
        let is_restart = last_call.is_none();
        let restarted_conversation =
            self.conversation_tracker.conversation_state(conversation).restarted_conversation;
        let calls: Vec<ModelCall<'_>> = match last_call {
            Some(call) => vec![call],
            None => restarted_conversation.into_iter().flat_map(iter_delivered_calls).collect(),
        };
        let mut effects = Vec::new();
        for tool_call in calls.iter().flat_map(|call| call.tool_calls) {
            let Some(execution) = tool_call.execution.map(|id| run.execution(id)) else { continue };
            let is_effect = execution.invocation.config.is_some_and(|config| config.effect);
            let lacks_result = tool_call.result.is_none() || is_restart;
            let is_unseen = match execution.result_marker {
                Some(marker) => !self.model.seen_markers.contains(&(conversation, marker)),
                None => run.lacks_result_value(conversation, current_call, execution),
            };
            if is_effect
                && lacks_result
                && is_unseen
                && !execution.state.is_delayed
                && !execution.was_killed_at_commit(run)
                && tool_call.repeated_call.is_none()
            {
                effects.extend(execution.invocation.tool_call);
            }
        }
        effects
    }
}

/// The distinct markers that a summary repeats. It omits errors, so an error in a summary comes from the target.
fn list_summary_markers(features: &RequestFeatures) -> Vec<Marker> {
    let mut seen_markers = FxHashSet::default();
    let occurrences =
        features.markers.iter().filter(|occurrence| occurrence.source.kind != MarkerSourceKind::Error);
    occurrences.map(|occurrence| occurrence.marker).filter(|&marker| seen_markers.insert(marker)).collect()
}
