//! `stormlab replay`: repeats the failing run that a replay file describes, and prints its timeline.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use stormlab::report::{Chart, Timeline};
use stormlab::{Check, Lab, Violation};

use crate::exit::Exit;
use crate::files;
use crate::loaded_scenario::{LoadedScenario, RuntimeOptions};
use crate::reports::perfetto;
use crate::terminal::{print_output, style_label};

#[derive(clap::Args)]
pub struct Options {
    /// A replay file. For any other scenario, its baseline or scripted run is shown
    file: PathBuf,
    /// Also write the run as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

pub fn run(options: &Options) -> anyhow::Result<Exit> {
    options.trace.iter().try_for_each(|path| files::check_output_file(path))?;
    let loaded_scenario = LoadedScenario::load(&options.file, &RuntimeOptions::default())?;
    let target = loaded_scenario
        .build_target(None, NonZeroUsize::MIN)
        .map_err(|error| loaded_scenario.locate_target_error(error))?;
    let lab = Lab::new(loaded_scenario.scenario.clone()).seed(0);
    let mut report = lab.explore(&*target).map_err(|error| loaded_scenario.locate_target_error(error))?;
    let run = lab.record_run(&*target, 0).map_err(|error| loaded_scenario.locate_target_error(error))?;
    let is_reported = |violation: &Violation| {
        report.findings.first().is_some_and(|finding| finding.violation.cause == violation.cause)
    };
    let violation = Check::ALL.iter().flat_map(|check| check.evaluate(&run)).find(is_reported);
    let redactor = loaded_scenario.build_redactor();
    if let Some(path) = &options.trace {
        let mut chart = Chart::new(&run, violation.as_ref());
        chart.redact(&redactor);
        files::write_file(path, &perfetto::render(&loaded_scenario.scenario.name, &chart))?;
    }
    print_output(redactor.redact(
        &Timeline { run: &run, violating_event: violation.map(|violation| violation.position) }.to_string(),
    ));
    report.redact();
    print_output(format_args!("\n{}", report.display_styled(style_label)));
    Ok((&report).into())
}
