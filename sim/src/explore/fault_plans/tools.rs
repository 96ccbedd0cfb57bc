//! Builds fault plans (the faults to inject in one run) in which one tool fails or is slow.
//!
//! `limits.step` is the timeout of one agent in a workflow, with its children.

use std::collections::BTreeSet;

use stormlab_mock_model::script::{Injection, ScriptEntry, Selector, ToolFault};
use stormlab_ports::Millis;

use super::context::{ONE_HOUR, fail_tool};
use super::{FaultPlan, PlanContext, interleave};
use crate::default_limits::DEFAULT_MAX_LATENCY;

/// Each is slightly longer than a commonly chosen timeout.
const TIMEOUT_EXCEEDING_DELAYS: [Millis; 5] =
    [Millis::seconds(61), ONE_HOUR, Millis::seconds(11), Millis::seconds(301), Millis::seconds(31)];

/// The tool stalls if `limits.step` or `limits.deadline` is declared, and otherwise takes an hour.
pub(super) fn plan_stalls(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let injection = match context.limits.step.or(context.limits.deadline) {
        Some(_) => Injection::from_fault(ToolFault::Stall),
        None => Injection::from_latency(ONE_HOUR),
    };
    context.build_for_executed_tools(|tool| vec![ScriptEntry::inject_tool(tool.selector.clone(), injection)])
}

pub(super) fn plan_failures_before_effect(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_executed_tools(|tool| vec![fail_tool(tool, ToolFault::FailBefore, None)])
}

/// A tool fails in one task and works in the others, which exposes an error handler that reuses another task's state.
pub(super) fn plan_failures_in_one_task(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let tasks: BTreeSet<_> =
        context.injection_points.turns.iter().filter_map(|turn| turn.selector.task).collect();
    interleave(tasks.into_iter().map(|task| {
        context.build_for_executed_tools(|tool| {
            let selector = Selector { task: Some(task), ..tool.selector.clone() };
            vec![ScriptEntry::inject_tool(selector, Injection::from_fault(ToolFault::FailBefore))]
        })
    }))
}

pub(super) fn plan_uncertain_failures(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_executed_tools(|tool| vec![fail_tool(tool, ToolFault::FailUncertain, Some(1))])
}

/// The tool fails after its side effect, on the first attempt or on every attempt.
pub(super) fn plan_failures_after_effect(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    interleave([Some(1), None].map(|attempt_count| {
        context.build_for_executed_tools(|tool| vec![fail_tool(tool, ToolFault::FailAfter, attempt_count)])
    }))
}

/// The tool takes the longest time that still counts as normal (its configured `takes`, or the default).
pub(super) fn plan_max_latencies(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_executed_tools(|tool| {
        delay_tool(tool.selector.clone(), tool.config.takes.unwrap_or(DEFAULT_MAX_LATENCY))
    })
}

/// The first attempt outlasts a common timeout.
pub(super) fn plan_slow_executions(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    interleave(TIMEOUT_EXCEEDING_DELAYS.map(|delay| {
        context.build_for_executed_tools(|tool| delay_tool(tool.selector.clone().first_attempt(), delay))
    }))
}

/// The tool returns just before and just after `limits.step` and `limits.deadline`.
pub(super) fn plan_latencies_near_limits(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let mut plans = Vec::new();
    for tool in context.injection_points.tools.iter().filter(|tool| tool.was_executed) {
        for limit in [context.limits.step, context.limits.deadline].into_iter().flatten() {
            for latency in context.list_latencies_around(limit) {
                plans.push(
                    context
                        .prepend_setup_script(tool.setup_index, delay_tool(tool.selector.clone(), latency)),
                );
            }
        }
    }
    plans
}

fn delay_tool(selector: Selector, latency: Millis) -> FaultPlan {
    vec![ScriptEntry::inject_tool(selector, Injection::from_latency(latency))]
}
