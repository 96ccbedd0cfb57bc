//! Runs a handler under a scenario twice: in process, and with a driver that reports no task ids, as over HTTP.

mod app;
mod no_task_id_driver;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::sync::Arc;

pub use app::{App, Chat, build_complete_outcome, build_outcome, run_with_timeout, sleep_seconds};
pub use no_task_id_driver::Process;
pub use stormlab_ports::*;
use stormlab_sim::run::Run;
use stormlab_sim::{InProcess, Lab, Report, Scenario, Target};

/// The handler is type-erased, so that each driver is compiled once and not for every test.
#[derive(Clone)]
struct Handler(Arc<dyn Fn(App) -> BoxFuture<'static, Outcome> + Send + Sync>);

impl Handler {
    fn new<W>(handler: impl Fn(App) -> W + Send + Sync + 'static) -> Self
    where
        W: Future<Output = Outcome> + Send + 'static,
    {
        Self(Arc::new(move |app| Box::pin(handler(app))))
    }

    fn into_factory(self) -> impl Fn() -> InlineRuntime + Send + Sync {
        move || InlineRuntime(self.clone(), Arc::default())
    }
}

struct InlineRuntime(Handler, Arc<parking_lot::Mutex<Vec<Message>>>);

impl Runtime for InlineRuntime {
    fn run(&self, task: Task, ports: Ports) -> impl Future<Output = Outcome> + Send {
        self.0.0(App { task, ports, shared_messages: self.1.clone() })
    }
}

/// A lab for a scenario in which an agent's prompt defaults to `You are NAME.`
fn build_lab(yaml: &str) -> Lab {
    let mut scenario: Scenario = serde_saphyr::from_str(yaml).unwrap();
    for (name, agent) in scenario.agents.iter_mut().filter(|(_, agent)| agent.has_tool.is_none()) {
        agent.prompt.get_or_insert(format!("You are {name}."));
    }
    Lab::new(scenario).jobs(NonZeroUsize::MIN)
}

/// The one run that the scenario's script describes, under both drivers.
pub fn run_scenario<W>(yaml: &str, handler: impl Fn(App) -> W + Copy + Send + Sync + 'static) -> Runs
where
    W: Future<Output = Outcome> + Send + 'static,
{
    let Runs(mut runs) = run_in_process(yaml, handler);
    runs.extend(run_as_process(yaml, Process::DEFAULT, handler).0);
    Runs(runs)
}

/// Runs the scenario only under the driver that reports no task ids, with the properties of `process`.
pub fn run_as_process<W>(
    yaml: &str,
    process: Process,
    handler: impl Fn(App) -> W + Send + Sync + 'static,
) -> Runs
where
    W: Future<Output = Outcome> + Send + 'static,
{
    let target = no_task_id_driver::NoTaskIdDriver(Handler::new(handler).into_factory(), process);
    Runs(vec![DriverRun::new("without task ids", yaml, &target)])
}

/// Runs the scenario under the in-process driver only, for events that no other driver detects, such as a panic.
pub fn run_in_process<W>(yaml: &str, handler: impl Fn(App) -> W + Copy + Send + Sync + 'static) -> Runs
where
    W: Future<Output = Outcome> + Send + 'static,
{
    Runs(vec![DriverRun::new("in process", yaml, &InProcess::new(Handler::new(handler).into_factory()))])
}

/// The report and the runs of an unscripted scenario's first `seed_count` seeds.
pub fn explore<W>(
    yaml: &str,
    seed_count: u64,
    handler: impl Fn(App) -> W + Copy + Send + Sync + 'static,
) -> (Report, impl Iterator<Item = Run>)
where
    W: Future<Output = Outcome> + Send + 'static,
{
    let (lab, target) =
        (build_lab(yaml).seeds(seed_count), InProcess::new(Handler::new(handler).into_factory()));
    (lab.explore(&target).unwrap(), (0..seed_count).map(move |seed| lab.record_run(&target, seed).unwrap()))
}

struct DriverRun {
    driver: &'static str,
    yaml: String,
    run: Run,
    report: Report,
}

impl DriverRun {
    /// Fails unless every entry of the script applied, so that a test cannot pass without its faults being injected.
    #[track_caller]
    fn new(driver: &'static str, yaml: &str, target: &dyn Target) -> Self {
        let lab = build_lab(yaml).seed(0);
        let run = Self {
            driver,
            yaml: yaml.into(),
            run: lab.record_run(target, 0).unwrap(),
            report: lab.explore(target).unwrap(),
        };
        assert!(
            !run.run.entry_applied.contains(&false),
            "applied: {:?}\n{}",
            run.run.entry_applied,
            run.format_diagnostics()
        );
        run
    }

    fn format_diagnostics(&self) -> String {
        let format_event = |(position, _): (stormlab_sim::trace::EventPosition, _)| {
            format!(
                "{:>8}  {}\n",
                position.time.to_string(),
                stormlab_sim::report::describe_event(&self.run, position)
            )
        };
        let events: String = self.run.trace.iter_events().take(60).map(format_event).collect();
        format!("{}\n{}:\n{events}{}", self.yaml, self.driver, self.report)
    }
}

/// One run for each driver. It dereferences to the first one's run.
#[must_use]
pub struct Runs(Vec<DriverRun>);

impl Runs {
    /// Asserts that the findings equal `expected`, a space-separated list of `check/rule`.
    #[track_caller]
    pub fn assert_findings(self, expected: &str) {
        for run in &self.0 {
            let causes = run.report.findings.iter().map(|finding| &finding.violation.cause);
            let actual: BTreeSet<_> =
                causes.map(|cause| format!("{}/{}", cause.check, cause.clause)).collect();
            assert_eq!(
                actual,
                expected.split_whitespace().map(String::from).collect(),
                "{}",
                run.format_diagnostics()
            );
        }
    }

    /// Like [`Self::assert_findings`], and `expected` also lists each check that suppressed a violation (could not
    /// decide it), as `check?`.
    #[track_caller]
    pub fn assert_violations(self, expected: &str) {
        for run in &self.0 {
            let causes = run.report.findings.iter().map(|finding| &finding.violation.cause);
            let findings = causes.map(|cause| format!("{}/{}", cause.check, cause.clause));
            let suppressions =
                run.report.iter_suppressions().map(|suppression| format!("{}?", suppression.check));
            let actual: BTreeSet<_> = findings.chain(suppressions).collect();
            let expected: BTreeSet<_> = expected.split_whitespace().map(String::from).collect();
            assert_eq!(actual, expected, "{}", run.format_diagnostics());
        }
    }

    /// Asserts that no check reports a finding.
    #[track_caller]
    pub fn assert_no_findings(self) {
        self.assert_findings("");
    }

    /// Asserts that `predicate` holds for every run.
    #[track_caller]
    pub fn assert_run(self, predicate: impl Fn(&Run) -> bool) -> Self {
        for run in &self.0 {
            assert!(predicate(&run.run), "{}", run.format_diagnostics());
        }
        self
    }

    /// Asserts the number of tool executions.
    #[track_caller]
    pub fn assert_execution_count(self, expected_count: usize) -> Self {
        self.assert_run(|run| run.iter_executions().count() == expected_count)
    }

    /// Asserts the number of model calls, including retries.
    #[track_caller]
    pub fn assert_model_call_count(self, expected_count: usize) -> Self {
        self.assert_run(|run| run.iter_model_calls().count() == expected_count)
    }

    /// Asserts the status of the last outcome.
    #[track_caller]
    pub fn assert_status(self, status: Status) -> Self {
        self.assert_run(|run| {
            run.trace.outcomes().last().is_some_and(|(_, _, outcome)| outcome.status == status)
        })
    }

    /// Asserts that the message of some finding contains `text`.
    #[track_caller]
    pub fn assert_message_contains(self, text: &str) -> Self {
        for run in &self.0 {
            let has_message =
                run.report.findings.iter().any(|finding| finding.violation.message.contains(text));
            assert!(has_message, "{}", run.format_diagnostics());
        }
        self
    }

    /// Asserts that `expected` lists each conversation's parent edge, agent and turn count, in order: `root lead 2,
    /// child clerk 1`.
    #[track_caller]
    pub fn assert_tree(self, expected: &str) -> Self {
        for run in &self.0 {
            let format_line = |(id, conversation): (_, &stormlab_sim::run::Conversation)| {
                let edge = format!("{:?}", conversation.parent_edge).to_lowercase();
                let kind = edge.split('(').next().unwrap();
                format!("{kind} {} {}", conversation.agent.name, run.run.last_model_call(id).turn)
            };
            let lines: Vec<_> = run.run.conversations.iter_enumerated().map(format_line).collect();
            assert_eq!(lines.join(", "), expected, "{}", run.format_diagnostics());
        }
        self
    }
}

impl Deref for Runs {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.0[0].run
    }
}
