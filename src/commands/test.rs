//! `stormlab test`: runs each scenario of a suite with many seeds, each of which selects the faults to inject.
//!
//! A single-fault plan is a run's script that injects one fault. The plans of `--generate` are unrelated: they are
//! random workflow plans, which are trees of agents. A defect is a known bug enabled in the bundled agent runtime.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use stormlab::driver::TargetError;
use stormlab::driver::{Clock, Shard};
use stormlab::strategy::Plans;
use stormlab::{Check, Lab, Report};
use stormlab_runtime::Defect;

use crate::exit::Exit;
use crate::loaded_scenario::{LoadedScenario, RuntimeOptions, get_error_line};
use crate::monitor::ProgressMonitor;
use crate::reports::{Outputs, ScenarioResult, UntestedReason};
use crate::suite;

#[derive(clap::Args)]
pub struct Options {
    /// Scenario files, or directories of them [default: scenarios, unless --generate is given]
    paths: Vec<PathBuf>,
    /// Run N seeds [default: enough for every single-fault plan]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
    /// Run this one seed
    #[arg(long, value_name = "S", conflicts_with_all = ["seeds", "shard", "first_seed", "duration"])]
    #[arg(value_parser = clap::value_parser!(u64).range(..u64::MAX))]
    seed: Option<u64>,
    /// Start the range of seeds at N, to search new combinations of faults [default: 0]
    #[arg(long, value_name = "N", conflicts_with = "generate")]
    #[arg(value_parser = clap::value_parser!(u64).range(..=u64::MAX / 2))]
    first_seed: Option<u64>,
    /// Continue past the last seed until this much wall time has passed, such as 10m. The scenarios share it
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, conflicts_with = "generate")]
    duration: Option<Duration>,
    /// Stop soon after the first finding, and skip the remaining scenarios
    #[arg(long, conflicts_with = "generate")]
    fail_fast: bool,
    /// The number of concurrent runs [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Run part I of N equal parts of the seeds; `stormlab merge` merges their JSON
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<Shard>,
    /// The clock to run on [default: virtual wherever it is supported]
    #[arg(long, value_parser = build_clock_parser())]
    clock: Option<Clock>,
    /// Evaluate only this check (repeatable)
    #[arg(long = "check", value_name = "ID", value_parser = Check::find_by_id)]
    checks: Vec<Check>,
    /// Explore this many generated plans, and shrink those that fail
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    generate: Option<u64>,
    /// Generate only the basic plan language: agent, sequence, parallel and fallback
    #[arg(long, requires = "generate")]
    basic: bool,
    #[command(flatten)]
    runtime_options: RuntimeOptions,
    #[command(flatten)]
    outputs: Outputs,
}

fn build_clock_parser() -> impl TypedValueParser<Value = Clock> {
    PossibleValuesParser::new(["virtual", "real"])
        .map(|name| if name == "real" { Clock::Real } else { Clock::Virtual })
}

/// Parses `I/N`. An index of 0 is equivalent to N, so a CI scheduler may count from 0 or from 1.
fn parse_shard(text: &str) -> Result<Shard, &'static str> {
    let numbers = text
        .split_once('/')
        .and_then(|(index, count)| Some((index.parse::<u64>().ok()?, count.parse().ok()?)));
    let (index, count) = numbers
        .filter(|(index, count)| index <= count && *count > 0)
        .ok_or("expected I/N with I from 1 to N, such as 2/4")?;
    Ok(Shard { index: index % count, count })
}

pub fn run(options: &Options) -> anyhow::Result<Exit> {
    let uses_default_directory = options.paths.is_empty() && options.generate.is_none();
    let files = suite::discover_scenarios(&if uses_default_directory {
        vec!["scenarios".into()]
    } else {
        options.paths.clone()
    })?;
    let generated_entry = options.generate.map(|plan_count| ("generated".into(), Some(plan_count)));
    let mut queue: VecDeque<(PathBuf, _)> =
        files.into_iter().map(|path| (path, None)).chain(generated_entry).collect();
    let mut report_writer =
        options.outputs.open(options.shard.map(|shard| (shard, options.format_shard_options())))?;
    let monitor = ProgressMonitor::start()?;
    let (mut used_names, suite_start) = (HashSet::new(), Instant::now());
    let mut has_failed_fast = false;
    while let Some((path, plan_count)) =
        queue.pop_front_if(|_| !has_failed_fast && !monitor.progress.is_stopped())
    {
        let start_time = Instant::now();
        let remaining_time = options.duration.map(|duration| duration.saturating_sub(suite_start.elapsed()));
        let time_share = remaining_time.map(|time| time / (queue.len() as u32 + 1));
        let loaded_scenario = if plan_count.is_some() {
            LoadedScenario::generated(&options.runtime_options)
        } else {
            LoadedScenario::load(&path, &options.runtime_options)
        };
        let result = loaded_scenario.and_then(|mut loaded_scenario| {
            if !used_names.insert(loaded_scenario.scenario.name.clone()) {
                loaded_scenario.scenario.name = path.with_extension("").to_string_lossy().into();
            }
            monitor.start_scenario(&loaded_scenario);
            options
                .explore(&loaded_scenario, plan_count, time_share, &monitor)
                .map_err(|error| loaded_scenario.locate_target_error(error))
        });
        let result = result.map_err(|error| UntestedReason::Failed {
            message: format!("{error:#}"),
            line: get_error_line(&error),
        });
        has_failed_fast =
            options.fail_fast && result.as_ref().is_ok_and(|report| !report.findings.is_empty());
        let scenario_result = ScenarioResult { path, duration: start_time.elapsed(), result };
        monitor.suspend_progress_bar(|| report_writer.add(scenario_result));
    }
    drop(monitor);
    for (path, _) in queue {
        report_writer.add(ScenarioResult {
            path,
            duration: Duration::ZERO,
            result: Err(if has_failed_fast { UntestedReason::Skipped } else { UntestedReason::Interrupted }),
        });
    }
    report_writer.finish()
}

impl Options {
    /// The options that must be equal in all shards, and that their reports do not show.
    fn format_shard_options(&self) -> String {
        let mut words = vec![concat!("stormlab ", env!("CARGO_PKG_VERSION")).to_owned()];
        words.extend(self.seeds.map(|seeds| format!("--seeds {seeds}")));
        words.extend(self.first_seed.map(|seed| format!("--first-seed {seed}")));
        words.extend(self.generate.map(|plan_count| format!("--generate {plan_count}")));
        words.extend(self.basic.then(|| "--basic".into()));
        words.extend(
            BTreeSet::from_iter(&self.runtime_options.defects)
                .iter()
                .map(|defect| format!("--defect {defect}")),
        );
        words.join(" ")
    }

    fn explore(
        &self,
        loaded_scenario: &LoadedScenario,
        plan_count: Option<u64>,
        duration: Option<Duration>,
        monitor: &ProgressMonitor,
    ) -> Result<Report, TargetError> {
        let mut lab = self.build_lab(loaded_scenario).progress(monitor.progress.clone());
        let (start_time, target) =
            (Instant::now(), loaded_scenario.build_target(self.clock, lab.count_busy_jobs())?);
        if let Some(duration) = duration {
            lab = lab.duration(duration.saturating_sub(start_time.elapsed()));
        }
        let plan_language = if self.basic { Plans::Basic } else { Plans::Full };
        let mut report = match plan_count {
            Some(count) => lab.explore_generated(|| plan_language.scenarios(), count, &*target)?,
            None => lab.explore(&*target)?,
        };
        report.statistics.notes.extend(loaded_scenario.warnings.iter().cloned());
        for replay in report.iter_all_findings_mut().filter_map(|finding| finding.replay.replay.as_mut()) {
            replay.defects = loaded_scenario.defects.iter().map(Defect::to_string).collect();
        }
        Ok(report)
    }

    fn build_lab(&self, loaded_scenario: &LoadedScenario) -> Lab {
        let mut lab = Lab::new(loaded_scenario.scenario.clone());
        lab = self.seeds.into_iter().fold(lab, Lab::seeds);
        lab = self.seed.into_iter().fold(lab, Lab::seed);
        lab = self.first_seed.into_iter().fold(lab, Lab::first_seed);
        lab = if self.fail_fast { lab.fail_fast() } else { lab };
        lab = self.jobs.into_iter().fold(lab, Lab::jobs);
        lab = self.shard.into_iter().fold(lab, Lab::shard);
        if self.checks.is_empty() { lab } else { lab.only(self.checks.clone()) }
    }
}
