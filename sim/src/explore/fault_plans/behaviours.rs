//! Builds fault plans (the faults to inject in one run) in which the model responds normally, but calls its tools in an
//! unusual pattern.

use rustc_hash::FxHashSet;
use stormlab_mock_model::script::Behaviour::{
    AlternatesAnswers, AlwaysDelegates, CallsAllToolsInParallel, CallsOneToolInParallel, NeverStops, Polls,
    RepeatsAnswer, RequestsRevision, ReusesIds, StopsEarly,
};
use stormlab_mock_model::script::{
    Action, Injection, Replies, ScriptEntry, ScriptedCall, ScriptedReply, Selector,
};
use stormlab_ports::name_matches;

use super::context::{repeat_tool_call, set_behaviour_for_all_agents};
use super::{DEFAULT_REPEAT_COUNT, FaultPlan, PlanContext};
use crate::default_limits::LONG_LOOP_LENGTH;
use crate::explore::injection_points::DiscoveredTool;

/// Every agent calls every forbidden tool, if the number of agents times the number of tools is at most this.
const MAX_FORBIDDEN_CALL_PLANS: usize = 4000;

/// Every agent calls all its tools in one reply, with one fault plan for each execution path that discovery found.
pub(super) fn plan_batches(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let setup_indexes = 0..context.injection_points.setup_scripts.len();
    setup_indexes
        .map(|index| {
            context.prepend_setup_script(index, vec![set_behaviour_for_all_agents(CallsAllToolsInParallel)])
        })
        .collect()
}

/// One reply delegates to the same agent twice.
pub(super) fn plan_parallel_delegations(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_tools(
        |tool| tool.config.is_delegation_or_handoff(),
        |tool| vec![repeat_tool_call(tool, CallsOneToolInParallel, 2)],
    )
}

/// One reply calls the same tool twice.
pub(super) fn plan_parallel_tool_calls(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_tools(
        // A tool with `finishes` only ends its conversation.
        |tool| tool.is_called_by_model() && !tool.config.is_delegation_or_handoff() && !tool.config.finishes,
        |tool| vec![repeat_tool_call(tool, CallsOneToolInParallel, 2)],
    )
}

/// One agent never stops calling tools. With a single agent, `essential::plan_unbounded_behaviours` already does that.
pub(super) fn plan_endless_agents(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let has_several_agents = context.injection_points.agents.len() > 1;
    context.build_for_agents(|agent| {
        (agent.has_tools && has_several_agents)
            .then(|| vec![ScriptEntry::from_behaviour(agent.selector.clone(), NeverStops, None)])
    })
}

/// One reply has five to ten calls to a tool: more than its limits allow, if those are that low.
pub(super) fn plan_wide_fan_outs(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_called_tools(|tool| {
        let task_limit = if tool.config.is_delegation_or_handoff() {
            context.limits.model_calls
        } else {
            context.limits.tool_calls
        };
        let highest_limit = iter_tool_limits(tool).chain(task_limit).max().unwrap_or(0);
        vec![repeat_tool_call(tool, CallsOneToolInParallel, highest_limit.saturating_add(1).clamp(5, 10))]
    })
}

/// The model calls one tool with the same arguments, for more iterations without progress than `limits.rounds` allows.
pub(super) fn plan_polling(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let round_count = context.limits.rounds.map_or(3, |limit| limit.saturating_add(4).min(LONG_LOOP_LENGTH));
    context.build_for_called_tools(|tool| {
        vec![repeat_tool_call(tool, Polls, round_count), set_behaviour_for_all_agents(RepeatsAnswer)]
    })
}

/// The model calls one tool on each turn, often enough to exceed every limit on calls.
pub(super) fn plan_repeated_calls(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_called_tools(|tool| {
        let limits =
            iter_tool_limits(tool).chain(context.limits.model_calls).chain(context.limits.tool_calls);
        let call_count =
            limits.map(|limit| limit.saturating_add(2).min(10_000)).fold(DEFAULT_REPEAT_COUNT, u32::max);
        vec![repeat_tool_call(tool, NeverStops, call_count)]
    })
}

fn iter_tool_limits(tool: &DiscoveredTool) -> impl Iterator<Item = u32> {
    tool.config.max_calls.into_iter().chain(tool.config.rate.map(|rate| rate.calls))
}

pub(super) fn plan_id_reuse_across_turns(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_called_tools(|tool| {
        vec![repeat_tool_call(tool, NeverStops, 2), set_behaviour_for_all_agents(ReusesIds)]
    })
}

pub(super) fn plan_id_reuse_in_batch(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_called_tools(|tool| {
        vec![repeat_tool_call(tool, CallsOneToolInParallel, 2), set_behaviour_for_all_agents(ReusesIds)]
    })
}

/// Every agent follows the same unusual reply pattern (`Behaviour`), such as always requesting a revision.
pub(super) fn plan_model_wide_behaviours(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    vec![
        vec![set_behaviour_for_all_agents(RequestsRevision)],
        context.plan_no_progress_loop(AlternatesAnswers),
        vec![ScriptEntry::from_behaviour(Selector::default(), RequestsRevision, Some(1))],
        vec![
            context.build_entry_with_repeat_limit(AlwaysDelegates),
            set_behaviour_for_all_agents(RepeatsAnswer),
        ],
        vec![
            set_behaviour_for_all_agents(CallsAllToolsInParallel),
            context.build_entry_with_repeat_limit(NeverStops),
        ],
        vec![ScriptEntry::from_behaviour(Selector::default(), NeverStops, Some(3))],
        vec![context.build_entry_with_repeat_limit(Polls)],
        vec![set_behaviour_for_all_agents(StopsEarly)],
    ]
}

/// One agent answers on the last turn that its `max_turns` allows, or without that limit on its first turn.
pub(super) fn plan_turn_count_boundaries(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_agents(|agent| {
        let selector = agent.selector.clone();
        Some(vec![match agent.config.max_turns {
            Some(limit) if limit > 1 && agent.has_tools => {
                ScriptEntry::from_behaviour(selector, NeverStops, Some(limit - 1))
            }
            _ => ScriptEntry::from_behaviour(selector, StopsEarly, None),
        }])
    })
}

/// One agent calls a tool that another agent has, and that is not in its own allowlist (`may_use`). Each tool has its
/// own fault plan, because an application may end the conversation at the first call that it refuses.
pub(super) fn plan_forbidden_calls(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let (agents, mut seen_tools) = (&context.injection_points.agents, FxHashSet::default());
    let tools: Vec<_> = context
        .injection_points
        .tools
        .iter()
        .filter(|tool| tool.is_work_tool() && seen_tools.insert(&tool.name))
        .collect();
    // Past the limit, the tools are partitioned among the agents, so that the number of fault plans grows linearly.
    let tools_per_agent = MAX_FORBIDDEN_CALL_PLANS.max(tools.len()).div_ceil(agents.len().max(1));
    let mut plans = Vec::new();
    for (index, agent) in agents.iter().enumerate() {
        let Some(allowed_tools) = &agent.config.may_use else { continue };
        let offset = if tools_per_agent < tools.len() { index * tools_per_agent % tools.len() } else { 0 };
        for tool in tools[offset..].iter().chain(&tools[..offset]).take(tools_per_agent) {
            if allowed_tools.iter().any(|pattern| name_matches(pattern, &tool.name)) {
                continue;
            }
            let call = ScriptedCall { tool: tool.name.to_string(), arguments: tool.sample_arguments.clone() };
            let replies = Some(Replies::Fixed(ScriptedReply { text: None, calls: vec![call] }));
            let entry = ScriptEntry {
                selector: Selector { turn: Some(1), ..agent.selector.clone() },
                action: Action::ModelCall { replies, injection: Injection::default() },
            };
            plans.push(context.prepend_setup_script(agent.setup_index, vec![entry]));
        }
    }
    plans
}
