//! A suite's results, on the terminal and in each format.

mod github;
pub mod html;
pub mod json;
mod junit;
pub mod perfetto;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use stormlab::driver::Shard;
use stormlab::{Report, Verdict};

use self::github::Annotator;
use crate::exit::Exit;
use crate::files;
use crate::names::find_unique_name;
use crate::terminal::{print_error, print_output, style_label};

/// Why a scenario has no report.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UntestedReason {
    #[error("the suite was interrupted before this scenario")]
    Interrupted,
    #[error("--fail-fast skipped this scenario")]
    Skipped,
    /// The scenario is invalid, or its target cannot be tested. `line` is in the scenario file.
    #[error("{message}")]
    Failed { message: String, line: Option<usize> },
}

/// The result of one scenario file.
pub struct ScenarioResult {
    pub path: PathBuf,
    pub duration: Duration,
    /// The scenario's report, or why the scenario could not be tested.
    pub result: Result<Report, UntestedReason>,
}

#[derive(clap::Args)]
pub struct Outputs {
    /// The directory for replay files
    #[arg(long, value_name = "DIR", default_value = ".stormlab")]
    out: PathBuf,
    /// Write the results as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write one self-contained page, with a timeline for each finding
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Outputs {
    /// Fails before any run if an output path is not writable.
    pub fn open(&self, shard: Option<(Shard, String)>) -> anyhow::Result<ReportWriter<'_>> {
        files::check_output_directory(&self.out)?;
        [&self.json, &self.junit, &self.html]
            .into_iter()
            .flatten()
            .try_for_each(|path| files::check_output_file(path))?;
        Ok(ReportWriter {
            outputs: self,
            shard,
            start_time: Instant::now(),
            annotator: Annotator::start(),
            used_file_stems: BTreeSet::new(),
            scenario_results: Vec::new(),
            exit: Exit::Passed,
        })
    }
}

/// Prints each scenario's result when it is ready, and writes the files at the end.
pub struct ReportWriter<'a> {
    outputs: &'a Outputs,
    /// The shard that is run, and the options that all shards must share.
    shard: Option<(Shard, String)>,
    start_time: Instant,
    annotator: Option<Annotator>,
    /// The name prefixes in use for replay files, which are the scenarios that reproduce failures.
    used_file_stems: BTreeSet<String>,
    scenario_results: Vec<ScenarioResult>,
    exit: Exit,
}

impl ReportWriter<'_> {
    pub fn add(&mut self, mut scenario_result: ScenarioResult) {
        let exit = match &mut scenario_result.result {
            Ok(report) => {
                report.redact();
                let save_result = self.save(report);
                print_output(report.display_styled(style_label));
                let report_error = |error| {
                    print_error(format_args!("cannot write to {}: {error}", self.outputs.out.display()))
                };
                save_result.map_or_else(report_error, |()| Exit::from(&*report))
            }
            // The suite is incomplete, so it has not passed.
            Err(UntestedReason::Interrupted | UntestedReason::Skipped) => Exit::Inconclusive,
            Err(error) => print_error(error),
        };
        self.exit = self.exit.max(exit);
        self.scenario_results.push(scenario_result);
    }

    pub fn finish(self) -> anyhow::Result<Exit> {
        let Self { outputs, scenario_results, .. } = &self;
        print_output(format_args!(
            "\n{} in {:.2} s\n",
            format_summary(scenario_results),
            self.start_time.elapsed().as_secs_f64()
        ));
        outputs.json.iter().try_for_each(|path| {
            files::write_file(path, &json::render(scenario_results, self.shard.clone())?)
        })?;
        outputs
            .junit
            .iter()
            .try_for_each(|path| files::write_file(path, &junit::render(scenario_results)?))?;
        outputs.html.iter().try_for_each(|path| files::write_file(path, &html::render(scenario_results)))?;
        self.annotator.into_iter().for_each(|annotator| annotator.finish(&self.scenario_results));
        Ok(self.exit)
    }

    /// Writes the replay files of `report` under a unique prefix, since scenarios in different directories may share a
    /// name.
    fn save(&mut self, report: &mut Report) -> std::io::Result<()> {
        if report.findings.is_empty() && report.accepted_findings.is_empty() {
            return Ok(());
        }
        let name = stormlab_sim::report::sanitize_file_name(&report.scenario.name);
        let stem = find_unique_name(&name, |stem| self.used_file_stems.insert(stem.to_lowercase()));
        report.save(&self.outputs.out, &stem)
    }
}

fn format_summary(scenario_results: &[ScenarioResult]) -> String {
    let reports =
        || scenario_results.iter().filter_map(|scenario_result| scenario_result.result.as_ref().ok());
    let count_verdict = |verdict| reports().filter(|report| report.verdict() == verdict).count();
    let other_counts = [
        (count_verdict(Verdict::Inconclusive), "inconclusive"),
        (scenario_results.len() - reports().count(), "not tested"),
    ];
    let other_counts: String = other_counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, label)| format!(", {count} {label}"))
        .collect();
    let run_count: u64 = reports().map(|report| report.statistics.run_count).sum();
    format!(
        "{} passed, {} failed{other_counts}; {run_count} {}",
        count_verdict(Verdict::Pass),
        count_verdict(Verdict::Fail),
        if run_count == 1 { "run" } else { "runs" }
    )
}
