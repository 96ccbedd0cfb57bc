//! Checks that a finished result reaches the agent or the task outcome that needs it. Each result contains a marker
//! (unique taint token), and is consumed when that marker appears in a later request or outcome.

mod dropped_result;
mod lost_turn;
mod unused_approval;

use std::cell::LazyCell;

use rustc_hash::{FxHashMap, FxHashSet};
use stormlab_mock_model::Marker;
use stormlab_ports::control::Verdict;
use stormlab_ports::{Outcome, Status};

use self::dropped_result::check_dropped_result;
use self::lost_turn::check_lost_turns;
use self::unused_approval::check_unused_approval;
use super::Violation;
use super::check::Checker;
use crate::data_flow::{MarkerLocation, MarkerObservation, MarkerSourceKind};
use crate::ids::{ConversationId, TaskId};
use crate::run::{ModelCall, ParentEdge, Run, ToolCallRecord};
use crate::scenario::OutcomeGuarantee;
use crate::trace::EventPosition;

const RECORD_ADVICE: &str =
    "Record each result as it arrives, so that a sibling's failure cannot discard it.";
const NEW_CHILD_ADVICE: &str =
    "Create a new child for each delegation: concurrent calls share one object's task.";
const OUTCOME_ADVICE: &str = "Build the outcome from every finished result, however the task ends.";

pub(super) struct LostWork;

impl Checker for LostWork {
    const ID: &str = "lost-work";
    const FIRES_WHEN: &str = "a delegation's goal reaches no child, yet its result contains a child's answer; a \
                              finished result of a tool, child or required agent influences no later request and no \
                              outcome; overlap or a fault removes a completed turn from its thread; an approved call never runs; \
                              under `partial-results`, an outcome that is not complete omits finished work";
    const IGNORES: &str = "refused delegations; superseded drafts; reworded results; trimmed or summarised history; races that the \
                           first result wins; failing fast where partial results are not promised";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let observations = run.markers.observations.iter();
        let consumed_markers: FxHashSet<_> = observations
            .filter(|observation| {
                matches!(observation.location, MarkerLocation::Request(_) | MarkerLocation::Outcome(_))
            })
            .map(|observation| observation.marker)
            .collect();
        let mut violations = check_lost_turns(run);
        for tool_call in &run.tool_calls {
            let misdelivery = check_misdelivery(run, tool_call);
            violations
                .extend(misdelivery.or_else(|| check_dropped_result(run, tool_call, &consumed_markers)));
        }
        violations.extend(run.iter_approvals().filter_map(|request| check_unused_approval(run, &request)));
        for (task, end, outcome) in run.trace.outcomes() {
            if run.trace.tasks[task].is_disconnected || run.is_rejected_by_guardrail(task) {
                continue;
            }
            if outcome.status == Status::Complete {
                violations.extend(check_required_answers(run, task, end, &consumed_markers));
            } else if run.compiled.scenario.promises(OutcomeGuarantee::PartialResults) {
                violations.extend(check_partial_results(run, task, end, outcome));
            }
        }
        violations
    }
}

/// Reports a delegation that started no child agent, and whose result contains the answer of a sibling's child.
fn check_misdelivery(run: &Run, tool_call: &ToolCallRecord) -> Option<Violation> {
    let config = run.tool_config(tool_call.tool_index)?;
    if !config.delegates || config.cached || tool_call.child.is_some() || tool_call.execution.is_some() {
        return None;
    }
    let result = tool_call.result.as_ref()?;
    // An error message for a rejected delegation may quote an earlier answer, so only the answer of a child that
    // started after this call counts.
    let author = (run.markers.find_in_text(&result.text).map(|(_, source)| source))
        .filter(|source| source.kind == MarkerSourceKind::Answer)
        .filter_map(|source| source.conversation)
        .find(|&id| {
            run.conversations[id].parent.is_some() && run.conversation_start(id) > tool_call.requested_at
        })?;
    let (tool, author) = (&tool_call.tool, run.format_conversation_label(author));
    let message =
        format!("a goal given to {tool} reached no child, and its result is the answer of {author}");
    let violation =
        Violation::new("misdelivered", result.position, message).tool(tool).advice(NEW_CHILD_ADVICE);
    Some(violation.suppress_if_call_id_is_shared(run, tool_call))
}

fn is_required(run: &Run, conversation: ConversationId) -> bool {
    run.agent_config(conversation).is_required()
}

/// The agents' final answers in `task` that were delivered before `limit`, excluding critics' replies, history
/// summaries and superseded answers.
fn list_finished_answers(run: &Run, task: TaskId, limit: EventPosition) -> Vec<ModelCall<'_>> {
    let is_task_result = |answer: &ModelCall<'_>| {
        let is_review_result = answer.requests_revision
            || !run.agent_config(answer.conversation).output.is_empty()
            || answer.reply.calls.iter().any(|call| &*call.name == Verdict::TOOL);
        !is_review_result
            && !answer.may_be_cleanup
            && !run.conversations[answer.conversation].is_summary_call()
            && run.iter_answer_markers(*answer).next().is_some()
    };
    // A later answer of the same agent to the same delegation, or to none, supersedes an earlier one.
    let get_deduplication_key = |answer: &ModelCall<'_>| {
        let conversation = &run.conversations[answer.conversation];
        let delegation = match conversation.parent_edge {
            ParentEdge::Child(tool_call) => Some((tool_call, conversation.ordinal)),
            _ => None,
        };
        (&conversation.agent.name, delegation)
    };
    let conversations = run.task_activity[task].conversations.iter();
    let mut answers: Vec<_> =
        conversations.filter_map(|&id| run.find_answer_before(id, limit)).filter(is_task_result).collect();
    let latest_answers: FxHashMap<_, _> =
        answers.iter().map(|answer| (get_deduplication_key(answer), answer.id)).collect();
    answers.retain(|answer| latest_answers[&get_deduplication_key(answer)] == answer.id);
    answers
}

/// In a complete task, the answer of each required top-level agent reaches a later request or the outcome.
fn check_required_answers(
    run: &Run,
    task: TaskId,
    end: EventPosition,
    consumed_markers: &FxHashSet<Marker>,
) -> Vec<Violation> {
    let is_needed = |id: ConversationId| {
        run.conversations[id].parent.is_none()
            && is_required(run, id)
            && !run.compiled.has_alternative_branch(run.agent_name(id))
    };
    let mut violations = Vec::new();
    if !run.task_activity[task].conversations.iter().any(|&id| is_needed(id)) {
        return violations;
    }
    for answer in list_finished_answers(run, task, end) {
        if is_needed(answer.conversation)
            && !run.iter_answer_markers(answer).any(|marker| consumed_markers.contains(&marker))
        {
            let agent = run.agent_name(answer.conversation);
            let message =
                format!("the answer of {agent}, which is required, reached no later step and no outcome");
            let violation = Violation::new("unused", end, message).agent(agent).advice(RECORD_ADVICE);
            violations.push(violation.mark_evidence_indirect().suppress_if_in_baseline(run));
        }
    }
    violations
}

/// In a task that is not complete, each finished answer is in the outcome, or reached an agent that then answered.
fn check_partial_results(run: &Run, task: TaskId, end: EventPosition, outcome: &Outcome) -> Vec<Violation> {
    let has_answered = |id| {
        let answer = run.find_answer_before(run.find_last_handoff_target(id), end);
        answer.is_some_and(|answer| !answer.requests_revision && answer.state.fault.is_none())
    };
    let kept_markers = LazyCell::new(|| {
        let is_kept = |observation: &&MarkerObservation| match observation.location {
            MarkerLocation::Outcome(outcome_task) => outcome_task == task,
            MarkerLocation::Request(id) => has_answered(run.model_call(id).conversation),
            _ => false,
        };
        run.markers
            .observations
            .iter()
            .filter(is_kept)
            .map(|observation| observation.marker)
            .collect::<FxHashSet<_>>()
    });
    let stop_position = run.trace.tasks[task].cancelled_at.unwrap_or(end);
    let mut violations = Vec::new();
    for answer in list_finished_answers(run, task, end) {
        let finished_in_time =
            answer.state.end.is_some_and(|answer_end| run.trace.follows(stop_position, answer_end));
        if finished_in_time
            && !run.iter_ancestors(answer.conversation).any(has_answered)
            && !run.iter_answer_markers(answer).any(|marker| kept_markers.contains(&marker))
        {
            let agent = run.agent_name(answer.conversation);
            let message = format!("the {} outcome omits the finished answer of {agent}", outcome.status);
            violations.push(
                Violation::new("left-out", end, message).declared_at(["promises"]).advice(OUTCOME_ADVICE),
            );
        }
    }
    violations
}
