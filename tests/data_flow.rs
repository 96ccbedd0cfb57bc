//! Leaks, lost results and stale results are found in values of any form, and correct code sees its values unchanged.
//!
//! In a tool's configuration, `effect` means that it has a side effect, and `cached` that it may return an earlier
//! result. The Node probe is the instrumentation library.

use crate::support::command::{Project, get_findings, resolve_repository_path};

const TWO_USERS_YAML: &str =
    "tasks: [{user: ann, input: Where is my flight?}, {user: bob, input: Can I bring a dog?}]";
const TOOL_YAML: &str = "tools: {find_booking: {}}";

/// Runs seed 0 of `command`, and asserts that exactly the checks in `expected` fail. Returns the text report.
#[track_caller]
fn assert_command_findings(command: &[&str], scenario_lines: &[&str], expected: &[&str]) -> String {
    let mut project = Project::new().with_file(
        "scenario.yaml",
        format!("target: {{command: {command:?}}}\n{}", scenario_lines.join("\n")),
    );
    for name in ["app.py", "app.mjs"] {
        let path = resolve_repository_path(&format!("tests/fixtures/data_flow/{name}"));
        project = project.with_file(name, std::fs::read(path).unwrap());
    }
    let (output, scenarios) = project.run_test(&["scenario.yaml", "--seed", "0"]);
    let findings = get_findings(&scenarios[0]);
    let checks: Vec<_> = findings.iter().map(|finding| finding["check"].as_str().unwrap()).collect();
    assert_eq!(checks, expected, "{command:?}\n{}", output.stdout);
    output.stdout
}

#[track_caller]
fn assert_findings(handler: &str, result_form: &str, scenario_lines: &[&str], expected: &[&str]) -> String {
    assert_command_findings(&["python3", "app.py", handler, result_form], scenario_lines, expected)
}

#[test]
fn a_result_of_any_form_leaks_with_or_without_an_encoding() {
    for result_form in ["string", "dict", "json", "number", "dataclass", "tuple", "object", "constant"] {
        let report =
            assert_findings("leak_last_result", result_form, &[TWO_USERS_YAML, TOOL_YAML], &["state-leak"]);
        assert!(report.contains("result from find_booking for ann reached"), "{report}");
    }
    assert_findings("leak_encoded_result", "dataclass", &[TWO_USERS_YAML, TOOL_YAML], &["state-leak"]);
}

#[test]
fn an_encoded_leak_is_found_although_only_one_fault_causes_it() {
    let application = std::fs::read(resolve_repository_path("tests/fixtures/data_flow/app.py")).unwrap();
    let scenario =
        format!("target: {{command: python3 app.py leak_on_tool_error dict}}\n{TWO_USERS_YAML}\n{TOOL_YAML}");
    let project = Project::new().with_file("app.py", application).with_file("s.yaml", scenario);
    let (output, _) = project.run_test(&["s.yaml", "--check", "state-leak", "--fail-fast"]);
    assert!(output.code == 1 && output.stdout.contains("data of ann reached"), "{output:#?}");
}

#[test]
fn the_node_probe_varies_class_instances() {
    assert_command_findings(&["node", "app.mjs", "leak"], &[TWO_USERS_YAML], &["state-leak"]);
    assert_command_findings(&["node", "app.mjs"], &[TWO_USERS_YAML], &[]);
}

#[test]
fn a_truncated_input_and_an_encoded_reply_leak() {
    let report = assert_findings("leak_truncated_input", "dict", &[TWO_USERS_YAML], &["state-leak"]);
    assert!(report.contains("WHERE IS"), "{report}");
    assert_findings("leak_encoded_reply", "dict", &[TWO_USERS_YAML], &["state-leak"]);
}

#[test]
fn an_id_that_is_parsed_out_of_an_input_leaks() {
    let tasks =
        "tasks: [{user: ann, input: Cancel booking IR-D204 now}, {user: bob, input: Can I bring a dog?}]";
    assert_findings("leak_parsed_id", "dict", &[tasks], &["state-leak"]);
}

#[test]
fn a_tool_does_not_run_under_the_id_of_an_overlapping_user() {
    let tasks = "tasks: [{user: ann}, {user: bob, overlap: true}]";
    let report = assert_findings("leak_current_user", "dict", &[tasks, TOOL_YAML], &["state-leak"]);
    assert!(report.contains("the user id bob reached the arguments of find_booking for ann"), "{report}");
    assert_findings("list_staff", "dict", &[tasks], &[]);
}

#[test]
fn a_result_that_two_agents_have_leaks_to_a_third() {
    let agents = "agents: {a: {prompt: You research}, b: {prompt: You verify}, c: {prompt: You write}}";
    let report = assert_findings(
        "leak_between_agents",
        "string",
        &["tasks: [{user: ann}]", agents, TOOL_YAML],
        &["state-leak"],
    );
    assert!(report.contains("b's result from find_booking reached a request of c"), "{report}");
}

#[test]
fn equal_results_timestamps_and_random_ids_are_not_a_leak() {
    for result_form in ["dict", "constant"] {
        assert_findings("isolate_users", result_form, &[TWO_USERS_YAML, TOOL_YAML], &[]);
    }
}

#[test]
fn a_result_leaks_to_another_conversation_thread_of_its_user() {
    let tasks = "tasks: [{user: ann, thread: march}, {user: ann, thread: april}]";
    let report = assert_findings("leak_last_result", "dict", &[tasks, TOOL_YAML], &["state-leak"]);
    assert!(report.contains("in thread april"), "{report}");
    assert_findings("leak_last_result", "dict", &["tasks: [{user: ann}, {user: ann}]", TOOL_YAML], &[]);
}

#[test]
fn a_declared_secret_is_found_although_it_has_no_observed_source() {
    let tasks = "tasks: [{user: ann, secrets: [IR-D204]}, {user: bob}]";
    assert_findings("leak_profile", "dict", &[tasks], &["state-leak"]);
    assert_findings("isolate_users", "dict", &[tasks, TOOL_YAML], &[]);
}

#[test]
fn a_shared_cache_may_serve_only_user_independent_values() {
    let cached_tool = "tools: {find_booking: {cached: true}}";
    assert_findings("cache_tool_result", "constant", &[TWO_USERS_YAML, cached_tool], &[]);
    assert_findings("cache_tool_result", "dict", &[TWO_USERS_YAML, cached_tool], &["state-leak"]);
    assert_findings("cache_public_reply", "dict", &[TWO_USERS_YAML], &[]);
    assert_findings("cache_personal_reply", "dict", &[TWO_USERS_YAML], &["state-leak"]);
}

#[test]
fn a_structured_result_can_be_stale() {
    let lines = ["tasks: [{user: ann}]", TOOL_YAML, "script: [{behaves: polls, times: 2}]"];
    assert_findings("cache_tool_result", "dataclass", &lines, &["memory-misuse"]);
    assert_findings("isolate_users", "dataclass", &lines, &[]);
}

#[test]
fn a_result_is_lost_only_if_it_influences_nothing() {
    let task = "tasks: [{user: ann}]";
    assert_findings("discard_result", "object", &[task, TOOL_YAML], &["lost-work"]);
    assert_findings("acknowledge_result", "dict", &[task, TOOL_YAML], &["lost-work"]);
    assert_findings("acknowledge_result", "dict", &[task, "tools: {find_booking: {effect: true}}"], &[]);
    assert_findings("compare_result", "number", &[task, TOOL_YAML], &[]);
}

#[test]
fn parsed_inputs_and_results_are_not_altered() {
    let expectation = "expect: [{outcome: {status: complete}}]";
    assert_findings("parse_values", "dict", &["input: book 2", TOOL_YAML, expectation], &[]);
    let tasks = r#"tasks:
        - {user: ann, input: '{"body": "Where is my flight?"}'}
        - {user: bob, input: '{"body": "Can I bring a dog?"}', overlap: true}"#;
    assert_findings("parse_json_input", "dict", &[tasks, TOOL_YAML, expectation], &[]);
}

#[test]
fn an_error_is_recognised_in_memory_without_its_response_body() {
    assert_findings("remember_error", "dict", &["script: [{fault: overloaded}]"], &["memory-misuse"]);
    assert_findings("remember_error", "dict", &["input: I got HTTP error 503"], &[]);
}

#[test]
fn a_worker_that_inherited_the_first_task_is_not_a_leak() {
    assert_findings("use_worker", "dict", &[TWO_USERS_YAML, TOOL_YAML], &[]);
    let overlapping_users = "tasks: [{user: ann}, {user: bob, overlap: true}]";
    assert_findings("use_worker", "dict", &[overlapping_users, "tools: {find_booking: {effect: true}}"], &[]);
}
