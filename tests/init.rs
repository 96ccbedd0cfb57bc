//! `stormlab init` on the applications in `fixtures/init`.
//!
//! `--unguarded` accepts a program that bypasses the outbound connection filter.

use crate::support::command::{Project, get_findings, resolve_repository_path};

fn create_project() -> Project {
    Project::new().with_file("desk.py", include_str!("fixtures/init/desk.py"))
}

/// Copies the application into `app`, so that the file which its `refund` tool creates outlives the run.
fn create_nested_project() -> Project {
    let application =
        include_str!("fixtures/init/desk.py").replace(r#"Path("refunded")"#, r#"Path("../refunded")"#);
    Project::new().with_file("app/desk.py", application)
}

#[test]
fn only_enabled_tools_are_executed() {
    for (options, expected_refund) in [("", false), ("--call start_helper", false), ("--call '*'", true)] {
        let project = create_nested_project();
        let output = project.run_shell(&format!("cd app && stormlab init {options} -- python3 desk.py"));
        assert_eq!(output.code, 0, "{output:#?}");
        project.run_shell("cd app && stormlab test --seeds 2");
        assert_eq!(project.path("refunded").exists(), expected_refund, "{options}");
    }
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn unguarded_option_accepts_a_static_program() {
    let launcher_source = "#include <unistd.h>\n\
        int main(int count, char **arguments) { return execvp(arguments[1], arguments + 1); }";
    let project = create_project().with_file("launch.c", launcher_source);
    assert_eq!(project.run_shell("cc -static launch.c -o launch").code, 0);
    let output = project.run_shell("stormlab init -- ./launch python3 desk.py");
    assert!(output.code == 2 && output.stderr.contains("unguarded"), "{output:#?}");
    let output = project.run_shell("stormlab init --unguarded -- ./launch python3 desk.py");
    assert_eq!(output.code, 0, "{output:#?}");
    assert!(project.read("scenarios/desk.yaml").contains("\n  unguarded: true\n"));
}

#[test]
fn default_scenario_finds_a_missing_timeout() {
    let project = create_project();
    let output = project.run_stormlab(&["init", "--", "python3", "desk.py"]);
    assert_eq!(output.code, 0, "{output:#?}");
    insta::assert_snapshot!("first", format!("{}\n{}", output.stdout, project.read("scenarios/desk.yaml")));
    let (_, scenarios) = project.run_test(&["--seeds", "5", "--check", "hang"]);
    assert_eq!(get_findings(&scenarios[0])[0]["check"], "hang");
}

#[test]
fn enabled_delegation_reveals_the_tools_of_children() {
    let project = create_project();
    project.run_stormlab(&["init", "--call", "start_helper", "--", "python3", "desk.py"]);
    assert!(project.read("scenarios/desk.yaml").contains("  # refund: {}"));
}

#[test]
fn approval_is_observed_when_every_tool_is_enabled() {
    let project = create_project();
    let output =
        project.run_stormlab(&["init", "--call", "*", "-o", "desk.yaml", "--", "python3", "desk.py"]);
    insta::assert_snapshot!("all", format!("{}\n{}", output.stdout, project.read("desk.yaml")));
    assert_eq!(
        project.run_stormlab(&["test", "desk.yaml", "--seeds", "3", "--check", "approval-bypass"]).code,
        0
    );
}

#[test]
fn existing_file_is_not_overwritten() {
    let project = create_project().with_file("scenarios/desk.yaml", "mine");
    let output = project.run_stormlab(&["init", "--", "python3", "desk.py"]);
    assert!(
        output.stdout.contains("was not overwritten")
            && output.stdout.contains("command: [python3, desk.py]"),
        "{output:#?}"
    );
    assert_eq!(project.read("scenarios/desk.yaml"), "mine");
}

#[test]
fn application_without_model_calls_is_an_error() {
    let project = Project::new();
    let output = project.run_stormlab(&["init", "--", "python3", "-c", "pass"]);
    assert!(output.code == 2 && output.stderr.contains("never called the model"), "{output:#?}");
    assert!(!project.path("scenarios").exists());
}

#[test]
fn summary_reports_possible_undiscovered_agents() {
    let project = Project::new().with_file("relay.py", include_str!("fixtures/init/relay.py"));
    let stdout = project.run_stormlab(&["init", "--call", "*", "--", "python3", "relay.py"]).stdout;
    assert!(stdout.contains("relay: {delegates: true, args: {to_agent: [NAMES]}}"), "{stdout}");
    assert!(stdout.contains("its prompt: You write the final reply"), "{stdout}");
}

/// Returns the scenario that `init` drafts for an application in `fixtures/agents`, after checking that it runs.
fn draft_scenario(options: &str) -> String {
    let (project, directory) = (Project::new(), resolve_repository_path("tests/fixtures/agents"));
    let output =
        project.run_shell(&format!("P=$PWD; cd {directory} && stormlab init -o $P/app.yaml {options}"));
    assert!(output.code == 0 && output.stderr.contains("Starting"), "{output:#?}");
    let test_output = project.run_stormlab(&["test", "app.yaml", "--seeds", "1"]);
    assert!([0, 1, 3].contains(&test_output.code), "{test_output:#?}");
    project.read("app.yaml")
}

#[track_caller]
fn assert_has_lines(scenario: &str, expected_texts: &[&str]) {
    assert!(expected_texts.iter().all(|text| scenario.contains(text)), "{scenario}");
}

#[test]
fn server_is_recognised_and_gets_two_overlapping_users() {
    let scenario = draft_scenario("--env FLAGS=retry -- python3 service.py '{port}'");
    let http = r#"http: {path: /chat, body: {message: "{input}", user_id: "{user}"}}"#;
    assert_has_lines(
        &scenario,
        &[http, "env: {FLAGS: retry}", "instrument: true", "user: user-2, overlap: true"],
    );
}

#[test]
fn reader_of_standard_input_is_recognised_and_gets_one_task() {
    assert_has_lines(&draft_scenario("-- python3 payments.py task"), &[r#"stdin: "{input}\n""#, "\ninput: "]);
}

#[test]
fn mcp_annotations_mark_side_effects() {
    let scenario = draft_scenario("-- python3 mcp_client.py stormlab mcp -- python3 mcp_server.py");
    assert_has_lines(&scenario, &["# read_file: {}", "# delete_file: {effect: true, idempotent: true}"]);
}

#[test]
fn agents_reached_through_a_reply_value_or_a_handoff_are_distinguished() {
    let expected_texts = [
        "output: {is_clear: [true, false]}",
        "{prompt: You are a triage agent}",
        "billing: {prompt: You are the billing agent}",
        "baggage: {prompt: You are the baggage agent}",
        "transfer_to_billing_agent: {handoff: true}",
        "# transfer_to_savings: {}",
    ];
    assert_has_lines(&draft_scenario("-- python3 handoffs.py '{input}'"), &expected_texts);
}
