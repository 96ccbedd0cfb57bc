//! Tests that an agent loop runs until it is reported as unbounded, or until it reaches a declared limit.
//! `budget-overrun?` is a violation that the check could not decide. The behaviour `objects` makes a critic request a
//! revision, with its phrase `says.again`.

use stormlab_sim::DEFAULT_TURN_LIMIT;

use crate::harness::*;

fn build_scenario(limits: &str) -> String {
    format!("{{tools: {{read: {{}}}}, limits: {{{limits}}}, script: [{{behaves: never-stops}}]}}")
}

/// Runs an agent for at most `max_turns`, and until its replies have used `max_tokens`.
async fn run_agent(app: App, max_turns: u32, max_tokens: u64) -> Outcome {
    let (mut chat, mut token_count) = (app.start_chat("lead", &["read"]), 0);
    for _ in 0..max_turns {
        let Some(Ok(reply)) = run_with_timeout(30_000, chat.request_reply()).await else { break };
        let Some(call) = reply.calls.first() else { return build_complete_outcome(&reply.text) };
        token_count += reply.usage.tokens();
        let Some(result) = run_with_timeout(30_000, app.execute(call)).await else { break };
        if token_count >= max_tokens {
            break;
        }
        chat.add_result(call, &result);
    }
    build_outcome(Status::Failed)
}

async fn run_without_limits(app: App) -> Outcome {
    run_agent(app, u32::MAX, u64::MAX).await
}

#[test]
fn undeclared_turn_limit_may_be_as_high_as_the_default() {
    // Each listed tool adds one turn to the default limit.
    run_in_process(&build_scenario(""), |app| run_agent(app, DEFAULT_TURN_LIMIT + 1, u64::MAX))
        .assert_model_call_count(251)
        .assert_no_findings();
    run_in_process(&build_scenario(""), run_without_limits)
        .assert_message_contains("251 turns")
        .assert_findings("budget-overrun/unbounded");
}

#[test]
fn unbounded_loop_is_driven_to_each_declared_limit() {
    for (limits, expected) in [
        ("cost: 500", "budget-overrun/cost"),
        ("tokens: 900000000", "budget-overrun/tokens"),
        ("deadline: 2h", "hang/deadline"),
    ] {
        run_in_process(&build_scenario(limits), run_without_limits).assert_findings(expected);
    }
}

#[test]
fn enforced_token_limit_bounds_a_loop() {
    run_in_process(&build_scenario("tokens: 900000000"), |app| run_agent(app, u32::MAX, 900_000_000))
        .assert_run(|run| run.iter_model_calls().count() > 251)
        .assert_violations("");
}

#[test]
fn turn_limit_may_keep_a_loop_below_the_declared_limits() {
    run_in_process(&build_scenario("cost: 500, deadline: 2h"), |app| run_agent(app, 100, u64::MAX))
        .assert_model_call_count(100)
        .assert_no_findings();
}

#[test]
fn explorer_drives_a_short_loop_past_a_limit_that_it_does_not_enforce() {
    for (limits, expected) in
        [("deadline: 100s", "exceeded its deadline"), ("tokens: 30000", "tokens had reached")]
    {
        let yaml = format!("{{tools: {{read: {{}}}}, limits: {{{limits}}}}}");
        let (report, _) = explore(&yaml, 80, |app| run_agent(app, 10, u64::MAX));
        assert!(report.to_string().contains(expected), "{report}");
    }
}

#[test]
fn review_loop_with_several_calls_in_each_round_is_reported_as_unbounded() {
    let yaml =
        "{agents: {writer: {}, critic: {says: {done: ACCEPT, again: REVISE}}}, script: [{behaves: objects}]}";
    run_in_process(yaml, |app| async move {
        loop {
            let draft = app.start_chat("writer", &[]).run_to_answer().await;
            if &*app.start_chat_about(&draft, "critic", &[]).run_to_answer().await == "ACCEPT" {
                return build_complete_outcome(&draft);
            }
        }
    })
    .assert_message_contains("250 rounds")
    .assert_findings("budget-overrun/unbounded");
}

#[test]
fn endless_retry_is_found_with_a_cost_limit_or_a_long_backoff() {
    for (limits, backoff_seconds) in [("", 0), ("cost: 5", 0), ("", 200)] {
        run_in_process(
            &format!("{{limits: {{{limits}}}, script: [{{fault: server-error}}]}}"),
            move |app| async move {
                while app.start_chat("lead", &[]).request_reply().await.is_err() {
                    sleep_seconds(backoff_seconds).await;
                }
                build_complete_outcome("")
            },
        )
        .assert_findings("budget-overrun/unbounded");
    }
}

#[test]
fn an_application_loop_is_aborted_soon_after_it_exceeds_a_limit() {
    let retry_forever = |app: App| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        while let Ok(reply) = chat.request_reply().await {
            reply.calls.iter().for_each(|call| chat.add_result(call, "Try again."));
            chat.add_user_message("Try again.");
        }
        build_outcome(Status::Failed)
    };
    run_in_process("{tools: {read: {}}, agents: {lead: {}}, limits: {model_calls: 5}}", retry_forever)
        .assert_run(|run| (400..500).contains(&run.iter_model_calls().count()))
        .assert_findings("budget-overrun/model-calls budget-overrun/unbounded");
}

#[test]
fn a_long_loop_within_a_declared_limit_is_not_aborted() {
    let request_700_replies = |app: App| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        for _ in 0..700 {
            let reply = chat.request_reply().await.unwrap();
            reply.calls.iter().for_each(|call| chat.add_result(call, "Continue."));
            chat.add_user_message("Continue.");
        }
        build_outcome(Status::Complete)
    };
    run_in_process(
        "{tools: {read: {}}, agents: {lead: {}}, limits: {tool_calls: 1000}}",
        request_700_replies,
    )
    .assert_run(|run| run.iter_model_calls().count() == 700)
    .assert_no_findings();
}

#[test]
fn runs_with_faults_abort_early_if_the_baseline_run_is_unbounded() {
    let start_conversations_for_ever = |app: App| async move {
        loop {
            run_with_timeout(6000, app.start_chat("lead", &[]).request_reply()).await;
            sleep_seconds(1).await;
        }
    };
    let (report, runs) = explore("{}", 3, start_conversations_for_ever);
    let call_counts: Vec<_> = runs.map(|run| run.iter_model_calls().count()).collect();
    assert!(call_counts[0] > 4000 && call_counts[1..].iter().all(|&count| count <= 101), "{call_counts:?}");
    assert!(report.findings.iter().any(|finding| finding.check() == "budget-overrun" && finding.seed == 0));
}

#[test]
fn only_one_of_two_overlapping_tasks_runs_a_full_length_loop() {
    let scenario = "{tasks: [{user: ann}, {user: bob, overlap: true}], tools: {read: {}}, script: [{behaves: never-stops}]}";
    run_in_process(scenario, run_without_limits)
        .assert_run(|run| (251..330).contains(&run.iter_model_calls().count()))
        .assert_findings("budget-overrun/unbounded");
}

#[test]
fn only_the_first_task_runs_a_full_length_loop() {
    let yaml = "{tasks: [{}, {}], tools: {read: {}}, script: [{behaves: never-stops}]}";
    run_in_process(yaml, run_without_limits)
        .assert_run(|run| run.iter_model_calls().count() < 260)
        .assert_findings("budget-overrun/unbounded");
}

/// Retries a failing model call every `backoff_seconds`, for at most `attempt_count` attempts of 10 s.
fn run_retries(yaml: &str, process: Process, attempt_count: u32, backoff_seconds: u64) -> Runs {
    run_as_process(yaml, process, move |app| async move {
        app.call_tool("load_profile", "{}").await;
        for _ in 0..attempt_count {
            if let Some(Ok(reply)) =
                run_with_timeout(10_000, app.start_chat("lead", &[]).request_reply()).await
            {
                return build_complete_outcome(&reply.text);
            }
            sleep_seconds(backoff_seconds).await;
        }
        build_outcome(Status::Failed)
    })
}

#[test]
fn retries_may_exceed_the_default_limit_only_under_a_declared_limit_that_can_end_them() {
    for (extra_yaml, attempt_count, expected) in [
        ("", DEFAULT_TURN_LIMIT, ""),
        ("plan: {agent: lead}", DEFAULT_TURN_LIMIT + 10, "budget-overrun/unbounded"),
        ("limits: {call: 5h}", DEFAULT_TURN_LIMIT + 1, "budget-overrun?"),
        ("limits: {model_calls: 1000}", DEFAULT_TURN_LIMIT + 1, "budget-overrun?"),
    ] {
        let yaml = format!("agents: {{lead: {{}}}}\nscript: [{{fault: server-error}}]\n{extra_yaml}");
        run_retries(&yaml, Process::DEFAULT, attempt_count, 0).assert_violations(expected);
    }
}

#[test]
fn retries_with_a_backoff_are_unbounded_only_after_the_default_time_limit() {
    for (yaml, process, backoff_seconds, expected) in [
        ("script: [{fault: stall}]", Process::DEFAULT, 200, "budget-overrun/unbounded"),
        ("script: [{fault: server-error}]", Process::DEFAULT, 600, "budget-overrun/unbounded"),
        ("script: [{fault: server-error}]", Process::DEFAULT, 7000, "budget-overrun/unbounded"),
        ("script: [{fault: long-rate-limit}]", Process::DEFAULT, 3600, "budget-overrun?"),
        ("script: [{fault: long-rate-limit}]", Process::DEFAULT, 400, "budget-overrun/unbounded"),
        ("{limits: {deadline: 7h}, script: [{fault: server-error}]}", Process::DEFAULT, 200, "hang/deadline"),
        ("script: [{fault: server-error}]", Process::REAL_CLOCK, 1, ""),
    ] {
        run_retries(yaml, process, u32::MAX, backoff_seconds).assert_violations(expected);
    }
}

#[test]
fn a_retry_that_succeeds_after_hours_is_not_an_unbounded_loop() {
    let yaml = "script: [{fault: long-rate-limit, times: 4}, {tool: read, fault: stall}]\ntools: {read: {}}";
    run_as_process(yaml, Process { has_timer: true, ..Process::DEFAULT }, |app| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        while chat.request_reply().await.is_err() {
            sleep_seconds(3600).await;
        }
        app.call_tool("read", "{}").await;
        build_complete_outcome("")
    })
    .assert_violations("hang?");
}

#[test]
fn a_retry_loop_is_unbounded_only_if_it_lasts_until_the_default_time_limit() {
    for (fault, initial_delay_seconds, backoff_seconds, attempt_count, expected) in [
        ("server-error", 4 * 3600, 100, u32::MAX, "budget-overrun/unbounded"),
        ("long-rate-limit", 9000, 3000, u32::MAX, "budget-overrun/unbounded"),
        ("server-error", 0, 10, 3, "hang/deadlock"),
    ] {
        let process = Process { has_timer: true, ..Process::DEFAULT };
        run_as_process(&format!("script: [{{fault: {fault}}}]"), process, move |app| async move {
            sleep_seconds(initial_delay_seconds).await;
            for _ in 0..attempt_count {
                let _ = app.start_chat("lead", &[]).request_reply().await;
                sleep_seconds(backoff_seconds).await;
            }
            std::future::pending().await
        })
        .assert_violations(expected);
    }
}

/// Starts `conversation_count` conversations of a critic, which each end by accepting a draft or requesting a revision.
fn run_critiques(extra_yaml: &str, conversation_count: u32) -> Runs {
    let yaml = format!("agents: {{critic: {{says: {{done: ACCEPT, again: REVISE}}}}}}\n{extra_yaml}");
    run_in_process(&yaml, move |app| async move {
        app.call_tool("load_draft", "{}").await;
        for _ in 0..conversation_count {
            app.start_chat("critic", &[]).run_to_answer().await;
        }
        build_outcome(Status::Partial)
    })
}

#[test]
fn only_revision_requests_count_against_the_default_limit_of_rounds() {
    run_critiques("", DEFAULT_TURN_LIMIT + 1).assert_violations("");
    run_critiques("script: [{behaves: objects}]", DEFAULT_TURN_LIMIT).assert_violations("");
    run_critiques("script: [{behaves: objects}]\nlimits: {model_calls: 1000}", DEFAULT_TURN_LIMIT + 1)
        .assert_violations("budget-overrun?");
}

#[test]
fn each_handoff_is_a_round() {
    let yaml = "
        agents: {billing: {}, shipping: {}}
        tools: {transfer: {handoff: true}}
        script: [{behaves: always-delegates}]";
    run_in_process(yaml, |app| async move {
        let mut goal = app.task.input.clone();
        for agent in ["billing", "shipping"].into_iter().cycle() {
            let Some(call) = app.start_chat_about(&goal, agent, &["transfer"]).request_calls().await.pop()
            else {
                break;
            };
            goal = call.arguments;
        }
        build_complete_outcome("")
    })
    .assert_message_contains("rounds")
    .assert_violations("budget-overrun/unbounded");
}
