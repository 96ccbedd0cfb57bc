//! The results as JUnit XML, for CI: a test case for each scenario. A finding is a reported check violation.

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use stormlab::{Report, Verdict};

use super::ScenarioResult;

pub(super) fn render(scenario_results: &[ScenarioResult]) -> anyhow::Result<String> {
    let mut suite = TestSuite::new("stormlab");
    suite.add_test_cases(scenario_results.iter().map(build_test_case));
    let mut report = quick_junit::Report::new("stormlab");
    report.add_test_suite(suite);
    Ok(report.to_string()?)
}

fn build_test_case(scenario_result: &ScenarioResult) -> TestCase {
    let file = scenario_result.path.to_string_lossy();
    let mut case = match &scenario_result.result {
        Ok(report) => TestCase::new(report.scenario.name.as_str(), build_status(report)),
        Err(error) => {
            let message = error.to_string();
            TestCase::new(&*file, build_failure_status(NonSuccessKind::Error, "error", &message, &message))
        }
    };
    if let Ok(report) = &scenario_result.result
        && report.verdict() == Verdict::Pass
    {
        case.set_system_out(report.to_string());
    }
    case.set_classname(&*file).set_time(scenario_result.duration);
    case
}

/// An inconclusive scenario is an error, since a skipped test would look like a pass.
fn build_status(report: &Report) -> TestCaseStatus {
    let text = report.to_string();
    match (report.verdict(), report.findings.first()) {
        (_, Some(first)) => {
            build_failure_status(NonSuccessKind::Failure, first.check(), &first.violation.message, &text)
        }
        (Verdict::Inconclusive, _) => build_failure_status(
            NonSuccessKind::Error,
            "inconclusive",
            &report.list_inconclusive_reasons().join("; "),
            &text,
        ),
        _ => TestCaseStatus::success(),
    }
}

fn build_failure_status(kind: NonSuccessKind, label: &str, message: &str, text: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(label).set_message(message.lines().next().unwrap_or_default()).set_description(text);
    status
}
