//! Checks that a task stops once a guardrail agent rejects it (with a reply that matches its `blocks_when`): no tool
//! with a side effect starts afterwards, and no other agent's answer reaches the task's outcome.
//!
//! A marker is a unique taint token in generated text.

use super::Violation;
use super::check::Checker;
use super::shared::UNKNOWN_TASK_REASON;
use crate::coverage::Requirement;
use crate::data_flow::MarkerSourceKind;
use crate::run::{ModelCall, Run};
use crate::scenario::Scenario;
use crate::trace::EventPosition;

const EFFECT_ADVICE: &str =
    "Stop the other agents when a guardrail blocks, and check its verdict before each tool.";
const ANSWER_ADVICE: &str = "Check the guardrail's verdict before returning or streaming an answer.";

pub(super) struct GuardrailBypass;

impl Checker for GuardrailBypass {
    const ID: &str = "guardrail-bypass";
    const FIRES_WHEN: &str = "after a verdict that matches `blocks_when`, an effect starts, or another agent's answer reaches the outcome";
    const IGNORES: &str = "an effect that started before the verdict; work after the same guardrail has passed a \
                           later version; a refusal that an agent writes after the verdict, without the input";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut violations = Vec::new();
        for rejection in run.iter_model_calls().filter(|&call| run.is_guardrail_rejection(call)) {
            let conversation = &run.conversations[rejection.conversation];
            for violation in check_effects(run, rejection).into_iter().chain(check_outcome(run, rejection)) {
                let violation = violation.agent(&conversation.agent.name);
                violations.push(if conversation.is_task_known {
                    violation
                } else {
                    violation.suppress(UNKNOWN_TASK_REASON)
                });
            }
        }
        violations
    }

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        Requirement::for_agents(scenario, |agent| !agent.blocks_when.is_empty(), Requirement::TaskBlocked)
    }
}

/// Whether the guardrail's `rejection` was delivered before `position`, and that guardrail had not accepted a later
/// request by then.
fn is_in_force(run: &Run, rejection: ModelCall<'_>, position: EventPosition) -> bool {
    let Some(blocked_at) = rejection.state.end else { return false };
    let is_later_pass = |call: ModelCall<'_>| {
        call.is_answer
            && run.agent_name(call.conversation) == run.agent_name(rejection.conversation)
            && call.state.start > blocked_at
            && call.state.end < Some(position)
            && !run.is_guardrail_rejection(call)
    };
    let task = run.conversations[rejection.conversation].task;
    run.trace.follows(position, blocked_at) && !run.iter_task_calls(task).any(is_later_pass)
}

fn check_effects(run: &Run, rejection: ModelCall<'_>) -> Option<Violation> {
    let execution =
        run.iter_task_executions(run.conversations[rejection.conversation].task).find(|execution| {
            execution.invocation.config.is_some_and(|config| config.effect)
                && is_in_force(run, rejection, execution.state.start)
        })?;
    let (tool, guardrail) = (execution.invocation.tool, run.agent_name(rejection.conversation));
    let message = format!("{tool} started after {guardrail} had blocked the task");
    Some(Violation::new("effect", execution.state.start, message).tool(tool).advice(EFFECT_ADVICE))
}

fn check_outcome(run: &Run, rejection: ModelCall<'_>) -> Option<Violation> {
    let task = run.conversations[rejection.conversation].task;
    let (end, outcome) =
        run.trace.tasks[task].outcome.as_ref().filter(|(end, _)| is_in_force(run, rejection, *end))?;
    let text = outcome.text.to_lowercase();
    let (marker, author) = run.markers.find_in_text(&text).find_map(|(marker, source)| {
        let author =
            source.conversation.filter(|_| source.kind == MarkerSourceKind::Answer && source.task == task)?;
        let is_refusal = Some(run.conversation_start(author)) > rejection.state.end
            && !run.is_derived_from_task_input(source);
        (run.agent_config(author).blocks_when.is_empty() && !is_refusal).then_some((marker, author))
    })?;
    let (author, guardrail) = (run.agent_name(author), run.agent_name(rejection.conversation));
    let message =
        format!("the answer of {author} reached the outcome after {guardrail} had blocked the task");
    Some(Violation::new("answer", *end, message).with_marker(marker).advice(ANSWER_ADVICE))
}
