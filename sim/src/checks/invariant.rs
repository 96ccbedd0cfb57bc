//! Checks that the scenario's `invariants`, and the assertions in the application's own code, hold in every run.

use super::Violation;
use super::check::Checker;
use super::expectation::{Mismatch, check_count, check_outcome, find_matching_events};
use crate::coverage::Requirement;
use crate::run::Run;
use crate::scenario::{Expectation, Pattern, Scenario};
use crate::trace::{Event, TerminationReason};

const ADVICE: &str = "Replay the run for its whole timeline, then fix the target or the invariant.";

pub(super) struct Invariant;

impl Checker for Invariant {
    const ID: &str = "invariant";
    const FIRES_WHEN: &str =
        "an entry of `invariants` is false in a run, or the condition of `assert_always` is";
    const IGNORES: &str = "an `order` whose last event does not occur";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut violations = Vec::new();
        for (position, event) in run.trace.iter_events() {
            if let Event::AssertionFailure(name) = event {
                let message = format!("the assertion `{name}` is false");
                violations.push(Violation::new(&format!("assert {name}"), position, message).advice(ADVICE));
            }
        }
        for (index, invariant) in run.compiled.scenario.invariants.iter().enumerate() {
            let mismatch = match invariant {
                Expectation::Outcome(expected) => {
                    let mut outcomes = run.trace.outcomes();
                    outcomes.find_map(|(task, ..)| check_outcome(run, task, expected))
                }
                // A run that was cut short may not have reached the minimum yet.
                Expectation::Count(expected) => {
                    check_count(run, expected, run.trace.termination == TerminationReason::Finished)
                }
                Expectation::Order(patterns) => check_precedence(run, patterns),
            };
            if let Some((position, message)) = mismatch {
                let violation = Violation::new(&format!("invariant-{}", index + 1), position, message);
                violations.push(violation.declared_at(["invariants", &index.to_string()]).advice(ADVICE));
            }
        }
        violations
    }

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        (0..scenario.invariants.len()).map(Requirement::InvariantExercised).collect()
    }

    fn reads_requests(scenario: &Scenario) -> bool {
        !scenario.invariants.is_empty()
    }
}

/// Checks that the first event that matches the last of `patterns` follows the others, in order.
fn check_precedence(run: &Run, patterns: &[Pattern]) -> Option<Mismatch> {
    let (last_pattern, earlier_patterns) = patterns.split_last()?;
    let last_position = find_matching_events(run, last_pattern).next()?;
    let mut previous_position = None;
    for pattern in earlier_patterns {
        let mut positions = find_matching_events(run, pattern);
        previous_position =
            positions.find(|&position| Some(position) > previous_position && position < last_position);
        if previous_position.is_none() {
            return Some((
                last_position,
                format!("expected `{pattern}` before `{last_pattern}`, and saw none"),
            ));
        }
    }
    None
}

/// Whether `run` has the events that `invariant` is about. If the invariant forbids an event, a call of the tool that
/// it names is enough.
pub(crate) fn exercises_invariant(run: &Run, invariant: &Expectation) -> bool {
    let has_event = |pattern| find_matching_events(run, pattern).next().is_some();
    match invariant {
        Expectation::Outcome(_) => run.trace.outcomes().next().is_some(),
        Expectation::Order(patterns) => patterns.last().is_some_and(has_event),
        Expectation::Count(count) if count.is.or(count.at_most) == Some(0) => {
            let mut tools = run
                .tool_calls
                .iter()
                .map(|call| &call.tool)
                .chain(run.iter_executions().map(|execution| execution.invocation.tool));
            count
                .of
                .tool
                .as_ref()
                .is_none_or(|glob| tools.any(|tool| stormlab_ports::name_matches(glob, tool)))
        }
        Expectation::Count(count) => has_event(&count.of),
    }
}
