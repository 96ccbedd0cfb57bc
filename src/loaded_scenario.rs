//! A scenario with its target, the application under test.
//!
//! A scenario with no `target` command has a workflow plan (`plan`, a tree of agents), which the bundled agent runtime
//! executes. A defect is a known bug that can be enabled in that runtime. A [`Flaw`] is a validation error or warning
//! with its key path, and `promises` lists what the target guarantees about its outcomes.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use stormlab::Scenario;
use stormlab::driver::{Clock, InProcess, Target, TargetError};
use stormlab::ports::Flaw;
use stormlab::scenario::{OutcomeGuarantee, TargetCommand};
use stormlab_process::ProcessTarget;
use stormlab_runtime::{Defect, PlanRuntime};
use stormlab_sim::{Redactor, ScenarioError, ScenarioFile, suggest_name};

const MAX_WARNINGS: usize = 5;

/// Selects the runtime for scenarios that have a workflow plan and no `target`.
#[derive(Default, clap::Args)]
pub struct RuntimeOptions {
    /// Enable a known defect of the bundled runtime (repeatable)
    #[arg(long = "defect", value_name = "NAME", value_parser = parse_defect)]
    pub defects: Vec<Defect>,
    /// Run plans on this command, instead of the bundled runtime. It receives them as `task.plan`
    #[arg(long, value_name = "COMMAND", value_parser = parse_command, conflicts_with = "defects")]
    runtime: Option<TargetCommand>,
}

fn parse_defect(name: &str) -> Result<Defect, String> {
    name.parse().map_err(|_| {
        format!("unknown defect `{name}`; {}", suggest_name(name, Defect::ALL.map(Defect::name)))
    })
}

fn parse_command(line: &str) -> anyhow::Result<TargetCommand> {
    let command = shlex::split(line)
        .filter(|words| !words.is_empty())
        .context("expected a command, such as 'python runtime.py'")?;
    Ok(TargetCommand { command, dir: std::env::current_dir()?, ..TargetCommand::default() })
}

/// An error of a target that a scenario file declares.
#[derive(Debug, thiserror::Error)]
#[error("{location}{}{stderr}", if stderr.is_empty() { "" } else { "\n" })]
struct TargetFailure {
    location: ScenarioError,
    /// The end of the target's stderr.
    stderr: String,
}

/// The line of the scenario file at which `error` occurred, if it has one.
pub fn get_error_line(error: &anyhow::Error) -> Option<usize> {
    let target_location = error.downcast_ref::<TargetFailure>().map(|failure| &failure.location);
    target_location.or(error.downcast_ref::<ScenarioError>())?.line
}

/// A scenario that has been read and validated.
pub struct LoadedScenario {
    pub scenario: Scenario,
    /// The defects to enable: the command line's, and a replay file's own.
    pub defects: Vec<Defect>,
    /// The warnings about the workflow plan, and options that have no effect here.
    pub warnings: Vec<String>,
    runtime: Option<PlanRuntime>,
    /// The scenario file, if it declares the `target`.
    scenario_file: Option<ScenarioFile>,
}

impl LoadedScenario {
    pub fn load(path: &Path, runtime_options: &RuntimeOptions) -> anyhow::Result<Self> {
        let scenario_file = ScenarioFile::read(path)?;
        let scenario = scenario_file.parse()?;
        if let Some(target) = &scenario.target {
            target.expand_variables().map_err(|diagnostic| scenario_file.locate_error(&diagnostic))?;
        }
        let declares_target = scenario.target.is_some();
        let mut loaded_scenario = Self::new(scenario, runtime_options)
            .map_err(|diagnostic| scenario_file.locate_error(&diagnostic))?;
        let plan = loaded_scenario.scenario.build_plan();
        if let Some(runtime) = &mut loaded_scenario.runtime {
            let compiled_runtime =
                plan.ok_or_else(|| Flaw::at([""], "there is nothing to test: give a `target` or a `plan`"));
            let compiled_runtime = compiled_runtime
                .and_then(|plan| PlanRuntime::compile(Arc::new(plan)))
                .map_err(|diagnostic| scenario_file.locate_error(&diagnostic))?;
            let format_warning = |diagnostic: &Flaw| {
                format!("line {}: {}", scenario_file.find_line(&diagnostic.key_path), diagnostic.message)
            };
            loaded_scenario.warnings =
                compiled_runtime.warnings().iter().take(MAX_WARNINGS).map(format_warning).collect();
            *runtime = compiled_runtime
                .with_defects(loaded_scenario.defects.clone())
                .with_journal(loaded_scenario.scenario.may_redeliver());
        }
        Ok(Self { scenario_file: declares_target.then_some(scenario_file), ..loaded_scenario })
    }

    /// The base scenario, from which generated scenarios take their name and target.
    pub fn generated(runtime_options: &RuntimeOptions) -> anyhow::Result<Self> {
        // This workflow plan is only for the fault-free run that first verifies a runtime in a child process.
        let mut scenario: Scenario = "{name: generated, plan: {agent: a}, agents: {a: {}}}".parse()?;
        if runtime_options.runtime.is_none() {
            scenario.promises = vec![OutcomeGuarantee::CrashRecovery, OutcomeGuarantee::DuplicateDelivery];
        }
        Ok(Self::new(scenario, runtime_options)?)
    }

    pub fn new(mut scenario: Scenario, runtime_options: &RuntimeOptions) -> Result<Self, Flaw> {
        if scenario.target.is_none() && scenario.plan.is_some() {
            scenario.target.clone_from(&runtime_options.runtime);
        }
        if scenario.target.is_some() {
            let warning = runtime_options
                .defects
                .first()
                .map(|_| "--defect is for the bundled runtime, and changes nothing in a `target`".into());
            return Ok(Self {
                scenario,
                defects: Vec::new(),
                warnings: warning.into_iter().collect(),
                runtime: None,
                scenario_file: None,
            });
        }
        let mut defects = runtime_options.defects.clone();
        for name in scenario.replay.iter().flat_map(|replay| &replay.defects) {
            defects.push(parse_defect(name).map_err(|message| Flaw::at(["replay", "defects"], message))?);
        }
        defects.sort_unstable();
        defects.dedup();
        let outcome_guarantees = [OutcomeGuarantee::PartialResults, OutcomeGuarantee::Effects];
        scenario.promises.retain(|guarantee| !outcome_guarantees.contains(guarantee));
        scenario.promises.extend(outcome_guarantees);
        let runtime =
            Some(PlanRuntime::default().with_defects(defects.clone()).with_journal(scenario.may_redeliver()));
        Ok(Self { scenario, defects, warnings: Vec::new(), runtime, scenario_file: None })
    }

    /// Builds the target. `clock` defaults to a replay file's clock, and otherwise to the virtual one if it is
    /// supported. `jobs` is the number of concurrent runs that it should be ready for.
    pub fn build_target(
        &self,
        clock: Option<Clock>,
        jobs: NonZeroUsize,
    ) -> Result<Box<dyn Target>, TargetError> {
        self.build_driver(clock, jobs, false)
    }

    /// Builds a target whose CPU time is recorded in each trace.
    pub fn build_timed_target(&self) -> Result<Box<dyn Target>, TargetError> {
        self.build_driver(None, NonZeroUsize::MIN, true)
    }

    /// Adds the location of `target` to an error of the target, and redacts credentials.
    pub fn locate_target_error(&self, error: TargetError) -> anyhow::Error {
        let redactor = self.build_redactor();
        let Some(scenario_file) = &self.scenario_file else {
            return anyhow!("{}: {}", self.scenario.name, redactor.redact(&error.to_string()));
        };
        let location = scenario_file.locate_error(&Flaw::at(["target"], redactor.redact(&error.message)));
        TargetFailure { location, stderr: redactor.redact(&error.stderr) }.into()
    }

    pub fn build_redactor(&self) -> Redactor {
        Redactor::for_scenario(&self.scenario)
    }

    fn build_driver(
        &self,
        clock: Option<Clock>,
        jobs: NonZeroUsize,
        is_timed: bool,
    ) -> Result<Box<dyn Target>, TargetError> {
        let clock = clock.or(self.scenario.replay.as_ref().map(|replay| replay.clock));
        let Some(runtime) = self.runtime.clone() else {
            return Ok(Box::new(ProcessTarget::with_jobs(&self.scenario, clock, jobs)?));
        };
        let target = InProcess::new(move || runtime.clone()).with_clock(clock.unwrap_or_default());
        Ok(Box::new(if is_timed { target.with_cpu_timing() } else { target }))
    }
}
