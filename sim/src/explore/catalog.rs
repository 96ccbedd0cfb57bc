//! The fault plans (lists of faults to inject in one run) of one scenario, built from the table of categories and the
//! discovered injection points.

use stormlab_mock_model::script::{Action, Behaviour, ScriptEntry};
use stormlab_ports::Limits;

use super::fault_plans::{
    CATEGORIES, DEFAULT_REPEAT_COUNT, ESSENTIAL_CATEGORIES, FaultCategory, FaultPlan, PlanContext, interleave,
};
use super::injection_points::InjectionPoints;
use crate::clock::Clock;
use crate::scenario::HttpProtocol;
use crate::scenario::{OutcomeGuarantee, Scenario};
use crate::world::LatencyModel;

/// A fault plan with the name of its category.
#[derive(Clone, Debug)]
pub(super) struct CategorisedFaultPlan {
    pub category: &'static str,
    pub entries: std::sync::Arc<[ScriptEntry]>,
}

/// The default catalog is empty, as for a scripted scenario.
#[derive(Debug, Default)]
pub(super) struct FaultCatalog {
    /// Every fault plan that has a single fault: those of the essential (highest-priority) categories, then one of each
    /// category before a second of any.
    pub plans: Vec<CategorisedFaultPlan>,
    /// The length of the prefix of `plans` that has every essential fault plan and one plan of each category.
    pub first_pass_length: u64,
    /// The fault plans of each category that is not essential and has any.
    pub combinable_plans: Vec<Vec<CategorisedFaultPlan>>,
    /// The scenario's limits, with the highest `rounds` (limit on loop iterations without progress) that any agent has.
    pub limits: Limits,
    /// The guarantees that the scenario declares for the application, such as crash recovery.
    pub promises: Vec<OutcomeGuarantee>,
    pub clock: Clock,
    /// Whether the target is a child process, whose threads virtual time can preempt.
    pub is_child_process: bool,
    /// Whether the target is a service that speaks the AG-UI protocol.
    pub is_ag_ui: bool,
}

impl FaultCatalog {
    pub fn new(points: &InjectionPoints, scenario: &Scenario, clock: Clock) -> Self {
        let rounds =
            scenario.agents.values().map(|agent| agent.rounds).fold(scenario.limits.rounds, Ord::max);
        let limits = Limits { rounds, ..scenario.limits.clone() };
        let (promises, is_child_process) = (scenario.promises.clone(), scenario.target.is_some());
        let service = scenario.target.as_ref().and_then(|target| target.http.as_ref());
        let is_ag_ui = service.is_some_and(|service| service.protocol == HttpProtocol::AgUi);
        let empty_catalog = Self { limits, promises, clock, is_child_process, is_ag_ui, ..Self::default() };
        let context = empty_catalog.create_context(points);
        let build_plans = |category: &FaultCategory| -> Vec<CategorisedFaultPlan> {
            let plans = context.build_plans(category).into_iter();
            plans
                .map(|entries| CategorisedFaultPlan { category: category.0, entries: entries.into() })
                .collect()
        };
        let combinable_plans: Vec<_> =
            CATEGORIES.iter().map(build_plans).filter(|plans| !plans.is_empty()).collect();
        let mut plans: Vec<_> = ESSENTIAL_CATEGORIES.iter().flat_map(build_plans).collect();
        let first_pass_length = (plans.len() + combinable_plans.len()) as u64;
        plans.extend(interleave(combinable_plans.clone()));
        Self { plans, first_pass_length, combinable_plans, ..empty_catalog }
    }

    /// The context for building fault plans at `points`.
    pub fn create_context<'a>(&'a self, points: &'a InjectionPoints) -> PlanContext<'a> {
        let Self { ref limits, ref promises, clock, .. } = *self;
        let base_latency = LatencyModel::new(limits, clock, None).base_latency;
        let can_preempt = self.is_child_process && clock == Clock::Virtual;
        // An AG-UI run ends at an interrupt, so the service is not waiting for a slow approver.
        let can_delay_approval = !self.is_ag_ui;
        PlanContext {
            injection_points: points,
            limits,
            promises,
            base_latency,
            clock,
            can_preempt,
            can_delay_approval,
        }
    }

    /// The fault plan `plan`, for use in a combination: mock model behaviours that never stop get a repeat count,
    /// unless `limits.model_calls` ends them.
    pub fn apply_default_repeat_counts(&self, plan: &[ScriptEntry]) -> FaultPlan {
        let mut plan = plan.to_vec();
        for entry in plan.iter_mut().filter(|_| self.limits.model_calls.is_none()) {
            if let Action::Override(model_override) = &mut entry.action
                && model_override.behaviour.is_some_and(Behaviour::is_unbounded)
            {
                model_override.repeat_count.get_or_insert(DEFAULT_REPEAT_COUNT);
            }
        }
        plan
    }
}
