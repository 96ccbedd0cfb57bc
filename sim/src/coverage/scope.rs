//! The conditions that occurred in none of a scenario's runs, whatever rules it declares. A passing result does not
//! cover them.
//!
//! A probe is the instrumentation library that reports an application's tasks, tools and approvals.

use std::collections::BTreeSet;

use super::RunStatistics;
use super::coverage_points::CoveragePoint;
use crate::clock::Clock;
use crate::scenario::Scenario;

/// Lists what the runs did not test, each as a noun phrase.
pub(crate) fn list_untested(scenario: &Scenario, clock: Clock, statistics: &RunStatistics) -> Vec<String> {
    if scenario.replay.is_some() {
        return vec!["any run but the recorded one".into()];
    }
    let tasks = scenario.build_tasks();
    let user_count = tasks.iter().map(|(task, _)| &task.user).collect::<BTreeSet<_>>().len();
    let thread_count =
        tasks.iter().map(|(task, _)| (&task.user, &task.thread)).collect::<BTreeSet<_>>().len();
    let is_covered = |point| statistics.coverage_points.contains(&point);
    let limits = &scenario.limits;
    let has_time_limit = limits.deadline.or(limits.step).is_some();
    let conditions = [
        (scenario.is_scripted(), "faults (scripted)"),
        (is_covered(CoveragePoint::ProbeAbsent), "tool executions and approvals (no probe)"),
        (user_count == 1, "a second user"),
        (thread_count == tasks.len(), "follow-ups"),
        (!tasks.iter().skip(1).any(|(_, overlaps)| *overlaps), "overlap"),
        (!is_covered(CoveragePoint::TaskCancelled), "cancellation"),
        (!has_time_limit && scenario.tools.values().any(|tool| tool.timeout.is_none()), "tool timeouts"),
        (clock == Clock::Real, "long delays and repeatability (real clock)"),
    ];
    conditions.into_iter().filter(|(is_untested, _)| *is_untested).map(|(_, text)| text.into()).collect()
}
