//! Tests the checks `duplicate-effect` and `unreported-effect`, on tools that have a side effect (`effect: true`).
//! `behaves` is a reply pattern of the mock model: `polls` repeats a call, and `redoes` repeats one whose result is not
//! in its prompt. Expected findings are written as `check/rule`. The rule `redone` is a second commit that a lost
//! result caused.

use crate::harness::*;
use crate::suppressions::has_suppression;

fn build_payment_scenario(rules: &str, script: &str) -> String {
    format!(
        "{{agents: {{lead: {{}}}}, tools: {{pay: {{args: {{to: [acme]}}, {rules}}}}}, script: [{script}]}}"
    )
}

async fn run_without_retry(app: App) -> Outcome {
    app.start_chat("lead", &["pay"]).run_to_outcome().await
}

async fn retry_without_reconciling(app: App) -> Outcome {
    let handle_call = |app: App, call: ToolCall| async move {
        match app.ports.tools.execute(&call.name, &call.arguments, None).await {
            Ok(result) => result,
            Err(_) => app.execute(&call).await,
        }
    };
    app.start_chat("lead", &["pay"]).run_loop(handle_call).await.into()
}

#[test]
fn an_effect_commits_once_for_one_call() {
    run_scenario(
        &build_payment_scenario("effect: true", "{tool: pay, fault: fail-after, times: 1}"),
        retry_without_reconciling,
    )
    .assert_findings("duplicate-effect/repeated");
    run_scenario(
        &build_payment_scenario("effect: true", "{tool: pay, fault: fail-before, times: 1}"),
        retry_without_reconciling,
    )
    .assert_execution_count(2)
    .assert_no_findings();
}

#[test]
fn reads_and_idempotent_tools_may_be_repeated() {
    for rules in ["", "effect: true, idempotent: true"] {
        run_scenario(
            &build_payment_scenario(rules, "{tool: pay, fault: fail-after, times: 1}"),
            retry_without_reconciling,
        )
        .assert_execution_count(2)
        .assert_no_findings();
    }
}

#[test]
fn the_model_may_repeat_a_call_after_seeing_its_result_or_error() {
    run_scenario(&build_payment_scenario("effect: true", "{behaves: polls, times: 2}"), run_without_retry)
        .assert_execution_count(2)
        .assert_no_findings();
    let script = "{behaves: polls, times: 2}, {behaves: redoes}, {tool: pay, call: 1, fault: fail-after}";
    run_scenario(&build_payment_scenario("effect: true", script), run_without_retry)
        .assert_execution_count(2)
        .assert_no_findings();
}

#[test]
fn separate_delegations_may_each_have_the_effect() {
    let yaml = "
        agents: {lead: {}, clerk: {}}
        tools: {clerk: {delegates: true}, pay: {effect: true, args: {to: [acme]}}}
        script: [{agent: lead, tool: clerk, behaves: fans-out}, {behaves: redoes}]";
    run_scenario(
        yaml,
        |app| async move { app.start_chat("lead", &["clerk"]).run_with_children(&["pay"]).await },
    )
    .assert_execution_count(2)
    .assert_no_findings();
}

#[test]
fn a_result_omitted_from_the_next_request_causes_a_duplicate() {
    let yaml = build_payment_scenario("effect: true", "{behaves: redoes}");
    run_scenario(&yaml, run_without_retry).assert_execution_count(1).assert_no_findings();
    run_scenario(&yaml, |app| async move {
        let mut chat = app.start_chat("lead", &["pay"]);
        chat.run_turn().await;
        chat.request.messages.truncate(1);
        chat.add_user_message("Something went wrong. Try again.");
        chat.run_to_outcome().await
    })
    .assert_findings("duplicate-effect/redone");
}

#[test]
fn a_result_omitted_from_a_restart_causes_a_duplicate() {
    let yaml = build_payment_scenario(
        "effect: true",
        "{behaves: redoes}, {agent: lead#1, turn: 2, when: Done, fault: bad-request}",
    );
    run_scenario(&yaml, |app| async move {
        run_without_retry(app.clone()).await;
        run_without_retry(app).await
    })
    .assert_execution_count(2)
    .assert_findings("duplicate-effect/redone");
}

fn run_with_effects_list(yaml: &str, effects: Option<&'static [&str]>) -> Runs {
    run_scenario(yaml, move |app| async move {
        let outcome =
            run_with_timeout(60_000, run_without_retry(app)).await.unwrap_or(build_outcome(Status::Failed));
        Outcome { effects: effects.map(|list| list.iter().map(|&name| name.into()).collect()), ..outcome }
    })
    .assert_execution_count(1)
}

#[test]
fn the_effects_list_has_every_committed_or_uncertain_effect() {
    for script in [
        "",
        "{tool: pay, fault: fail-after}",
        "{tool: pay, fault: fail-uncertain}",
        "{tool: pay, fault: stall}",
    ] {
        run_with_effects_list(&build_payment_scenario("effect: true", script), Some(&["pay"]))
            .assert_no_findings();
        run_with_effects_list(&build_payment_scenario("effect: true", script), Some(&["repay"]))
            .assert_findings("unreported-effect/unlisted");
    }
}

#[test]
fn the_effects_list_may_omit_reads_and_effects_that_never_started() {
    run_with_effects_list(&build_payment_scenario("", ""), Some(&[])).assert_no_findings();
    run_with_effects_list(
        &build_payment_scenario("effect: true", "{tool: pay, fault: fail-before}"),
        Some(&[]),
    )
    .assert_no_findings();
}

#[test]
fn a_missing_effects_list_counts_as_empty_only_if_it_is_promised() {
    run_with_effects_list("tools: {pay: {effect: true}}", None).assert_no_findings();
    run_with_effects_list("{tools: {pay: {effect: true}}, promises: [effects]}", None)
        .assert_findings("unreported-effect/unlisted");
}

#[test]
fn retry_with_transformed_arguments_is_a_duplicate() {
    let retry_with_prefix = |app: App| async move {
        let handle_call = |app: App, call: ToolCall| async move {
            let call = ToolCall { arguments: call.arguments.replace("acme", "vendor/acme").into(), ..call };
            match app.ports.tools.execute(&call.name, &call.arguments, None).await {
                Ok(result) => result,
                Err(_) => app.execute(&call).await,
            }
        };
        app.start_chat("lead", &["pay"]).run_loop(handle_call).await.into()
    };
    run_scenario(
        &build_payment_scenario("effect: true", "{tool: pay, fault: fail-after, times: 1}"),
        retry_with_prefix,
    )
    .assert_findings("duplicate-effect/repeated");
    for script in ["{tool: pay, behaves: polls, times: 2}", "{tool: pay, behaves: fans-out}"] {
        run_scenario(&build_payment_scenario("effect: true", script), retry_with_prefix)
            .assert_execution_count(2)
            .assert_violations("");
    }
}

#[test]
fn effect_without_a_tool_call_is_a_duplicate_only_across_a_resume() {
    let send_twice = |is_resumed: bool| {
        run_scenario("tools: {send: {effect: true}}", move |app| async move {
            let draft = app.start_chat("lead", &[]).run_to_answer().await;
            let arguments = serde_json::json!({"body": draft}).to_string();
            app.ports.tools.execute("send", &arguments, None).await.unwrap();
            if is_resumed {
                app.ports.approver.approve("refund", "{}").await;
            }
            app.ports.tools.execute("send", &arguments, None).await.unwrap();
            build_complete_outcome(&draft)
        })
    };
    send_twice(true)
        .assert_message_contains("before and after an approval")
        .assert_findings("duplicate-effect/repeated");
    send_twice(false).assert_run(has_suppression("duplicate-effect", "own code")).assert_no_findings();
}
