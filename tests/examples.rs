//! The Python and Node applications in `examples/`, on their real frameworks.
//!
//! The plan runtime is the example that executes a scenario's workflow plan, a tree of agents.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::support::command::{Project, get_findings, resolve_repository_path};
use crate::support::database;
use crate::support::example::{ACTIVATE_VENV, with_node, with_python};

/// A copy of an example, and its interpreter's packages.
struct Example(Project);

impl Example {
    fn copy_files(name: &str) -> Project {
        let entries = fs::read_dir(resolve_repository_path(&format!("examples/{name}"))).unwrap();
        let files = entries.map(Result::unwrap).filter(|entry| entry.path().is_file());
        files.fold(Project::new(), |project, file| {
            project.with_file(file.file_name().to_str().unwrap(), fs::read(file.path()).unwrap())
        })
    }

    fn for_python(name: &str) -> Self {
        Self(with_python(Self::copy_files(name)))
    }

    fn for_node(name: &str) -> Self {
        Self(with_node(Self::copy_files(name)))
    }

    /// Runs `stormlab test` with the shell `arguments`, asserts `expected_code`, and returns the scenario reports.
    fn run_test(&self, arguments: &str, expected_code: i32) -> Value {
        let line = format!("{ACTIVATE_VENV} stormlab test --jobs 1 --json report.json {arguments}");
        let output = self.0.run_shell(&line);
        assert_eq!(output.code, expected_code, "{}{}", output.stdout, output.stderr);
        serde_json::from_str::<Value>(&self.0.read("report.json")).unwrap()["scenarios"].take()
    }

    #[track_caller]
    fn assert_only_broken_version_fails(&self, check: &str, seed_count: u32) {
        let broken_reports =
            self.run_test(&format!("broken.yaml --seeds {seed_count} --check {check} --fail-fast"), 1);
        assert_eq!(get_findings(&broken_reports[0])[0]["check"], check);
        self.run_test(&format!("fixed.yaml --seeds {seed_count}"), 0);
    }
}

#[test]
fn openai_agents_example_has_an_approval_bypass_until_fixed() {
    Example::for_python("openai-agents").assert_only_broken_version_fails("approval-bypass", 10);
}

#[test]
#[ignore = "slow; `.ci/run --all` runs it"]
fn service_example_corrupts_a_chat_history_in_postgres_until_fixed() {
    let database = database::Database::start_postgres("CREATE DATABASE stormlab_example");
    let mut project = Example::copy_files("service");
    for name in ["broken.yaml", "fixed.yaml"] {
        let scenario = project.read(name).replace("5432", &database.port.to_string());
        project =
            project.with_file(name, scenario + "script: [{task: 1, tool: find_order, cancel: during}]\n");
    }
    let example = Example(with_python(project));
    let reports = example.run_test("broken.yaml --seeds 1", 1);
    assert_eq!(
        (&reports[0]["clock"], &get_findings(&reports[0])[0]["check"]),
        (&"virtual".into(), &"broken-history".into())
    );
    example.run_test("fixed.yaml --seeds 1", 0);
}

#[test]
fn langgraph_example_has_a_state_leak_until_fixed() {
    Example::for_python("langgraph").assert_only_broken_version_fails("state-leak", 10);
}

#[test]
fn pydantic_ai_example_has_a_false_success_until_fixed() {
    Example::for_python("pydantic-ai").assert_only_broken_version_fails("false-success", 10);
}

#[test]
fn vercel_ai_example_has_a_hang_until_fixed() {
    Example::for_node("vercel-ai").assert_only_broken_version_fails("hang", 24);
}

fn create_plan_runtime_example() -> Example {
    let example = Example::for_python("plan-runtime");
    symlink(resolve_repository_path("scenarios"), example.0.path("scenarios")).unwrap();
    example
}

#[test]
fn the_plan_runtime_passes_a_sample_of_the_scenarios_that_it_lists() {
    assert_plan_runtime_passes(10);
}

#[test]
#[ignore = "slow; `.ci/run --all` runs it"]
fn the_plan_runtime_passes_every_scenario_that_it_lists() {
    assert_plan_runtime_passes(1);
}

/// Runs one in `sample_interval` of the listed scenarios.
fn assert_plan_runtime_passes(sample_interval: usize) {
    let list = fs::read_to_string(resolve_repository_path("examples/plan-runtime/supported.txt")).unwrap();
    let paths: Vec<_> =
        list.lines().step_by(sample_interval).map(|name| format!("scenarios/{name}")).collect();
    // Two commands are faster than two jobs, which would each import the framework for every scenario.
    std::thread::scope(|scope| {
        for batch in paths.chunks(paths.len().div_ceil(2)) {
            scope.spawn(move || {
                let arguments = format!("--runtime 'python runtime.py' --seeds 8 {}", batch.join(" "));
                let scenarios = create_plan_runtime_example().run_test(&arguments, 0);
                assert_eq!(scenarios.as_array().unwrap().len(), batch.len());
            });
        }
    });
}

#[test]
fn the_plan_runtime_rejects_an_unsupported_plan() {
    let example = create_plan_runtime_example();
    let reports =
        example.run_test("--runtime 'python runtime.py' --seed 0 scenarios/control-flow/join-rules.yaml", 1);
    assert!(get_findings(&reports[0])[0]["message"].as_str().unwrap().contains("does not support any"));
}
