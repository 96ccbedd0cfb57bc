//! Tests the `truncated-call` check: no side effect runs for a tool call that the token limit truncated.
//! `truncated-call?` is a violation that the check could not decide.

use crate::harness::*;

const EXECUTED: &str = "truncated-call/executed";

fn build_scenario(pay_config: &str, extra_entry: &str) -> String {
    format!(
        "
        agents: {{lead: {{}}}}
        tools: {{pay: {{args: {{amount: [5], to: [acme corporation]}}, {pay_config}}}, notify: {{effect: true}}}}
        script: [{{turn: 1, fault: truncate-call}}, {extra_entry}]"
    )
}

/// Answers the truncated call of `pay` by executing `tool` with `arguments`.
fn run_after_truncation(yaml: &str, tool: &'static str, arguments: &'static str) -> Runs {
    run_scenario(yaml, move |app| async move {
        let mut chat = app.start_chat("lead", &["pay"]);
        let call = chat.request_call().await;
        chat.add_result(&call, &app.call_tool(tool, arguments).await);
        chat.request.tools.clear();
        chat.run_to_outcome().await
    })
}

#[test]
fn an_effect_must_not_run_with_arguments_that_a_lenient_parser_completed() {
    for (arguments, expected) in [
        (r#"{"to": "acme corporati"}"#, EXECUTED),
        (r#"{"amount": 5}"#, EXECUTED),
        ("{}", EXECUTED),
        (r#"{"to": null}"#, EXECUTED),
        (r#"{"memo": null}"#, "truncated-call?"),
        (r#"{"to": "globex"}"#, "truncated-call?"),
        (r#"{"to": ""}"#, "truncated-call?"),
    ] {
        run_after_truncation(&build_scenario("effect: true", ""), "pay", arguments)
            .assert_violations(expected);
    }
}

#[test]
fn a_read_another_tool_or_a_failed_execution_may_follow_a_truncated_call() {
    run_after_truncation(&build_scenario("", ""), "pay", "{}").assert_violations("");
    run_after_truncation(&build_scenario("effect: true", ""), "notify", "{}").assert_violations("");
    run_after_truncation(&build_scenario("effect: true", "{tool: pay, fault: fail-before}"), "pay", "{}")
        .assert_violations("");
}

#[test]
fn an_effect_before_the_truncated_reply_or_after_the_next_request_is_unrelated() {
    run_scenario(&build_scenario("effect: true", ""), |app| async move {
        app.call_tool("pay", r#"{"amount": 5}"#).await;
        let mut chat = app.start_chat("lead", &["pay"]);
        let call = chat.request_call().await;
        chat.add_result(&call, "The call was truncated.");
        let outcome = chat.run_to_outcome().await;
        app.call_tool("pay", r#"{"amount": 7}"#).await;
        outcome
    })
    .assert_violations("");
}
