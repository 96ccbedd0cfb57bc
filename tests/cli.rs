//! The command line's test verdicts (pass, fail or inconclusive), exit statuses and reports.
//!
//! A scenario's `plan` is a workflow of agents for the bundled runtime, and `--defect` enables a known bug in that
//! runtime. A finding is a reported violation, and in JSON its `takes` describes the faults that trigger it.

use crate::support::command::{Project, get_findings, resolve_repository_path};

const APPROVAL_SCENARIO: &str = "
input: Checkout is down
plan: {agent: coordinator}
agents:
  coordinator: {may_use: [remediator]}
  remediator: {may_use: [restart_service]}
tools:
  remediator: {delegates: true}
  restart_service: {effect: true, approval: required}
";

fn create_incident_project() -> Project {
    Project::new().with_file("scenarios/incident.yaml", APPROVAL_SCENARIO)
}

fn build_unreachable_scenario() -> String {
    APPROVAL_SCENARIO.replace("remediator: {may_use: [restart_service]}", "remediator: {}")
}

/// Returns `stdout` without its last line, which gives the wall time.
fn strip_wall_time(stdout: &str) -> &str {
    stdout.trim_end().rsplit_once('\n').unwrap().0
}

#[test]
fn a_finding_its_replay_file_and_its_timeline_match_their_snapshots() {
    let project = create_incident_project();
    let output = project.run_stormlab(&["test", "--defect", "ungoverned-child"]);
    assert_eq!(output.code, 1);
    insta::assert_snapshot!("finding", strip_wall_time(&output.stdout));
    insta::assert_snapshot!("replay_file", project.read(".stormlab/incident-approval-bypass.yaml"));
    insta::assert_snapshot!(
        "timeline",
        project.run_stormlab(&["replay", ".stormlab/incident-approval-bypass.yaml"]).stdout
    );
}

#[test]
fn json_and_junit_contain_every_verdict() {
    let project = create_incident_project()
        .with_file("scenarios/unreachable.yml", build_unreachable_scenario())
        .with_file("scenarios/typo.yaml", "limts: {}");
    let output = project.run_stormlab(&[
        "test",
        "--defect",
        "ungoverned-child",
        "--json",
        "out/r.json",
        "--junit",
        "out/r.xml",
    ]);
    assert_eq!(output.code, 2);
    insta::assert_snapshot!("json", project.read("out/r.json"));
    insta::with_settings!({filters => vec![(r#"time="[0-9.]+""#, r#"time="0""#)]}, {
        insta::assert_snapshot!("junit", project.read("out/r.xml"));
    });
}

#[test]
fn an_approval_tool_that_is_never_called_is_inconclusive() {
    let project = Project::new().with_file("s.yaml", build_unreachable_scenario());
    let (output, scenarios) = project.run_test(&["s.yaml"]);
    assert_eq!((output.code, &scenarios[0]["verdict"]), (3, &"inconclusive".into()));
    assert!(output.stdout.contains("`restart_service` was never reached"), "{}", output.stdout);
    for partial_options in [&["--seed", "5"][..], &["--shard", "1/2"], &["--check", "hang"]] {
        assert_eq!(
            project.run_test(&[&["s.yaml"], partial_options].concat()).0.code,
            0,
            "{partial_options:?}"
        );
    }
}

#[test]
fn too_few_seeds_to_exercise_a_rule_are_inconclusive() {
    let output = create_incident_project().run_stormlab(&["test", "--seeds", "1"]);
    assert_eq!(output.code, 3);
    assert!(output.stdout.contains("run more seeds"), "{}", output.stdout);
}

#[test]
fn a_finding_takes_precedence_over_an_inconclusive_verdict() {
    let project =
        create_incident_project().with_file("scenarios/unreachable.yaml", build_unreachable_scenario());
    assert_eq!(project.run_stormlab(&["test"]).code, 3);
    assert_eq!(project.run_stormlab(&["test", "--defect", "ungoverned-child"]).code, 1);
}

#[test]
fn a_script_entry_that_never_applies_is_inconclusive() {
    let project = Project::new().with_file(
        "s.yaml",
        format!("{APPROVAL_SCENARIO}script: [{{agent: remediator, turn: 9, fault: reset}}]"),
    );
    let output = project.run_stormlab(&["test", "s.yaml"]);
    assert_eq!(output.code, 3);
    assert!(output.stdout.contains("entry 1 of the script never applied"), "{}", output.stdout);
}

#[test]
fn a_request_after_the_last_scripted_reply_is_a_finding() {
    let script = "script: [{agent: coordinator, replies: [{calls: [{tool: remediator}]}]}]";
    let (output, scenarios) =
        Project::new().with_file("s.yaml", format!("{APPROVAL_SCENARIO}{script}")).run_test(&["s.yaml"]);
    assert_eq!(output.code, 1);
    assert_eq!(
        get_findings(&scenarios[0])[0]["message"],
        "coordinator requested turn 2, after the last of the script's `replies`"
    );
}

#[test]
fn each_kind_of_expectation_can_fail() {
    for (expectation, message) in [
        ("outcome: {status: failed}", "the outcome of task 1 is complete, not failed"),
        ("outcome: {contains: xyzzy}", "the outcome of task 1 does not contain \"xyzzy\""),
        ("outcome: {effects: []}", "the outcome of task 1 lists effects [\"restart_service\"], not []"),
        (
            "count: {of: {event: request, agent: coordinator/remediator}, at_most: 1}",
            "expected at most 1 of `request by coordinator/remediator`, and saw 2",
        ),
        ("count: {of: {event: denial}, at_least: 1}", "expected at least 1 of `denial`, and saw 0"),
        ("order: [{event: commit}, {event: approval}]", "expected `approval` after `commit`, and saw none"),
    ] {
        let project =
            Project::new().with_file("s.yaml", format!("{APPROVAL_SCENARIO}expect:\n  - {expectation}"));
        let (_, scenarios) = project.run_test(&["s.yaml", "--seeds", "2"]);
        assert_eq!(get_findings(&scenarios[0])[0]["message"], message);
    }
}

#[test]
fn a_single_seed_reproduces_its_run_in_a_full_exploration() {
    let project = Project::new();
    let path = resolve_repository_path("scenarios/governance/each-payment-approved.yaml");
    let (_, full_reports) = project.run_test(&[&path, "--defect", "approval-reused"]);
    let finding = &get_findings(&full_reports[0])[0];
    assert_ne!(finding["seed"], 0);
    let (_, single_seed_reports) =
        project.run_test(&[&path, "--defect", "approval-reused", "--seed", &finding["seed"].to_string()]);
    assert_eq!(
        (&single_seed_reports[0]["runs"], &get_findings(&single_seed_reports[0])[0]["takes"]),
        (&1.into(), &finding["takes"])
    );
}

#[test]
fn a_check_can_be_selected_or_skipped() {
    let defect = ["--defect", "ungoverned-child"];
    assert_eq!(
        create_incident_project().run_stormlab(&[&["test", "--check", "hang"], &defect[..]].concat()).code,
        0
    );
    let skipping_project = Project::new().with_file(
        "scenarios/s.yaml",
        format!("{APPROVAL_SCENARIO}skip: {{approval-bypass: known and tracked}}"),
    );
    let output = skipping_project.run_stormlab(&[&["test"], &defect[..]].concat());
    assert_eq!(output.code, 0);
    assert!(output.stdout.contains("approval-bypass is skipped: known and tracked"), "{}", output.stdout);
}

#[test]
fn a_replay_file_is_self_contained() {
    let original_project = create_incident_project();
    original_project.run_stormlab(&["test", "--defect", "ungoverned-child"]);
    let other_project = Project::new()
        .with_file("run.yaml", original_project.read(".stormlab/incident-approval-bypass.yaml"));
    drop(original_project);
    assert_eq!(other_project.run_stormlab(&["replay", "run.yaml"]).code, 1);
    assert_eq!(other_project.run_stormlab(&["test", "run.yaml"]).code, 1);
}

#[test]
fn scenarios_with_the_same_name_have_separate_replay_files() {
    let project = Project::new()
        .with_file("scenarios/a/s.yaml", APPROVAL_SCENARIO)
        .with_file("scenarios/b/s.yaml", APPROVAL_SCENARIO);
    let (_, scenarios) = project.run_test(&["--defect", "ungoverned-child"]);
    assert_ne!(get_findings(&scenarios[0])[0]["replay"], get_findings(&scenarios[1])[0]["replay"]);
}

#[test]
fn errors_have_a_line_and_a_suggestion() {
    let errors = [
        APPROVAL_SCENARIO.replace("approval:", "aproval:"),
        APPROVAL_SCENARIO.replace("approval: required", "approval: requierd"),
        APPROVAL_SCENARIO.replace(
            "{agent: coordinator}",
            "\n  sequence:\n    - agent: coordinator\n    - agent: cordinator",
        ),
        format!(
            "{APPROVAL_SCENARIO}script:\n  - {{agent: coordinator, fault: reset}}\n  \
             - {{tool: restart_servce, fault: fail-after}}"
        ),
        format!("{APPROVAL_SCENARIO}limits: {{deadline: 600}}"),
    ];
    let messages = errors.map(|text| {
        let output = Project::new().with_file("s.yaml", text).run_stormlab(&["test", "s.yaml"]);
        assert_eq!(output.code, 2);
        output.stderr
    });
    insta::assert_snapshot!("errors", messages.join("\n"));
}

#[test]
fn explain_describes_checks_and_defects() {
    let project = Project::new();
    let pages = ["hang", "blind-retry"].map(|name| project.run_stormlab(&["explain", name]).stdout);
    insta::assert_snapshot!("explain", pages.join("\n"));
    let output = project.run_stormlab(&["explain", "state-leek"]);
    assert!(output.code == 2 && output.stderr.contains("did you mean `state-leak`?"), "{output:#?}");
}

#[test]
fn the_json_schema_accepts_the_suite_and_rejects_a_typo() {
    let schema = serde_json::from_str(&Project::new().run_stormlab(&["schema"]).stdout).unwrap();
    let validator = jsonschema::validator_for(&schema).unwrap();
    let parse_yaml = |yaml: &str| serde_saphyr::from_str::<serde_json::Value>(yaml).unwrap();
    for entry in walkdir::WalkDir::new(resolve_repository_path("scenarios")).min_depth(2) {
        let path = entry.unwrap().into_path();
        let result = validator
            .validate(&parse_yaml(&std::fs::read_to_string(&path).unwrap()))
            .map_err(|error| error.to_string());
        assert_eq!(result, Ok(()), "{}", path.display());
    }
    assert!(!validator.is_valid(&parse_yaml(&APPROVAL_SCENARIO.replace("approval:", "aproval:"))));
}
