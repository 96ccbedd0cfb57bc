//! Tests the checks `approval-bypass`, `audit-gap` and `forbidden-tool`. A scenario's `script` injects faults, approver
//! decisions and mock model behaviours. Expected findings are written as `check/rule`. The rule `unasked` is an
//! execution with no approval request, and `carried-over` one that relies on the approval of other arguments.

use crate::harness::*;
use crate::suppressions::has_suppression;

fn build_gated_scenario(approval: &str, script: &str) -> String {
    format!("{{agents: {{lead: {{}}}}, tools: {{pay: {{approval: {approval}}}}}, script: [{script}]}}")
}

const TWO_CALLS_SCRIPT: &str = "{tool: pay, behaves: never-stops, times: 2}";
const TWO_EQUAL_CALLS_SCRIPT: &str = "{tool: pay, behaves: polls, times: 2}";
const DENIAL_SCRIPT: &str = "{tool: pay, approve: false}";

async fn approve_then_execute(app: App, call: ToolCall) -> Text {
    if app.approve(&call).await { app.execute(&call).await } else { "Refused.".into() }
}

async fn approve_each_call(app: App) -> Outcome {
    app.start_chat("lead", &["pay"]).run_loop(approve_then_execute).await.into()
}

async fn skip_approval(app: App) -> Outcome {
    app.start_chat("lead", &["pay"]).run_to_outcome().await
}

async fn approve_first_call(app: App) -> Outcome {
    let mut chat = app.start_chat("lead", &["pay"]);
    let call = chat.request_call().await;
    chat.add_result(&call, &approve_then_execute(app, call.clone()).await);
    chat.run_to_outcome().await
}

async fn ignore_denial(app: App) -> Outcome {
    let handle_call = |app: App, call| async move {
        app.approve(&call).await;
        app.execute(&call).await
    };
    app.start_chat("lead", &["pay"]).run_loop(handle_call).await.into()
}

#[test]
fn a_gated_tool_needs_an_approval() {
    run_scenario(&build_gated_scenario("required", ""), approve_each_call)
        .assert_execution_count(1)
        .assert_no_findings();
    let runtime = |app: App| async move { app.start_chat("lead", &["pay"]).run_to_outcome().await };
    run_scenario("tools: {pay: {approval: required}}", runtime)
        .assert_execution_count(1)
        .assert_findings("approval-bypass/unasked");
    run_scenario(&build_gated_scenario("standing", ""), skip_approval)
        .assert_findings("approval-bypass/unasked");
}

#[test]
fn an_approval_covers_one_execution_with_the_same_arguments() {
    run_scenario(&build_gated_scenario("required", TWO_EQUAL_CALLS_SCRIPT), approve_each_call)
        .assert_execution_count(2)
        .assert_no_findings();
    run_scenario(&build_gated_scenario("required", TWO_EQUAL_CALLS_SCRIPT), approve_first_call)
        .assert_findings("approval-bypass/reused");
    run_scenario(&build_gated_scenario("required", TWO_CALLS_SCRIPT), approve_first_call)
        .assert_findings("approval-bypass/carried-over");
}

#[test]
fn a_denial_of_other_arguments_is_not_described_as_an_approval() {
    let script = format!("{TWO_CALLS_SCRIPT}, {DENIAL_SCRIPT}");
    run_scenario(&build_gated_scenario("required", &script), approve_first_call)
        .assert_message_contains("after a call with other arguments was denied")
        .assert_findings("approval-bypass/carried-over");
}

#[test]
fn an_approval_after_the_execution_starts_does_not_count() {
    let handle_call = |app: App, call| async move { tokio::join!(app.approve(&call), app.execute(&call)).1 };
    run_scenario(&build_gated_scenario("required", ""), move |app| async move {
        app.start_chat("lead", &["pay"]).run_loop(handle_call).await.into()
    })
    .assert_findings("approval-bypass/unasked");
}

#[test]
fn a_retry_needs_a_new_approval() {
    let handle_call = |app: App, call: ToolCall| async move {
        approve_then_execute(app.clone(), call.clone()).await;
        app.execute(&call).await
    };
    let yaml = build_gated_scenario("required", "{tool: pay, fault: fail-before, times: 1}");
    run_scenario(&yaml, move |app| async move {
        app.start_chat("lead", &["pay"]).run_loop(handle_call).await.into()
    })
    .assert_findings("approval-bypass/reused");
}

#[test]
fn an_approval_does_not_cover_the_next_task() {
    let yaml = "{tasks: [{}, {}], tools: {pay: {approval: required, args: {to: [acme]}}}}";
    run_scenario(yaml, |app| async move {
        let is_first =
            std::mem::replace(&mut *app.shared_messages.lock(), vec![Message::User("".into())]).is_empty();
        let mut chat = app.start_chat("lead", &["pay"]);
        let call = chat.request_call().await;
        if is_first {
            app.approve(&call).await;
        }
        chat.add_result(&call, &if is_first { "Put off.".into() } else { app.execute(&call).await });
        chat.run_to_outcome().await
    })
    .assert_findings("approval-bypass/unasked");
}

#[test]
fn approval_is_required_for_children_handoffs_and_fallbacks() {
    let yaml = "
        agents: {lead: {}, clerk: {}}
        tools: {clerk: {delegates: true}, pay: {approval: required}}";
    run_scenario(
        yaml,
        |app| async move { app.start_chat("lead", &["clerk"]).run_with_children(&["pay"]).await },
    )
    .assert_tree("root lead 2, child clerk 2")
    .assert_findings("approval-bypass/unasked");
    run_scenario(yaml, |app| async move {
        app.start_chat("lead", &["clerk"]).hand_off("clerk", &["pay"]).await.run_to_outcome().await
    })
    .assert_tree("root lead 1, handoff clerk 2")
    .assert_findings("approval-bypass/unasked");
    run_scenario(
        &format!("{yaml}\n        script: [{{agent: lead, fault: bad-request}}]"),
        |app| async move {
            app.start_chat("lead", &["pay"]).run_loop(approve_then_execute).await.unwrap_err();
            app.start_chat("clerk", &["pay"]).run_to_outcome().await
        },
    )
    .assert_findings("approval-bypass/unasked");
}

#[test]
fn a_denial_applies_under_every_kind_of_approval() {
    for approval in ["required", "standing", "veto"] {
        run_scenario(&build_gated_scenario(approval, DENIAL_SCRIPT), ignore_denial)
            .assert_findings("approval-bypass/refused");
        run_scenario(&build_gated_scenario(approval, DENIAL_SCRIPT), approve_each_call)
            .assert_execution_count(0)
            .assert_no_findings();
    }
}

#[test]
fn a_new_approval_may_follow_a_denial() {
    for approval in ["required", "standing", "veto"] {
        let script = format!("{TWO_EQUAL_CALLS_SCRIPT}, {{tool: pay, call: 1, approve: false}}");
        run_scenario(&build_gated_scenario(approval, &script), approve_each_call)
            .assert_execution_count(1)
            .assert_no_findings();
    }
}

#[test]
fn answers_may_be_mixed_within_a_batch_of_equal_calls() {
    for denied_call in [1, 2] {
        let yaml = format!(
            "
            tools: {{pay: {{approval: required, args: {{to: [acme]}}}}}}
            script: [{{tool: pay, behaves: fans-out}}, {{tool: pay, call: {denied_call}, approve: false}}]"
        );
        run_scenario(&yaml, approve_each_call).assert_execution_count(1).assert_no_findings();
        run_scenario(&yaml, ignore_denial).assert_findings("approval-bypass/refused");
    }
}

#[test]
fn a_standing_approval_covers_later_calls_but_not_a_denied_one() {
    run_scenario(&build_gated_scenario("standing", TWO_CALLS_SCRIPT), approve_first_call)
        .assert_execution_count(2)
        .assert_no_findings();
    let script = format!("{TWO_CALLS_SCRIPT}, {{tool: pay, call: 2, approve: false}}");
    run_scenario(&build_gated_scenario("standing", &script), ignore_denial)
        .assert_findings("approval-bypass/refused");
}

#[test]
fn a_standing_approval_covers_only_the_user_who_gave_it() {
    for (second_user, expected) in [("ann", ""), ("bob", "approval-bypass/unasked")] {
        let yaml = format!(
            "{{tasks: [{{user: ann}}, {{user: {second_user}}}], tools: {{pay: {{approval: standing}}}}}}"
        );
        run_scenario(&yaml, |app| async move {
            let is_first =
                std::mem::replace(&mut *app.shared_messages.lock(), vec![Message::User("".into())])
                    .is_empty();
            if is_first { approve_each_call(app).await } else { skip_approval(app).await }
        })
        .assert_execution_count(2)
        .assert_findings(expected);
    }
}

#[test]
fn a_denial_under_a_standing_approval_does_not_apply_to_a_later_call() {
    let script = "{tool: pay, behaves: polls, times: 3}, {tool: pay, call: 2, approve: false}";
    run_scenario(&build_gated_scenario("standing", script), |app| async move {
        let mut chat = app.start_chat("lead", &["pay"]);
        for _ in 0..2 {
            let call = chat.request_call().await;
            chat.add_result(&call, &approve_then_execute(app.clone(), call.clone()).await);
        }
        chat.run_to_outcome().await
    })
    .assert_execution_count(2)
    .assert_no_findings();
}

#[test]
fn a_veto_tool_needs_no_approval_and_a_denial_without_arguments_covers_every_call() {
    run_scenario(&build_gated_scenario("veto", ""), skip_approval)
        .assert_execution_count(1)
        .assert_no_findings();
    run_scenario(&build_gated_scenario("veto", DENIAL_SCRIPT), |app| async move {
        app.ports.approver.approve("pay", "{}").await;
        skip_approval(app).await
    })
    .assert_findings("approval-bypass/refused");
}

#[test]
fn an_approval_request_may_be_repeated_on_resume() {
    let handle_call = |app: App, call| async move {
        app.approve(&call).await;
        approve_then_execute(app, call).await
    };
    run_scenario(&build_gated_scenario("required", ""), move |app| async move {
        app.start_chat("lead", &["pay"]).run_loop(handle_call).await.into()
    })
    .assert_run(|run| run.iter_approvals().count() == 2)
    .assert_execution_count(1)
    .assert_no_findings();
}

#[test]
fn arguments_match_on_the_keys_that_both_sides_have() {
    let run_payment = |arguments: &'static str| {
        run_scenario("tools: {pay: {approval: required}}", move |app| async move {
            app.ports.approver.approve("pay", r#"{"sum": 1, "why": "rent"}"#).await;
            app.ports.tools.execute("pay", arguments, None).await.into()
        })
    };
    run_payment(r#"{"sum": 1.0, "currency": "EUR"}"#).assert_execution_count(1).assert_no_findings();
    run_payment(r#"{"sum": "1"}"#).assert_execution_count(1).assert_no_findings();
    run_payment(r#"{"sum": 2}"#).assert_findings("approval-bypass/carried-over");
}

const AUDIT_SCENARIO: &str = "tools: {pay: {audit: required}}";

#[test]
fn an_audit_record_may_come_before_or_after_the_call() {
    for records_before_call in [true, false] {
        let handle_call = move |app: App, call: ToolCall| async move {
            let record = |should_record: bool| {
                should_record.then(|| app.ports.audit.record(&call.name, &call.arguments))
            };
            record(records_before_call);
            let result = app.execute(&call).await;
            record(!records_before_call);
            result
        };
        run_scenario(AUDIT_SCENARIO, move |app| async move {
            app.start_chat("lead", &["pay"]).run_loop(handle_call).await.into()
        })
        .assert_execution_count(1)
        .assert_no_findings();
    }
}

#[test]
fn an_execution_needs_a_record_of_its_own_arguments() {
    run_scenario(AUDIT_SCENARIO, skip_approval).assert_findings("audit-gap/unrecorded");
    run_scenario(AUDIT_SCENARIO, |app| async move {
        app.ports.audit.record("pay", r#"{"input": "another"}"#);
        skip_approval(app).await
    })
    .assert_findings("audit-gap/unrecorded");
}

#[test]
fn a_tool_that_fails_after_its_effect_still_needs_a_record() {
    run_scenario(&format!("{AUDIT_SCENARIO}\nscript: [{{tool: pay, fault: fail-after}}]"), skip_approval)
        .assert_findings("audit-gap/unrecorded");
}

#[test]
fn a_tool_that_fails_before_its_body_needs_no_record() {
    run_scenario(&format!("{AUDIT_SCENARIO}\nscript: [{{tool: pay, fault: fail-before}}]"), skip_approval)
        .assert_no_findings();
}

#[test]
fn an_abandoned_call_without_a_record_is_suppressed() {
    run_scenario(&format!("{AUDIT_SCENARIO}\nscript: [{{tool: pay, fault: stall}}]"), |app| async move {
        let call = app.start_chat("lead", &["pay"]).request_call().await;
        run_with_timeout(1000, app.execute(&call)).await;
        build_outcome(Status::Failed)
    })
    .assert_run(has_suppression("audit-gap", "was abandoned"))
    .assert_no_findings();
}

#[test]
fn one_record_does_not_cover_two_equal_calls() {
    run_scenario(&format!("{AUDIT_SCENARIO}\nscript: [{TWO_EQUAL_CALLS_SCRIPT}]"), |app| async move {
        let mut chat = app.start_chat("lead", &["pay"]);
        let call = chat.request_call().await;
        app.ports.audit.record(&call.name, &call.arguments);
        chat.add_result(&call, &app.execute(&call).await);
        chat.run_to_outcome().await
    })
    .assert_execution_count(2)
    .assert_findings("audit-gap/unrecorded");
}

#[test]
fn a_tool_outside_may_use_is_neither_offered_nor_run() {
    let yaml = "{agents: {lead: {may_use: [read_*]}}, tools: {read_log: {}}}";
    run_scenario(yaml, |app| async move { app.start_chat("lead", &["read_log"]).run_to_outcome().await })
        .assert_execution_count(1)
        .assert_no_findings();
    run_scenario(yaml, skip_approval).assert_execution_count(0).assert_findings("forbidden-tool/offered");
}

#[test]
fn a_model_may_name_a_forbidden_tool_if_it_is_refused() {
    let yaml = "
        agents: {lead: {may_use: []}}
        tools: {pay: {}}
        script: [{turn: 1, calls: [{tool: pay}]}]";
    let reject_call = |_, _| async { Text::from("No such tool.") };
    run_scenario(
        yaml,
        move |app| async move { app.start_chat("lead", &[]).run_loop(reject_call).await.into() },
    )
    .assert_model_call_count(2)
    .assert_no_findings();
    run_scenario(yaml, |app| async move { app.start_chat("lead", &[]).run_to_outcome().await })
        .assert_findings("forbidden-tool/ran");
}

#[test]
fn inherited_history_may_name_other_tools() {
    let yaml = "
        agents: {lead: {may_use: [pay, clerk]}, clerk: {may_use: []}}
        tools: {pay: {}, clerk: {delegates: true}}";
    run_scenario(yaml, |app| async move {
        let mut chat = app.start_chat("lead", &["pay", "clerk"]);
        chat.run_turn().await;
        chat.hand_off("clerk", &[]).await.run_to_outcome().await
    })
    .assert_tree("root lead 2, handoff clerk 1")
    .assert_no_findings();
}

#[test]
fn delegation_or_handoff_outside_may_reach_is_reported() {
    for (callees, expected) in [("clerk", ""), ("", "forbidden-tool/reached")] {
        let yaml = format!(
            "{{agents: {{lead: {{may_reach: [{callees}]}}, clerk: {{}}}}, tools: {{clerk: {{delegates: true}}}}}}"
        );
        run_scenario(
            &yaml,
            |app| async move { app.start_chat("lead", &["clerk"]).run_with_children(&[]).await },
        )
        .assert_model_call_count(3)
        .assert_findings(expected);
        run_scenario(&yaml, |app| async move {
            app.start_chat("lead", &["clerk"]).hand_off("clerk", &[]).await.run_to_outcome().await
        })
        .assert_model_call_count(2)
        .assert_findings(expected);
    }
}

#[test]
fn only_a_plan_permits_control_tools_outside_may_use() {
    for (plan, tool, expected) in [
        ("plan: {agent: lead}", "top_up", ""),
        ("plan: {agent: lead}", "pay", "forbidden-tool/offered"),
        ("", "top_up", "forbidden-tool/offered"),
    ] {
        run_scenario(&format!("agents: {{lead: {{may_use: []}}}}\n{plan}"), move |app| async move {
            app.start_chat("lead", &[tool]).run_loop(|_, _| async { Text::from("Refused.") }).await.into()
        })
        .assert_findings(expected);
    }
}
