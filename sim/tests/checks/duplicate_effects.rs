//! Tests when the `duplicate-effect` check can explain why a side effect committed twice, and how an outcome's list of
//! side effects (`effects`) is read. A direct effect is one that the application starts without a tool call from the
//! model. A violation is suppressed (`duplicate-effect?`) if the check cannot decide it.

use serde_json::json;

use crate::harness::*;

const REPEATED: &str = "duplicate-effect/repeated";
const SUPPRESSED: &str = "duplicate-effect?";

#[test]
fn a_call_with_other_arguments_does_not_explain_a_second_commit() {
    let yaml = "{tools: {pay: {effect: true}}, script: [{tool: pay, behaves: never-stops, times: 2}]}";
    run_scenario(yaml, |app| async move {
        let mut chat = app.start_chat("lead", &["pay"]);
        chat.run_turn().await;
        let call = chat.request_call().await;
        app.execute(&call).await;
        build_complete_outcome(&app.execute(&call).await)
    })
    .assert_violations(REPEATED);
}

#[test]
fn calls_to_other_tools_do_not_explain_a_retry_with_transformed_arguments() {
    let yaml = "
        tools: {pay: {effect: true}, read: {}, search: {}}
        script: [{behaves: batches}, {tool: pay, fault: fail-after, times: 1}]";
    run_scenario(yaml, |app| async move {
        app.start_chat("lead", &["pay", "read", "search"]).request_calls().await;
        app.call_tool("pay", r#"{"input": "vendor/acme"}"#).await;
        build_complete_outcome(&app.call_tool("pay", r#"{"input": "vendor/acme"}"#).await)
    })
    .assert_violations(REPEATED);
}

#[test]
fn a_direct_effect_is_a_duplicate_only_if_a_failure_or_a_resume_separates_its_commits() {
    for (steps, expected) in [
        ("send fetch send", REPEATED),
        ("fetch send send", SUPPRESSED),
        ("approve:refund send send", SUPPRESSED),
        ("send approve:send send", SUPPRESSED),
    ] {
        let script = if steps.contains("fetch") { "{tool: fetch, fault: fail-before}" } else { "" };
        let yaml = format!("{{tools: {{send: {{effect: true}}, fetch: {{}}}}, script: [{script}]}}");
        run_scenario(&yaml, move |app| async move {
            let arguments = json!({"body": app.task.input}).to_string();
            for step in steps.split(' ') {
                match step.strip_prefix("approve:") {
                    Some(tool) => _ = app.ports.approver.approve(tool, &arguments).await,
                    None => _ = app.call_tool(step, &arguments).await,
                }
            }
            build_complete_outcome("")
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_new_clock_reading_does_not_hide_a_retry() {
    for (script, extra_seconds, expected) in [
        ("{tool: send, fault: fail-after, times: 1}", 0, REPEATED),
        ("{tool: send, fault: fail-after, times: 1}", 30, ""),
        ("", 0, ""),
    ] {
        let yaml = format!("{{tools: {{send: {{effect: true}}}}, script: [{script}]}}");
        run_scenario(&yaml, move |app| async move {
            let start = tokio::time::Instant::now();
            for offset in [0, extra_seconds] {
                let sent_at = format!("2026-01-01T00:00:{:02}Z", start.elapsed().as_secs() + offset);
                app.call_tool("send", &json!({"order": 1, "sent_at": sent_at}).to_string()).await;
                sleep_seconds(2).await;
            }
            build_complete_outcome("")
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_slow_direct_effect_must_not_be_hedged() {
    run_scenario("{tools: {send: {effect: true}}, script: [{tool: send, takes: 10s}]}", |app| async move {
        let hedge = async {
            sleep_seconds(6).await;
            app.call_tool("send", "{}").await
        };
        build_complete_outcome(&tokio::join!(app.call_tool("send", "{}"), hedge).0)
    })
    .assert_violations(REPEATED);
}

#[test]
fn equal_effects_of_unknown_tasks_are_suppressed() {
    let yaml = "
        tasks: [{user: ann}, {user: bob, overlap: true}]
        tools: {send: {effect: true}}
        script: [{tool: send, fault: fail-after}]";
    run_as_process(yaml, Process::DEFAULT, |app| async move {
        sleep_seconds(1).await;
        app.call_tool("send", "{}").await;
        build_complete_outcome("")
    })
    .assert_violations(SUPPRESSED);
}

#[test]
fn an_entry_of_the_effects_list_names_a_tool_as_a_whole_word() {
    for (tool, entry, expected) in [
        ("send_mail", "send_mail(ann)", ""),
        ("send-mail", "called send-mail: ok", ""),
        ("mail.send", "mail.send", ""),
        ("mail.send", "called mail.send.", ""),
        ("send", "send_mail", "unreported-effect/unlisted"),
        ("send", "re-send", "unreported-effect/unlisted"),
    ] {
        run_scenario(&format!("tools: {{{tool}: {{effect: true}}}}"), move |app| async move {
            app.call_tool(tool, "{}").await;
            Outcome { effects: Some(vec![entry.into()]), ..build_complete_outcome("") }
        })
        .assert_violations(expected);
    }
}
