//! Tools on an MCP server: behind `stormlab mcp`, and on the server that Stormlab runs.
//!
//! In a tool's configuration, `effect` means that it has a side effect, and `returns` is a fixed result that replaces
//! its body. The check `orphan-work` reports work that outlives its task.

use crate::support::agents::{AgentScenario, assert_contains};
use crate::support::command::{Project, resolve_repository_path};

const TOOLS: &str = "tools: {read_file: {}, delete_file: {effect: true}}";
const GATED_TOOLS: &str = "tools: {delete_file: {effect: true, approval: required}}";
const FIXED_TOOLS: &str =
    "tools: {read_file: {returns: Quarterly figures}, delete_file: {effect: true, returns: {deleted: 1}}}";

fn build_proxied(server_flag: &str, flags: &str, other_keys: &str) -> AgentScenario {
    let command = format!(
        "command: [python3, mcp_client.py, stormlab, mcp, --, python3, -IS, mcp_server.py, '{server_flag}']"
    );
    AgentScenario::new(&command, flags, other_keys)
}

fn build_hosted(flags: &str) -> AgentScenario {
    AgentScenario::new(r#"command: [python3, mcp_client.py, "{mcp_url}"]"#, flags, FIXED_TOOLS)
}

#[test]
fn proxied_calls_are_stalled_and_cancelled() {
    build_proxied("", "", TOOLS).expect_pass("--seeds 45");
    build_proxied("", "no-timeout", "tools: {read_file: {timeout: 2m}}").expect_finding("", "hang");
    build_proxied("", "no-cancellation", TOOLS).expect_finding("", "orphan-work");
}

#[test]
fn elicitation_is_an_approval_in_the_stateful_and_stateless_protocol_revisions() {
    for flags in ["", "stateless"] {
        let script = "script: [{tool: delete_file, approve: false}]
expect: [{count: {of: {event: request, text: The user declined}, is: 1}}, {count: {of: {event: commit}, is: 0}}]";
        build_proxied("elicits", flags, &format!("{GATED_TOOLS}\n{script}")).expect_pass("--seeds 1");
        let expect = "expect: [{count: {of: {event: request, text: succeeded}, at_least: 1}}]";
        build_proxied("elicits", flags, &format!("{GATED_TOOLS}\n{expect}")).expect_pass("--seeds 1");
    }
    build_proxied("elicits", "stateless", GATED_TOOLS).expect_pass("--seeds 10");
    build_proxied("", "", GATED_TOOLS).expect_finding("", "approval-bypass");
}

#[test]
fn fixed_result_replaces_the_server_call_of_a_tool_that_the_client_renames() {
    let keys = "tools: {files_delete_file: {effect: true, returns: Gone}}
expect: [{count: {of: {event: request, text: Gone}, is: 1}}]";
    build_proxied("must-not-run", "prefix", keys).expect_pass("--seeds 1");
}

#[test]
fn listed_program_is_proxied_with_no_change_to_its_command() {
    let target_keys = "command: [python3, mcp_client.py, env, python3, mcp_server.py], mcp_commands: env";
    AgentScenario::new(target_keys, "", GATED_TOOLS).expect_finding("", "approval-bypass");
}

#[test]
fn dropped_connection_cancels_a_hosted_call_only_in_the_stateless_revision() {
    build_hosted("").expect_pass("--seeds 45");
    build_hosted("stateless no-cancellation").expect_pass("--seeds 45");
    build_hosted("no-cancellation").expect_finding("", "orphan-work");
}

#[test]
fn outside_a_test_the_proxy_is_transparent() {
    let server = resolve_repository_path("tests/fixtures/agents/mcp_server.py");
    let request = r#"{"id": 1, "method": "tools/list"}"#;
    let output = Project::new().run_shell(&format!("echo '{request}' | stormlab mcp -- python3 {server}"));
    assert_contains(output.stdout, "delete_file");
    assert_eq!(Project::new().run_stormlab(&["mcp", "--", "sh", "-c", "exit 7"]).code, 7);
    assert_contains(Project::new().run_stormlab(&["mcp", "--", "no-such-server"]).stderr, "no-such-server");
}
