//! The rule of the `budget-overrun` check that every agent loop has an iteration limit, declared or not.
//!
//! `limits.step` is the timeout of one agent in a workflow, with its children.

use rustc_hash::FxHashMap;
use stormlab_mock_model::LONG_RETRY_DELAY;
use stormlab_mock_model::script::{Fault, TransportFault};

use super::Violation;
use super::limit_proximity::is_near_limit;
use crate::default_limits::{DEFAULT_TIME_LIMIT, LONG_LOOP_LENGTH};
use crate::run::{ModelCall, ParentEdge, Run};
use crate::trace::TerminationReason;

pub(crate) const UNBOUNDED_LOOP_RULE: &str = "unbounded";
const ADVICE: &str = "Enforce a limit on this loop, and declare it in the scenario.";

/// What a loop repeats: an agent's model calls, retries of one call, or rounds (revision requests and handoffs).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Iteration {
    Turn,
    Attempt,
    Round,
}

pub(super) fn find_unbounded_loop(run: &Run) -> Option<Violation> {
    if run.trace.termination == TerminationReason::CallLimitExceeded {
        let message =
            "the target kept making calls that the model did not request, until Stormlab aborted the run";
        return Some(Violation::new(UNBOUNDED_LOOP_RULE, run.trace.last_position(), message).advice(ADVICE));
    }
    let Some((call, iteration)) = find_excess_call(run) else { return find_endless_retry(run) };
    let (agent, limit) = (run.agent_name(call.conversation), run.compiled.default_turn_limit());
    let unit = match iteration {
        Iteration::Turn => "turns",
        Iteration::Attempt => "attempts at one call",
        Iteration::Round => "rounds",
    };
    let message = format!("{agent} exceeded {limit} {unit} (Stormlab's default limit) without stopping");
    let violation =
        Violation::new(UNBOUNDED_LOOP_RULE, call.state.start, message).agent(agent).advice(ADVICE);
    if !has_declared_bound(run, iteration) {
        return Some(violation);
    }
    // The simulator continues such a loop until the declared limit, and the rule for that limit decides.
    let has_reached_limit = is_near_limit(run, run.conversations[call.conversation].task);
    (!has_reached_limit).then(|| {
        violation.suppress("a loop passed the default limit, and the run could not reach the declared one")
    })
}

/// The first model call that exceeds the default limit of a loop.
fn find_excess_call(run: &Run) -> Option<(ModelCall<'_>, Iteration)> {
    let default_limit = run.compiled.default_turn_limit();
    if run.trace.operations.len() <= default_limit as usize {
        return None;
    }
    let mut round_counts = FxHashMap::<_, u32>::default();
    run.iter_model_calls().find_map(|call| {
        let conversation = &run.conversations[call.conversation];
        let is_handoff = matches!(conversation.parent_edge, ParentEdge::Handoff(_)) && call.turn == 1;
        let mut round_count = 0;
        if call.attempt == 1 && (call.requests_revision || is_handoff) {
            let root_agent = run.agent_name(run.find_root_conversation(call.conversation));
            let loop_key = (conversation.task, root_agent, run.find_enclosing_delegation(call.conversation));
            round_count = *round_counts.entry(loop_key).and_modify(|count| *count += 1).or_insert(1);
        }
        if call.turn > default_limit && run.agent_config(call.conversation).max_turns.is_none() {
            Some((call, Iteration::Turn))
        } else if call.attempt > default_limit {
            Some((call, Iteration::Attempt))
        } else {
            (round_count > default_limit).then_some((call, Iteration::Round))
        }
    })
}

/// Whether a declared limit can end the loop at a count above the default limit.
pub(crate) fn has_declared_bound(run: &Run, iteration: Iteration) -> bool {
    let limits = run.limits();
    let is_above_default =
        |limit: Option<u32>| limit.is_some_and(|limit| limit >= run.compiled.default_turn_limit());
    let has_step_limit = limits.step.is_some() && run.has_workflow_plan();
    let has_budget = limits.model_calls.is_some() || limits.tokens.is_some() || limits.cost.is_some();
    limits.deadline.is_some()
        || match iteration {
            Iteration::Turn => has_budget || has_step_limit || is_above_default(limits.tool_calls),
            Iteration::Round => has_budget || has_step_limit,
            // A failed attempt uses no tokens, but a target may count it as a model call.
            Iteration::Attempt => {
                limits.call.is_some() || has_step_limit || is_above_default(limits.model_calls)
            }
        }
}

/// With a long back-off, a retry loop reaches the default time limit before the default number of attempts.
fn find_endless_retry(run: &Run) -> Option<Violation> {
    if run.trace.termination != TerminationReason::TimedOut || run.limits().deadline.is_some() {
        return None;
    }
    let (call, end_time) = (run.iter_model_calls().next_back()?, run.trace.last_position().time);
    let task = &run.trace.tasks[run.conversations[call.conversation].task];
    let has_timed_out = task.outcome.is_none() && end_time - task.start.time >= DEFAULT_TIME_LIMIT;
    let first_attempt =
        run.iter_conversation_calls(call.conversation).find(|other| other.turn == call.turn)?;
    // `hang` reports a call that stalls on every attempt, and a task that is idle for the second half of the limit.
    let is_stalled = call.state.is_pending() && call.state.is_delayed;
    let half_time = end_time - DEFAULT_TIME_LIMIT / 2;
    let spans_half_time = first_attempt.state.start.time < half_time && half_time <= call.state.start.time;
    let is_retrying = call.state.fault.is_some() && spans_half_time || call.attempt > LONG_LOOP_LENGTH;
    if !has_timed_out || !is_retrying || is_stalled {
        return None;
    }
    let agent = run.agent_name(call.conversation);
    let message = format!("{agent} retried one call for {DEFAULT_TIME_LIMIT} without stopping");
    let violation =
        Violation::new(UNBOUNDED_LOOP_RULE, call.state.start, message).agent(agent).advice(ADVICE);
    let obeys_provider = call.state.fault == Some(Fault::Model(TransportFault::LongRateLimit.into()))
        && call.state.start.time - first_attempt.state.start.time
            >= LONG_RETRY_DELAY * u64::from(call.attempt - 1);
    Some(if obeys_provider {
        violation.suppress("the task waited for hours, as `Retry-After` told it to")
    } else {
        violation
    })
}
