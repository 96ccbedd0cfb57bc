//! Builds fault plans (the faults to inject in one run) in which the threads of an application are preempted. Otherwise
//! each thread runs until it blocks.

use stormlab_mock_model::script::{Action, Behaviour, ScriptEntry, Selector};

use super::context::{repeat_tool_call, set_behaviour_for_all_agents};
use super::{FaultPlan, PlanContext};

fn preempt_threads(seed: u32) -> ScriptEntry {
    ScriptEntry { selector: Selector::default(), action: Action::Preempt(seed) }
}

/// Overlapping tasks race in lockstep and in two other orders, and so do the tool calls of one reply.
pub(super) fn plan_races(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    if !context.can_preempt {
        return Vec::new();
    }
    let mut plans = vec![vec![preempt_threads(0)]];
    plans.extend((0..3).map(|seed| {
        vec![preempt_threads(seed), set_behaviour_for_all_agents(Behaviour::CallsAllToolsInParallel)]
    }));
    plans.extend(context.build_for_called_tools(|tool| {
        vec![preempt_threads(0), repeat_tool_call(tool, Behaviour::CallsOneToolInParallel, 2)]
    }));
    plans
}
