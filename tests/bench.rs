//! `stormlab bench`: metrics and baselines.

use serde_json::{Value, json};

use crate::support::command::{Project, resolve_repository_path};

/// A workflow of two parallel agents. The latency of each call (`takes`) and of the approver (`waits`) is fixed, so
/// every metric has a known value.
const FIXED_DELAY_SCENARIO: &str = "
plan:
  parallel: [{agent: slow}, {agent: quick}]
agents: {slow: {may_use: [deploy]}, quick: {}}
tools: {deploy: {approval: required}}
script:
  - {agent: slow, takes: 2s}
  - {agent: quick, takes: 1s}
  - {tool: deploy, takes: 3s}
  - {tool: deploy, waits: 4s}
";

fn run_bench(project: &Project, arguments: &[&str]) -> Vec<Value> {
    let output =
        project.run_stormlab(&[&["bench", "--json", "metrics.json", "--seeds", "3"], arguments].concat());
    assert_eq!(output.code, 0, "{output:#?}");
    serde_json::from_str::<Value>(&project.read("metrics.json")).unwrap()["scenarios"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn the_critical_path_follows_the_slowest_branch() {
    let metrics = &run_bench(&Project::new().with_file("s.yaml", FIXED_DELAY_SCENARIO), &["s.yaml"])[0];
    assert_eq!(
        metrics["critical_path"],
        json!({"model": 4.0, "tools": 3.0, "approval": 4.0, "waiting": 0.0})
    );
    assert_eq!(
        [
            &metrics["model_calls"],
            &metrics["tool_calls"],
            &metrics["latency_median"],
            &metrics["latency_p95"]
        ],
        [3.0, 1.0, 11.0, 11.0]
    );
    assert!(
        metrics["cpu_us_per_call"].as_f64().unwrap() > 0.0 && metrics["cpu_us_per_delegation"].is_null(),
        "{metrics}"
    );
}

#[test]
fn back_off_counts_as_waiting() {
    let script = "  - {agent: slow, turn: 1, fault: rate-limit, times: 1}";
    let metrics = &run_bench(
        &Project::new().with_file("s.yaml", format!("{FIXED_DELAY_SCENARIO}{script}")),
        &["s.yaml"],
    )[0];
    assert_eq!([&metrics["critical_path"]["model"], &metrics["critical_path"]["waiting"]], [6.0, 8.0]);
}

#[test]
fn default_topologies_run_the_same_workload() {
    let project = Project::new();
    let scenarios = run_bench(&project, &["--html", "page.html"]);
    let get_metric = |name: &str, key: &str| {
        scenarios.iter().find(|metrics| metrics["name"] == name).unwrap()[key].as_f64().unwrap()
    };
    for metrics in scenarios.iter().filter(|metrics| !metrics["name"].as_str().unwrap().contains("uneven")) {
        let width: f64 = metrics["name"].as_str().unwrap()[1..].split(' ').next().unwrap().parse().unwrap();
        assert_eq!([&metrics["tool_calls"], &metrics["complete"]], [width, 1.0], "{metrics}");
    }
    assert_eq!(get_metric("x8 no delegation", "model_calls"), 9.0);
    assert_eq!(get_metric("x8 delegated in parallel, depth 3", "delegations"), 10.0);
    assert!(
        get_metric("x8 plan parallel", "latency_median") * 3.0
            < get_metric("x8 plan sequence", "latency_median")
    );
    assert_eq!(
        [
            get_metric("x8 uneven, allocation equal", "complete"),
            get_metric("x8 uneven, allocation reserve", "complete")
        ],
        [0.0, 1.0]
    );
    assert!(project.read("page.html").contains("x8 plan parallel"));
}

#[test]
fn a_baseline_fails_on_a_regression_past_the_threshold() {
    let project = Project::new().with_file("s.yaml", FIXED_DELAY_SCENARIO);
    run_bench(&project, &["s.yaml"]);
    let compare_with_baseline = |project: &Project, threshold| {
        project.run_stormlab(&[
            "bench",
            "s.yaml",
            "--seeds",
            "3",
            "--baseline",
            "metrics.json",
            "--threshold",
            threshold,
        ])
    };
    assert_eq!(compare_with_baseline(&project, "0").code, 0);
    let project = project.with_file("s.yaml", FIXED_DELAY_SCENARIO.replace("takes: 3s", "takes: 4s"));
    assert_eq!(compare_with_baseline(&project, "10").code, 0);
    let output = compare_with_baseline(&project, "5%");
    assert!(
        output.code == 1 && output.stdout.contains("median latency went from 11.0000 to 12.0000"),
        "{output:#?}"
    );
}

#[test]
fn a_baseline_of_version_1_still_opens() {
    let baseline = resolve_repository_path("tests/fixtures/saved/baseline-v1.json");
    let project = Project::new()
        .with_file("s.yaml", FIXED_DELAY_SCENARIO)
        .with_file("other.yaml", FIXED_DELAY_SCENARIO);
    let compare_with_baseline = |file| {
        project.run_stormlab(&["bench", file, "--seeds", "3", "--baseline", &baseline, "--threshold", "50"])
    };
    assert_eq!(compare_with_baseline("s.yaml").code, 0);
    assert!(
        compare_with_baseline("other.yaml").stderr.contains("the baseline contains none of these scenarios")
    );
}

#[test]
fn comparison_does_not_overwrite_its_baseline() {
    let project = Project::new().with_file("s.yaml", FIXED_DELAY_SCENARIO);
    run_bench(&project, &["s.yaml"]);
    let saved_baseline = project.read("metrics.json");
    for (options, cause) in [
        ("--seeds 3 --json ./metrics.json", "replace"),
        ("--seeds 3 --html metrics.json", "replace"),
        ("--seeds 4", "--seeds 3"),
    ] {
        let output = project.run_shell(&format!("stormlab bench s.yaml --baseline metrics.json {options}"));
        assert!(output.code == 2 && output.stdout.is_empty() && output.stderr.contains(cause), "{output:#?}");
    }
    assert_eq!(project.read("metrics.json"), saved_baseline);
}

#[test]
fn interruption_prints_partial_metrics_and_keeps_the_old_baseline() {
    let slow_scenario = "target: {command: [sleep, '1'], reset: [touch, started]}";
    let project = Project::new()
        .with_file("a.yaml", FIXED_DELAY_SCENARIO)
        .with_file("b.yaml", slow_scenario)
        .with_file("old.json", "old");
    let output = project.run_shell(
        "stormlab bench a.yaml b.yaml --seeds 2000 --json old.json & \
         until [ -e started ]; do sleep 0.01; done; kill $!; wait $!",
    );
    assert!(
        output.code == 3 && output.stdout.contains("11.0") && output.stdout.contains("Interrupted"),
        "{output:#?}"
    );
    assert_eq!(project.read("old.json"), "old");
}
