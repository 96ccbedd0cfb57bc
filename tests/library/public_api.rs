//! `Lab`, `Report` and custom checks.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};

use stormlab::driver::InProcess;
use stormlab::{Check, Lab, Outcome, Ports, Report, Scenario, Status, Task, Trace, Verdict, Violation};

use crate::{answer_task, assert_single_finding, build_lab};

async fn panic_on_rate_limit(task: Task, ports: Ports) -> Outcome {
    let outcome = answer_task(task, ports).await;
    assert!(!outcome.text.contains("rate limited"), "unhandled rate limit");
    outcome
}

struct CorrectRuntime;

impl stormlab::Runtime for CorrectRuntime {
    async fn run(&self, task: Task, ports: Ports) -> Outcome {
        answer_task(task, ports).await
    }
}

fn capture_panic_message(report: &Report) -> String {
    *catch_unwind(AssertUnwindSafe(|| report.assert_passed())).unwrap_err().downcast().unwrap()
}

#[test]
fn a_failure_names_a_file_that_replays_it() {
    let message = capture_panic_message(&build_lab("{}").run_fn(panic_on_rate_limit));
    assert!(message.contains("unhandled rate limit") && !message.contains("stormlab replay"), "{message}");

    let path = message.split("Scenario::load(\"").nth(1).unwrap().split('"').next().unwrap();
    assert!(path.contains("a_failure_names_a_file"), "{path}");
    let replay = Lab::new(Scenario::load(path).unwrap());
    let replay_report = replay.run_fn(panic_on_rate_limit);
    assert_eq!(
        (
            assert_single_finding(&replay_report, "crash", "unhandled rate limit").trigger.len(),
            replay_report.statistics.run_count
        ),
        (1, 1)
    );
    replay.run_fn(answer_task).assert_passed();
}

#[test]
fn unexercised_rule_fails_the_test() {
    let report = build_lab("tools: {restart: {approval: required}}").run_fn(answer_task);
    assert_eq!(report.verdict(), Verdict::Inconclusive);
    assert!(capture_panic_message(&report).contains("restart"));
}

#[test]
fn finding_of_a_custom_check_is_shrunk() {
    fn report_failed_tasks(trace: &Trace) -> Vec<Violation> {
        let failed_outcomes = trace.outcomes().filter(|(_, _, outcome)| outcome.status == Status::Failed);
        failed_outcomes
            .map(|(_, position, _)| Violation::new("failed", position, "the task failed"))
            .collect()
    }
    let report = build_lab("{}").check(Check::new("never-fails", report_failed_tasks)).run_fn(answer_task);
    assert_eq!(assert_single_finding(&report, "never-fails", "the task failed").trigger.len(), 1);
}

#[test]
fn a_custom_check_reads_requests_during_exploration() {
    fn report_each_request(trace: &Trace) -> Vec<Violation> {
        trace
            .iter_requests()
            .map(|(position, request)| Violation::new("sent", position, request.instructions()))
            .collect()
    }
    let lab = build_lab("input: Plan my trip").only([Check::new("requests", report_each_request)]).seeds(5);
    assert_eq!(assert_single_finding(&lab.run_fn(answer_task), "requests", "Plan my trip").run_count, 5);
}

#[test]
fn the_report_is_the_same_for_any_number_of_jobs() {
    let run_with_jobs =
        |jobs| build_lab("{}").jobs(NonZeroUsize::new(jobs).unwrap()).run_fn(panic_on_rate_limit);
    let (sequential, parallel) = (run_with_jobs(1), run_with_jobs(5));
    assert_eq!((sequential.digest(), sequential.to_string()), (parallel.digest(), parallel.to_string()));
}

#[tokio::test]
async fn lab_runs_inside_a_tokio_runtime() {
    build_lab("{}").run(|| CorrectRuntime).assert_passed();
    assert_eq!(
        build_lab("{}").record_run(&InProcess::new(|| CorrectRuntime), 3).unwrap().iter_model_calls().count(),
        1
    );
}

#[test]
fn only_a_timed_run_records_its_cpu_time() {
    let create_target = || InProcess::new(|| CorrectRuntime);
    assert_eq!(build_lab("{}").record_run(&create_target(), 0).unwrap().trace.cpu_time, None);
    assert!(
        build_lab("{}")
            .record_run(&create_target().with_cpu_timing(), 0)
            .unwrap()
            .trace
            .cpu_time
            .is_some_and(|cpu| !cpu.is_zero())
    );
}
