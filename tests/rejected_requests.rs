//! Requests that the mock provider rejects appear in the report of `stormlab test`.

use serde_json::{Value, json};

use crate::support::command::{CommandOutput, Project, get_findings, resolve_repository_path};

fn send_requests(path: &str, bodies: &[Value]) -> (CommandOutput, Vec<Value>) {
    let mut command = vec!["python3".into(), resolve_repository_path("tests/sdk/broken.py"), path.into()];
    command.extend(bodies.iter().map(Value::to_string));
    let scenario = json!({"target": {"command": command}, "tools": {"look": {}}}).to_string();
    Project::new().with_file("app.yaml", scenario).run_test(&["app.yaml", "--seed", "0"])
}

#[test]
fn each_rejected_request_is_a_broken_history_finding() {
    let call = json!({"id": "c1", "function": {"name": "look", "arguments": "{}"}});
    let build_message =
        |role, kind| json!({"role": role, "content": [{"type": kind, "id": "c1", "tool_use_id": "c1"}]});
    for (path, message, max_tokens, cause) in [
        ("/chat/completions", json!({"role": "assistant", "tool_calls": [call]}), None, "has no result"),
        ("/chat/completions", json!({"role": "tool", "tool_call_id": "c1"}), None, "no such tool call"),
        (
            "/responses",
            json!({"type": "function_call", "call_id": "c1", "arguments": "{}"}),
            None,
            "has no result",
        ),
        (
            "/responses",
            json!({"type": "function_call_output", "call_id": "c1", "output": ""}),
            None,
            "no such tool call",
        ),
        ("/messages", build_message("assistant", "tool_use"), Some(9), "has no result"),
        ("/messages", build_message("user", "tool_result"), Some(9), "no such tool call"),
        ("/messages", build_message("user", "text"), None, "max_tokens"),
    ] {
        let key = if path == "/responses" { "input" } else { "messages" };
        let history = [json!({"role": "user", "content": "hi"}), message];
        let (output, scenarios) =
            send_requests(path, &[json!({"model": "m", "max_tokens": max_tokens, key: history})]);
        let [finding] = get_findings(&scenarios[0]) else { panic!("{output:#?}") };
        assert_eq!((output.code, &finding["check"]), (1, &json!("broken-history")));
        assert!(finding["message"].as_str().unwrap().contains(cause), "{finding}");
    }
}

#[test]
fn stored_tool_call_without_result_is_rejected() {
    let first_request = json!({"model": "m", "input": "hi", "tools": [{"type": "function", "name": "look"}]});
    let follow_up_request = json!({"model": "m", "input": "go on", "previous_response_id": "PREVIOUS"});
    let (output, scenarios) = send_requests("/responses", &[first_request, follow_up_request]);
    let [finding] = get_findings(&scenarios[0]) else { panic!("{output:#?}") };
    assert!(finding["message"].as_str().unwrap().contains("to look has no result"), "{finding}");
}

#[test]
fn unsupported_endpoint_is_an_error_that_names_it() {
    let (output, _) = send_requests("/images/generations", &[json!({})]);
    assert_eq!(output.code, 2, "{output:#?}");
    assert!((output.stdout.clone() + &output.stderr).contains("POST /v1/images/generations"), "{output:#?}");
}
