//! Predicates and phrases that several checks use.

use stormlab_ports::{Millis, Outcome};

use crate::attribution::differ_only_in_clock_readings;
use crate::run::{Execution, Run, ToolInvocation};

/// The reason for suppressing a violation (not failing the run) where overlapping tasks made a conversation's task
/// ambiguous.
pub(super) const UNKNOWN_TASK_REASON: &str = "a conversation could not be attributed to one task";
/// The reason for suppressing a violation that depends on a [`ParentEdge::Inferred`](crate::run::ParentEdge::Inferred).
pub(super) const INFERRED_DELEGATION_REASON: &str = "a delegation was inferred only from timing";

/// Whether `duration` is over `limit` by more than 5% plus the clock's timing tolerance.
pub(super) fn exceeds_limit(run: &Run, duration: Millis, limit: Millis) -> bool {
    duration > limit + limit / 20 + run.trace.timing_tolerance()
}

/// The tool's name, prefixed with the calling agent's if that is known.
pub(super) fn describe_invocation(run: &Run, invocation: &ToolInvocation<'_>) -> String {
    match invocation.conversation {
        Some(id) => format!("{}'s {}", run.agent_name(id), invocation.tool),
        None => invocation.tool.to_string(),
    }
}

/// Whether the outcome's `effects` names `tool`, as an entry or as a word of one.
pub(super) fn lists_effect(outcome: &Outcome, tool: &str) -> bool {
    let is_separator = |character: char| !character.is_alphanumeric() && character != '_' && character != '-';
    let is_whole_word = |entry: &str, start: usize| {
        let neighbours = [entry[..start].chars().next_back(), entry[start + tool.len()..].chars().next()];
        neighbours.into_iter().flatten().all(is_separator)
    };
    let mut entries = outcome.effects.iter().flatten();
    entries.any(|entry| entry.match_indices(tool).any(|(start, _)| is_whole_word(entry, start)))
}

/// Whether `later` has the tool and the arguments of `earlier`, apart from any new reading of the clock.
pub(super) fn repeats_execution(earlier: &Execution<'_>, later: &Execution<'_>) -> bool {
    let (first, second) = (earlier.invocation, later.invocation);
    let elapsed = later.state.start.time - earlier.state.start.time;
    first.tool == second.tool
        && (first.arguments == second.arguments
            || differ_only_in_clock_readings(first.arguments, second.arguments, elapsed))
}
