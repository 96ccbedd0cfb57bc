//! Builds fault plans (the faults to inject in one run) for guardrails, conditional approvals and tool timeouts.

use stormlab_mock_model::script::{
    Action, Arguments, Behaviour, Injection, ModelOverride, ScriptEntry, TransportFault,
};
use stormlab_ports::{Approval, Millis};

use super::context::build_model_fault_entry;
use super::{FaultPlan, PlanContext, interleave};

/// Each guardrail agent rejects its task.
pub(super) fn plan_guardrail_rejections(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    plan_rejection_after(context, None)
}

/// A guardrail rejects its task before, during and after the first steps of an agent that runs concurrently.
pub(super) fn plan_guardrail_rejection_timing(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    interleave(
        [1, 3, 5, 8]
            .map(|half_turns| plan_rejection_after(context, Some(context.base_latency * half_turns / 2))),
    )
}

/// For each guardrail agent (one with `blocks_when`), a fault plan in which it rejects its task after `latency`.
fn plan_rejection_after(context: &PlanContext<'_>, latency: Option<Millis>) -> Vec<FaultPlan> {
    context.build_for_agents(|agent| {
        let rejection = ScriptEntry::from_behaviour(agent.selector.clone(), Behaviour::Blocks, None);
        let delay = latency.map(|latency| {
            ScriptEntry::inject_model(agent.selector.clone(), Injection::from_latency(latency))
        });
        (!agent.config.blocks_when.is_empty()).then(|| [rejection].into_iter().chain(delay).collect())
    })
}

/// The model passes each listed value of an argument that decides whether a tool needs approval.
pub(super) fn plan_conditional_values(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let mut plans = Vec::new();
    for tool in context.injection_points.tools.iter().filter(|tool| tool.is_called_by_model()) {
        let Some(Approval::When(condition)) = &tool.config.approval else { continue };
        for field in condition.keys() {
            for value in &tool.config.args[field][1..] {
                let arguments = Arguments::from_iter([(field.clone(), value.clone())]);
                let action = Action::Override(ModelOverride { arguments, ..ModelOverride::default() });
                plans.push(context.prepend_setup_script(
                    tool.setup_index,
                    vec![ScriptEntry { selector: tool.selector.clone(), action }],
                ));
            }
        }
    }
    plans
}

/// Each tool takes twice its `timeout`. For a delegation, the model calls of child agents stall.
pub(super) fn plan_tool_timeouts(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let mut plans = context.build_for_tools(
        |tool| tool.was_executed && tool.config.timeout.is_some(),
        |tool| {
            let latency = tool.config.timeout.unwrap_or_default() * 2 + Millis::seconds(1);
            vec![ScriptEntry::inject_tool(tool.selector.clone(), Injection::from_latency(latency))]
        },
    );
    if context
        .injection_points
        .tools
        .iter()
        .any(|tool| tool.config.delegates && tool.config.timeout.is_some())
    {
        plans.extend(context.build_for_agents(|agent| {
            agent
                .is_child
                .then(|| vec![build_model_fault_entry(&agent.selector, TransportFault::Stall, None)])
        }));
    }
    plans
}
