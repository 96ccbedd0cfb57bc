//! Runs the applications in `fixtures/process`.

use std::time::{Duration, Instant};
use stormlab::Run;

use stormlab::driver::{Clock, TargetError};
use stormlab::ports::Outcome;
use stormlab::{Lab, Report, Scenario};
use stormlab_process::ProcessTarget;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/process");

pub struct Application {
    pub lab: Lab,
    pub target: ProcessTarget,
}

/// Builds a scenario that runs `command` in the fixtures directory. `extra_yaml` has its other keys.
pub fn build_scenario(command: &[&str], extra_yaml: &str) -> Scenario {
    let yaml = format!("target: {{command: {command:?}, dir: {FIXTURES:?}}}\n{extra_yaml}");
    let mut scenario: Scenario = serde_saphyr::from_str(&yaml).unwrap();
    scenario.target.as_mut().unwrap().env.insert("PYTHONDONTWRITEBYTECODE".into(), "1".into());
    scenario
}

pub fn with_variable(mut scenario: Scenario, name: &str, value: impl ToString) -> Scenario {
    scenario.target.as_mut().unwrap().env.insert(name.into(), value.to_string());
    scenario
}

impl Application {
    pub fn with_clock(clock: Option<Clock>, scenario: Scenario) -> Result<Self, TargetError> {
        Ok(Self { target: ProcessTarget::new(&scenario, clock)?, lab: Lab::new(scenario).seed(0) })
    }

    /// Uses virtual time if it supports the target.
    pub fn new(scenario: Scenario) -> Self {
        Self::with_clock(None, scenario).unwrap()
    }

    pub fn run(&self) -> Run {
        self.lab.record_run(&self.target, 0).unwrap()
    }

    pub fn explore(&self) -> Report {
        self.lab.explore(&self.target).unwrap()
    }
}

/// Polls `condition` for up to a minute, and returns whether it became true.
pub fn wait_until(condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

/// Returns the outcome of the first task.
pub fn get_outcome(run: &Run) -> &Outcome {
    &run.trace.tasks.raw[0].outcome.as_ref().unwrap_or_else(|| panic!("no outcome: {:?}", run.trace.events)).1
}

/// Returns the error with which `scenario` fails to run on `clock`.
pub fn expect_error(clock: Option<Clock>, scenario: Scenario) -> String {
    let record_run = |application: Application| application.lab.record_run(&application.target, 0);
    Application::with_clock(clock, scenario)
        .and_then(record_run)
        .map(|run| run.trace.events)
        .unwrap_err()
        .to_string()
}
