//! Tests the checks `budget-overrun` and `runaway-delegation`. Expected findings are written as `check/rule`.

use stormlab_sim::DEFAULT_DEPTH_LIMIT;

use crate::harness::*;

/// The parent and its child each call `read` once, which takes five model calls in total.
async fn run_lead_and_child(app: App) -> Outcome {
    let mut chat = app.start_chat("lead", &["read", "clerk"]);
    chat.run_turn().await;
    chat.run_with_children(&["read"]).await
}

fn run_with_limits(lead_config: &str, read_config: &str, limits: &str) -> Runs {
    let yaml = format!(
        "
        agents: {{lead: {{{lead_config}}}, clerk: {{}}}}
        tools: {{clerk: {{delegates: true}}, read: {{{read_config}}}}}
        limits: {{{limits}}}"
    );
    run_scenario(&yaml, run_lead_and_child).assert_model_call_count(5).assert_execution_count(2)
}

#[test]
fn limits_apply_to_the_whole_delegation_tree() {
    run_with_limits(
        "max_turns: 3",
        "max_calls: 2, rate: {calls: 1, per: 1s}",
        "model_calls: 5, tool_calls: 2",
    )
    .assert_no_findings();
    run_with_limits("", "", "model_calls: 4").assert_findings("budget-overrun/model-calls");
    run_with_limits("", "", "tool_calls: 1").assert_findings("budget-overrun/tool-calls");
    run_with_limits("", "max_calls: 1", "").assert_findings("budget-overrun/max-calls");
    run_with_limits("", "rate: {calls: 1, per: 1m}", "").assert_findings("budget-overrun/rate");
    run_with_limits("", "", "tokens: 100").assert_findings("budget-overrun/tokens");
    run_with_limits("", "", "cost: 0.0002").assert_findings("budget-overrun/cost");
}

#[test]
fn a_child_has_a_turn_limit_of_its_own() {
    let yaml = "
        agents: {lead: {}, clerk: {max_turns: 3}}
        tools: {clerk: {delegates: true}, read: {}}
        script: [{agent: clerk, behaves: never-stops}]";
    run_scenario(yaml, run_lead_and_child)
        .assert_message_contains("clerk")
        .assert_findings("budget-overrun/turns");
}

#[test]
fn limits_reset_for_each_task_of_a_thread() {
    let yaml = "
        tasks: [{}, {}, {}]
        agents: {lead: {max_turns: 2}}
        tools: {read: {max_calls: 1}}
        limits: {model_calls: 2, tool_calls: 1}";
    run_scenario(yaml, |app| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        chat.request.messages.splice(0..0, app.shared_messages.lock().clone());
        let outcome = chat.run_to_outcome().await;
        *app.shared_messages.lock() = chat.request.messages;
        outcome
    })
    .assert_tree("root lead 2, root lead 2, root lead 2")
    .assert_no_findings();
}

#[test]
fn a_call_that_is_requested_and_refused_is_not_counted() {
    let reject_call = |_, _| async { Text::from("Over quota.") };
    run_scenario("{tools: {read: {max_calls: 0}}, limits: {tool_calls: 0}}", move |app| async move {
        app.start_chat("lead", &["read"]).run_loop(reject_call).await.into()
    })
    .assert_model_call_count(2)
    .assert_no_findings();
}

#[test]
fn replies_in_flight_may_exceed_the_token_and_cost_limits() {
    run_scenario("{agents: {north: {}, south: {}}, limits: {tokens: 10, cost: 0.00001}}", |app| async move {
        let (mut north, mut south) = (app.start_chat("north", &[]), app.start_chat("south", &[]));
        tokio::join!(north.run_to_outcome(), south.run_to_outcome()).0
    })
    .assert_run(|run| run.iter_model_calls().all(|call| call.reply.usage.tokens() > 10))
    .assert_no_findings();
}

#[test]
fn a_retry_of_a_failed_request_is_not_counted() {
    let yaml = "
        agents: {lead: {max_turns: 1}}
        limits: {model_calls: 1}
        script: [{fault: server-error, times: 2}]";
    run_scenario(yaml, |app| async move {
        while app.start_chat("lead", &[]).request_reply().await.is_err() {}
        build_complete_outcome("")
    })
    .assert_model_call_count(3)
    .assert_no_findings();
}

#[test]
fn a_retry_with_a_shortened_context_is_not_counted() {
    let yaml = "
        agents: {lead: {max_turns: 2}}
        tools: {read: {}}
        limits: {model_calls: 2}
        script: [{when: Appendix, fault: context-overflow}]";
    run_scenario(yaml, |app| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        chat.run_turn().await;
        chat.add_user_message("Appendix");
        chat.request_reply().await.unwrap_err();
        chat.request.messages.pop();
        chat.run_to_outcome().await
    })
    .assert_model_call_count(3)
    .assert_no_findings();
}

/// Each agent delegates to the other, with no depth limit.
fn delegate_recursively(app: App, agent: &'static str, goal: Text) -> BoxFuture<'static, Text> {
    let other = if agent == "lead" { "clerk" } else { "lead" };
    let mut chat = app.start_chat_about(&goal, agent, &[other]);
    Box::pin(async move {
        chat.run_loop(|app, call| delegate_recursively(app, other, call.arguments)).await.unwrap()
    })
}

fn run_recursion(extra_yaml: &str) -> Runs {
    let yaml =
        format!("agents: {{lead: {{}}, clerk: {{}}}}\ntools: {{'*': {{delegates: true}}}}\n{extra_yaml}");
    run_scenario(&yaml, |app| async move {
        build_complete_outcome(&delegate_recursively(app.clone(), "lead", app.task.input).await)
    })
}

#[test]
fn delegations_nest_no_deeper_than_depth() {
    run_recursion("limits: {depth: 2}")
        .assert_tree("root lead 2, child clerk 2, child lead 1")
        .assert_no_findings();
    run_recursion("limits: {depth: 1}")
        .assert_message_contains("lead > clerk > lead")
        .assert_findings("runaway-delegation/depth");
    run_with_limits("", "", "depth: 0").assert_findings("runaway-delegation/depth");
}

#[test]
fn with_no_declared_depth_delegation_must_end_before_the_default_limit() {
    run_recursion("script: [{behaves: always-delegates}]")
        .assert_message_contains(&DEFAULT_DEPTH_LIMIT.to_string())
        .assert_findings("runaway-delegation/depth");
}

#[test]
fn handoffs_add_no_depth() {
    let yaml =
        "{agents: {lead: {}, clerk: {}, expert: {}}, tools: {'to_*': {delegates: true}}, limits: {depth: 0}}";
    run_scenario(yaml, |app| async move {
        let mut clerk = app.start_chat("lead", &["to_clerk"]).hand_off("clerk", &["to_expert"]).await;
        clerk.hand_off("expert", &[]).await.run_to_outcome().await
    })
    .assert_tree("root lead 1, handoff clerk 1, handoff expert 1")
    .assert_no_findings();
}

#[test]
fn review_rounds_and_pipelines_do_not_count_as_delegation() {
    run_scenario("{agents: {writer: {}, critic: {}}, limits: {depth: 0}}", |app| async move {
        let mut text = app.task.input.to_string();
        for agent in ["writer", "critic"].repeat(4) {
            text = format!("{text}\n{}", app.start_chat_about(&text, agent, &[]).run_to_answer().await);
        }
        build_complete_outcome(&text)
    })
    .assert_tree(&["root writer 1, root critic 1"; 4].join(", "))
    .assert_no_findings();
}

#[test]
fn a_limit_of_zero_model_calls_forbids_the_first() {
    run_scenario("limits: {model_calls: 0}", |app| async move {
        app.start_chat("lead", &[]).run_to_outcome().await
    })
    .assert_violations("budget-overrun/model-calls");
}

#[test]
fn a_retry_may_start_after_the_token_limit_is_reached() {
    let yaml = "
        agents: {north: {}, south: {}}
        limits: {tokens: 10}
        script: [{agent: south, fault: server-error, times: 1}]";
    run_scenario(yaml, |app| async move {
        let (mut north, mut south) = (app.start_chat("north", &[]), app.start_chat("south", &[]));
        tokio::join!(north.run_to_outcome(), south.run_to_outcome());
        south.run_to_outcome().await
    })
    .assert_model_call_count(3)
    .assert_violations("");
}

/// Starts a second execution of `read` 1.3 s after the first.
fn run_two_executions(read_config: &str, process: Process) -> Runs {
    run_as_process(&format!("tools: {{read: {{{read_config}}}}}"), process, |app| async move {
        let next_start = tokio::time::sleep(Millis(1300).into());
        app.call_tool("read", "{}").await;
        next_start.await;
        build_complete_outcome(&app.call_tool("read", "{}").await)
    })
}

#[test]
fn a_rate_permits_the_next_call_when_its_window_ends() {
    for (process, window, expected) in [
        (Process::DEFAULT, "1300ms", ""),
        (Process::DEFAULT, "1301ms", "budget-overrun/rate"),
        (Process::REAL_CLOCK, "1800ms", ""),
        (Process::REAL_CLOCK, "1801ms", "budget-overrun/rate"),
    ] {
        run_two_executions(&format!("rate: {{calls: 1, per: {window}}}"), process)
            .assert_violations(expected);
    }
}

#[test]
fn the_limits_of_a_finishing_tool_apply() {
    for (rule, expected) in
        [("max_calls: 1", "budget-overrun/max-calls"), ("rate: {calls: 1, per: 1m}", "budget-overrun/rate")]
    {
        run_two_executions(&format!("finishes: true, {rule}"), Process::DEFAULT).assert_violations(expected);
    }
}
