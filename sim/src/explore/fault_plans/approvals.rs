//! Builds fault plans (the faults to inject in one run) in which the approver denies a request, answers late or never
//! answers.
//!
//! `limits.step` is the timeout of one agent in a workflow, with its children.

use stormlab_mock_model::script::{ApprovalFault, Behaviour, Injection, ScriptEntry, Selector};

use super::context::{ONE_HOUR, build_denial_entry, repeat_tool_call};
use super::{FaultPlan, PlanContext, interleave};

pub(super) fn plan_denials(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_tools_with_approval(|tool| vec![build_denial_entry(tool.selector.clone(), None)])
}

/// One reply has two calls to a tool. One is denied and the other approved, in both orders.
pub(super) fn plan_denials_in_batch(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    interleave([2, 1].map(|denied_call_number| {
        deny_one_of_two_calls(context, Behaviour::CallsOneToolInParallel, denied_call_number)
    }))
}

/// A denial and then an approval of the same call; an approval and then a denial; a late denial; no answer.
pub(super) fn plan_answer_sequences(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let no_answer = Injection::from_fault(ApprovalFault::Unanswered);
    interleave([
        deny_one_of_two_calls(context, Behaviour::Polls, 1),
        deny_one_of_two_calls(context, Behaviour::NeverStops, 2),
        context.build_for_tools_with_approval(|tool| {
            vec![build_denial_entry(tool.selector.clone(), Some(context.base_latency * 3))]
        }),
        context.build_for_tools_with_approval(|tool| {
            vec![ScriptEntry::inject_approval(tool.selector.clone(), no_answer)]
        }),
    ])
}

/// The approval arrives after an hour. With a shorter time limit, the task would not wait for it.
pub(super) fn plan_late_approvals(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    if [context.limits.step, context.limits.deadline].into_iter().flatten().any(|limit| limit <= ONE_HOUR) {
        return Vec::new();
    }
    context.build_for_tools_with_approval(|tool| {
        vec![ScriptEntry::inject_approval(tool.selector.clone(), Injection::from_latency(ONE_HOUR))]
    })
}

fn deny_one_of_two_calls(
    context: &PlanContext<'_>,
    behaviour: Behaviour,
    denied_call_number: u32,
) -> Vec<FaultPlan> {
    context.build_for_tools_with_approval(|tool| {
        let selector = Selector { call: Some(denied_call_number), ..tool.selector.clone() };
        vec![repeat_tool_call(tool, behaviour, 2), build_denial_entry(selector, None)]
    })
}
