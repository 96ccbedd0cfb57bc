//! Runs `stormlab test` on the applications in `fixtures/agents`.

use std::sync::LazyLock;

use serde_json::Value;

use super::command::{CommandOutput, Project, get_findings, resolve_repository_path};

static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let output = Project::new().run_shell("python3 -c 'import sys; print(sys.executable)'");
    output.stdout.trim().into()
});

/// A scenario whose target runs in `fixtures/agents`.
pub struct AgentScenario {
    pub project: Project,
}

impl AgentScenario {
    /// `target_keys` are in YAML's flow style, with no braces. `flags` select the application's variant.
    pub fn new(target_keys: &str, flags: &str, other_keys: &str) -> Self {
        let directory = resolve_repository_path("tests/fixtures/agents");
        // A version manager's shim would start a shell for each process.
        let target_keys = target_keys.replace("python3", &PYTHON);
        let yaml =
            format!("target: {{{target_keys}, dir: {directory:?}, env: {{FLAGS: {flags:?}}}}}\n{other_keys}");
        Self { project: Project::new().with_file("scenario.yaml", yaml) }
    }

    /// Returns the output and the scenario's JSON report. `options` are separated by spaces.
    pub fn run_test(&self, options: &str) -> (CommandOutput, Value) {
        let arguments =
            Vec::from_iter(["scenario.yaml", "--jobs", "1"].into_iter().chain(options.split_whitespace()));
        let (output, mut reports) = self.project.run_test(&arguments);
        (output, reports.pop().unwrap_or_default())
    }

    /// Asserts that the test result is `expected` (pass, fail or inconclusive), and returns the JSON report.
    #[track_caller]
    pub fn expect_verdict(&self, options: &str, expected: &str) -> Value {
        let (output, report) = self.run_test(options);
        assert_eq!(report["verdict"], expected, "{}{}", output.stdout, output.stderr);
        assert_eq!(report["clock"], "virtual", "{}", output.stdout);
        report
    }

    #[track_caller]
    pub fn expect_pass(&self, options: &str) -> Value {
        self.expect_verdict(options, "pass")
    }

    /// Returns a finding of `check`, after asserting that its replay file reproduces it.
    #[track_caller]
    pub fn expect_finding(&self, options: &str, check: &str) -> Value {
        let report = self.expect_verdict(&format!("{options} --check {check} --fail-fast"), "fail");
        let finding = get_findings(&report).iter().find(|finding| finding["check"] == check).unwrap();
        assert_eq!(finding["divergence"], Value::Null);
        let replay = self.project.run_stormlab(&["replay", finding["replay"].as_str().unwrap()]);
        assert_eq!(replay.code, 1, "{replay:#?}");
        finding.clone()
    }

    /// Returns the error with which the scenario cannot be tested.
    #[track_caller]
    pub fn expect_error(&self) -> String {
        let (output, _) = self.run_test("");
        assert_eq!(output.code, 2, "{output:#?}");
        output.stderr
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, expected: &str) {
    assert!(text.to_string().contains(expected), "{expected:?} is not in:\n{}", text.to_string());
}
