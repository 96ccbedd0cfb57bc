//! Gives a prompt the same reply each time its task is delivered (sent to the application, again after a restart or as
//! a duplicate), as a real model does in substance. An application that starts the task again therefore makes the same
//! tool calls, with new ids.

use rustc_hash::FxHashMap;
use stormlab_mock_model::script::{Behaviour, ModelFault};
use stormlab_mock_model::{GeneratedReply, StableHash, derive_call_id};
use stormlab_ports::{Message, Reply, Request};

use super::World;
use crate::attribution::RequestFeatures;
use crate::ids::OperationId;
use crate::run::{CallAttribution, OriginalToolCall};
use crate::scenario::{hash_task, redelivers_tasks};

#[derive(Debug, Default)]
pub(super) struct RepeatedReplies {
    /// For each prompt hash, the first model call with that prompt, and how often its reply has been repeated.
    first_calls: FxHashMap<StableHash, (OperationId, usize)>,
    /// For each model call whose reply repeats another's, or that is a retry, the call that first generated the reply.
    origins: FxHashMap<OperationId, OperationId>,
    /// The replies of the calls in `first_calls`, each with whether it requests a revision.
    replies: FxHashMap<OperationId, (Reply, bool)>,
}

impl RepeatedReplies {
    /// The model call that first generated the reply of the call `id`.
    pub fn get_origin(&self, id: OperationId) -> OperationId {
        self.origins.get(&id).copied().unwrap_or(id)
    }
}

impl World {
    /// Replaces `generated`, the reply to the model call `id`, if another delivery of its task has had the same prompt.
    pub(super) fn repeat_earlier_reply(
        &mut self,
        id: OperationId,
        call: &CallAttribution,
        (request, features): (&Request, &RequestFeatures),
        generated: &mut GeneratedReply,
    ) {
        let run = &self.run;
        // An agent that the workflow plan names twice, or a mock model that repeats its answers, causes the same prompt
        // twice within one delivery. The second reply is then a new request for work.
        let has_equal_prompts = || {
            let mut behaviours = run.script.iter().filter_map(|entry| entry.behaviour());
            run.compiled.count_workflow_steps_with_agent(&features.agent.name) > 1
                || behaviours.any(|behaviour| {
                    matches!(behaviour, Behaviour::RepeatsAnswer | Behaviour::AlternatesAnswers)
                })
        };
        if !redelivers_tasks(&run.script)
            || matches!(generated.fault, Some(ModelFault::Reply(_)))
            || has_equal_prompts()
        {
            return;
        }
        let conversation = &run.conversations[call.conversation];
        let redelivery_count = run.trace.tasks[conversation.task].redelivered_at.len();
        let prompt_hash = self.hash_prompt(call, request, features);
        let state = &mut self.repeated_replies;
        let previous_attempt = conversation.model_calls.last().filter(|_| call.attempt > 1);
        let origin = match (previous_attempt, state.first_calls.get_mut(&prompt_hash)) {
            (Some(&previous), Some(_)) => state.get_origin(previous),
            (None, Some((first_call, repeat_count))) if *repeat_count < redelivery_count => {
                *repeat_count += 1;
                *first_call
            }
            (None, Some(_)) => return,
            (_, None) => {
                state.first_calls.insert(prompt_hash, (id, 0));
                state.replies.insert(id, (generated.reply.clone(), generated.requests_revision));
                return;
            }
        };
        state.origins.insert(id, origin);
        let Some((reply, requests_revision)) = state.replies.get(&origin).filter(|_| redelivery_count > 0)
        else {
            return;
        };
        generated.reply = Reply { usage: generated.reply.usage, ..reply.clone() };
        generated.requests_revision = *requests_revision;
        for tool_call in &mut generated.reply.calls {
            tool_call.id = derive_call_id(&tool_call.id, id.raw().into());
        }
        let is_retry_of_original =
            previous_attempt.is_some_and(|previous| !run.regenerated_calls.contains(previous));
        if !is_retry_of_original {
            self.run.regenerated_calls.insert(id);
        }
    }

    /// Identifies a prompt by its markers (unique taint tokens), since its call ids and timestamps differ each time.
    fn hash_prompt(
        &self,
        call: &CallAttribution,
        request: &Request,
        features: &RequestFeatures,
    ) -> StableHash {
        let run = &self.run;
        let mut markers: Vec<_> =
            features.markers.iter().map(|occurrence| occurrence.marker.bits()).collect();
        markers.sort_unstable();
        markers.dedup();
        let reply_count =
            request.messages.iter().filter(|message| matches!(message, Message::Assistant { .. })).count();
        let mut hash = hash_task(run.conversations[call.conversation].task).with_text(&features.agent.name);
        if let Some(delegation) = run.find_enclosing_delegation(call.conversation) {
            let OriginalToolCall { model_call, index } = run.tool_calls[delegation].original_call;
            hash = hash.with_number(model_call.raw()).with_number(index as u64);
        }
        markers.into_iter().fold(hash.with_number(reply_count as u64), StableHash::with_number)
    }
}
