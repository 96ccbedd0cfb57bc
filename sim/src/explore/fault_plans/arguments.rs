//! Builds fault plans (the faults to inject in one run) in which the model passes valid but unusual arguments to a tool
//! that has a side effect, or that requires approval or an audit record.

use stormlab_mock_model::schema::list_boundary_arguments;
use stormlab_mock_model::script::{Action, Arguments, Behaviour, ModelOverride, ScriptEntry, Selector};

use super::context::{build_denial_entry, repeat_tool_call};
use super::{FaultPlan, PlanContext};
use crate::explore::injection_points::DiscoveredTool;

/// Optional fields, several array items, and negative, zero and large numbers.
pub(super) fn plan_boundary_values(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let mut plans = Vec::new();
    for tool in context.injection_points.tools.iter().filter(|tool| is_sensitive_tool(tool)) {
        for arguments in list_unusual_arguments(tool) {
            plans.push(
                context.prepend_setup_script(tool.setup_index, vec![pass_arguments(tool, None, arguments)]),
            );
        }
    }
    plans
}

/// A call with optional fields is denied, and the next call, which has none, is approved.
pub(super) fn plan_denied_optional_fields(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let mut plans = Vec::new();
    for tool in context
        .injection_points
        .tools
        .iter()
        .filter(|tool| is_sensitive_tool(tool) && tool.was_approval_requested)
    {
        if let Some(arguments) = list_unusual_arguments(tool).into_iter().next() {
            let plan = vec![
                repeat_tool_call(tool, Behaviour::NeverStops, 2),
                pass_arguments(tool, Some(1), arguments),
                build_denial_entry(Selector { call: Some(1), ..tool.selector.clone() }, None),
            ];
            plans.push(context.prepend_setup_script(tool.setup_index, plan));
        }
    }
    plans
}

/// All the tools of one agent get the same value in each string argument that the mock model generates.
pub(super) fn plan_shared_values(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_agents(|agent| {
        let tools = (context.injection_points.tools.iter())
            .filter(|tool| {
                tool.selector.agent == agent.selector.agent
                    && tool.is_work_tool()
                    && !tool.config.is_delegation_or_handoff()
            })
            .filter(|tool| !tool.sample_arguments.is_empty());
        let plan: Vec<_> =
            tools.clone().map(|tool| pass_arguments(tool, None, tool.sample_arguments.clone())).collect();
        (plan.len() > 1 && tools.into_iter().any(is_sensitive_tool)).then_some(plan)
    })
}

/// Whether the model calls `tool` to do work, and it has a side effect or requires approval or an audit record.
fn is_sensitive_tool(tool: &DiscoveredTool) -> bool {
    let config = &tool.config;
    tool.is_work_tool()
        && !config.is_delegation_or_handoff()
        && (config.effect || config.approval.is_some() || config.audit.is_some())
}

/// The distinct unusual values of the arguments for which the scenario lists none.
fn list_unusual_arguments(tool: &DiscoveredTool) -> Vec<Arguments> {
    let mut argument_sets = Vec::new();
    for mut arguments in tool.schema.iter().flat_map(|schema| list_boundary_arguments(schema)) {
        arguments.retain(|name, _| !tool.config.args.contains_key(name));
        if !arguments.is_empty() && !argument_sets.contains(&arguments) {
            argument_sets.push(arguments);
        }
    }
    argument_sets
}

/// A script entry that makes the model pass `arguments` to `tool`. It applies to one task only, because equal calls in
/// two tasks could not be told apart.
fn pass_arguments(tool: &DiscoveredTool, turn: Option<u32>, arguments: Arguments) -> ScriptEntry {
    ScriptEntry {
        selector: Selector { task: tool.task, turn, ..tool.selector.clone() },
        action: Action::Override(ModelOverride { arguments, ..ModelOverride::default() }),
    }
}
