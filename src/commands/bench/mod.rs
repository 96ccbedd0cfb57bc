//! `stormlab bench`: measures the coordination overhead of the application under test.

mod baseline;
mod metrics;
mod page;
mod table;
mod topologies;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use stormlab::Lab;
use stormlab::driver::TargetError;

use self::baseline::BenchmarkResults;
use self::metrics::{Metrics, MetricsAccumulator};
use crate::exit::Exit;
use crate::files;
use crate::loaded_scenario::{LoadedScenario, RuntimeOptions};
use crate::monitor::ProgressMonitor;
use crate::suite;
use crate::terminal::print_output;

#[derive(clap::Args)]
pub struct Options {
    /// Scenario files, or directories of them [default: one workload in several topologies]
    paths: Vec<PathBuf>,
    /// The number of runs of each scenario, with varied timing
    #[arg(long = "seeds", value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u64).range(1..))]
    seed_count: u64,
    #[command(flatten)]
    runtime_options: RuntimeOptions,
    /// Write the metrics as JSON, which also serves as a baseline
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write an HTML page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Exit with 1 if a deterministic metric is worse than in this JSON file
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The percentage by which a metric may be worse than its baseline
    #[arg(long, value_name = "PERCENT", default_value = "5", requires = "baseline", value_parser = baseline::parse_percentage)]
    threshold: f64,
}

pub fn run(options: &Options) -> anyhow::Result<Exit> {
    for path in options.json.iter().chain(&options.html) {
        files::check_output_file(path)?;
    }
    let baseline = options.baseline.as_deref().map(|path| options.read_baseline(path)).transpose()?;
    let scenarios = options.load_scenarios()?;
    let results =
        BenchmarkResults::new(options.seed_count, measure_scenarios(&scenarios, options.seed_count)?);
    print_output(format_args!("{}\n\n{}\n", table::render(&results.scenarios), table::LEGEND));
    if results.scenarios.len() < scenarios.len() {
        print_output("Interrupted. No file was written, because the metrics are incomplete.\n");
        return Ok(Exit::Inconclusive);
    }
    if let Some(path) = &options.json {
        files::write_file(path, &format!("{}\n", serde_json::to_string_pretty(&results)?))?;
    }
    if let Some(path) = &options.html {
        files::write_file(path, &page::render(&results))?;
    }
    baseline.map_or(Ok(Exit::Passed), |baseline| results.compare(&baseline, options.threshold))
}

impl Options {
    fn load_scenarios(&self) -> anyhow::Result<Vec<LoadedScenario>> {
        let mut scenarios = Vec::new();
        if self.paths.is_empty() {
            for scenario in topologies::build_default_scenarios() {
                scenarios.push(LoadedScenario::new(scenario, &self.runtime_options)?);
            }
        } else {
            for path in suite::discover_scenarios(&self.paths)? {
                scenarios.push(LoadedScenario::load(&path, &self.runtime_options)?);
            }
        }
        Ok(scenarios)
    }

    fn read_baseline(&self, path: &Path) -> anyhow::Result<BenchmarkResults> {
        let baseline = BenchmarkResults::read(path)?;
        ensure!(
            self.seed_count == baseline.seed_count,
            "the baseline was saved with --seeds {}; use the same value",
            baseline.seed_count
        );
        for (flag, output) in [("--json", &self.json), ("--html", &self.html)] {
            ensure!(
                output.as_ref().and_then(|file| file.canonicalize().ok()) != Some(path.canonicalize()?),
                "{flag} would replace the baseline; give it another file"
            );
        }
        Ok(baseline)
    }
}

/// The metrics of each scenario that finished before any interruption.
fn measure_scenarios(scenarios: &[LoadedScenario], seed_count: u64) -> anyhow::Result<Vec<Metrics>> {
    let (monitor, mut results) = (ProgressMonitor::start()?, Vec::new());
    for loaded_scenario in scenarios {
        monitor.start_scenario(loaded_scenario);
        let metrics = measure_scenario(loaded_scenario, seed_count, &monitor)
            .map_err(|error| loaded_scenario.locate_target_error(error))?;
        if monitor.progress.is_stopped() {
            break;
        }
        results.push(metrics);
    }
    Ok(results)
}

fn measure_scenario(
    loaded_scenario: &LoadedScenario,
    seed_count: u64,
    monitor: &ProgressMonitor,
) -> Result<Metrics, TargetError> {
    let target = loaded_scenario.build_timed_target()?;
    let mut accumulator = MetricsAccumulator::default();
    let lab = Lab::new(loaded_scenario.scenario.clone()).seeds(seed_count).progress(monitor.progress.clone());
    lab.run_without_faults(&*target, |run| accumulator.add_run(run))?;
    Ok(accumulator.into_metrics(&loaded_scenario.scenario.name, target.clock()))
}
