//! `stormlab merge`: merges the JSON results of shards (`stormlab test --shard`) into the reports of an unsharded run.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indexmap::IndexMap;
use stormlab::{Report, Scenario};

use crate::exit::Exit;
use crate::reports::json;
use crate::reports::{Outputs, ScenarioResult, UntestedReason};

#[derive(clap::Args)]
pub struct Options {
    /// The JSON file of every shard
    #[arg(required = true, value_name = "FILE")]
    shards: Vec<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(options: &Options) -> anyhow::Result<Exit> {
    let mut report_writer = options.outputs.open(None)?;
    let mut scenarios = IndexMap::<PathBuf, Vec<ScenarioResult>>::new();
    let (mut shard_numbers, mut expected_options) = (Vec::new(), None);
    for path in &options.shards {
        let shard = json::read_shard(path).with_context(|| format!("cannot merge {}", path.display()))?;
        let shard_options = expected_options.get_or_insert_with(|| shard.shard_options.clone());
        ensure!(
            *shard_options == shard.shard_options,
            "one shard ran `{shard_options}`, and {} ran `{}`",
            path.display(),
            shard.shard_options
        );
        shard_numbers.push((shard.index, shard.count));
        for mut scenario_result in shard.parts.into_iter().map(ScenarioResult::from) {
            if let Ok(report) = &mut scenario_result.result {
                relocate_paths(report, &scenario_result.path, shard.working_directory.as_deref())?;
            }
            scenarios.entry(scenario_result.path.clone()).or_default().push(scenario_result);
        }
    }
    check_shard_numbers(shard_numbers)?;
    for (path, mut shard_results) in scenarios {
        ensure!(shard_results.len() == options.shards.len(), "some shard did not run {}", path.display());
        shard_results.retain(|shard_result| !matches!(shard_result.result, Err(UntestedReason::Interrupted)));
        if shard_results.is_empty() {
            report_writer.add(ScenarioResult {
                path,
                duration: Duration::ZERO,
                result: Err(UntestedReason::Interrupted),
            });
            continue;
        }
        let was_interrupted = shard_results.len() < options.shards.len();
        let duration = shard_results.iter().map(|shard_result| shard_result.duration).sum();
        let result = match shard_results
            .into_iter()
            .map(|shard_result| shard_result.result)
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(reports) => {
                let mut report = Report::merge_shards(reports)
                    .with_context(|| format!("the shards ran different versions of {}", path.display()))?;
                report.was_stopped |= was_interrupted;
                Ok(report)
            }
            Err(error) => Err(error),
        };
        report_writer.add(ScenarioResult { path, duration, result });
    }
    report_writer.finish()
}

/// Rewrites the paths in the replay files of `report` (the scenarios that reproduce its failures) for this checkout,
/// since its shard may have run in another. `target.dir` is the directory of the application under test.
fn relocate_paths(
    report: &mut Report,
    scenario_path: &Path,
    shard_directory: Option<&Path>,
) -> anyhow::Result<()> {
    let Some(shard_target) = &report.scenario.target else { return Ok(()) };
    let current_directory = std::env::current_dir()?;
    // Outside a checkout, the shard's path is kept if it still exists.
    let is_stale = scenario_path.exists() || !shard_target.dir.exists();
    let rebase_path = |path: &Path| match shard_directory.and_then(|base| pathdiff::diff_paths(path, base)) {
        Some(relative_path) if is_stale => current_directory.join(relative_path),
        _ => path.to_owned(),
    };
    let local_scenario = Scenario::load(scenario_path).unwrap_or_default();
    let directory = local_scenario
        .target
        .as_ref()
        .map_or_else(|| rebase_path(&shard_target.dir), |target| target.dir.clone());
    for finding in report.iter_all_findings_mut() {
        if let (Some(target), Some(replay)) = (&mut finding.replay.target, &mut finding.replay.replay) {
            target.dir.clone_from(&directory);
            let local_source = local_scenario.get_source_path().map(PathBuf::from);
            replay.source = local_source.or_else(|| replay.source.as_deref().map(rebase_path));
        }
    }
    if let Some(target) = &mut report.scenario.target {
        target.dir = directory;
    }
    Ok(())
}

/// Fails unless the pairs of index and count in `shard_numbers` include each shard exactly once.
fn check_shard_numbers(mut shard_numbers: Vec<(u64, u64)>) -> anyhow::Result<()> {
    shard_numbers.sort_unstable();
    let shard_count = shard_numbers[0].1;
    let format_shard = |index| format!("{}/{shard_count}", if index == 0 { shard_count } else { index });
    ensure!(
        shard_numbers.iter().all(|(_, other_count)| *other_count == shard_count),
        "these shards come from runs that were split in different ways"
    );
    if let Some(pair) = shard_numbers.windows(2).find(|pair| pair[0] == pair[1]) {
        bail!("shard {} is given twice", format_shard(pair[0].0));
    }
    match (0..shard_count).find(|&index| shard_numbers.get(index as usize) != Some(&(index, shard_count))) {
        Some(missing_index) => bail!("shard {} is missing", format_shard(missing_index)),
        None => Ok(()),
    }
}
