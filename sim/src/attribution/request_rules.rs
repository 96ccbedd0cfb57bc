//! The rules that attribute a model request to a conversation, strongest evidence first.

use stormlab_mock_model::Marker;
use stormlab_ports::Message;
use stormlab_ports::control::Expand;

use super::conversation_tree::ConversationStart;
use super::request_evidence::RequestEvidence;
use super::request_features::MarkerOccurrence;
use crate::data_flow::MarkerSourceKind;
use crate::ids::{ConversationId, OperationId, TaskId, ToolCallId};
use crate::run::Confidence::{Certain, Guess, Likely};
use crate::run::{Confidence, ParentEdge, RuleMatch};
use crate::trace::OperationStatus;

/// Where a request belongs.
pub(super) enum Classification {
    /// It is another attempt at this model call.
    Retry(OperationId),
    /// It is the next turn of this conversation.
    NextTurn(ConversationId),
    NewConversation(ConversationStart),
}

type MatchRule = fn(&RequestEvidence<'_>) -> Option<Classification>;

/// Each rule's name, confidence and function. The first rule that matches decides.
const RULES: [(&str, Confidence, MatchRule); 11] = [
    ("retry", Certain, match_retry),
    ("tool-result", Certain, match_tool_result),
    ("hedged-request", Certain, match_hedged_request),
    ("delegation-goal", Certain, match_unclaimed_goal),
    ("handoff", Certain, match_handoff),
    ("history", Likely, match_history),
    ("first-message", Likely, match_first_message),
    ("auxiliary-call", Likely, match_summariser_call),
    ("reused-goal", Likely, match_reused_goal),
    ("pending-delegation", Likely, match_pending_delegation),
    ("undeclared-delegation", Guess, match_undeclared_delegation),
];

/// Applies the first rule that matches. A request that matches none starts a root conversation.
pub(super) fn classify_request(evidence: &RequestEvidence<'_>) -> (Classification, RuleMatch) {
    let first_match =
        RULES.iter().find_map(|&(name, confidence, rule)| Some((name, confidence, rule(evidence)?)));
    let (rule, mut confidence, classification) = first_match.unwrap_or_else(|| {
        let (task, is_task_known) = evidence.infer_task();
        let start = ConversationStart { task, is_task_known, parent_edge: ParentEdge::Root };
        ("root", Likely, Classification::NewConversation(start))
    });
    if let Classification::NewConversation(start) = &classification
        && (!start.is_task_known || matches!(start.parent_edge, ParentEdge::Inferred(_)))
    {
        confidence = Guess;
    }
    (classification, RuleMatch { rule, confidence })
}

/// A new conversation in the task of the tool call that `parent_edge` names.
fn start_from_tool_call(evidence: &RequestEvidence<'_>, parent_edge: ParentEdge) -> Option<Classification> {
    let run = evidence.run;
    let caller = &run.conversations[run.tool_calls[parent_edge.tool_call()?].conversation];
    let start = ConversationStart { task: caller.task, is_task_known: caller.is_task_known, parent_edge };
    Some(Classification::NewConversation(start))
}

/// The request equals the last request of a conversation, and that one failed or was abandoned.
fn match_retry(evidence: &RequestEvidence<'_>) -> Option<Classification> {
    let (run, tasks) = (evidence.run, &evidence.run.trace.tasks);
    let can_retry = |&id: &OperationId| {
        let conversation = &run.conversations[run.model_call(id).conversation];
        // A follow-up task may send the same request on which the task before it failed.
        let is_superseded =
            tasks[conversation.task].outcome.is_some() && tasks[tasks.last_idx()].outcome.is_none();
        conversation.model_calls.last() == Some(&id)
            && evidence.reported_task.map_or(!is_superseded, |task| task == conversation.task)
    };
    let failed_calls = evidence.tree.retriable_calls.get(&evidence.features.request_hash)?;
    failed_calls.iter().copied().find(can_retry).map(Classification::Retry)
}

/// The request is the first to contain the result of a tool call that the same agent made.
fn match_tool_result(evidence: &RequestEvidence<'_>) -> Option<Classification> {
    let mut callers = evidence.new_results.iter().map(|(id, _)| evidence.run.tool_calls[*id].conversation);
    let conversation = callers.find(|&caller| {
        evidence.is_same_agent(caller)
            && (evidence.can_continue(caller) || is_misclassified_handoff(evidence, caller))
    })?;
    Some(Classification::NextTurn(conversation))
}

/// A delegation without a goal (instructions for the child agent) looks like a handoff, until the receiving agent has
/// finished and the caller continues.
fn is_misclassified_handoff(evidence: &RequestEvidence<'_>, conversation: ConversationId) -> bool {
    let run = evidence.run;
    let Some(handoff_target) = run.conversations[conversation].handoff_target else { return false };
    let ParentEdge::Handoff(handoff) = run.conversations[handoff_target].parent_edge else { return false };
    let last_reply_calls = run.last_model_call(run.find_last_handoff_target(conversation)).tool_calls;
    evidence.matches_task_of(conversation)
        && run.tool_calls[handoff].result.is_none()
        && !last_reply_calls.iter().any(|tool_call| run.is_delegation_or_handoff(tool_call))
}

/// The request equals a pending one, including its tool call ids, so it cannot be from another conversation.
fn match_hedged_request(evidence: &RequestEvidence<'_>) -> Option<Classification> {
    let has_tool_calls =
        |message: &&Message| matches!(message, Message::Assistant { calls, .. } if !calls.is_empty());
    let conversation =
        evidence.find_message_author(evidence.request.messages.iter().rfind(has_tool_calls)?)?;
    let last_call = evidence.run.last_model_call(conversation);
    let is_duplicate =
        last_call.state.is_pending() && last_call.request_hash == evidence.features.request_hash;
    is_duplicate.then_some(Classification::Retry(last_call.id))
}

/// The request contains the goal (the instructions for the child agent) of a pending delegation, which no conversation
/// has received yet.
fn match_unclaimed_goal(evidence: &RequestEvidence<'_>) -> Option<Classification> {
    let delegation =
        evidence.find_delegation_by_goal(|id, is_unclaimed| is_unclaimed && evidence.is_pending(id))?;
    start_from_tool_call(evidence, evidence.infer_parent_edge(delegation))
}

/// The request is the first to contain the result of another agent's tool call, so it inherited that history.
fn match_handoff(evidence: &RequestEvidence<'_>) -> Option<Classification> {
    let mut answered_calls = evidence
        .new_results
        .iter()
        .map(|(id, _)| *id)
        .filter(|&id| evidence.can_continue(evidence.run.tool_calls[id].conversation));
    let delegation =
        answered_calls.clone().filter(|id| evidence.tree.childless_delegations.contains(id)).min();
    // An undeclared agent's name changes with its tools, so only a delegation shows that it is another agent.
    let is_declared = evidence.features.agent.declared_index.is_some();
    let handoff = delegation.or_else(|| answered_calls.next().filter(|_| is_declared))?;
    start_from_tool_call(evidence, ParentEdge::Handoff(handoff))
}

/// The request contains the tool call ids, replies, results or summary of a conversation of the same agent.
fn match_history(evidence: &RequestEvidence<'_>) -> Option<Classification> {
    let (run, features) = (evidence.run, evidence.features);
    let may_have_changed_tools = features.agent.declared_index.is_none() && !features.is_anonymous;
    let messages = evidence.request.messages.iter().rev();
    let by_call_id = messages
        .filter_map(|message| evidence.find_message_author(message))
        .filter(|&author| evidence.is_same_agent(author) || may_have_changed_tools);
    let by_marker = features.markers.iter().rev().filter_map(|occurrence| {
        let owner = resolve_summarised_conversation(evidence, occurrence.source.conversation?)?;
        let is_own_history = evidence.is_same_agent(owner)
            && (occurrence.is_in_assistant_message
                || run.conversations[owner].answer.is_none() && !has_other_goal(evidence, owner));
        is_own_history.then_some(owner)
    });
    by_call_id.chain(by_marker).find(|&id| evidence.can_continue(id)).map(Classification::NextTurn)
}

/// The conversation that `conversation` summarises, if it is a summariser or a similar helper call
/// (`ParentEdge::Auxiliary`), or else `conversation` itself.
fn resolve_summarised_conversation(
    evidence: &RequestEvidence<'_>,
    conversation: ConversationId,
) -> Option<ConversationId> {
    match evidence.run.conversations[conversation].parent_edge {
        ParentEdge::Auxiliary(summarised) => summarised,
        _ => Some(conversation),
    }
}

/// Whether the request contains the goal of a pending delegation other than the one that started `conversation`.
fn has_other_goal(evidence: &RequestEvidence<'_>, conversation: ConversationId) -> bool {
    let delegation = evidence.find_delegation_by_goal(|id, _| evidence.is_pending(id));
    delegation.is_some_and(|id| evidence.run.conversations[conversation].parent_edge != ParentEdge::Child(id))
}

/// The request has the same first message as an unfinished conversation. A request that equals that conversation's
/// first request is a concurrent duplicate, and starts a new conversation.
fn match_first_message(evidence: &RequestEvidence<'_>) -> Option<Classification> {
    let (run, features) = (evidence.run, evidence.features);
    let id = *evidence.tree.latest_by_first_message.get(&features.first_message_hash)?;
    let last_state = run.last_model_call(id).state;
    let is_unfinished = run.conversations[id].answer.is_none() || last_state.fault.is_some();
    let differs_from_first_request = evidence.tree.states[id].first_request_hash != features.request_hash;
    let is_next_turn = is_unfinished
        && differs_from_first_request
        && last_state.status == OperationStatus::Delivered
        && evidence.can_continue(id);
    is_next_turn.then_some(Classification::NextTurn(id))
}

/// The request has no tools, matches no declared agent, and contains content of other conversations, as a summariser's
/// request does.
fn match_summariser_call(evidence: &RequestEvidence<'_>) -> Option<Classification> {
    let (run, features) = (evidence.run, evidence.features);
    if !features.is_anonymous || features.markers.is_empty() {
        return None;
    }
    let (task, is_task_known) = evidence.infer_task();
    let summarised = (features.markers.iter().filter(|occurrence| occurrence.source.task == task))
        .filter_map(|occurrence| find_marker_conversation(evidence, occurrence))
        .max_by_key(|&id| (run.conversations[id].answer.is_none(), run.last_model_call(id).state.start))
        .or_else(|| find_quoted_conversation(evidence, task));
    if summarised.is_none() && features.iter_input_tasks().any(|input_task| input_task == task) {
        return None;
    }
    let parent_edge = ParentEdge::Auxiliary(summarised);
    Some(Classification::NewConversation(ConversationStart { task, is_task_known, parent_edge }))
}

/// The latest unfinished conversation of `task` whose last tool result the request contains. A history has no marker
/// (unique taint token) of its own if the scenario fixes the arguments of its tool calls.
fn find_quoted_conversation(evidence: &RequestEvidence<'_>, task: TaskId) -> Option<ConversationId> {
    /// A shorter result, such as `ok`, may occur in any prompt.
    const MIN_RESULT_LENGTH: usize = 12;
    let run = evidence.run;
    let is_quoted = |&id: &ConversationId| {
        let mut tool_calls = run.iter_conversation_calls(id).flat_map(|call| call.tool_calls);
        let last_result = tool_calls.next_back().and_then(|call| call.result.as_ref());
        last_result.filter(|result| result.text.len() >= MIN_RESULT_LENGTH).is_some_and(|result| {
            evidence.request.messages.iter().flat_map(Message::texts).any(|text| text.contains(&*result.text))
        })
    };
    let conversations = run.task_activity[task].conversations.iter().rev().copied();
    conversations.filter(|&id| run.conversations[id].answer.is_none()).find(is_quoted)
}

/// The conversation whose history a marker (unique taint token) is part of. A pending delegation's goal belongs to its
/// running child.
fn find_marker_conversation(
    evidence: &RequestEvidence<'_>,
    occurrence: &MarkerOccurrence,
) -> Option<ConversationId> {
    let run = evidence.run;
    let running_child = match occurrence.source.kind {
        MarkerSourceKind::Delegation(id) if evidence.is_pending(id) => {
            run.tool_calls[id].child.filter(|&child| run.conversations[child].answer.is_none())
        }
        _ => None,
    };
    resolve_summarised_conversation(evidence, running_child.or(occurrence.source.conversation)?)
}

/// The request contains a goal that is either not yet received by any conversation, or belongs to a delegation that is
/// still pending.
fn match_reused_goal(evidence: &RequestEvidence<'_>) -> Option<Classification> {
    let delegation =
        evidence.find_delegation_by_goal(|id, is_unclaimed| is_unclaimed || evidence.is_pending(id))?;
    start_from_tool_call(evidence, evidence.infer_parent_edge(delegation))
}

/// A pending delegation has no child yet, and no marker connects it with the request. Unless the delegation names
/// the requesting agent, the edge is inferred.
fn match_pending_delegation(evidence: &RequestEvidence<'_>) -> Option<Classification> {
    let run = evidence.run;
    let (task, _) = evidence.infer_task();
    let has_goal = |id: ToolCallId| Marker::find_all(&run.tool_calls[id].arguments).next().is_some();
    // A runtime that executes a workflow plan passes every goal on, and starts steps of its own while delegations are
    // pending.
    let mut candidates = evidence.tree.childless_delegations.iter().copied().filter(|&id| {
        evidence.is_pending(id)
            && run.tool_call_task(id) == task
            && !(run.has_workflow_plan() && has_goal(id))
    });
    let agent_name = &*evidence.features.agent.name;
    let named_delegation = candidates.clone().find(|&id| {
        let tool_call = &run.tool_calls[id];
        // With this tool, an agent splits its goal into sub-goals for further instances of itself.
        let delegates_to_itself =
            &*tool_call.tool == Expand::TOOL && evidence.is_same_agent(tool_call.conversation);
        delegates_to_itself || tool_call.tool.contains(agent_name) || tool_call.arguments.contains(agent_name)
    });
    let delegation =
        named_delegation.or_else(|| candidates.next_back().filter(|_| !run.has_workflow_plan()))?;
    let parent_edge = match evidence.infer_parent_edge(delegation) {
        ParentEdge::Child(_) if !run.has_workflow_plan() && !has_goal(delegation) => {
            ParentEdge::Handoff(delegation)
        }
        ParentEdge::Child(_) if named_delegation.is_none() => ParentEdge::Inferred(delegation),
        edge => edge,
    };
    start_from_tool_call(evidence, parent_edge)
}

/// The request contains the arguments of a pending tool call: the tool runs an agent, but is not declared with
/// `delegates: true`.
fn match_undeclared_delegation(evidence: &RequestEvidence<'_>) -> Option<Classification> {
    if evidence.run.has_workflow_plan() {
        return None;
    }
    let mut latest_tool_call = None;
    for occurrence in
        evidence.features.markers.iter().filter(|occurrence| !occurrence.is_in_assistant_message)
    {
        if let MarkerSourceKind::Argument(id) = occurrence.source.kind
            && evidence.is_pending(id)
            && evidence.matches_task_of(evidence.run.tool_calls[id].conversation)
        {
            latest_tool_call = latest_tool_call.max(Some(id));
        }
    }
    start_from_tool_call(evidence, ParentEdge::Inferred(latest_tool_call?))
}
