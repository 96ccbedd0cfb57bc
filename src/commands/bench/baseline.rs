//! Saved metrics, and the comparison that finds regressions against them.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use stormlab::Verdict;
use stormlab::driver::Clock;
use stormlab_sim::report::escape_control_characters;

use super::metrics::Metrics;
use crate::exit::Exit;
use crate::files::read_versioned;
use crate::names::find_unique_name;
use crate::terminal::{print_output, style_label};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct BenchmarkResults {
    version: u32,
    #[serde(rename = "seeds")]
    pub seed_count: u64,
    pub scenarios: Vec<Metrics>,
}

pub fn parse_percentage(text: &str) -> anyhow::Result<f64> {
    let number =
        text.trim_end_matches('%').parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.context("expected a percentage, such as 5 or 2.5%")
}

impl BenchmarkResults {
    /// Appends a number to duplicate scenario names, so that each has its own baseline entry.
    pub fn new(seed_count: u64, mut scenarios: Vec<Metrics>) -> Self {
        let mut used_names = BTreeSet::new();
        for metrics in &mut scenarios {
            metrics.name = find_unique_name(&metrics.name, |name| used_names.insert(name.to_owned()));
        }
        Self { version: VERSION, seed_count, scenarios }
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        read_versioned(path, VERSION).with_context(|| format!("cannot use {} as a baseline", path.display()))
    }

    pub fn compare(&self, baseline: &Self, threshold_percent: f64) -> anyhow::Result<Exit> {
        let (mut compared_count, mut exit) = (0, Exit::Passed);
        for current in &self.scenarios {
            let name = escape_control_characters(&current.name);
            let Some(previous) = baseline.scenarios.iter().find(|previous| previous.name == current.name)
            else {
                print_output(format_args!("note: {name} is not in the baseline\n"));
                continue;
            };
            compared_count += 1;
            for (metric, old_value, new_value) in find_regressions(previous, current, threshold_percent) {
                let label = style_label(Verdict::Fail, "WORSE");
                print_output(format_args!(
                    "{label}  {name}  {metric} went from {old_value:.4} to {new_value:.4}\n"
                ));
                exit = Exit::HasFindings;
            }
        }
        ensure!(compared_count > 0, "the baseline contains none of these scenarios");
        for previous in &baseline.scenarios {
            if self.scenarios.iter().all(|current| current.name != previous.name) {
                let name = escape_control_characters(&previous.name);
                print_output(format_args!("note: {name} is in the baseline, and was not run\n"));
            }
        }
        if exit == Exit::Passed {
            print_output(format_args!(
                "No metric is more than {threshold_percent}% worse than its baseline.\n"
            ));
        }
        Ok(exit)
    }
}

/// The name, old value and new value of each metric that is worse by more than `threshold_percent`. CPU time and
/// latency on the real clock are nondeterministic, so they are not compared.
fn find_regressions(
    previous: &Metrics,
    current: &Metrics,
    threshold_percent: f64,
) -> Vec<(&'static str, f64, f64)> {
    let mut comparisons = vec![
        ("the fraction of incomplete tasks", 1.0 - previous.complete, 1.0 - current.complete),
        ("model calls", previous.model_calls, current.model_calls),
        ("tool calls", previous.tool_calls, current.tool_calls),
        ("tokens", previous.tokens, current.tokens),
        ("cost", previous.cost, current.cost),
    ];
    if previous.clock == Clock::Virtual && current.clock == Clock::Virtual {
        comparisons.push(("median latency", previous.latency_median, current.latency_median));
        comparisons.push(("p95 latency", previous.latency_p95, current.latency_p95));
    }
    // The last term allows for the rounding of a number that was written and read back.
    comparisons.retain(|(_, old_value, new_value)| {
        *new_value > old_value * (1.0 + threshold_percent / 100.0) + 1e-9
    });
    comparisons
}
