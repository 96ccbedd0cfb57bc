//! Tests which injected events exempt a failed task from the `crash` check. In a scenario, `takes` is a latency and
//! `behaves` is a reply pattern of the mock model. `crash?` is a suppressed violation: one that the check could not
//! decide.

use crate::harness::*;
use crate::suppressions::has_suppression;

/// Runs the task with approvals, and then fails with `error`.
pub fn fail_with(script: &str, error: &'static str) -> Runs {
    run_scenario(&format!("{{tools: {{read: {{}}}}, script: [{{{script}}}]}}"), move |app| async move {
        let handle_call = |app: App, call| async move {
            if app.approve(&call).await { app.execute(&call).await } else { "Denied.".into() }
        };
        let _ = app.start_chat("lead", &["read"]).run_loop(handle_call).await;
        Outcome::new(Status::Failed, error)
    })
}

#[test]
fn injected_error_does_not_exempt_a_programming_error() {
    for (script, event) in [
        ("tool: read, approve: false", "a denial"),
        ("tool: read, fault: fail-before", "a tool error"),
        ("fault: server-error", "a provider error"),
    ] {
        fail_with(script, "KeyError: 'reason'")
            .assert_message_contains(&format!("after {event}: KeyError: 'reason'"))
            .assert_findings("crash/failed");
        fail_with(script, "RuntimeError: could not continue").assert_no_findings();
    }
    fail_with("fault: reset", "TypeError: fetch failed").assert_no_findings();
}

#[test]
fn reading_an_error_response_as_a_reply_is_suppressed() {
    for error in ["KeyError: 'choices'", "TypeError: Cannot read properties of undefined (reading '0')"] {
        fail_with("fault: bad-request", error)
            .assert_run(has_suppression("crash", "as a reply"))
            .assert_no_findings();
        fail_with("tool: read, approve: false", error).assert_findings("crash/failed");
        fail_with("fault: reset", error).assert_findings("crash/failed");
    }
    fail_with("fault: bad-request", "KeyError: 'message'").assert_findings("crash/failed");
    fail_with("fault: bad-request", "TypeError: Cannot read properties of undefined (reading 'status')")
        .assert_findings("crash/failed");
}

#[test]
fn programming_error_after_a_malformed_reply_is_suppressed() {
    fail_with("turn: 1, fault: unknown-tool", "KeyError: 'no_such_tool'")
        .assert_run(has_suppression("crash", "malformed"))
        .assert_no_findings();
}

/// Makes up to `attempt_count` attempts. If all fail, every later task fails without a model call.
fn reject_after_failure(attempt_count: u32) -> Runs {
    let yaml =
        "{tasks: [{user: ann}, {user: bob}], script: [{task: 1, fault: server-error}, {behaves: redoes}]}";
    run_scenario(yaml, move |app| async move {
        let is_circuit_closed = app.shared_messages.lock().is_empty();
        for _ in 0..if is_circuit_closed { attempt_count } else { 0 } {
            if let Ok(reply) = app.start_chat("lead", &[]).request_reply().await {
                return build_complete_outcome(&reply.text);
            }
        }
        app.shared_messages.lock().push(Message::User("open".into()));
        Outcome::new(Status::Failed, "unavailable")
    })
}

#[test]
fn single_fault_does_not_exempt_another_task() {
    reject_after_failure(1)
        .assert_message_contains("after a fault in another task")
        .assert_findings("crash/failed");
}

#[test]
fn repeated_faults_may_open_a_circuit_breaker() {
    reject_after_failure(3).assert_run(has_suppression("crash", "circuit breaker")).assert_no_findings();
}

#[test]
fn later_fault_does_not_exempt_an_earlier_failure() {
    run_scenario(
        "{tasks: [{user: ann}, {user: bob}], script: [{task: 2, fault: server-error}]}",
        |app| async move {
            let outcome = app.start_chat("lead", &[]).run_to_outcome().await;
            if &*app.task.user == "ann" { build_outcome(Status::Failed) } else { outcome }
        },
    )
    .assert_findings("crash/failed");
}

#[test]
fn concurrent_message_may_be_rejected_only_in_the_same_thread() {
    let reject_if_busy = |app: App| async move {
        if !std::mem::replace(&mut *app.shared_messages.lock(), vec![Message::User("busy".into())]).is_empty()
        {
            return Outcome::new(Status::Failed, "busy");
        }
        app.start_chat("lead", &[]).run_to_outcome().await
    };
    run_scenario("tasks: [{user: ann}, {user: ann, overlap: true}]", reject_if_busy)
        .assert_run(has_suppression("crash", "thread was busy"))
        .assert_no_findings();
    run_scenario("tasks: [{user: ann}, {user: bob, overlap: true}]", reject_if_busy)
        .assert_findings("crash/failed");
}

#[test]
fn reading_an_error_response_as_a_reply_is_suppressed_after_other_injected_events() {
    for earlier_entry in ["tool: read, fault: fail-before", "tool: read, approve: false", "takes: 6s"] {
        fail_with(&format!("{earlier_entry}}}, {{turn: 2, fault: bad-request"), "KeyError: 'choices'")
            .assert_violations("crash?");
    }
}

#[test]
fn an_error_response_that_was_retried_exempts_no_programming_error() {
    run_scenario("script: [{fault: server-error, times: 1}]", |app| async move {
        let mut chat = app.start_chat("lead", &[]);
        while chat.request_reply().await.is_err() {}
        Outcome::new(Status::Failed, "KeyError: 'content'")
    })
    .assert_findings("crash/failed");
}

/// Runs each task's agent, and ends the task of `failing_user` with `error`.
fn fail_one_task(yaml: &str, failing_user: &'static str, error: &'static str) -> Runs {
    let yaml = format!("agents: {{lead: {{}}}}\ntools: {{read: {{}}}}\n{yaml}");
    run_scenario(&yaml, move |app| async move {
        let outcome = app.start_chat("lead", &["read"]).run_to_outcome().await;
        if app.has_user(failing_user) { Outcome::new(Status::Failed, error) } else { outcome }
    })
}

const TWO_USERS: &str = "tasks: [{user: ann}, {user: bob}]";
const OVERLAPPING_USERS: &str = "tasks: [{user: ann}, {user: bob, overlap: true}]";

#[test]
fn a_behaviour_exempts_only_the_task_that_it_selects() {
    let yaml = format!("{TWO_USERS}\nscript: [{{task: 1, behaves: stops-early}}]");
    fail_one_task(&yaml, "ann", "no tool was called").assert_violations("");
    fail_one_task(&yaml, "ann", "IndexError: list index out of range").assert_violations("crash?");
    fail_one_task(&yaml, "bob", "the quota is used").assert_violations("crash?");
    fail_one_task(&yaml, "bob", "IndexError: list index out of range").assert_violations("crash/failed");
}

#[test]
fn only_a_rate_limit_or_a_concurrent_slow_operation_of_another_task_may_explain_a_failure() {
    for (tasks, entry, expected) in [
        (TWO_USERS, "", "crash/failed"),
        (TWO_USERS, "{task: 1, fault: rate-limit}", "crash?"),
        (TWO_USERS, "{task: 1, turn: 1, takes: 6s}", "crash/failed"),
        (OVERLAPPING_USERS, "{task: 1, turn: 1, takes: 6s}", "crash?"),
    ] {
        fail_one_task(&format!("{tasks}\nscript: [{entry}]"), "bob", "unavailable")
            .assert_violations(expected);
    }
}

#[test]
fn a_fault_of_an_unknown_task_exempts_each_task_that_was_running() {
    run_scenario(&format!("{OVERLAPPING_USERS}\nscript: [{{fault: bad-request}}]"), |app| async move {
        app.start_chat_about("Pick a route.", "router", &[]).run_to_outcome().await
    })
    .assert_violations("");
}

#[test]
fn a_model_that_skips_its_tools_exempts_a_failure_only_if_it_saw_an_earlier_error() {
    for (extra_entry, expected) in [("{task: 1, tool: read, fault: fail-before}", ""), ("", "crash/failed")] {
        let yaml = format!(
            "
            tasks: [{{}}, {{}}]
            agents: {{lead: {{}}}}
            tools: {{read: {{}}}}
            script: [{{behaves: gives-up}}, {extra_entry}]"
        );
        run_scenario(&yaml, |app| async move {
            let (mut chat, history) = (app.start_chat("lead", &["read"]), app.shared_messages.lock().clone());
            let status = if history.is_empty() { Status::Complete } else { Status::Failed };
            chat.request.messages.splice(0..0, history);
            let answer = chat.run_to_answer().await;
            *app.shared_messages.lock() = chat.request.messages;
            Outcome::new(status, &*answer)
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_task_that_has_done_work_may_be_interrupted_by_its_thread_but_not_rejected() {
    for (status, expected) in [(Status::Cancelled, "crash?"), (Status::Failed, "crash/failed")] {
        let yaml = "tasks: [{input: Book a room}, {input: Wait for me, overlap: true}]";
        run_scenario(yaml, move |app| async move {
            let outcome = app.start_chat("lead", &[]).run_to_outcome().await;
            if app.task.input.starts_with("Book") { build_outcome(status) } else { outcome }
        })
        .assert_violations(expected);
    }
}

/// Fails the task if the model passes a negative `amount`.
async fn reject_negative_amount(app: App) -> Outcome {
    let mut chat = app.start_chat("lead", &["pay"]);
    let fields = serde_json::json!({"amount": {"type": "integer"}});
    chat.request.tools = vec![control::define_tool("pay", "Pays.", fields)];
    match run_with_timeout(60_000, chat.request_reply()).await {
        Some(Ok(reply)) if reply.calls.iter().any(|call| call.arguments.contains('-')) => {
            Outcome::new(Status::Failed, "ValueError: amount is negative")
        }
        _ => build_outcome(Status::Partial),
    }
}

#[test]
fn a_task_may_reject_generated_arguments_but_not_scripted_ones() {
    let (report, _) = explore("tools: {pay: {effect: true}}", 60, reject_negative_amount);
    assert!(report.findings.is_empty(), "{report}");
    assert!(
        report.iter_suppressions().any(|suppression| suppression.reason.contains("generated")),
        "{report}"
    );
    run_scenario("{tools: {pay: {}}, script: [{tool: pay, args: {amount: -5}}]}", reject_negative_amount)
        .assert_violations("crash/failed");
}

#[test]
fn a_behaviour_in_later_background_work_does_not_exempt_a_failure() {
    run_scenario(
        "{agents: {indexer: {background: true}}, script: [{behaves: stops-early}]}",
        |app| async move {
            tokio::spawn(async move {
                sleep_seconds(1).await;
                app.start_chat("indexer", &[]).run_to_answer().await
            });
            build_outcome(Status::Failed)
        },
    )
    .assert_violations("crash/failed");
}

#[test]
fn a_transient_fault_need_not_be_survived_after_an_injected_delay() {
    for (latency, expected) in [("100ms", "crash/transient"), ("61s", "")] {
        let yaml = format!(
            "{{promises: [transient-fault-recovery], script: [{{fault: rate-limit, takes: {latency}, times: 1}}]}}"
        );
        run_scenario(&yaml, |app| async move { app.start_chat("lead", &[]).run_to_outcome().await })
            .assert_findings(expected);
    }
}

#[test]
fn a_transient_fault_on_a_branch_must_be_survived_if_that_branch_can_complete() {
    let yaml = "promises: [transient-fault-recovery]
tools: {route: {}}
script: [{tool: route, args: {input: support}}, {turn: 2, fault: server-error, times: 1}]";
    for (can_complete, expected) in [(true, "crash/transient"), (false, "")] {
        run_scenario(yaml, move |app| async move {
            let outcome = app.start_chat("lead", &["route"]).run_to_outcome().await;
            if can_complete { outcome } else { build_outcome(Status::Partial) }
        })
        .assert_findings(expected);
    }
}

#[test]
fn a_newer_message_may_cancel_a_task_that_waits_to_retry() {
    let yaml = "promises: [transient-fault-recovery]
tasks: [{user: ann}, {user: ann, overlap: true}]
script: [{task: 1, fault: rate-limit, times: 1}]";
    run_scenario(yaml, |app| async move {
        match app.start_chat("lead", &[]).run_tools_until_answer().await {
            Ok(answer) => build_complete_outcome(&answer),
            Err(_) => build_outcome(Status::Cancelled),
        }
    })
    .assert_run(has_suppression("crash", "thread was busy"))
    .assert_no_findings();
}
