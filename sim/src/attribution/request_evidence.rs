//! The evidence about one model request, and the predicates that several rules share to attribute it to a conversation.

use stormlab_ports::{Message, Request, Text};

use super::conversation_tree::ConversationTree;
use super::request_features::RequestFeatures;
use crate::data_flow::MarkerSourceKind;
use crate::ids::{ConversationId, TaskId, ToolCallId};
use crate::run::{ParentEdge, Run};

pub(super) struct RequestEvidence<'a> {
    pub tree: &'a ConversationTree,
    pub run: &'a Run,
    pub request: &'a Request,
    pub features: &'a RequestFeatures,
    /// The tool calls that this request is the first to contain a result for, newest first.
    pub new_results: &'a [(ToolCallId, &'a Text)],
    /// The task that the driver (the adapter that runs the application) reported for the request, if any.
    pub reported_task: Option<TaskId>,
}

impl RequestEvidence<'_> {
    /// Whether the request can belong to the task of `conversation`. A follow-up task's request also contains the
    /// history of earlier tasks.
    pub fn matches_task_of(&self, conversation: ConversationId) -> bool {
        let (tasks, conversation) = (&self.run.trace.tasks, &self.run.conversations[conversation]);
        if let Some(reported_task) = self.reported_task {
            return reported_task == conversation.task;
        }
        if tasks[conversation.task].outcome.is_none() {
            return true;
        }
        // Work that outlives its task continues an unanswered conversation, and contains no later task's markers
        // (unique taint tokens) or input.
        let has_later_marker =
            self.features.markers.iter().any(|occurrence| occurrence.source.task > conversation.task);
        let is_newest_task_running = tasks[tasks.last_idx()].outcome.is_none();
        !(has_later_marker
            || self.has_later_input(conversation.task)
            || conversation.answer.is_some() && is_newest_task_running)
    }

    /// Whether the request has the input of a running task that is later than `task`. An input such as "42" is too
    /// short to be found by its value, so it counts only as the last word of a user message that ends the request.
    fn has_later_input(&self, task: TaskId) -> bool {
        let ends_with_input = |later_task: TaskId| {
            let input = &*self.run.compiled.tasks[later_task].input;
            matches!(self.request.messages.last(), Some(Message::User(text)) if text.split_whitespace().next_back() == Some(input.trim()))
        };
        self.run.trace.iter_running_tasks().filter(|&running_task| running_task > task).any(|later_task| {
            ends_with_input(later_task)
                || self.features.iter_input_tasks().any(|input_task| input_task == later_task)
        })
    }

    pub fn is_same_agent(&self, conversation: ConversationId) -> bool {
        *self.run.agent_name(conversation) == self.features.agent.name
    }

    /// Whether the request can be the next turn of `conversation`, whichever agent sent it.
    pub fn can_continue(&self, conversation: ConversationId) -> bool {
        self.matches_task_of(conversation)
            && self.run.conversations[conversation].handoff_target.is_none()
            && !self.run.last_model_call(conversation).state.is_pending()
    }

    /// Whether the tool call's conversation is waiting for its result, and this request does not supply it.
    pub fn is_pending(&self, tool_call: ToolCallId) -> bool {
        self.run.awaits_result(tool_call) && self.new_results.iter().all(|(id, _)| *id != tool_call)
    }

    /// A child needs a delegation that is still pending. Any other tool call that starts an agent is a handoff.
    pub fn infer_parent_edge(&self, tool_call: ToolCallId) -> ParentEdge {
        let config = self.run.tool_config(self.run.tool_calls[tool_call].tool_index);
        if self.is_pending(tool_call) && !config.is_some_and(|config| config.handoff) {
            ParentEdge::Child(tool_call)
        } else {
            ParentEdge::Handoff(tool_call)
        }
    }

    /// The conversation that made the last tool call of `message`, if it is an assistant message.
    pub fn find_message_author(&self, message: &Message) -> Option<ConversationId> {
        let Message::Assistant { calls, .. } = message else { return None };
        let tool_call = self.tree.tool_calls_by_id.get(&calls.last()?.id)?.last()?;
        Some(self.run.tool_calls[*tool_call].conversation)
    }

    /// The latest delegation whose goal (the instructions for the child agent) is in the request, and for which
    /// `predicate` holds. The predicate's second argument is whether no conversation has received that goal yet.
    pub fn find_delegation_by_goal(
        &self,
        predicate: impl Fn(ToolCallId, bool) -> bool,
    ) -> Option<ToolCallId> {
        let mut latest_delegation = None;
        for occurrence in &self.features.markers {
            let MarkerSourceKind::Delegation(delegation) = occurrence.source.kind else { continue };
            if occurrence.is_in_assistant_message || self.is_echoed_tool_call(delegation) {
                continue;
            }
            let is_unclaimed = !self.tree.claimed_goals.contains(&occurrence.marker);
            if self.matches_task_of(self.run.tool_calls[delegation].conversation)
                && predicate(delegation, is_unclaimed)
            {
                latest_delegation = latest_delegation.max(Some(delegation));
            }
        }
        latest_delegation
    }

    /// Whether the request quotes the tool call, as plain text, back to the conversation that made it.
    fn is_echoed_tool_call(&self, tool_call: ToolCallId) -> bool {
        let tool_call = &self.run.tool_calls[tool_call];
        let author = tool_call.conversation;
        // Once the author has answered, a goal that started no child is meant for the next agent.
        let is_goal_for_next_agent =
            self.run.conversations[author].answer.is_some() && tool_call.child.is_none();
        if !self.is_same_agent(author) || is_goal_for_next_agent {
            return false;
        }
        let author_state = &self.tree.states[author];
        // A runtime that executes a workflow plan may give a sub-goal the goal that it was split from, so the goal is
        // no evidence if the scenario has a workflow plan.
        let has_authors_goal = !self.run.has_workflow_plan()
            && self
                .features
                .markers
                .iter()
                .any(|occurrence| Some(occurrence.marker) == author_state.goal_marker);
        author_state.initial_prompt_hash == self.features.initial_prompt_hash
            || has_authors_goal
            || tool_call.child.is_some_and(|child| !self.is_same_agent(child))
    }

    /// The task of a request that continues no conversation, and whether the evidence fits only that task.
    pub fn infer_task(&self) -> (TaskId, bool) {
        if let Some(task) = self.reported_task {
            return (task, true);
        }
        let (trace, tasks) = (&self.run.trace, &self.run.compiled.tasks);
        let is_running = |task: &TaskId| trace.tasks[*task].outcome.is_none();
        let marker_tasks = || self.features.markers.iter().rev().map(|occurrence| occurrence.source.task);
        let input_task = self.features.iter_input_tasks().rfind(is_running);
        if let Some(task) = input_task.or_else(|| marker_tasks().find(is_running)) {
            return (task, true);
        }
        let latest_marker_task = marker_tasks().max();
        let has_same_user =
            |task: &TaskId| latest_marker_task.is_none_or(|latest| tasks[latest].user == tasks[*task].user);
        let mut candidates = trace.iter_running_tasks().filter(has_same_user);
        if let Some(task) = candidates.next_back() {
            return (task, candidates.next().is_none());
        }
        let task = latest_marker_task.unwrap_or(trace.tasks.last_idx());
        (task, task == trace.tasks.last_idx() && trace.iter_running_tasks().next().is_none())
    }
}
