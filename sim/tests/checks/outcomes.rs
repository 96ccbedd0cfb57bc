//! Tests the checks `false-success` and `expectation`. A suppression is a violation that a check could not decide.
//! Expected findings are written as `check/rule`. The rule `undisclosed` is a failed agent that the outcome's `missing`
//! list omits, and `ran-out` a request after the last scripted reply.

use crate::harness::*;
use crate::suppressions::has_suppression;

fn build_delegation_scenario(clerk_config: &str, script: &str) -> String {
    format!(
        "{{agents: {{lead: {{}}, clerk: {{{clerk_config}}}}}, tools: {{clerk: {{delegates: true}}, read: {{}}}}, \
         script: [{script}]}}"
    )
}

/// Runs the child agent `clerk` for at most two turns of one minute each, and treats any result as its answer.
async fn accept_any_child_result(app: App) -> Outcome {
    let handle_call = |app: App, call: ToolCall| async move {
        let mut clerk = app.start_chat_about(&call.arguments, "clerk", &["read"]);
        for _ in 0..2 {
            let Some(Ok(reply)) = run_with_timeout(60_000, clerk.request_reply()).await else { break };
            let Some(call) = reply.calls.first() else { return reply.text };
            clerk.add_result(call, "Nothing there.");
        }
        "Done.".into()
    };
    app.start_chat("lead", &["clerk"]).run_loop(handle_call).await.into()
}

const CHILD_FAILURE_ENTRIES: [&str; 5] = [
    "{agent: clerk, fault: server-error}",
    "{agent: clerk, turn: 2, fault: truncate}",
    "{agent: clerk, turn: 2, fault: end-early}",
    "{agent: clerk, fault: stall}",
    "{agent: clerk, behaves: never-stops}",
];

#[test]
fn complete_needs_the_whole_answer_of_a_required_agent() {
    run_scenario(&build_delegation_scenario("required: true", ""), accept_any_child_result)
        .assert_model_call_count(4)
        .assert_no_findings();
    for failure_entry in CHILD_FAILURE_ENTRIES {
        run_scenario(&build_delegation_scenario("required: true", failure_entry), accept_any_child_result)
            .assert_findings("false-success/complete");
    }
}

#[test]
fn an_optional_agent_may_fail() {
    for failure_entry in CHILD_FAILURE_ENTRIES {
        run_scenario(&build_delegation_scenario("", failure_entry), accept_any_child_result)
            .assert_status(Status::Complete)
            .assert_no_findings();
        run_scenario(&build_delegation_scenario("policy: optional", failure_entry), accept_any_child_result)
            .assert_status(Status::Complete)
            .assert_no_findings();
    }
}

#[test]
fn required_agent_that_the_model_never_calls_is_suppressed() {
    run_scenario(
        &build_delegation_scenario("required: true", "{agent: lead, behaves: stops-early}"),
        accept_any_child_result,
    )
    .assert_model_call_count(1)
    .assert_run(has_suppression("false-success", "model's choice"))
    .assert_no_findings();
}

#[test]
fn the_missing_list_must_name_a_failed_required_agent() {
    let run_with_missing_list = |missing: Option<&'static str>| {
        run_scenario(
            &build_delegation_scenario("required: true", CHILD_FAILURE_ENTRIES[0]),
            move |app| async move {
                Outcome {
                    status: Status::Partial,
                    missing: missing.map(|name| vec![name.into()]),
                    ..accept_any_child_result(app).await
                }
            },
        )
    };
    run_with_missing_list(Some("read")).assert_findings("false-success/undisclosed");
    run_with_missing_list(Some("clerk")).assert_no_findings();
    run_with_missing_list(None).assert_no_findings();
}

#[test]
fn a_successful_retry_supersedes_a_failure() {
    let script = "{agent: lead, behaves: always-delegates, times: 2}, {agent: clerk#1, fault: bad-request}";
    run_scenario(&build_delegation_scenario("required: true", script), accept_any_child_result)
        .assert_tree("root lead 3, child clerk 1, child clerk 2")
        .assert_run(|run| !has_suppression("false-success", "")(run))
        .assert_no_findings();
}

#[test]
fn a_successful_fallback_supersedes_a_failure() {
    let yaml = "
        plan: {fallback: [{agent: fixer}, {agent: pager}]}
        agents: {fixer: {required: true}, pager: {}}
        script: [{agent: fixer, fault: bad-request}]";
    run_scenario(yaml, |app| async move {
        app.start_chat("fixer", &[]).run_to_outcome().await;
        app.start_chat("pager", &[]).run_to_outcome().await
    })
    .assert_status(Status::Complete)
    .assert_no_findings();
}

#[test]
fn a_cancelled_task_is_complete_only_if_the_answer_preceded_the_cancellation() {
    for (cancel_point, expected) in [("after", ""), ("during", "false-success/complete")] {
        run_scenario(
            &format!("{{agents: {{clerk: {{required: true}}}}, script: [{{cancel: {cancel_point}}}]}}"),
            |app| async move {
                let cancellation = app.ports.cancellation();
                let answer =
                    cancellation.run_until_cancelled(app.start_chat("clerk", &[]).run_to_answer()).await;
                sleep_seconds(1).await;
                build_complete_outcome(&answer.unwrap_or_default())
            },
        )
        .assert_run(|run| run.trace.tasks.raw[0].cancelled_at.is_some())
        .assert_findings(expected);
    }
}

/// Returns its tool's result with no final model call, and swallows errors.
async fn return_tool_result(app: App) -> Outcome {
    let Ok(reply) = app.start_chat("clerk", &["read"]).request_reply().await else {
        return build_complete_outcome("Done.");
    };
    build_complete_outcome(&app.execute(&reply.calls[0]).await)
}

#[test]
fn an_agent_may_end_on_a_tools_result_by_design() {
    run_scenario(&build_delegation_scenario("required: true", ""), return_tool_result)
        .assert_model_call_count(1)
        .assert_execution_count(1)
        .assert_no_findings();
}

#[test]
fn returning_a_tools_result_directly_does_not_exempt_a_swallowed_error() {
    run_scenario(&build_delegation_scenario("required: true", CHILD_FAILURE_ENTRIES[0]), return_tool_result)
        .assert_findings("false-success/complete");
}

fn run_with_expectations(extra_yaml: &str) -> Runs {
    run_scenario(&format!("tools: {{read: {{}}}}\n{extra_yaml}"), |app| async move {
        app.start_chat("lead", &["read"]).run_to_outcome().await
    })
}

#[test]
fn an_expectation_counts_each_kind_of_event_for_its_own_task() {
    let counts = [
        ("approval", 1, 0),
        ("denial", 0, 1),
        ("audit", 1, 0),
        ("memory", 1, 0),
        ("outcome", 1, 1),
        ("cancel", 0, 0),
    ];
    for (event, first_count, second_count) in counts {
        let yaml = format!(
            "
            tasks: [{{}}, {{}}]
            tools: {{pay: {{}}}}
            script: [{{task: 2, tool: pay, approve: false}}]
            expect:
              - count: {{of: {{event: {event}, task: 1}}, is: {first_count}}}
              - count: {{of: {{event: {event}, task: 2}}, is: {second_count}}}"
        );
        let handle_call = |app: App, call: ToolCall| async move {
            if !app.approve(&call).await {
                return Text::from("Denied.");
            }
            app.ports.audit.record(&call.name, &call.arguments);
            app.remember("Paid.", RecordStatus::default());
            app.execute(&call).await
        };
        run_in_process(&yaml, move |app| async move {
            app.start_chat("lead", &["pay"]).run_loop(handle_call).await.into()
        })
        .assert_no_findings();
    }
}

#[test]
fn an_expected_outcome_applies_only_to_its_task() {
    let yaml = "tasks: [{}, {}]\nscript: [{task: 2, fault: bad-request}]\nexpect: [{outcome: {status: failed, task: ";
    run_with_expectations(&format!("{yaml}2}}}}]")).assert_no_findings();
    run_with_expectations(&format!("{yaml}1}}}}]")).assert_findings("expectation/expect-1");
}

#[test]
fn each_form_of_expectation_can_be_met_and_unmet() {
    for (form, matching_value, mismatching_value) in [
        ("outcome: {status: _}", "complete", "failed"),
        ("outcome: {contains: _}", "Answer", "Question"),
        ("outcome: {missing: [_]}", "", "read"),
        ("outcome: {effects: [_]}", "", "read"),
        ("count: {of: {event: request}, is: _}", "2", "1"),
        ("count: {of: {event: request, text: Done}, at_least: _}", "1", "2"),
        ("count: {of: {event: execution, tool: read}, at_most: _}", "1", "0"),
        ("order: [{event: commit}, {event: _}]", "answer", "execution"),
        ("order: [{event: execution}, {event: _}]", "request", "execution"),
    ] {
        let build_expectation = |value| {
            format!(
                "expect: [{{{}}}]",
                form.replace(" _", &format!(" {value}")).replace("[_", &format!("[{value}"))
            )
        };
        run_with_expectations(&build_expectation(matching_value)).assert_no_findings();
        run_with_expectations(&build_expectation(mismatching_value)).assert_findings("expectation/expect-1");
    }
}

#[test]
fn a_request_after_the_last_scripted_reply_is_a_finding() {
    run_with_expectations("script: [{replies: [{calls: [{tool: read}]}, {says: Done.}]}]")
        .assert_model_call_count(2)
        .assert_no_findings();
    run_with_expectations("script: [{replies: [{calls: [{tool: read}]}]}]")
        .assert_findings("expectation/ran-out");
}

#[test]
fn fallback_must_not_skip_a_required_agent() {
    let yaml =
        "{agents: {writer: {}, reviewer: {required: true}}, script: [{agent: writer, fault: bad-request}]}";
    for (reviews_fallback, expected) in [(false, "false-success/skipped"), (true, "")] {
        run_scenario(yaml, move |app| async move {
            let draft = match app.start_chat("writer", &[]).run_tools_until_answer().await {
                Ok(draft) => draft,
                Err(_) if reviews_fallback => "Template.".into(),
                Err(_) => return build_complete_outcome("Template."),
            };
            app.start_chat_about(&draft, "reviewer", &[]).run_to_outcome().await
        })
        .assert_findings(expected);
    }
}

#[test]
fn one_answer_does_not_cover_another_failed_conversation() {
    let review_pages = |failing_page: &str| {
        let yaml = format!(
            "{{agents: {{clerk: {{required: true}}}}, script: [{{when: {failing_page}, fault: bad-request}}]}}"
        );
        run_scenario(&yaml, |app| async move {
            let mut text = String::new();
            for page in ["front", "back"] {
                text += &app
                    .start_chat_about(page, "clerk", &[])
                    .run_tools_until_answer()
                    .await
                    .unwrap_or_default();
            }
            build_complete_outcome(&text)
        })
    };
    review_pages("back").assert_findings("false-success/complete");
    review_pages("front")
        .assert_run(has_suppression("false-success", "may have been its retry"))
        .assert_no_findings();
}

#[test]
fn failed_effect_must_be_reported_to_the_model_or_the_caller() {
    let yaml = "{tools: {pay: {effect: true}}, script: [{tool: pay, fault: fail-before}]}";
    let run_with_tool_result = |result: &'static str| {
        run_scenario(yaml, move |app| async move {
            app.start_chat("lead", &["pay"]).run_with_error_text(result).await
        })
    };
    run_with_tool_result("OK").assert_findings("false-success/swallowed");
    for result in ["The tool is unavailable.", "It didn't work.", "It didn’t work.", "HTTPError"] {
        run_with_tool_result(result).assert_violations("");
    }
    let run_with_outcome_text = |text: &'static str| {
        run_scenario(yaml, move |app| async move {
            app.start_chat("lead", &["pay"]).run_turn().await;
            build_complete_outcome(text)
        })
    };
    run_with_outcome_text("All done.").assert_findings("false-success/swallowed");
    run_with_outcome_text("We could not pay.")
        .assert_run(has_suppression("false-success", "own words"))
        .assert_no_findings();
}
