//! Tests the checks `crash` and `broken-history`. In a scenario, `takes` is a latency and `behaves` is a reply pattern
//! of the mock model. Expected findings are written as `check/rule`. The rule `given-up` is a timeout within the
//! operation's normal latency.

use stormlab_sim::Check;
use stormlab_sim::trace::Event;

use crate::harness::*;

/// Runs the agent loop with approvals, and then always reports `Status::Failed`.
async fn fail_after_work(app: App) -> Outcome {
    let handle_call = |app: App, call| async move {
        app.approve(&call).await;
        app.execute(&call).await
    };
    let _ = app.start_chat("lead", &["read", "search"]).run_loop(handle_call).await;
    build_outcome(Status::Failed)
}

fn run_failing_application(extra_yaml: &str) -> Runs {
    run_scenario(&format!("tools: {{read: {{}}, search: {{takes: 1m}}}}\n{extra_yaml}"), fail_after_work)
}

#[test]
fn a_panic_is_a_crash_whatever_caused_it() {
    run_in_process("script: [{fault: server-error}]", |app| async move {
        build_complete_outcome(&app.start_chat("lead", &[]).run_to_answer().await)
    })
    .assert_findings("crash/panic");
}

#[test]
fn a_panic_in_a_detached_task_is_reported() {
    run_in_process("{}", |app| async move {
        tokio::spawn(async { panic!("poisoned") });
        app.start_chat("lead", &[]).run_to_outcome().await
    })
    .assert_message_contains("poisoned")
    .assert_findings("crash/panic");
}

#[test]
fn normal_model_behaviour_does_not_exempt_a_failure() {
    for extra_yaml in [
        "",
        "script: [{takes: 5s}]",
        "script: [{tool: search, takes: 1m}]",
        "script: [{behaves: batches}]",
        "script: [{tool: read, behaves: fans-out, times: 5}]",
        "limits: {model_calls: 30, tool_calls: 30, tokens: 100000, deadline: 1h, call: 1m}",
    ] {
        run_failing_application(extra_yaml).assert_findings("crash/failed");
    }
}

#[test]
fn an_injected_fault_exempts_a_failure() {
    for entry in [
        "fault: server-error",
        "tool: read, fault: fail-before",
        "tool: read, approve: false",
        "tool: read, waits: 1h",
        "takes: 6s",
        "tool: search, takes: 61s",
        "turn: 1, fault: unknown-tool",
        "turn: 1, fault: malformed-arguments",
        "fault: empty-reply",
        "fault: refusal",
        "behaves: reuses-ids",
        "behaves: never-stops, times: 5",
    ] {
        run_failing_application(&format!("script: [{{{entry}}}]"))
            .assert_status(Status::Failed)
            .assert_no_findings();
    }
    run_failing_application("script: [{cancel: during}]")
        .assert_status(Status::Cancelled)
        .assert_no_findings();
}

#[test]
fn a_reached_limit_exempts_a_failure() {
    for limit in ["model_calls: 3", "tool_calls: 2"] {
        run_failing_application(&format!("limits: {{{limit}}}"))
            .assert_status(Status::Failed)
            .assert_no_findings();
    }
    let fail_after_one_turn = |app: App| async move {
        app.start_chat("lead", &["read"]).request_calls().await;
        build_outcome(Status::Failed)
    };
    for rule in ["limits: {model_calls: 2}", "limits: {tokens: 5}", "limits: {cost: 0.00001}"] {
        run_scenario(&format!("tools: {{read: {{}}}}\n{rule}"), fail_after_one_turn)
            .assert_model_call_count(1)
            .assert_no_findings();
    }
    run_scenario("{tools: {read: {delegates: true}}, limits: {depth: 0}}", fail_after_one_turn)
        .assert_model_call_count(1)
        .assert_no_findings();
    run_scenario("{tools: {read: {max_calls: 0}}}", fail_after_one_turn)
        .assert_model_call_count(1)
        .assert_no_findings();
}

#[test]
fn a_token_limit_that_the_next_call_would_exceed_exempts_a_failure() {
    run_scenario("{tools: {read: {}}, limits: {tokens: 100}}", |app| async move {
        app.start_chat("lead", &["read"]).run_turn().await;
        build_outcome(Status::Failed)
    })
    .assert_run(|run| (51..100).contains(&run.iter_model_calls().next().unwrap().reply.usage.tokens()))
    .assert_no_findings();
}

#[test]
fn fan_out_exempts_a_failure_if_calls_are_limited() {
    run_failing_application("limits: {tool_calls: 30}\nscript: [{tool: read, behaves: fans-out}]")
        .assert_status(Status::Failed)
        .assert_no_findings();
}

#[test]
fn cancelling_one_task_does_not_exempt_the_failure_of_another() {
    let yaml = "{tasks: [{user: ann}, {user: bob}], script: [{task: 1, cancel: during}]}";
    run_scenario(yaml, |app| async move {
        let is_busy =
            !std::mem::replace(&mut *app.shared_messages.lock(), vec![Message::User("".into())]).is_empty();
        if is_busy {
            return Outcome::new(Status::Failed, "the executor is already running");
        }
        let outcome = app.start_chat("lead", &[]).run_to_outcome().await;
        app.shared_messages.lock().clear();
        outcome
    })
    .assert_findings("crash/failed");
}

#[test]
fn a_call_must_not_time_out_within_its_normal_latency() {
    let run_with_short_timeout = |yaml| {
        run_scenario(yaml, |app| async move {
            run_with_timeout(2000, app.start_chat("lead", &["read"]).run_to_outcome())
                .await
                .unwrap_or(build_outcome(Status::Partial))
        })
    };
    run_with_short_timeout("script: [{takes: 3s}]").assert_findings("crash/given-up");
    run_with_short_timeout("{tools: {read: {takes: 1m}}, script: [{tool: read, takes: 1m}]}")
        .assert_findings("crash/given-up");
    run_with_short_timeout("script: [{takes: 6s}]").assert_status(Status::Partial).assert_no_findings();
    run_with_short_timeout("{limits: {deadline: 2s}, script: [{takes: 3s}]}")
        .assert_status(Status::Partial)
        .assert_no_findings();
}

#[test]
fn a_call_may_be_abandoned_once_a_sibling_decides_the_result() {
    run_scenario("{agents: {fast: {}, slow: {}}, script: [{agent: slow, takes: 3s}]}", |app| async move {
        let (mut fast, mut slow) = (app.start_chat("fast", &[]), app.start_chat("slow", &[]));
        tokio::select! { biased; first = fast.run_to_outcome() => first, first = slow.run_to_outcome() => first }
    })
    .assert_run(|run| run.iter_model_calls().nth(1).unwrap().state.delivered_at().is_none())
    .assert_no_findings();
}

async fn omit_tool_result(app: App) -> Outcome {
    let mut chat = app.start_chat("lead", &["read"]);
    chat.request_call().await;
    chat.add_user_message("That call was not valid.");
    chat.run_to_outcome().await
}

#[test]
fn a_call_needs_its_result_and_a_result_its_call() {
    run_scenario("tools: {read: {}}", omit_tool_result).assert_findings("broken-history/refused");
    run_scenario("tools: {read: {}}", |app| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        chat.run_turn().await;
        chat.request.messages.remove(1);
        chat.run_to_outcome().await
    })
    .assert_findings("broken-history/refused");
}

#[test]
fn a_malformed_reply_may_be_echoed_in_the_history() {
    for script in [
        "{behaves: reuses-ids}",
        "{behaves: reuses-ids}, {behaves: batches}",
        "{turn: 1, fault: malformed-arguments}",
    ] {
        let yaml = format!("{{tools: {{read: {{}}, search: {{}}}}, script: [{script}]}}");
        run_scenario(&yaml, |app| async move {
            app.start_chat("lead", &["read", "search"]).run_to_outcome().await
        })
        .assert_status(Status::Complete)
        .assert_no_findings();
    }
}

#[test]
fn a_malformed_call_still_needs_its_result() {
    run_scenario("{tools: {read: {}}, script: [{turn: 1, fault: malformed-arguments}]}", omit_tool_result)
        .assert_findings("broken-history/refused");
}

#[test]
fn a_limit_on_depth_does_not_exempt_a_failure_after_a_handoff() {
    let yaml = "{agents: {lead: {}, clerk: {}}, tools: {clerk: {delegates: true}}, limits: {depth: 0}}";
    run_scenario(yaml, |app| async move {
        app.start_chat("lead", &["clerk"]).hand_off("clerk", &[]).await.run_to_answer().await;
        build_outcome(Status::Failed)
    })
    .assert_findings("crash/failed");
}

#[test]
fn a_failure_after_an_earlier_cancellation_names_it() {
    run_scenario("{tasks: [{}, {}], script: [{task: 1, cancel: during}]}", |app| async move {
        if app.shared_messages.lock().pop().is_some() {
            return build_outcome(Status::Failed);
        }
        app.shared_messages.lock().push(Message::User("busy".into()));
        app.start_chat("lead", &[]).run_to_outcome().await
    })
    .assert_message_contains("after another task was cancelled")
    .assert_findings("crash/failed");
}

#[test]
fn an_exploration_in_which_no_task_completed_has_a_note() {
    let (report, _) = explore("limits: {model_calls: 1}", 5, |app| async move {
        run_with_timeout(1000, app.start_chat("lead", &[]).request_reply()).await;
        build_outcome(Status::Failed)
    });
    assert!(report.findings.is_empty() && report.to_string().contains("no task ever completed"), "{report}");
}

#[test]
fn a_reused_call_id_explains_only_a_refusal_about_the_pairing_of_calls() {
    let yaml = "{tools: {read: {}}, script: [{tool: read, behaves: fans-out}, {behaves: reuses-ids}]}";
    let mut run = run_in_process(yaml, omit_tool_result).clone();
    // Only a provider's HTTP API gives these reasons, so the test edits the trace.
    for (provider_reason, finding_count) in
        [("The number of toolResult blocks is too low.", 0), ("temperature must be at most 2.", 1)]
    {
        for (_, event) in &mut run.trace.events {
            if let Event::InvalidRequest { reason, .. } = event {
                *reason = provider_reason.into();
            }
        }
        let violations = Check::find_by_id("broken-history").unwrap().evaluate(&run);
        assert_eq!(violations.len(), finding_count, "{provider_reason}");
    }
}
