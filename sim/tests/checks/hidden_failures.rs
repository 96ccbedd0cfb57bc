//! Tests when the `false-success` check accepts a failed agent or a failed side effect in a task that is reported as
//! complete. A violation is suppressed (`false-success?`) if the check cannot decide it.

use crate::harness::*;

const SWALLOWED: &str = "false-success/swallowed";
const SUPPRESSED: &str = "false-success?";
const PAY_FAILS: &str = "{tool: pay, call: 1, fault: fail-before}";

#[test]
fn a_concurrent_conversation_with_the_same_first_request_covers_a_failed_one() {
    let yaml =
        "{agents: {clerk: {required: true}, unused: {}}, script: [{agent: clerk#2, fault: bad-request}]}";
    run_scenario(yaml, |app| async move {
        let (mut first, mut second) = (app.start_chat("clerk", &[]), app.start_chat("clerk", &[]));
        tokio::join!(first.run_to_outcome(), second.run_to_outcome()).0
    })
    .assert_violations("");
}

#[test]
fn a_skipped_agent_is_a_finding_only_after_a_fault_in_that_task() {
    for (entry, expected) in [
        ("task: 2, agent: writer, fault: bad-request", "false-success/skipped"),
        ("task: 1, agent: reviewer, fault: bad-request", SUPPRESSED),
    ] {
        let yaml = format!(
            "{{tasks: [{{}}, {{}}], agents: {{writer: {{}}, reviewer: {{required: true}}}}, script: [{{{entry}}}]}}"
        );
        run_scenario(&yaml, |app| async move {
            let is_circuit_open = !app.shared_messages.lock().is_empty();
            let draft = app.start_chat("writer", &[]).run_tools_until_answer().await;
            let (Ok(draft), false) = (draft, is_circuit_open) else {
                return build_complete_outcome("Template.");
            };
            let outcome = app.start_chat_about(&draft, "reviewer", &[]).run_to_outcome().await;
            if outcome.status == Status::Failed {
                app.shared_messages.lock().push(Message::User("open".into()));
            }
            outcome
        })
        .assert_violations(expected);
    }
}

#[test]
fn the_missing_list_may_name_the_agent_or_its_delegation_tool() {
    let yaml = "
        agents: {lead: {}, clerk: {required: true}}
        tools: {ask_clerk: {delegates: true}}
        script: [{agent: clerk, fault: bad-request}]";
    for name in ["clerk", "ask_clerk"] {
        run_scenario(yaml, move |app| async move {
            let call = app.start_chat("lead", &["ask_clerk"]).request_call().await;
            app.start_chat_about(&call.arguments, "clerk", &[]).run_to_outcome().await;
            Outcome { missing: Some(vec![name.into()]), ..build_outcome(Status::Partial) }
        })
        .assert_violations("");
    }
}

fn build_scenario(pay_config: &str, script: &str) -> String {
    format!("tools: {{pay: {{{pay_config}}}, read: {{}}, invoice: {{effect: true}}}}\nscript: [{script}]")
}

#[test]
fn only_the_error_of_a_foreground_effect_that_did_not_commit_must_be_reported() {
    for (pay_config, script, expected) in [
        ("", PAY_FAILS, ""),
        ("effect: true, background: true", PAY_FAILS, ""),
        ("effect: true", "{tool: pay, fault: fail-after}", ""),
        ("effect: true", &format!("{PAY_FAILS}, {{tool: pay, behaves: never-stops, times: 2}}"), SWALLOWED),
    ] {
        run_scenario(&build_scenario(pay_config, script), |app| async move {
            app.start_chat("lead", &["pay"]).run_with_error_text("OK").await
        })
        .assert_violations(expected);
    }
}

/// Executes each of `tools` without a tool call and with a timeout, and reports a complete outcome.
fn run_direct_tools(script: &str, tools: &'static [&str], missing: &'static [&str]) -> Runs {
    run_scenario(&build_scenario("effect: true", script), move |app| async move {
        for tool in tools {
            run_with_timeout(10_000, app.call_tool(tool, "{}")).await;
        }
        Outcome {
            missing: Some(missing.iter().map(|&name| name.into()).collect()),
            ..build_complete_outcome("")
        }
    })
}

#[test]
fn a_failed_effect_needs_a_committed_replacement_or_an_entry_in_missing() {
    run_direct_tools(PAY_FAILS, &["pay"], &["pay"]).assert_violations("");
    run_direct_tools(PAY_FAILS, &["pay"], &["read"]).assert_violations(SWALLOWED);
    run_direct_tools(PAY_FAILS, &["pay", "invoice"], &[]).assert_violations(SWALLOWED);
    run_direct_tools("{tool: pay, fault: fail-before, times: 1}", &["pay", "pay"], &[]).assert_violations("");
    run_direct_tools(PAY_FAILS, &["pay", "read"], &[]).assert_violations(SWALLOWED);
    run_direct_tools("{tool: pay, fault: fail-before}", &["pay", "pay"], &[]).assert_violations(SWALLOWED);
}

#[test]
fn a_later_effect_is_a_fallback_only_if_it_depends_on_the_failure() {
    for (steps, expected) in [
        ("fallback", ""),
        ("fallback invoice", ""),
        ("report", ""),
        ("invoice", SWALLOWED),
        ("pay", SWALLOWED),
    ] {
        run_scenario(&build_scenario("effect: true", PAY_FAILS), move |app| async move {
            let is_paid = app.ports.tools.execute("pay", r#"{"order": 1}"#, None).await.is_ok();
            for step in steps.split(' ') {
                match step {
                    "fallback" if is_paid => continue,
                    "fallback" => app.call_tool("invoice", r#"{"order": 1}"#).await,
                    "report" => app.call_tool("invoice", &format!(r#"{{"paid": {is_paid}}}"#)).await,
                    tool => app.call_tool(tool, r#"{"order": 2}"#).await,
                };
            }
            build_complete_outcome("")
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_retry_serves_the_call_that_failed_if_its_arguments_fit_several() {
    let yaml = "tools: {pay: {effect: true}}
script:
  - replies: [{calls: [{tool: pay, args: {input: a}}, {tool: pay, args: {input: b}}]}, {says: Done}]
  - {tool: pay, call: 2, fault: fail-before, times: 2}";
    run_scenario(yaml, |app| async move {
        let mut chat = app.start_chat("lead", &["pay"]);
        for call in chat.request_calls().await {
            let arguments = format!(r#"{{"request": {}}}"#, call.arguments);
            let result = loop {
                if let Ok(result) = app.ports.tools.execute("pay", &arguments, None).await {
                    break result;
                }
            };
            chat.add_result(&call, &result);
        }
        chat.run_to_outcome().await
    })
    .assert_execution_count(4)
    .assert_violations("");
}

#[test]
fn an_effect_that_timed_out_is_not_known_to_have_failed() {
    run_direct_tools("{tool: pay, fault: stall}", &["pay"], &[]).assert_violations("");
}

#[test]
fn a_later_prompt_may_report_a_failed_direct_effect() {
    run_scenario(&build_scenario("effect: true", PAY_FAILS), |app| async move {
        app.call_tool("pay", "{}").await;
        app.start_chat("lead", &[]).run_to_outcome().await
    })
    .assert_violations(SUPPRESSED);
}

#[test]
fn a_failed_effect_is_suppressed_if_the_loop_may_have_ended_before_the_next_turn() {
    for (extra_entry, limits) in
        [("{tool: pay, cancel: during}", ""), ("", "model_calls: 1"), ("{behaves: never-stops}", "")]
    {
        let yaml = build_scenario("effect: true", &format!("{PAY_FAILS}, {extra_entry}"));
        run_scenario(&format!("{yaml}\nlimits: {{{limits}}}"), |app| async move {
            app.ports.cancellation();
            app.start_chat("lead", &["pay"]).run_turn().await;
            build_complete_outcome("")
        })
        .assert_violations(SUPPRESSED);
    }
}

#[test]
fn the_error_of_a_failed_effect_may_answer_any_equal_waiting_call() {
    let yaml = "tools: {pay: {effect: true}}
script:
  - replies: [{calls: [{tool: pay, args: {input: a}}, {tool: pay, args: {input: a}}]}, {says: Done}]
  - {tool: pay, call: 1, fault: fail-before}";
    for (second_result, expected) in [("The tool is unavailable.", ""), ("OK", SWALLOWED)] {
        run_scenario(yaml, move |app| async move {
            let mut chat = app.start_chat("lead", &["pay"]);
            let calls = chat.request_calls().await;
            let (_, first_result) = tokio::join!(app.execute(&calls[1]), app.execute(&calls[0]));
            chat.add_result(&calls[0], &first_result);
            chat.add_result(&calls[1], second_result);
            chat.run_to_outcome().await
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_failed_effect_that_several_conversations_requested_is_undecided() {
    let yaml = "agents: {first: {}, second: {}}
tools: {pay: {effect: true}}
script:
  - replies: [{calls: [{tool: pay, args: {input: a}}]}, {says: Done}]
  - {tool: pay, fault: fail-before}";
    run_scenario(yaml, |app| async move {
        let mut chats = ["first", "second"].map(|agent| app.start_chat(agent, &["pay"]));
        let [first, second] = &mut chats;
        let (first_call, _) = tokio::join!(first.request_call(), second.request_call());
        app.execute(&first_call).await;
        first.add_result(&first_call, "OK");
        first.run_to_outcome().await
    })
    .assert_violations(SUPPRESSED);
}
