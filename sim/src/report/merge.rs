//! Merges the reports of shards.

use super::{Finding, Report};
use crate::scenario::Scenario;

impl Report {
    /// The report of an unsharded run, from those of all its shards. `None` if they are not of one exploration.
    pub fn merge_shards(mut shards: Vec<Self>) -> Option<Self> {
        let mut merged = shards.pop()?;
        for shard in shards {
            let is_same_exploration = strip_paths(&shard.scenario) == strip_paths(&merged.scenario)
                && (shard.clock, &shard.checks) == (merged.clock, &merged.checks);
            if !is_same_exploration {
                return None;
            }
            merged.statistics.merge(shard.statistics);
            merged.findings.extend(shard.findings);
            merged.accepted_findings.extend(shard.accepted_findings);
            merged.divergence = merged.divergence.or(shard.divergence);
            merged.was_stopped |= shard.was_stopped;
        }
        merge_duplicates(&mut merged.findings);
        merge_duplicates(&mut merged.accepted_findings);
        merged.requires_coverage = merged.statistics.generated_plan_count == 0
            && merged.scenario.replay.is_none()
            && merged.first_seed == 0;
        Some(merged)
    }
}

/// Keeps the first finding of each cause, with the total run count.
fn merge_duplicates(findings: &mut Vec<Finding>) {
    findings.sort_by_key(|finding| (finding.deduplication_key(), finding.generated_case, finding.seed));
    findings.dedup_by(|later, first| {
        let is_duplicate = later.deduplication_key() == first.deduplication_key();
        if is_duplicate {
            first.run_count += later.run_count;
        }
        is_duplicate
    });
    findings.sort_by_key(|finding| finding.generated_case.unwrap_or(finding.seed));
}

/// The scenario without its paths, because each machine may have the project in a different directory.
fn strip_paths(scenario: &Scenario) -> Scenario {
    let mut scenario = scenario.clone();
    if let Some(target) = &mut scenario.target {
        (target.dir, target.scenario_path) = Default::default();
    }
    if let Some(replay) = &mut scenario.replay {
        replay.source = None;
    }
    scenario
}
