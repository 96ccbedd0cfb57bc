//! One cause of failure, with its evidence and its replay scenario.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use stormlab_mock_model::script::ScriptEntry;

use super::Chart;
use super::descriptions::describe_script_entry;
use super::timeline::ViolationSummary;
use crate::checks::{Cause, Violation};
use crate::run::Run;
use crate::scenario::{REPLAY_VERSION, Replay, Scenario};

/// One cause of failure. Shard files store it, so each field keeps its serialised name.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The violation in the shrunk run.
    pub violation: Violation,
    /// The first seed that showed the cause.
    pub seed: u64,
    /// The index of the first generated scenario that showed the cause, if scenarios were generated.
    #[serde(rename = "plan")]
    pub generated_case: Option<u64>,
    /// The number of runs that showed the cause.
    #[serde(rename = "runs")]
    pub run_count: u64,
    /// The script entries that trigger the violation.
    #[serde(rename = "choices")]
    pub trigger: Vec<ScriptEntry>,
    /// The number of script entries before shrinking.
    pub shrunk_from: usize,
    /// How a second run of the same script differed, or `None` if the two runs were equal.
    pub divergence: Option<String>,
    /// The shrunk run as text: its conversation tree, and the events that led to the violation.
    #[serde(rename = "story")]
    pub run_summary: String,
    /// The shrunk run as a chart.
    pub chart: Chart,
    /// A scenario that repeats the shrunk run.
    pub replay: Scenario,
    /// The file that `replay` was saved to, if it has been.
    #[serde(rename = "saved")]
    pub replay_path: Option<PathBuf>,
}

impl Finding {
    /// The finding for `violation` in `run`, without shrinking.
    pub(crate) fn new(violation: Violation, seed: u64, run: &Run) -> Self {
        let mut replay = run.compiled.scenario.clone();
        let seed = replay.replay.as_ref().map_or(seed, |original| original.seed);
        replay.replay = Some(Replay {
            version: REPLAY_VERSION,
            check: violation.cause.check.clone(),
            seed,
            clock: run.trace.clock,
            defects: Vec::new(),
            source: replay.get_source_path().map(PathBuf::from),
        });
        (replay.script, replay.seeds) = (run.script.clone(), None);
        let trigger: Vec<_> = run.iter_applied_entries().cloned().collect();
        Self {
            run_summary: ViolationSummary { run, violation: &violation }.to_string(),
            chart: Chart::new(run, Some(&violation)),
            shrunk_from: trigger.len(),
            run_count: 1,
            generated_case: None,
            divergence: None,
            replay_path: None,
            violation,
            seed,
            trigger,
            replay,
        }
    }

    /// Findings with equal keys are duplicates. Agent and tool names are not comparable across generated scenarios.
    pub(super) fn deduplication_key(&self) -> Cause {
        let cause = &self.violation.cause;
        if self.generated_case.is_some() { cause.without_names() } else { cause.clone() }
    }

    /// The id of the check.
    pub fn check(&self) -> &str {
        &self.violation.cause.check
    }

    /// The command that replays the finding, once its replay file has been saved.
    pub fn format_replay_command(&self) -> Option<String> {
        let path = self.replay_path.as_ref()?.to_string_lossy();
        Some(format!("stormlab replay {}", shlex::try_quote(&path).ok()?))
    }

    /// What the simulated environment must do to trigger the violation.
    pub fn describe_trigger(&self) -> String {
        match &self.trigger[..] {
            [] if self.replay.script.is_empty() => "none; it fails with no fault injected".into(),
            [] => "the scenario's own script".into(),
            entries => entries.iter().map(describe_script_entry).collect::<Vec<_>>().join("; "),
        }
    }
}
