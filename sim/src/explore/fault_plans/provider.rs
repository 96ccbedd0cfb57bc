//! Builds fault plans (the faults to inject in one run) in which one model call fails, is slow or has a malformed
//! reply.

use stormlab_mock_model::script::ReplyFault::{
    ContentFilter, EmptyReply, MalformedArguments, Refusal, Truncate, TruncateCall, TruncateEmpty,
    UnknownTool,
};
use stormlab_mock_model::script::TransportFault::{
    BadRequest, ContextOverflow, EndEarly, EndSilently, LongRateLimit, Overloaded, RateLimit, Reset,
    ServerError, Stall, StallMidStream, StreamError, StreamFailure, Trickle,
};
use stormlab_mock_model::script::{Behaviour, Injection, ModelFault, ScriptEntry, Selector};
use stormlab_ports::Millis;

use super::context::{build_model_fault_entry, set_behaviour_for_all_agents};
use super::{FaultPlan, PlanContext, interleave};
use crate::default_limits::DEFAULT_MAX_LATENCY;
use crate::explore::injection_points::DiscoveredTurn;

/// SDKs make three attempts by default, so this many consecutive failures reach the application.
const CONSECUTIVE_FAILURE_COUNT: u32 = 3;
/// Slightly longer than the most commonly chosen timeout.
const SLOW_REPLY_LATENCY: Millis = Millis::seconds(61);

/// One request is rejected, and the model then repeats any tool call with a side effect whose result the prompt lacks.
pub(super) fn plan_bad_requests(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_turns(|turn| {
        vec![
            build_model_fault_entry(&turn.selector, BadRequest, Some(1)),
            set_behaviour_for_all_agents(Behaviour::RepeatsUnansweredCalls),
        ]
    })
}

pub(super) fn plan_persistent_server_errors(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    fail_each_turn(context, ServerError, None)
}

pub(super) fn plan_truncations(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    fail_each_turn(context, Truncate, None)
}

pub(super) fn plan_stalls(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    fail_each_turn(context, Stall, None)
}

pub(super) fn plan_broken_streams(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    interleave([StallMidStream, Trickle, EndEarly].map(|fault| fail_each_turn(context, fault, None)))
}

/// A streamed call fails after its status 200, which is outside the retry loop of an SDK.
pub(super) fn plan_stream_errors(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    fail_matching_turns(context, StreamError, None, |turn| turn.is_streamed)
}

/// An answer is incomplete, and the SDK raises nothing. Only a required agent's answer has to be complete.
pub(super) fn plan_partial_answers(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let is_required_answer = |turn: &DiscoveredTurn| turn.is_answer && turn.is_agent_required;
    let is_streamed_answer = |turn: &DiscoveredTurn| turn.is_streamed && is_required_answer(turn);
    interleave([
        fail_matching_turns(context, EndSilently, None, is_streamed_answer),
        fail_matching_turns(context, ContentFilter, None, |turn| turn.uses_api && is_required_answer(turn)),
        fail_matching_turns(context, StreamFailure, None, is_streamed_answer),
    ])
}

pub(super) fn plan_truncated_calls(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    fail_matching_turns(context, TruncateCall, Some(1), |turn| turn.uses_api && turn.calls_side_effect_tool)
}

/// An agent's first call gets a rate limit error with a retry delay of one hour. Without a deadline, waiting is
/// correct.
pub(super) fn plan_long_rate_limits(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    fail_matching_turns(context, LongRateLimit, Some(1), |turn| {
        context.limits.deadline.is_some() && turn.uses_api && turn.selector.turn == Some(1)
    })
}

pub(super) fn plan_malformed_replies(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let faults = [TruncateEmpty, EmptyReply, MalformedArguments, UnknownTool, Refusal];
    interleave(faults.map(|fault| fail_each_turn(context, fault, Some(1))))
}

pub(super) fn plan_error_bursts(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let faults = [RateLimit, Reset, ContextOverflow, Overloaded, ServerError];
    interleave(faults.map(|fault| fail_each_turn(context, fault, Some(CONSECUTIVE_FAILURE_COUNT))))
}

/// Every call of one agent takes the longest time that still counts as normal (its configured `takes`, or the default).
pub(super) fn plan_max_latencies(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_agents(|agent| {
        Some(delay_model_call(&agent.selector, agent.config.takes.unwrap_or(DEFAULT_MAX_LATENCY)))
    })
}

/// One reply arrives just before or just after `limits.call`, or after a common timeout.
pub(super) fn plan_slow_replies(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    let near_limit = context.limits.call.into_iter().flat_map(|limit| context.list_latencies_around(limit));
    let latencies = near_limit.chain([SLOW_REPLY_LATENCY]);
    interleave(
        latencies.map(|latency| context.build_for_turns(|turn| delay_model_call(&turn.selector, latency))),
    )
}

/// One attempt fails, and the model calls no tools in any later task whose prompt contains that error.
pub(super) fn plan_errors_before_follow_up(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_turns(|turn| {
        vec![
            build_model_fault_entry(&turn.selector, ServerError, Some(1)),
            set_behaviour_for_all_agents(Behaviour::SkipsToolsAfterError),
        ]
    })
}

/// The last of a required agent's several conversations fails, so that no later one can be a retry of it.
pub(super) fn plan_last_conversation_failures(context: &PlanContext<'_>) -> Vec<FaultPlan> {
    context.build_for_agents(|agent| {
        let path = format!("{}#{}", agent.selector.agent.as_ref()?, agent.conversation_count);
        let selector = Selector { agent: Some(path), ..Selector::default() };
        let is_repeated = agent.conversation_count > 1 && agent.config.is_required();
        is_repeated.then(|| vec![build_model_fault_entry(&selector, BadRequest, None)])
    })
}

fn fail_each_turn(
    context: &PlanContext<'_>,
    fault: impl Into<ModelFault> + Copy,
    attempt_count: Option<u32>,
) -> Vec<FaultPlan> {
    fail_matching_turns(context, fault, attempt_count, |_| true)
}

fn fail_matching_turns(
    context: &PlanContext<'_>,
    fault: impl Into<ModelFault> + Copy,
    attempt_count: Option<u32>,
    predicate: impl Fn(&DiscoveredTurn) -> bool,
) -> Vec<FaultPlan> {
    let turns = context.injection_points.turns.iter().filter(|turn| predicate(turn));
    let plan_failure =
        |turn: &DiscoveredTurn| vec![build_model_fault_entry(&turn.selector, fault, attempt_count)];
    turns.map(|turn| context.prepend_setup_script(turn.setup_index, plan_failure(turn))).collect()
}

fn delay_model_call(selector: &Selector, latency: Millis) -> FaultPlan {
    vec![ScriptEntry::inject_model(selector.clone(), Injection::from_latency(latency))]
}
