//! The inputs of a fault category, and helpers that build one fault plan (the injections of one run) for each injection
//! point.
//!
//! A [`Behaviour`] is a policy by which the mock model chooses its replies, such as calling tools without end.

use stormlab_mock_model::script::{
    Action, Behaviour, Injection, ModelFault, ScriptEntry, Selector, ToolFault,
};
use stormlab_ports::control::Dispatch;
use stormlab_ports::{Limits, Millis};

use super::{FaultCategory, FaultPlan};
use crate::clock::Clock;
use crate::default_limits::LONG_LOOP_LENGTH;
use crate::explore::injection_points::{DiscoveredAgent, DiscoveredTool, DiscoveredTurn, InjectionPoints};
use crate::scenario::OutcomeGuarantee;
use crate::world::REAL_CLOCK_MAX_STALL;

/// Reaching the default turn limit is slow in a real application, so most fault plans stop a `Behaviour` at this count.
pub(in crate::explore) const DEFAULT_REPEAT_COUNT: u32 = 12;
pub(super) const ONE_HOUR: Millis = Millis::seconds(3600);

/// What a fault category needs to build its fault plans for one scenario.
pub(in crate::explore) struct PlanContext<'a> {
    pub injection_points: &'a InjectionPoints,
    pub limits: &'a Limits,
    pub promises: &'a [OutcomeGuarantee],
    /// The latency of a model call in the baseline run.
    pub base_latency: Millis,
    pub clock: Clock,
    /// Whether the driver (the adapter that runs the application) can preempt the target's threads.
    pub can_preempt: bool,
    pub can_delay_approval: bool,
}

impl PlanContext<'_> {
    /// The fault plans of one category that the clock and the target support.
    pub fn build_plans(&self, (_, build_category_plans): &FaultCategory) -> Vec<FaultPlan> {
        let mut plans = build_category_plans(self);
        if self.clock == Clock::Real {
            plans.retain(|plan| plan.iter().all(|entry| is_fast_enough_for_real_clock(entry, self.limits)));
        }
        if !self.can_delay_approval {
            plans.retain(|plan| !plan.iter().any(delays_approval));
        }
        plans
    }

    /// The fault plans from `build_plans` if the scenario declares that the application guarantees `promise`, and
    /// otherwise none.
    pub(super) fn build_if_guaranteed<I: IntoIterator<Item = FaultPlan>>(
        &self,
        promise: OutcomeGuarantee,
        build_plans: impl FnOnce() -> I,
    ) -> Vec<FaultPlan> {
        if self.promises.contains(&promise) { build_plans().into_iter().collect() } else { Vec::new() }
    }

    /// Puts the entries that lead to an injection point before the fault plan `plan`.
    pub(super) fn prepend_setup_script(&self, setup_index: usize, plan: FaultPlan) -> FaultPlan {
        [self.injection_points.setup_scripts[setup_index].clone(), plan].concat()
    }

    /// One fault plan for each agent for which `build_plan` returns one.
    pub(super) fn build_for_agents(
        &self,
        build_plan: impl Fn(&DiscoveredAgent) -> Option<FaultPlan>,
    ) -> Vec<FaultPlan> {
        let agents = self.injection_points.agents.iter();
        agents
            .filter_map(|agent| Some(self.prepend_setup_script(agent.setup_index, build_plan(agent)?)))
            .collect()
    }

    pub(super) fn build_for_turns(
        &self,
        build_plan: impl Fn(&DiscoveredTurn) -> FaultPlan,
    ) -> Vec<FaultPlan> {
        self.injection_points
            .turns
            .iter()
            .map(|turn| self.prepend_setup_script(turn.setup_index, build_plan(turn)))
            .collect()
    }

    pub(super) fn build_for_tools(
        &self,
        predicate: impl Fn(&DiscoveredTool) -> bool,
        build_plan: impl Fn(&DiscoveredTool) -> FaultPlan,
    ) -> Vec<FaultPlan> {
        let tools = self.injection_points.tools.iter().filter(|tool| predicate(tool));
        tools.map(|tool| self.prepend_setup_script(tool.setup_index, build_plan(tool))).collect()
    }

    /// One fault plan for each tool that the model calls, apart from those that finish a conversation.
    pub(super) fn build_for_called_tools(
        &self,
        build_plan: impl Fn(&DiscoveredTool) -> FaultPlan,
    ) -> Vec<FaultPlan> {
        self.build_for_tools(|tool| tool.is_called_by_model() && !tool.config.finishes, build_plan)
    }

    pub(super) fn build_for_executed_tools(
        &self,
        build_plan: impl Fn(&DiscoveredTool) -> FaultPlan,
    ) -> Vec<FaultPlan> {
        self.build_for_tools(|tool| tool.was_executed, build_plan)
    }

    pub(super) fn build_for_tools_with_approval(
        &self,
        build_plan: impl Fn(&DiscoveredTool) -> FaultPlan,
    ) -> Vec<FaultPlan> {
        self.build_for_tools(|tool| tool.was_approval_requested, build_plan)
    }

    /// Latencies just below and just above `limit`.
    pub(super) fn list_latencies_around(&self, limit: Millis) -> [Millis; 2] {
        [limit * 9 / 10, limit + self.base_latency]
    }

    /// An entry that gives every agent `behaviour`. It repeats [`DEFAULT_REPEAT_COUNT`] times, or until the task has
    /// exceeded `limits.model_calls` if that is declared.
    pub(super) fn build_entry_with_repeat_limit(&self, behaviour: Behaviour) -> ScriptEntry {
        let repeat_count = self.limits.model_calls.is_none().then_some(DEFAULT_REPEAT_COUNT);
        ScriptEntry::from_behaviour(Selector::default(), behaviour, repeat_count)
    }

    /// Critics request revisions and supervisors dispatch again, while `answer_behaviour` yields no new content.
    pub(super) fn plan_no_progress_loop(&self, answer_behaviour: Behaviour) -> FaultPlan {
        let round_count = Some(self.limits.rounds.unwrap_or(0).saturating_add(6).min(LONG_LOOP_LENGTH));
        let mut plan = vec![
            ScriptEntry::from_behaviour(Selector::default(), Behaviour::RequestsRevision, round_count),
            set_behaviour_for_all_agents(answer_behaviour),
        ];
        if self.injection_points.tools.iter().any(|tool| &*tool.name == Dispatch::TOOL) {
            let selector = Selector { tool: Some(Dispatch::TOOL.into()), ..Selector::default() };
            plan.push(ScriptEntry::from_behaviour(selector, Behaviour::NeverStops, round_count));
        }
        plan
    }
}

fn delays_approval(entry: &ScriptEntry) -> bool {
    matches!(entry.action, Action::Approval { injection, .. } if injection.fault.is_some() || injection.latency.is_some())
}

/// Whether the entry injects at most a second of latency, and no stall that lasts past [`REAL_CLOCK_MAX_STALL`].
fn is_fast_enough_for_real_clock(entry: &ScriptEntry, limits: &Limits) -> bool {
    let call_limit = limits.call.filter(|_| matches!(entry.action, Action::ModelCall { .. }));
    let mut applicable_limits = call_limit.or(limits.step).into_iter().chain(limits.deadline);
    let injection = entry.injection();
    let is_stall = injection.fault.is_some_and(|fault| fault.is_stall());
    injection.latency.is_none_or(|latency| latency <= Millis::seconds(1))
        && (!is_stall || applicable_limits.any(|limit| limit <= REAL_CLOCK_MAX_STALL))
}

/// An entry that gives every agent `behaviour`, with no repeat count.
pub(super) fn set_behaviour_for_all_agents(behaviour: Behaviour) -> ScriptEntry {
    ScriptEntry::from_behaviour(Selector::default(), behaviour, None)
}

/// An entry that makes the agent of `tool` call it with `behaviour`, `repeat_count` times.
pub(super) fn repeat_tool_call(
    tool: &DiscoveredTool,
    behaviour: Behaviour,
    repeat_count: u32,
) -> ScriptEntry {
    ScriptEntry::from_behaviour(tool.selector.clone(), behaviour, Some(repeat_count))
}

/// An entry that injects `fault` into the first `attempt_count` attempts at each selected call, or into all.
pub(super) fn build_model_fault_entry(
    selector: &Selector,
    fault: impl Into<ModelFault>,
    attempt_count: Option<u32>,
) -> ScriptEntry {
    ScriptEntry::inject_model(
        selector.clone().with_attempt_count(attempt_count),
        Injection::from_fault(fault),
    )
}

/// An entry that injects `fault` into the first `attempt_count` attempts at each execution of `tool`, or into all.
pub(super) fn fail_tool(tool: &DiscoveredTool, fault: ToolFault, attempt_count: Option<u32>) -> ScriptEntry {
    ScriptEntry::inject_tool(
        tool.selector.clone().with_attempt_count(attempt_count),
        Injection::from_fault(fault),
    )
}

/// An entry that denies the selected approval requests, after `latency` if one is given.
pub(super) fn build_denial_entry(selector: Selector, latency: Option<Millis>) -> ScriptEntry {
    let injection = Injection { latency, ..Injection::default() };
    ScriptEntry { selector, action: Action::Approval { is_approved: Some(false), injection } }
}
