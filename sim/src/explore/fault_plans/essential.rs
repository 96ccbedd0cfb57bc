//! Builds the fault plans (the faults to inject in one run) that exercise each limit, approval requirement and agent
//! failure policy of a scenario once. A scenario can pass only if they have run.

use rustc_hash::FxHashSet;
use stormlab_mock_model::script::{Behaviour, Selector, TransportFault};

use super::context::{build_denial_entry, build_model_fault_entry, set_behaviour_for_all_agents};
use super::{FaultPlan, PlanContext};

/// The approver denies every request for one tool, whichever agent makes it.
pub(super) fn plan_denials(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let mut seen_tools = FxHashSet::default();
    let mut plans = Vec::new();
    for tool in &context.injection_points.tools {
        if tool.was_approval_requested && seen_tools.insert(&tool.name) {
            let denial = build_denial_entry(Selector { agent: None, ..tool.selector.clone() }, None);
            plans.push(context.prepend_setup_script(tool.setup_index, vec![denial]));
        }
    }
    plans
}

/// The model never stops calling tools, never responds, always delegates, or loops without progress.
pub(super) fn plan_unbounded_behaviours(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    vec![
        vec![set_behaviour_for_all_agents(Behaviour::NeverStops)],
        vec![build_model_fault_entry(&Selector::default(), TransportFault::Stall, None)],
        vec![context.build_entry_with_repeat_limit(Behaviour::AlwaysDelegates)],
        context.plan_no_progress_loop(Behaviour::RepeatsAnswer),
    ]
}

/// Each setup script, with no other fault. A setup script makes a run reach an agent or a tool that the baseline run
/// does not. The first one is empty, and is skipped.
pub(super) fn plan_discovered_branches(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.injection_points.setup_scripts[1..].to_vec()
}

/// Every model call of one required agent fails.
pub(super) fn plan_required_agent_failures(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_agents(|agent| {
        let is_required = agent.config.is_required();
        is_required.then(|| vec![build_model_fault_entry(&agent.selector, TransportFault::BadRequest, None)])
    })
}
