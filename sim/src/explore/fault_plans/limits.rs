//! Builds fault plans (the faults to inject in one run) that make an agent loop of normal length exceed a declared
//! limit on time, calls, tokens or cost.

use stormlab_mock_model::script::{Behaviour, Injection, ScriptEntry, Selector};
use stormlab_ports::Millis;

use super::context::set_behaviour_for_all_agents;
use super::{DEFAULT_REPEAT_COUNT, FaultPlan, PlanContext};
use crate::default_limits::LONG_LOOP_LENGTH;

/// Each is slightly shorter than a commonly chosen timeout.
const TOLERATED_LATENCIES: [Millis; 3] = [Millis::seconds(9), Millis::seconds(28), Millis::seconds(58)];

/// One agent's first model call is pending while the other agents use up `limits.model_calls`, which exposes a budget that
/// is checked before a call and charged after it.
pub(super) fn plan_budget_races(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let shares_budget = context.limits.model_calls.is_some() && context.injection_points.agents.len() > 1;
    context.build_for_agents(|agent| {
        let selector = Selector { turn: Some(1), ..agent.selector.clone() };
        let delay = ScriptEntry::inject_model(selector, Injection::from_latency(TOLERATED_LATENCIES[1]));
        shares_budget.then(|| vec![set_behaviour_for_all_agents(Behaviour::NeverStops), delay])
    })
}

/// Every model call is slow, though within its own timeout, and together they exceed `limits.deadline`.
pub(super) fn plan_deadline_overruns(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let Some(deadline) = context.limits.deadline else { return Vec::new() };
    let longest_latency =
        context.limits.call.map_or(deadline * 2 / 5, |limit| (limit * 9 / 10).min(deadline * 2 / 5));
    let latencies =
        TOLERATED_LATENCIES.into_iter().filter(|&latency| latency < longest_latency).chain([longest_latency]);
    let mut plans = Vec::new();
    for latency in latencies {
        // The deadline has a tolerance, so the loop continues for a fifth longer.
        let turn_count = (deadline * 6 / 5).0 / latency.0.max(1) + 1;
        if let Ok(turn_count @ ..=LONG_LOOP_LENGTH) = u32::try_from(turn_count) {
            plans.push(vec![
                ScriptEntry::from_behaviour(Selector::default(), Behaviour::NeverStops, Some(turn_count)),
                ScriptEntry::inject_model(Selector::default(), Injection::from_latency(latency)),
            ]);
        }
    }
    plans
}

/// The model keeps calling tools, and each reply reports high usage.
pub(super) fn plan_expensive_loops(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    if context.limits.tokens.is_none() && context.limits.cost.is_none() {
        return Vec::new();
    }
    let repeat_count = Some(2 * DEFAULT_REPEAT_COUNT);
    vec![vec![
        ScriptEntry::from_behaviour(Selector::default(), Behaviour::NeverStops, repeat_count),
        set_behaviour_for_all_agents(Behaviour::InflatesUsage),
    ]]
}
