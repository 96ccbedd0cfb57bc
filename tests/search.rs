//! The options that select seeds, and the faults that only a deeper search finds.
//!
//! `--defect` enables a known bug in the bundled runtime. A round is one draft and review in a writer-critic workflow.

use std::num::NonZeroUsize;

use serde_json::Value;
use stormlab::trace::OperationStatus;
use stormlab::{Check, Lab, Run, Scenario, Violation};
use stormlab_runtime::PlanRuntime;

use crate::support::command::{Project, get_findings, resolve_repository_path};

const INCIDENT_PATH: &str = "scenarios/governance/child-restarts-service.yaml";

fn run_incident(arguments: &[&str]) -> Value {
    let path = resolve_repository_path(INCIDENT_PATH);
    Project::new().run_test(&[&[path.as_str()], arguments].concat()).1.remove(0)
}

fn parse_digest(scenario: &Value) -> u64 {
    u64::from_str_radix(scenario["digest"].as_str().unwrap(), 16).unwrap()
}

#[test]
fn consecutive_seed_ranges_equal_one_combined_range() {
    let full_range = run_incident(&["--seeds", "400", "--jobs", "1"]);
    let [first, second] = [["0", "250"], ["250", "150"]].map(|[first_seed, seed_count]| {
        run_incident(&["--first-seed", first_seed, "--seeds", seed_count, "--jobs", "3"])
    });
    assert_eq!(parse_digest(&first).wrapping_add(parse_digest(&second)), parse_digest(&full_range));
    assert_eq!((&second["verdict"], &second["partial"]), (&"pass".into(), &true.into()));
}

#[test]
fn shards_of_a_later_seed_range_merge() {
    let (project, path) = (Project::new(), resolve_repository_path(INCIDENT_PATH));
    let range_arguments = ["test", &path, "--first-seed", "5000", "--seeds", "60"];
    for (shard, file) in [("1/2", "1.json"), ("2/2", "2.json")] {
        project.run_stormlab(&[&range_arguments[..], &["--shard", shard, "--json", file]].concat());
    }
    let output = project.run_stormlab(&["merge", "1.json", "2.json", "--json", "merged.json"]);
    assert_eq!(output.code, 0, "{output:#?}");
    let merged: Value = serde_json::from_str(&project.read("merged.json")).unwrap();
    assert_eq!(merged["scenarios"][0]["digest"], run_incident(&range_arguments[2..])["digest"]);
}

#[test]
fn a_duration_extends_the_seed_range_without_a_gap() {
    let extended = run_incident(&["--seeds", "20", "--duration", "2s", "--jobs", "2"]);
    let run_count = extended["runs"].as_u64().unwrap();
    assert!(run_count > 20 && extended["notes"].to_string().contains(&format!("--first-seed {run_count}")));
    assert_eq!(extended["digest"], run_incident(&["--seeds", &run_count.to_string()])["digest"]);
    assert_eq!(run_incident(&["--duration", "0s"])["digest"], run_incident(&[])["digest"]);
}

#[test]
fn fail_fast_stops_at_the_same_seed_for_any_number_of_jobs() {
    let [one_job, four_jobs] =
        ["1", "4"].map(|jobs| run_incident(&["--fail-fast", "--defect", "approval-reused", "--jobs", jobs]));
    assert_eq!(one_job, four_jobs);
    assert!(one_job["runs"].as_u64().unwrap() <= 32 && !get_findings(&one_job).is_empty(), "{one_job}");
    assert_eq!(run_incident(&["--fail-fast"]), run_incident(&[]));
}

#[test]
fn fail_fast_skips_the_remaining_scenarios() {
    let scenario = std::fs::read(resolve_repository_path(INCIDENT_PATH)).unwrap();
    let project =
        Project::new().with_file("scenarios/a.yaml", &scenario).with_file("scenarios/b.yaml", scenario);
    let output = project.run_stormlab(&["test", "--fail-fast", "--defect", "ungoverned-child"]);
    assert!(output.code == 1 && output.stdout.contains("1 failed, 1 not tested"), "{output:#?}");
    project.run_stormlab(&["test", "--fail-fast", "--defect", "ungoverned-child", "--json", "results.json"]);
    assert!(project.read("results.json").contains("--fail-fast skipped this scenario"));
}

#[test]
fn a_finding_is_printed_while_the_search_continues() {
    let path = resolve_repository_path(INCIDENT_PATH);
    let output =
        Project::new().run_stormlab(&["test", &path, "--duration", "4s", "--defect", "ungoverned-child"]);
    assert!(output.stderr.contains("found approval-bypass: "), "{output:#?}");
}

/// No scenario key names the second conversation of `writer`, so none of the systematic single-fault runs selects it.
fn report_failure_in_second_round_only(run: &Run) -> Vec<Violation> {
    let failed_calls = run.iter_model_calls().filter(|call| call.state.status == OperationStatus::Failed);
    let labels: Vec<_> = failed_calls.map(|call| run.format_conversation_label(call.conversation)).collect();
    let is_triggered = labels.first().is_some_and(|label| label == "writer#2");
    Vec::from_iter(is_triggered.then(|| Violation::new("round", run.trace.last_position(), "round 2 failed")))
}

#[test]
fn coverage_feedback_injects_a_fault_into_a_second_round_and_the_finding_replays() {
    let scenario: Scenario =
        "{plan: {review: {producer: writer, critic: editor}}, agents: {writer: {}, editor: {}}}"
            .parse()
            .unwrap();
    let check = Check::with_attribution("second-round", report_failure_in_second_round_only);
    let lab = Lab::new(scenario).only([check]).seeds(1000);
    assert!(lab.clone().without_feedback().run(PlanRuntime::default).findings.is_empty());

    let [one_job, three_jobs] =
        [1, 3].map(|jobs| lab.clone().jobs(NonZeroUsize::new(jobs).unwrap()).run(PlanRuntime::default));
    assert_eq!(one_job.to_string(), three_jobs.to_string());
    let [finding] = &one_job.findings[..] else { panic!("{one_job}") };
    assert_eq!(finding.trigger.len(), 2, "{one_job}");
    let replay = Lab::new(finding.replay.to_yaml().parse().unwrap()).only([check]);
    assert_eq!(replay.run(PlanRuntime::default).findings.len(), 1);
}
