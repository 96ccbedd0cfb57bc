//! Builds fault plans (the faults to inject in one run) in which the caller cancels the task.

use stormlab_mock_model::script::{Injection, InterruptionPoint, ScriptEntry};

use super::{FaultPlan, PlanContext};

pub(super) fn plan_during_tool(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    cancel_at_tools(context, InterruptionPoint::During)
}

pub(super) fn plan_after_tool(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    cancel_at_tools(context, InterruptionPoint::After)
}

pub(super) fn plan_during_model_call(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    cancel_at_turns(context, InterruptionPoint::During)
}

/// The cancellation arrives while an approval is pending, or as a reply is delivered.
pub(super) fn plan_between_steps(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let injection = Injection::from_cancel_point(InterruptionPoint::Approval);
    let mut plans = context.build_for_tools_with_approval(|tool| {
        vec![ScriptEntry::inject_approval(tool.selector.clone(), injection)]
    });
    plans.extend(cancel_at_turns(context, InterruptionPoint::After));
    plans
}

fn cancel_at_tools(context: &PlanContext<'_>, point: InterruptionPoint) -> Vec<FaultPlan> {
    context.build_for_executed_tools(|tool| {
        vec![ScriptEntry::inject_tool(tool.selector.clone(), Injection::from_cancel_point(point))]
    })
}

fn cancel_at_turns(context: &PlanContext<'_>, point: InterruptionPoint) -> Vec<FaultPlan> {
    context.build_for_turns(|turn| {
        vec![ScriptEntry::inject_model(turn.selector.clone(), Injection::from_cancel_point(point))]
    })
}
