//! Which approval or audit record covers an execution, if several could or if their arguments differ. Expected findings
//! are written as `check/rule`, and `check?` is a violation that the check could not decide.

use serde_json::{Value, json};

use crate::harness::*;

const SUPPRESSED: &str = "approval-bypass?";
/// An execution relies on the approval of a call with other arguments.
const CARRIED_OVER: &str = "approval-bypass/carried-over";

#[track_caller]
fn assert_approval(shown: Value, executed: Value, expected: &str) {
    run_as_process("tools: {pay: {approval: required}}", Process::DEFAULT, move |app| {
        let (shown, executed) = (shown.to_string(), executed.to_string());
        async move {
            app.ports.approver.approve("pay", &shown).await;
            build_complete_outcome(&app.call_tool("pay", &executed).await)
        }
    })
    .assert_violations(expected);
}

#[test]
fn a_summary_must_show_each_executed_value() {
    for (executed, expected) in [
        (json!({"payee": "Ann", "amount": 5}), ""),
        (json!({"payees": ["Ann", "Bob"]}), ""),
        (json!({"payee": {"name": "Ann"}}), ""),
        (json!({"payee": "Ann", "memo": null}), ""),
        (json!({"payee": "Ann", "amount": 900}), SUPPRESSED),
        (json!({"payees": ["Eve"]}), CARRIED_OVER),
    ] {
        assert_approval(json!({"summary": "Pay 5 to Ann and Bob"}), executed, expected);
    }
}

#[test]
fn a_shown_value_must_be_a_masked_or_normalised_form_of_the_executed_one() {
    for (shown, executed, expected) in [
        (json!({"number": "****1111"}), json!({"number": "4111111111111111"}), SUPPRESSED),
        (json!(["ann", "bob"]), json!(["bob", "ann"]), SUPPRESSED),
        (json!(["ann", "bob"]), json!(["ann", "eve"]), CARRIED_OVER),
        (json!(["ann"]), json!(["ann", "ann"]), CARRIED_OVER),
        (json!("<payee>"), json!("Globex"), SUPPRESSED),
        (json!("[urgent] Acme"), json!("Globex"), CARRIED_OVER),
        (json!(r#"["ann"]"#), json!("eve"), CARRIED_OVER),
        (json!("Umbrella"), json!("Globex"), CARRIED_OVER),
        (json!("41-11"), json!("4111"), SUPPRESSED),
        (json!("Acme"), json!("Acme Ltd"), SUPPRESSED),
        (json!("12345678"), json!("acct12345678"), SUPPRESSED),
        (json!("ann"), json!("joanna"), CARRIED_OVER),
    ] {
        assert_approval(json!({"to": shown}), json!({"to": executed}), expected);
    }
}

#[test]
fn a_time_may_be_shown_in_any_format() {
    let executed = json!({"card": "4111111111111111", "at": "2025-03-04T12:00:00+00:00"});
    for (time, expected) in [
        ("2025-03-04T12:00:00Z", SUPPRESSED),
        ("Tuesday at noon", SUPPRESSED),
        ("2025-03-05T12:00:00Z", CARRIED_OVER),
    ] {
        assert_approval(json!({"card": "****1111", "at": time}), executed.clone(), expected);
    }
    let executed = json!({"at": executed["at"]});
    assert_approval(json!({"time": "2025-03-04T12:00:00Z"}), executed.clone(), "");
    assert_approval(json!({"summary": "Pay on Tuesday"}), executed, SUPPRESSED);
}

/// The model calls `pay` once with each of `requested`. The application then requests approval of each of `shown`,
/// and executes each of `executed`.
fn run_batch(requested: &[&str], shown: &'static [&str], executed: &'static [&str]) -> Runs {
    let calls: Vec<_> =
        requested.iter().map(|arguments| format!("{{tool: pay, args: {arguments}}}")).collect();
    let yaml =
        format!("{{tools: {{pay: {{approval: required}}}}, script: [{{calls: [{}]}}]}}", calls.join(", "));
    run_scenario(&yaml, move |app| async move {
        app.start_chat("lead", &["pay"]).request_calls().await;
        for arguments in shown {
            app.ports.approver.approve("pay", arguments).await;
        }
        for arguments in executed {
            app.call_tool("pay", arguments).await;
        }
        build_complete_outcome("")
    })
}

const ACME: &str = r#"{"to":"acme"}"#;
const ACME_WITH_MEMO: &str = r#"{"memo":"invoice 17","to":"acme"}"#;

#[test]
fn each_call_of_a_batch_uses_its_own_approval() {
    const CALLS: &[&str] = &[ACME, ACME_WITH_MEMO];
    run_batch(CALLS, CALLS, CALLS).assert_violations("");
}

#[test]
fn an_approval_does_not_cover_another_call_with_a_similar_value() {
    const ACME_LTD: &str = r#"{"to":"acme ltd"}"#;
    run_batch(&[ACME, ACME_LTD], &[ACME], &[ACME_LTD]).assert_violations(CARRIED_OVER);
}

#[test]
fn an_approval_that_omits_an_argument_of_the_model_is_suppressed() {
    run_batch(&[ACME_WITH_MEMO], &[ACME], &[ACME_WITH_MEMO]).assert_violations(SUPPRESSED);
}

#[test]
fn an_added_argument_is_from_another_call_only_if_it_cannot_be_a_default() {
    for (executed, value, expected) in [
        (&[r#"{"extra":500,"to":"acme"}"#], "500", CARRIED_OVER),
        (&[r#"{"extra":1,"to":"acme"}"#], "1", ""),
        (&[r#"{"extra":"EUR","to":"acme"}"#], "EUR", ""),
    ] {
        run_batch(&[&format!("{{to: globex, extra: {value}}}"), ACME], &[ACME], executed)
            .assert_violations(expected);
    }
}

#[test]
fn a_common_field_does_not_hide_the_generated_arguments_of_another_call() {
    let yaml = "{tools: {pay: {approval: required}}, script: [{tool: pay, behaves: fans-out}]}";
    run_scenario(yaml, |app| async move {
        let calls = app.start_chat("lead", &["pay"]).request_calls().await;
        let shown = json!({"amount": 5, "summary": calls[0].arguments});
        let executed = json!({"amount": 5, "order": calls[1].arguments});
        app.ports.approver.approve("pay", &shown.to_string()).await;
        build_complete_outcome(&app.call_tool("pay", &executed.to_string()).await)
    })
    .assert_violations(CARRIED_OVER);
}

#[test]
fn a_denial_without_arguments_revokes_an_approval_only_under_veto() {
    for (approval, expected) in [("veto", "approval-bypass/refused"), ("required", "")] {
        let yaml = format!(
            "
            tools: {{pay: {{approval: {approval}}}}}
            script: [{{tool: pay, behaves: fans-out}}, {{tool: pay, call: 2, approve: false}}]"
        );
        run_scenario(&yaml, |app| async move {
            let call = app.start_chat("lead", &["pay"]).request_call().await;
            app.approve(&call).await;
            app.ports.approver.approve("pay", "{}").await;
            build_complete_outcome(&app.execute(&call).await)
        })
        .assert_violations(expected);
    }
}

#[test]
fn on_the_real_clock_a_veto_may_arrive_too_late_to_stop_the_call() {
    for (delay_seconds, expected) in [(0, ""), (1, "approval-bypass/refused")] {
        let yaml = "{tools: {pay: {approval: veto}}, script: [{tool: pay, approve: false}]}";
        run_as_process(yaml, Process::REAL_CLOCK, move |app| async move {
            app.ports.approver.approve("pay", ACME).await;
            sleep_seconds(delay_seconds).await;
            build_complete_outcome(&app.call_tool("pay", ACME).await)
        })
        .assert_violations(expected);
    }
}

const AUDIT_SCENARIO: &str = "tools: {pay: {audit: required}}";

/// Writes one audit record, and executes `pay` with each of `executed`.
fn run_with_one_record(process: Process, record: &'static str, executed: &'static [&str]) -> Runs {
    run_as_process(AUDIT_SCENARIO, process, move |app| async move {
        app.ports.audit.record("pay", record);
        for arguments in executed {
            app.call_tool("pay", arguments).await;
        }
        build_complete_outcome("")
    })
}

#[test]
fn only_the_retries_of_one_call_may_share_a_record() {
    let process = Process::with_tools(|_, _| Err("ValueError: the account is locked".into()));
    run_with_one_record(process, "{}", &[ACME, ACME]).assert_violations("");
    run_with_one_record(process, "{}", &[ACME, r#"{"to":"globex"}"#])
        .assert_violations("audit-gap/unrecorded");
}

#[test]
fn a_record_with_no_argument_in_common_is_suppressed() {
    run_with_one_record(Process::DEFAULT, r#"{"reference":"B-7"}"#, &[ACME]).assert_violations("audit-gap?");
}

#[test]
fn a_record_is_assigned_to_a_call_that_ran_before_one_that_was_abandoned() {
    let script = "[{tool: pay, behaves: never-stops, times: 2}, {tool: pay, call: 1, fault: stall}]";
    run_scenario(&format!("{AUDIT_SCENARIO}\nscript: {script}"), |app| async move {
        let handle_call = |app: App, call| async move {
            run_with_timeout(10_000, app.execute(&call)).await.unwrap_or("Timed out.".into())
        };
        let answer = app.start_chat("lead", &["pay"]).run_loop(handle_call).await;
        app.ports.audit.record("pay", "{}");
        answer.into()
    })
    .assert_violations("audit-gap?");
}
