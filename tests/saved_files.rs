//! Replay files (scenarios that reproduce a failing run) and the JSON results of shards work in another checkout, also
//! if an earlier release saved them.
//!
//! Stormlab 0.1.0 wrote the files in `fixtures/saved/0.1.0`. Their project directory is rewritten to `/ci/checkout`.

use serde_json::Value;

use crate::support::command::{Project, get_findings, resolve_repository_path};

const REPLAY_PATH: &str = ".stormlab/app-crash.yaml";
const PASSWORD: &str = "fixture-only-value";

fn read_fixture(name: &str) -> String {
    std::fs::read_to_string(resolve_repository_path(&format!("tests/fixtures/saved/0.1.0/{name}"))).unwrap()
}

fn create_checkout() -> Project {
    Project::new()
        .with_file("app.py", read_fixture("app.py"))
        .with_file("scenarios/app.yaml", read_fixture("scenarios/app.yaml"))
}

/// Merges the two saved shards whose names start with `prefix`, and returns the exit status and the JSON report.
fn merge_saved_shards(project: &Project, prefix: &str) -> (i32, Value) {
    let [first, second] = [1, 2].map(|index| {
        resolve_repository_path(&format!("tests/fixtures/saved/0.1.0/{prefix}-shard-{index}.json"))
    });
    let output =
        project.run_stormlab(&["merge", &first, &second, "--json", "merged.json", "--html", "merged.html"]);
    assert!(output.stderr.is_empty(), "{output:#?}");
    (output.code, serde_json::from_str(&project.read("merged.json")).unwrap())
}

/// The replay fails with the checkout's own `app.py`, and passes once that file is fixed.
#[track_caller]
fn assert_replay_tests_checkout(project: Project) {
    assert!(!project.read(REPLAY_PATH).contains(PASSWORD));
    let output = project.run_stormlab(&["replay", REPLAY_PATH]);
    assert!(
        output.code == 1 && output.stdout.contains("login failed with [redacted DB_PASSWORD]"),
        "{output:#?}"
    );
    let project =
        project.with_file("app.py", read_fixture("app.py").replace("== \"broken\"", "== \"unused\""));
    let output = project.run_shell("cd scenarios && stormlab replay ../.stormlab/app-crash.yaml");
    assert_eq!(output.code, 0, "{output:#?}");
}

#[test]
fn a_replay_in_a_copied_checkout_tests_the_copy() {
    let original = create_checkout();
    assert_eq!(original.run_stormlab(&["test", "--seed", "0"]).code, 1);
    assert_replay_tests_checkout(create_checkout().with_file(REPLAY_PATH, original.read(REPLAY_PATH)));
}

#[test]
fn shards_merged_without_a_checkout_give_portable_replays() {
    let original = create_checkout();
    assert_eq!(
        original.run_stormlab(&["test", "--seeds", "1", "--shard", "1/1", "--json", "shard.json"]).code,
        1
    );
    let aggregator = Project::new().with_file("shard.json", original.read("shard.json"));
    drop(original);
    assert_eq!(aggregator.run_stormlab(&["merge", "shard.json"]).code, 1);
    assert_replay_tests_checkout(create_checkout().with_file(REPLAY_PATH, aggregator.read(REPLAY_PATH)));
}

#[test]
fn released_shards_of_a_process_target_merge_into_a_replay_for_this_checkout() {
    let project = create_checkout();
    let (code, report) = merge_saved_shards(&project, "app");
    assert_eq!((code, &get_findings(&report["scenarios"][0])[0]["check"]), (1, &"crash".into()));
    assert!(
        !project.read("merged.json").contains(PASSWORD) && !project.read("merged.html").contains(PASSWORD)
    );
    assert_replay_tests_checkout(project);
}

#[test]
fn released_shards_of_a_workflow_plan_merge_into_the_findings_of_an_unsplit_run() {
    let project = Project::new();
    let (code, report) = merge_saved_shards(&project, "plan");
    let scenario = &report["scenarios"][0];
    assert_eq!((code, &scenario["runs"], get_findings(scenario).len()), (1, &40.into(), 2));
    for finding in get_findings(scenario) {
        let output = project.run_stormlab(&["replay", finding["replay"].as_str().unwrap()]);
        assert!(output.code == 1 && output.stdout.contains("approval-bypass"), "{output:#?}");
    }
}

#[test]
fn a_released_interrupted_shard_is_not_an_error_and_hides_no_finding() {
    let (code, report) = merge_saved_shards(&Project::new(), "interrupted");
    assert_eq!((code, &report["errors"]), (1, &Value::Array(Vec::new())));
    assert_eq!(report["scenarios"][1]["verdict"], "fail");
    assert!(report["scenarios"][1]["notes"].to_string().contains("interrupted"));
}

#[test]
fn a_released_replay_with_an_absolute_directory_still_runs() {
    let project = create_checkout();
    let replay = read_fixture("app-crash.yaml").replace("/ci/checkout", project.path("").to_str().unwrap());
    let output = project.with_file("old.yaml", replay).run_stormlab(&["replay", "old.yaml"]);
    assert!(
        output.code == 1 && output.stdout.contains("login failed with [redacted DB_PASSWORD]"),
        "{output:#?}"
    );
}
