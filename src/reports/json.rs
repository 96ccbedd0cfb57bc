//! The results as JSON, for programs.
//!
//! A scenario's `verdict` is pass, fail or inconclusive, and `unproven` lists why it is inconclusive. `suppressions`
//! are possible violations that a check could not decide. `coverage` counts the fault plans (sets of injected faults)
//! that were `planned` and run (`made`), and under `choices` the runs with each kind of script entry.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stormlab::driver::Shard;
use stormlab::{Finding, Report};

use super::{ScenarioResult, UntestedReason};
use crate::files::read_versioned;

const VERSION: u32 = 1;
/// How Stormlab 0.1.0, whose shard files have no `interrupted` key, marks a scenario that it did not start.
const LEGACY_INTERRUPTED_MESSAGE: &str = "the suite was interrupted before this scenario";

/// What `merge` needs from one shard.
#[derive(Serialize, Deserialize)]
pub struct ShardFile {
    pub index: u64,
    pub count: u64,
    /// The Stormlab version and the options that the shard ran with.
    #[serde(rename = "terms")]
    pub shard_options: String,
    /// The directory that the shard ran in.
    pub working_directory: Option<PathBuf>,
    pub parts: Vec<ShardScenario>,
}

/// One shard's result for one scenario.
#[derive(Serialize, Deserialize)]
pub struct ShardScenario {
    path: PathBuf,
    milliseconds: u64,
    result: Result<Report, String>,
    /// Whether the shard was interrupted before it started this scenario.
    #[serde(default)]
    interrupted: bool,
    /// The line of the scenario file that the error in `result` refers to.
    error_line: Option<usize>,
}

impl From<&ScenarioResult> for ShardScenario {
    fn from(scenario_result: &ScenarioResult) -> Self {
        Self {
            path: scenario_result.path.clone(),
            milliseconds: scenario_result.duration.as_millis() as u64,
            result: scenario_result.result.clone().map_err(|error| error.to_string()),
            interrupted: matches!(
                scenario_result.result,
                Err(UntestedReason::Interrupted | UntestedReason::Skipped)
            ),
            error_line: if let Err(UntestedReason::Failed { line, .. }) = scenario_result.result {
                line
            } else {
                None
            },
        }
    }
}

impl From<ShardScenario> for ScenarioResult {
    fn from(shard_scenario: ShardScenario) -> Self {
        let result = shard_scenario.result.map_err(|message| {
            if shard_scenario.interrupted || message == LEGACY_INTERRUPTED_MESSAGE {
                UntestedReason::Interrupted
            } else {
                UntestedReason::Failed { message, line: shard_scenario.error_line }
            }
        });
        Self {
            path: shard_scenario.path,
            duration: Duration::from_millis(shard_scenario.milliseconds),
            result,
        }
    }
}

pub fn read_shard(path: &Path) -> anyhow::Result<ShardFile> {
    #[derive(Deserialize)]
    struct File {
        shard: Option<ShardFile>,
    }
    read_versioned::<File>(path, VERSION)?.shard.context("it does not come from `stormlab test --shard`")
}

pub(super) fn render(
    scenario_results: &[ScenarioResult],
    shard: Option<(Shard, String)>,
) -> anyhow::Result<String> {
    let (mut scenarios, mut errors) = (Vec::new(), Vec::new());
    for scenario_result in scenario_results {
        let file = scenario_result.path.to_string_lossy();
        match &scenario_result.result {
            Ok(report) => scenarios.push(render_scenario(&file, report)),
            Err(error) => errors.push(json!({"file": file, "message": error.to_string()})),
        }
    }
    let mut file = json!({"version": VERSION, "scenarios": scenarios, "errors": errors});
    if let Some((Shard { index, count }, shard_options)) = shard {
        file["shard"] = serde_json::to_value(ShardFile {
            index,
            count,
            shard_options,
            working_directory: std::env::current_dir().ok().filter(|path| path.to_str().is_some()),
            parts: scenario_results.iter().map(ShardScenario::from).collect(),
        })?;
    }
    Ok(format!("{file:#}\n"))
}

fn render_scenario(file: &str, report: &Report) -> Value {
    let mut findings: Vec<_> = report.findings.iter().map(render_finding).collect();
    for group in report.group_findings() {
        for index in group.symptoms {
            findings[index]["symptom_of"] = group.primary.into();
        }
    }
    json!({
        "name": report.scenario.name,
        "file": file,
        "verdict": report.verdict(),
        "runs": report.statistics.run_count,
        "clock": report.clock,
        "virtual_seconds": report.statistics.milliseconds as f64 / 1000.0,
        "digest": report.digest(),
        "findings": findings,
        "accepted": report.accepted_findings.iter().map(render_finding).collect::<Vec<_>>(),
        "unproven": report.list_inconclusive_reasons(),
        "notes": report.notes(),
        "partial": report.is_partial(),
        "untested": report.list_untested(),
        "suppressions": report.iter_suppressions().collect::<Vec<_>>(),
        "coverage": {
            "planned": report.fault_plan_count,
            "made": report.statistics.fault_plan_count,
            "omitted": report.list_omitted_categories(),
            "choices": report.statistics.entry_kind_counts,
        },
    })
}

/// Renders one reported violation. `clause` is the rule of the check that was broken, `choices` is the number of script
/// entries that trigger the violation, and `takes` describes them. `symptom_of` is the index of the primary finding
/// with the same root cause.
fn render_finding(finding: &Finding) -> Value {
    let (violation, cause) = (&finding.violation, &finding.violation.cause);
    json!({
        "check": cause.check,
        "clause": cause.clause,
        "agent": cause.agent,
        "tool": cause.tool,
        "message": violation.message,
        "advice": violation.advice,
        "evidence": if violation.is_evidence_indirect { "inferred" } else { "seen" },
        "seed": finding.seed,
        "runs": finding.run_count,
        "choices": finding.trigger.len(),
        "takes": finding.describe_trigger(),
        "divergence": finding.divergence,
        "symptom_of": null,
        "replay": finding.replay_path.as_ref().map(|path| path.to_string_lossy()),
    })
}
