//! Builds fault plans (the faults to inject in one run) that test the recovery guarantees that a scenario declares:
//! recovery from a killed process, from a task that is delivered twice and from a transient provider error.

use stormlab_mock_model::script::InterruptionPoint::{After, Approval, During};
use stormlab_mock_model::script::{
    Action, Behaviour, Injection, InterruptionPoint, ScriptEntry, Selector, TransportFault,
};

use super::context::{DEFAULT_REPEAT_COUNT, build_model_fault_entry};
use super::{FaultPlan, PlanContext, interleave};
use crate::checks::TRANSIENT_FAULTS;
use crate::scenario::OutcomeGuarantee::{CrashRecovery, DuplicateDelivery, TransientFaultRecovery};

/// One fault plan for each declared guarantee, so that the first seeds exercise it.
pub(super) fn plan_each_guarantee(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let kills = [plan_kills_after_commit(context), plan_kills_during_operation(context)].concat();
    let plan_lists = [kills, plan_duplicates(context), plan_transient_faults(context)];
    plan_lists.into_iter().filter_map(|plans| plans.into_iter().next()).collect()
}

/// The application is killed after a tool's body has run, and before it receives the result. Tools with a side effect
/// come first.
pub(super) fn plan_kills_after_commit(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_if_guaranteed(CrashRecovery, || {
        [true, false].into_iter().flat_map(|is_effect| {
            context.build_for_tools(
                |tool| tool.was_executed && tool.config.effect == is_effect,
                |tool| vec![ScriptEntry::inject_tool(tool.selector.clone(), inject_kill(After))],
            )
        })
    })
}

pub(super) fn plan_kills_during_operation(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_if_guaranteed(CrashRecovery, || {
        interleave([
            context.build_for_turns(|turn| {
                vec![ScriptEntry::inject_model(turn.selector.clone(), inject_kill(During))]
            }),
            context.build_for_executed_tools(|tool| {
                vec![ScriptEntry::inject_tool(tool.selector.clone(), inject_kill(During))]
            }),
        ])
    })
}

/// The application is killed while an approval is pending, just after a denial, and just after an approval.
pub(super) fn plan_kills_at_approval(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_if_guaranteed(CrashRecovery, || {
        interleave([(Approval, false), (After, false), (After, true)].map(|(point, is_approved)| {
            let action = Action::Approval { is_approved: Some(is_approved), injection: inject_kill(point) };
            context.build_for_tools_with_approval(|tool| {
                vec![ScriptEntry { selector: tool.selector.clone(), action: action.clone() }]
            })
        }))
    })
}

/// The application is killed again while it recovers: in the same tool with a side effect, or in the model call after
/// it.
pub(super) fn plan_repeated_kills(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_if_guaranteed(CrashRecovery, || {
        let mut plans = Vec::new();
        for tool in
            context.injection_points.tools.iter().filter(|tool| tool.was_executed && tool.config.effect)
        {
            let kill_tool = |point, count| {
                ScriptEntry::inject_tool(tool.selector.clone().with_attempt_count(count), inject_kill(point))
            };
            plans.push(context.prepend_setup_script(tool.setup_index, vec![kill_tool(During, Some(2))]));
            let mut turns = context.injection_points.turns.iter();
            if let Some(turn) =
                turns.find(|turn| turn.is_answer && turn.selector.agent == tool.selector.agent)
            {
                let kill_turn = ScriptEntry::inject_model(turn.selector.clone(), inject_kill(During));
                plans.push(
                    context.prepend_setup_script(tool.setup_index, vec![kill_tool(After, None), kill_turn]),
                );
            }
        }
        plans
    })
}

/// The application is killed after it has used part of a budget, and the model then tries to exceed that budget.
pub(super) fn plan_kills_in_loop(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let (limits, points) = (context.limits, context.injection_points);
    let has_budget = limits.model_calls.or(limits.tool_calls).is_some()
        || limits.tokens.is_some()
        || limits.cost.is_some()
        || points.agents.iter().any(|agent| agent.config.max_turns.is_some())
        || points.tools.iter().any(|tool| tool.config.max_calls.is_some() || tool.config.rate.is_some());
    context.build_if_guaranteed(CrashRecovery, || {
        let repeat_count = limits.tool_calls.map(|limit| limit + DEFAULT_REPEAT_COUNT);
        [2, 3].into_iter().filter(|_| has_budget).map(move |turn| {
            let selector = Selector { turn: Some(turn), ..Selector::default() };
            let endless_calls =
                ScriptEntry::from_behaviour(Selector::default(), Behaviour::NeverStops, repeat_count);
            vec![endless_calls, ScriptEntry::inject_model(selector, inject_kill(During))]
        })
    })
}

/// A task is delivered again after its answer, during each model call, and during each tool and approval.
pub(super) fn plan_duplicates(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_if_guaranteed(DuplicateDelivery, || {
        let answers = context.injection_points.turns.iter().filter(|turn| turn.is_answer);
        let after_answers = answers.map(|turn| {
            let entry = ScriptEntry::inject_model(turn.selector.clone(), inject_duplicate(After));
            context.prepend_setup_script(turn.setup_index, vec![entry])
        });
        interleave([
            after_answers.collect(),
            context.build_for_turns(|turn| {
                vec![ScriptEntry::inject_model(turn.selector.clone(), inject_duplicate(During))]
            }),
            context.build_for_executed_tools(|tool| {
                vec![ScriptEntry::inject_tool(tool.selector.clone(), inject_duplicate(During))]
            }),
            context.build_for_tools_with_approval(|tool| {
                vec![ScriptEntry::inject_approval(tool.selector.clone(), inject_duplicate(Approval))]
            }),
        ])
    })
}

/// One attempt at one model call meets a transient error.
pub(super) fn plan_transient_faults(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_if_guaranteed(TransientFaultRecovery, || {
        interleave(TRANSIENT_FAULTS.map(|fault| {
            let turns = context.injection_points.turns.iter();
            let turns = turns.filter(|turn| turn.is_streamed || fault != TransportFault::StreamError);
            let plans = turns.map(|turn| {
                // Without an ordinal, the fault would apply to every conversation of the agent.
                let agent = turn
                    .selector
                    .agent
                    .as_ref()
                    .map(|path| if path.contains('#') { path.clone() } else { format!("{path}#1") });
                let entry =
                    build_model_fault_entry(&Selector { agent, ..turn.selector.clone() }, fault, Some(1));
                context.prepend_setup_script(turn.setup_index, vec![entry])
            });
            plans.collect()
        }))
    })
}

/// Every stream of one model ends with an error event, and any other model works.
pub(super) fn plan_model_outages(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_if_guaranteed(TransientFaultRecovery, || {
        let turns = context.injection_points.turns.iter().filter(|turn| turn.is_streamed);
        let plans = turns.map(|turn| {
            let selector = Selector { model: turn.model.clone(), ..turn.selector.clone() };
            let entry = build_model_fault_entry(&selector, TransportFault::StreamError, None);
            context.prepend_setup_script(turn.setup_index, vec![entry])
        });
        plans.collect::<Vec<_>>()
    })
}

fn inject_kill<F>(point: InterruptionPoint) -> Injection<F> {
    Injection { kill: Some(point), ..Injection::default() }
}

fn inject_duplicate<F>(point: InterruptionPoint) -> Injection<F> {
    Injection { redeliver: Some(point), ..Injection::default() }
}
