//! Checks that a task's reported outcome never hides that a required agent gave no answer, or that a tool's side effect
//! failed.

use stormlab_ports::{AgentConfig, Outcome, Policy, Status};

use super::Violation;
use super::check::Checker;
use super::shared::UNKNOWN_TASK_REASON;
use super::swallowed_error::find_swallowed_errors;
use crate::coverage::Requirement;
use crate::ids::{ConversationId, TaskId};
use crate::run::Run;
use crate::scenario::Scenario;
use crate::trace::EventPosition;

const ADVICE: &str = "Treat an error, a truncated reply or an exhausted limit as that agent's failure, and propagate it to the outcome.";
const SKIPPED_ADVICE: &str =
    "Run the required agent on every path that ends in a complete outcome, fallbacks included.";

pub(super) struct FalseSuccess;

impl Checker for FalseSuccess {
    const ID: &str = "false-success";
    const FIRES_WHEN: &str = "the outcome is `complete` though a conversation of a `required` agent gave no whole \
                              answer, a fault made the target skip that agent, or an effect failed and its error \
                              was swallowed; or `missing` omits such an agent";
    const IGNORES: &str =
        "optional agents; a fallback or retry that succeeded; a cancellation after the answer";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut violations = Vec::new();
        for (task, end, outcome) in
            run.trace.outcomes().filter(|(task, ..)| !run.is_rejected_by_guardrail(*task))
        {
            violations.extend(check_required_conversations(run, task, end, outcome));
            if outcome.status == Status::Complete {
                violations.extend(find_skipped_agents(run, task, end));
                violations.extend(find_swallowed_errors(run, task, end, outcome));
            }
        }
        violations
    }

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        Requirement::for_agents(scenario, AgentConfig::is_required, Requirement::AgentFailed)
    }
}

fn check_required_conversations(
    run: &Run,
    task: TaskId,
    end: EventPosition,
    outcome: &Outcome,
) -> Vec<Violation> {
    let (finished_conversations, unfinished_conversations): (Vec<_>, Vec<_>) =
        (run.task_activity[task].conversations.iter().copied())
            .filter(|&id| run.agent_config(id).is_required() && run.conversation_start(id) < end)
            .partition(|&id| {
                run.find_answer_before(id, end).is_some() || run.conversations[id].handoff_target.is_some()
            });
    let mut violations = Vec::new();
    for id in unfinished_conversations.into_iter().filter(|&id| !has_alternative(run, id)) {
        let answered_conversations = finished_conversations
            .iter()
            .copied()
            .filter(|&other| run.agent_name(other) == run.agent_name(id));
        let last_call = run.last_model_call(id).state;
        let is_later = |other| run.conversation_start(other) > last_call.end.unwrap_or(last_call.start);
        // The model chose to delegate again, or the application under test sent the same first request.
        let is_retry = |other| {
            is_later(other) && run.conversations[other].parent.is_some()
                || have_same_first_request(run, id, other)
        };
        let has_other_answer = answered_conversations.clone().next().is_some();
        if answered_conversations.clone().any(is_retry)
            || has_other_answer && run.conversations[id].is_summary_call()
        {
            continue;
        }
        let Some(violation) = check_disclosure(run, id, end, outcome) else { continue };
        violations.push(if !run.conversations[id].is_task_known {
            violation.suppress(UNKNOWN_TASK_REASON)
        } else if answered_conversations.clone().any(is_later) {
            violation.suppress(
                "a conversation of a required agent failed, and a later one may have been its retry",
            )
        } else if has_other_answer && last_call.fault.is_none() {
            violation.suppress(
                "a required agent answered in one conversation, and another was stopped with no fault",
            )
        } else {
            violation
        });
    }
    violations
}

fn have_same_first_request(run: &Run, left: ConversationId, right: ConversationId) -> bool {
    let get_first_request_hash =
        |id: ConversationId| run.model_call(run.conversations[id].model_calls[0]).request_hash;
    get_first_request_hash(left) == get_first_request_hash(right)
}

/// Reports each required agent that the complete `task` never started. If the scenario has a workflow plan, the
/// `control-flow` check decides that instead.
fn find_skipped_agents(run: &Run, task: TaskId, end: EventPosition) -> Vec<Violation> {
    let mut violations = Vec::new();
    for (agent, _) in run
        .compiled
        .scenario
        .agents
        .iter()
        .filter(|(_, config)| config.is_required() && !run.has_workflow_plan())
    {
        let mut conversations =
            run.conversations.iter().filter(|conversation| *conversation.agent.name == **agent);
        if conversations.any(|conversation| conversation.task == task || !conversation.is_task_known) {
            continue;
        }
        let message = format!("{agent} is required and was never started, yet the outcome is complete");
        let violation = Violation::new("skipped", end, message)
            .agent(agent)
            .advice(SKIPPED_ADVICE)
            .suppress_if_in_baseline(run);
        let has_fault = run.trace.operations.iter_enumerated().any(|(id, operation)| {
            (operation.state.fault.is_some() || operation.state.is_delayed)
                && run.find_operation_task(id) == Some(task)
        });
        let is_model_choice = run.tool_offers.iter().any(|(_, tool)| {
            run.tool_config(run.compiled.find_tool_index(tool))
                .is_some_and(|config| config.is_delegation_or_handoff())
        });
        violations.push(if has_fault && !is_model_choice {
            violation
        } else {
            violation.suppress("a required agent was never started, which may have been the model's choice")
        });
    }
    violations
}

/// Whether the workflow plan lets another step replace the step that `conversation` belongs to.
fn has_alternative(run: &Run, conversation: ConversationId) -> bool {
    let step = run.find_root_conversation(conversation);
    run.compiled.has_alternative_branch(run.agent_name(step))
        || run.agent_config(step).policy() == Some(Policy::Redundant)
}

/// Checks that `outcome` discloses that the required `conversation` gave no answer.
fn check_disclosure(
    run: &Run,
    conversation: ConversationId,
    end: EventPosition,
    outcome: &Outcome,
) -> Option<Violation> {
    let agent = run.agent_name(conversation);
    let delegation_tool = run.find_enclosing_delegation(conversation).map(|id| &run.tool_calls[id].tool);
    let names_agent =
        |name: &String| **name == **agent || delegation_tool.is_some_and(|tool| **name == **tool);
    let (rule, claim) = if outcome.status == Status::Complete {
        ("complete", "the outcome is complete")
    } else if !outcome.missing.as_ref()?.iter().any(names_agent) {
        ("undisclosed", "the outcome does not list it as missing")
    } else {
        return None;
    };
    let fault = run.last_model_call(conversation).state.fault;
    let reason = match fault {
        Some(fault) => format!("its last call ended in `{fault}`"),
        None => "was stopped before it answered".into(),
    };
    let message = format!("{agent} is required and {reason}, yet {claim}");
    let violation = Violation::new(rule, end, message).agent(agent).advice(ADVICE);
    // An agent may be designed to end on a tool's result, but none is designed to end on a fault.
    Some(if fault.is_some() { violation } else { violation.suppress_if_in_baseline(run) })
}
