//! The data of a report, and the verdict (pass, fail or inconclusive) that follows from it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Finding;
use crate::checks::Check;
use crate::clock::Clock;
use crate::coverage::{CoverageGaps, RunStatistics, find_gaps, find_replay_gaps};
use crate::scenario::{Acceptance, Scenario};

/// The overall result of a scenario's runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every declared rule was exercised, and no check failed.
    Pass,
    /// A check failed.
    Fail,
    /// No check failed, but a declared rule was never exercised, or the runs are nondeterministic.
    Inconclusive,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The result of exploring one scenario. Shard files store it, so each field keeps its serialised name.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The scenario.
    pub scenario: Scenario,
    /// The clock that the runs used.
    pub clock: Clock,
    /// The ids of the checks that were evaluated.
    pub checks: Vec<String>,
    /// Whether the runs were meant to cover the scenario. A single seed, a shard and a replay are not.
    #[serde(rename = "is_whole")]
    pub requires_coverage: bool,
    /// The lowest seed of the exploration, over all its shards.
    #[serde(default)]
    pub first_seed: u64,
    /// The number of single-fault plans (lists of injections for one fault) for the scenario.
    #[serde(rename = "planned")]
    pub fault_plan_count: u64,
    /// For each fault category, the number of its single-fault plans.
    #[serde(default)]
    pub fault_category_totals: BTreeMap<String, u64>,
    /// What the runs covered.
    #[serde(rename = "tally")]
    pub statistics: RunStatistics,
    /// One finding for each cause, in the order of their first seeds.
    pub findings: Vec<Finding>,
    /// The findings that match the scenario's list of known findings, `accept`. They do not affect the verdict.
    #[serde(default)]
    pub accepted_findings: Vec<Finding>,
    /// How two runs of one seed differed, if a seed without a finding was nondeterministic.
    pub divergence: Option<String>,
    /// Whether the exploration was stopped before its last seed.
    pub was_stopped: bool,
}

impl Report {
    /// The overall result.
    pub fn verdict(&self) -> Verdict {
        if !self.findings.is_empty() {
            Verdict::Fail
        } else if self.list_inconclusive_reasons().is_empty() {
            Verdict::Pass
        } else {
            Verdict::Inconclusive
        }
    }

    /// The reasons why a lack of findings is not a pass, each with what to change.
    pub fn list_inconclusive_reasons(&self) -> Vec<String> {
        if self.was_stopped {
            return vec!["the exploration was interrupted".into()];
        }
        let mut reasons = self.find_gaps().inconclusive_reasons;
        reasons.extend(self.divergence.clone());
        reasons
    }

    /// Notes that do not change the verdict.
    pub fn notes(&self) -> Vec<String> {
        let mut notes: Vec<_> = self.statistics.notes.iter().cloned().collect();
        notes
            .extend(self.scenario.skip.iter().map(|(check, reason)| format!("{check} is skipped: {reason}")));
        notes.extend(self.describe_acceptances());
        notes.extend(self.find_gaps().notes);
        if self.was_stopped && !self.findings.is_empty() {
            notes.push(
                "the exploration was interrupted, so findings may not be shrunk, and there may be more"
                    .into(),
            );
        }
        notes
    }

    /// The findings, and then the accepted findings.
    pub fn iter_all_findings_mut(&mut self) -> impl Iterator<Item = &mut Finding> {
        self.findings.iter_mut().chain(&mut self.accepted_findings)
    }

    /// A hash of every run with its seed. It does not depend on the number of jobs.
    pub fn digest(&self) -> String {
        format!("{:016x}", self.statistics.digest)
    }

    /// A line for each accepted finding, and for each entry of `accept` that matched none.
    fn describe_acceptances(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, Acceptance { check, reason, .. }) in self.scenario.accept.iter().enumerate() {
            let earlier_line_count = lines.len();
            for finding in self
                .accepted_findings
                .iter()
                .filter(|finding| finding.violation.cause.accepted_by == Some(index))
            {
                let headline = finding.violation.message.lines().next().unwrap_or_default();
                let replay = finding.format_replay_command().map(|command| format!(". Replay: {command}"));
                lines.push(format!("accepted ({reason}): {check}: {headline}{}", replay.unwrap_or_default()));
            }
            if lines.len() == earlier_line_count
                && self.requires_coverage
                && !self.is_partial()
                && self.checks.contains(check)
            {
                lines.push(format!(
                    "entry {} of `accept` ({check}: {reason}) no longer matches any finding; remove it",
                    index + 1
                ));
            }
        }
        lines
    }

    fn find_gaps(&self) -> CoverageGaps {
        // A shard may not have the one run of a replay file, and a run with a finding is the recorded one.
        if self.scenario.replay.is_some() && self.statistics.run_count > 0 && self.findings.is_empty() {
            return find_replay_gaps(&self.scenario, &self.statistics.coverage_points);
        }
        if !self.requires_coverage {
            return CoverageGaps::default();
        }
        let evaluated_checks = Check::ALL.iter().filter(|check| self.checks.iter().any(|id| id == check.id));
        let requirements: Vec<_> =
            evaluated_checks.flat_map(|check| (check.list_requirements)(&self.scenario)).collect();
        find_gaps(&self.scenario, self.clock, &self.statistics.coverage_points, &requirements)
    }
}
