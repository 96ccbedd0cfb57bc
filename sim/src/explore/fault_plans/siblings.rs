//! Builds fault plans (the faults to inject in one run) that fail, delay or cancel one of several concurrent operations
//! (siblings).

use stormlab_mock_model::script::Behaviour::{
    CallsAllToolsInParallel, CallsOneToolInParallel, RepeatsUnansweredCalls,
};
use stormlab_mock_model::script::TransportFault::BadRequest;
use stormlab_mock_model::script::{Injection, InterruptionPoint, ScriptEntry, Selector, ToolFault};
use stormlab_ports::Millis;

use super::context::{fail_tool, repeat_tool_call, set_behaviour_for_all_agents};
use super::{FaultPlan, PlanContext};
use crate::default_limits::DEFAULT_MAX_LATENCY;
use crate::explore::injection_points::DiscoveredAgent;

/// A latency after which the siblings of an operation have finished.
fn compute_late_completion_latency(context: &PlanContext<'_>) -> Millis {
    context.base_latency * 8
}

/// An entry that rejects the first attempt at the first turn of `agent`.
fn fail_first_turn(agent: &DiscoveredAgent, latency: Option<Millis>) -> ScriptEntry {
    let selector = Selector { turn: Some(1), ..agent.selector.clone() }.first_attempt();
    ScriptEntry::inject_model(selector, Injection { latency, ..Injection::from_fault(BadRequest) })
}

pub(super) fn plan_early_tool_failures(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_executed_tools(|tool| {
        vec![
            set_behaviour_for_all_agents(CallsAllToolsInParallel),
            fail_tool(tool, ToolFault::FailBefore, None),
            set_behaviour_for_all_agents(RepeatsUnansweredCalls),
        ]
    })
}

pub(super) fn plan_late_tool_failures(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let injection =
        Injection::from_fault(ToolFault::FailBefore).with_latency(compute_late_completion_latency(context));
    context.build_for_executed_tools(|tool| {
        let failure = ScriptEntry::inject_tool(tool.selector.clone().first_attempt(), injection);
        vec![
            set_behaviour_for_all_agents(CallsAllToolsInParallel),
            failure,
            set_behaviour_for_all_agents(RepeatsUnansweredCalls),
        ]
    })
}

/// One child fails on every attempt, so that no retry succeeds while its slower siblings are still running.
pub(super) fn plan_early_child_failures(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let injection = Injection::from_fault(BadRequest).with_latency(context.base_latency);
    let slow_siblings =
        ScriptEntry::inject_model(Selector::default(), Injection::from_latency(DEFAULT_MAX_LATENCY));
    context.build_for_agents(|agent| {
        let failure = ScriptEntry::inject_model(agent.selector.clone(), injection);
        agent.is_child.then(|| {
            vec![set_behaviour_for_all_agents(CallsAllToolsInParallel), failure, slow_siblings.clone()]
        })
    })
}

pub(super) fn plan_late_child_failures(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_agents(|agent| {
        let failure = fail_first_turn(agent, Some(compute_late_completion_latency(context)));
        agent.is_child.then(|| {
            vec![
                set_behaviour_for_all_agents(CallsAllToolsInParallel),
                failure,
                set_behaviour_for_all_agents(RepeatsUnansweredCalls),
            ]
        })
    })
}

/// A child fails with no added latency, and a top-level agent after its siblings.
pub(super) fn plan_agent_failures(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_agents(|agent| {
        let latency = (!agent.is_child).then(|| compute_late_completion_latency(context));
        Some(vec![set_behaviour_for_all_agents(CallsAllToolsInParallel), fail_first_turn(agent, latency)])
    })
}

/// The caller cancels while one model call is pending and its siblings have finished.
pub(super) fn plan_late_cancellations(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let injection = Injection::from_cancel_point(InterruptionPoint::During)
        .with_latency(compute_late_completion_latency(context));
    context.build_for_turns(|turn| {
        vec![
            set_behaviour_for_all_agents(CallsAllToolsInParallel),
            ScriptEntry::inject_model(turn.selector.clone().first_attempt(), injection),
        ]
    })
}

/// Three calls to one tool finish in a different order from the one in which they started.
pub(super) fn plan_shuffled_fan_outs(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_called_tools(|tool| {
        vec![repeat_tool_call(tool, CallsOneToolInParallel, 3), ScriptEntry::shuffle(1)]
    })
}

pub(super) fn plan_shuffles(_: &PlanContext<'_>) -> Vec<FaultPlan> {
    (1..=4).map(|seed| vec![ScriptEntry::shuffle(seed)]).collect()
}
