//! Tests the `lost-work` check: finished results reach the agent or the outcome that needs them. In a scenario, `plan`
//! is a workflow of agents, and `promises` lists the application's guarantees. The rule `left-out` is a finished answer
//! that a partial or failed outcome omits. The behaviour `objects` makes a critic request a revision.

use crate::harness::*;

const FAN_OUT_SCENARIO: &str = "
    agents: {lead: {}, clerk: {}}
    tools: {clerk: {delegates: true}}
    script: [{agent: lead, tool: clerk, behaves: fans-out}]";

/// Starts a child for the first of two delegations, and lets `build_second_result` answer the other.
fn run_one_child_for_two_calls(yaml: &str, build_second_result: fn(&Text) -> Text) -> Runs {
    run_scenario(yaml, move |app| async move {
        let mut lead = app.start_chat("lead", &["clerk"]);
        let calls = lead.request_calls().await;
        let answer = app.delegate(&calls[0], &[]).await;
        lead.add_result(&calls[0], &answer);
        lead.add_result(&calls[1], &build_second_result(&answer));
        lead.run_to_outcome().await
    })
}

#[test]
fn a_delegation_may_be_refused_but_not_given_a_siblings_answer() {
    run_one_child_for_two_calls(FAN_OUT_SCENARIO, |_| "One at a time.".into())
        .assert_model_call_count(3)
        .assert_no_findings();
    run_one_child_for_two_calls(FAN_OUT_SCENARIO, Text::clone).assert_findings("lost-work/misdelivered");
}

#[test]
fn a_childs_answer_is_not_overwritten_by_its_siblings() {
    run_scenario(FAN_OUT_SCENARIO, |app| async move {
        let mut lead = app.start_chat("lead", &["clerk"]);
        let (calls, mut last_answer) = (lead.request_calls().await, Text::default());
        for call in &calls {
            last_answer = app.delegate(call, &[]).await;
        }
        calls.iter().for_each(|call| lead.add_result(call, &last_answer));
        lead.run_to_outcome().await
    })
    .assert_findings("lost-work/dropped");
}

/// If any tool call in a batch fails, sends that error as the result of every call.
async fn discard_batch_on_failure(app: App) -> Outcome {
    let mut chat = app.start_chat("lead", &["read", "search", "fetch"]);
    let (calls, mut results) = (chat.request_calls().await, Vec::new());
    for call in &calls {
        results.push(app.ports.tools.execute(&call.name, &call.arguments, None).await);
    }
    let error = results.iter().find_map(|result| result.clone().err());
    for (call, result) in calls.iter().zip(results) {
        chat.add_result(call, &error.clone().map_or_else(|| result.unwrap(), |error| error.0));
    }
    chat.run_to_outcome().await
}

#[test]
fn a_siblings_failure_must_not_discard_a_result() {
    let yaml =
        |extra_entry| format!("{{tools: {{'*': {{}}}}, script: [{{behaves: batches}}, {extra_entry}]}}");
    run_scenario(&yaml(""), discard_batch_on_failure).assert_execution_count(3).assert_no_findings();
    run_scenario(&yaml("{tool: fetch, fault: fail-before}"), discard_batch_on_failure)
        .assert_findings("lost-work/dropped");
}

#[test]
fn a_wrapper_that_always_rewords_a_result_is_not_lost_work() {
    let reword = |app: App, call| async move { format!("{} bytes", app.execute(&call).await.len()).into() };
    run_scenario("tools: {read: {}}", move |app| async move {
        app.start_chat("lead", &["read"]).run_loop(reword).await.into()
    })
    .assert_execution_count(1)
    .assert_no_findings();
}

#[test]
fn history_may_be_trimmed() {
    run_scenario(
        "{tools: {read: {}}, script: [{tool: read, behaves: fans-out, times: 5}]}",
        |app| async move {
            let mut chat = app.start_chat("lead", &["read"]);
            for (index, call) in chat.request_calls().await.iter().rev().enumerate() {
                let result = app.execute(call).await;
                chat.add_result(call, if index < 2 { &result } else { "Cleared." });
            }
            chat.run_to_outcome().await
        },
    )
    .assert_execution_count(5)
    .assert_no_findings();
}

#[test]
fn history_may_be_summarised() {
    run_scenario(
        "{agents: {lead: {}}, tools: {read: {}}, script: [{behaves: never-stops, times: 2}]}",
        |app| async move {
            let mut chat = app.start_chat("lead", &["read"]);
            while let Some(call) = chat.request_calls().await.pop() {
                chat.add_result(&call, &app.execute(&call).await);
                if chat.request.messages.len() > 3 {
                    let summary =
                        app.start_chat_about(&chat.format_transcript(), "brief", &[]).run_to_answer().await;
                    chat.request.messages = vec![Message::User(summary)];
                }
            }
            build_complete_outcome("")
        },
    )
    .assert_tree("root lead 3, auxiliary summariser 1")
    .assert_no_findings();
}

const TWO_AGENTS_SCENARIO: &str = "agents: {north: {required: true}, south: {}}";

/// Runs the agents `north` and `south` in order, and returns `status` with only the answer of `south`.
fn run_and_keep_last_answer(yaml: &str, status: Status) -> Runs {
    run_scenario(yaml, move |app| async move {
        app.start_chat("north", &[]).run_to_outcome().await;
        Outcome { status, ..app.start_chat("south", &[]).run_to_outcome().await }
    })
    .assert_model_call_count(2)
}

#[test]
fn the_answer_of_a_required_step_is_used() {
    run_and_keep_last_answer(
        &format!("{TWO_AGENTS_SCENARIO}\nplan: {{parallel: [{{agent: north}}, {{agent: south}}]}}"),
        Status::Complete,
    )
    .assert_findings("lost-work/unused");
}

#[test]
fn a_race_may_drop_an_answer() {
    run_and_keep_last_answer(
        &format!("{TWO_AGENTS_SCENARIO}\nplan: {{any: [{{agent: north}}, {{agent: south}}]}}"),
        Status::Complete,
    )
    .assert_no_findings();
    run_and_keep_last_answer("agents: {north: {}, south: {}}", Status::Complete).assert_no_findings();
}

#[test]
fn failing_fast_loses_work_only_where_partial_results_are_promised() {
    let yaml = format!("{TWO_AGENTS_SCENARIO}\nscript: [{{agent: south, fault: bad-request}}]");
    run_and_keep_last_answer(&yaml, Status::Failed).assert_no_findings();
    let yaml = format!("{yaml}\npromises: [partial-results]");
    run_and_keep_last_answer(&yaml, Status::Failed).assert_findings("lost-work/left-out");
    run_scenario(&yaml, |app| async move {
        let north = app.start_chat("north", &[]).run_to_answer().await;
        app.start_chat("south", &[]).run_to_outcome().await;
        Outcome::new(Status::Partial, &*north)
    })
    .assert_no_findings();
}

#[test]
fn a_draft_may_be_superseded() {
    let yaml = "
        agents: {writer: {required: true}, critic: {says: {done: APPROVED, again: REVISE}}}
        promises: [partial-results]
        script: [{agent: critic, behaves: objects}]";
    run_scenario(yaml, |app| async move {
        let mut draft = Text::default();
        for _ in 0..3 {
            draft = app.start_chat("writer", &[]).run_to_answer().await;
            app.start_chat_about(&draft, "critic", &[]).run_to_answer().await;
        }
        Outcome::new(Status::Partial, &*draft)
    })
    .assert_model_call_count(6)
    .assert_no_findings();
}

#[test]
fn a_required_childs_answer_that_is_always_dropped_is_reported() {
    let yaml = "{agents: {lead: {}, clerk: {required: true}}, tools: {clerk: {delegates: true}}}";
    run_scenario(yaml, |app| async move {
        let mut lead = app.start_chat("lead", &["clerk"]);
        let call = lead.request_call().await;
        app.delegate(&call, &[]).await;
        lead.add_result(&call, "ok");
        lead.run_to_outcome().await
    })
    .assert_findings("lost-work/dropped");
}

#[test]
fn one_of_two_results_with_the_same_id_may_be_dropped() {
    let yaml =
        "{tools: {read: {}}, script: [{tool: read, behaves: fans-out, times: 2}, {behaves: reuses-ids}]}";
    run_scenario(yaml, |app| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        let calls = chat.request_calls().await;
        app.execute(&calls[0]).await;
        chat.add_result(&calls[1], &app.execute(&calls[1]).await);
        chat.run_to_outcome().await
    })
    .assert_execution_count(2)
    .assert_no_findings();
}

#[test]
fn a_limit_on_unobserved_tools_is_inconclusive() {
    let (report, _) =
        explore("{tools: {read: {}}, limits: {tool_calls: 2, model_calls: 9}}", 6, |app| async move {
            let run_uninstrumented_tool = |_, _| async { Text::from("Read.") };
            run_with_timeout(4000, app.start_chat("lead", &["read"]).run_loop(run_uninstrumented_tool))
                .await
                .map_or(build_outcome(Status::Partial), Into::into)
        });
    assert!(
        report.list_inconclusive_reasons()[0].starts_with("`read` was called, but no execution was observed"),
        "{report}"
    );
}

#[test]
fn a_cached_delegation_may_share_a_siblings_answer() {
    let yaml = FAN_OUT_SCENARIO.replace("delegates: true", "delegates: true, cached: true");
    run_one_child_for_two_calls(&yaml, Text::clone).assert_violations("");
}

#[test]
fn the_refusal_of_a_delegation_may_quote_an_earlier_answer() {
    let yaml = FAN_OUT_SCENARIO.replace("fans-out", "always-delegates, times: 2");
    run_scenario(&yaml, |app| async move {
        let mut lead = app.start_chat("lead", &["clerk"]);
        let call = lead.request_call().await;
        let answer = app.delegate(&call, &[]).await;
        lead.add_result(&call, &answer);
        lead.run_loop(|_, _| async { format!("Refused. You already have: {answer}").into() }).await.into()
    })
    .assert_violations("");
}

#[test]
fn an_answer_is_kept_if_it_reached_an_agent_that_then_answered() {
    for status in [Status::Complete, Status::Partial] {
        run_scenario(&format!("{TWO_AGENTS_SCENARIO}\npromises: [partial-results]"), move |app| async move {
            let answer = app.start_chat("north", &[]).run_to_answer().await;
            Outcome { status, ..app.start_chat_about(&answer, "south", &[]).run_to_outcome().await }
        })
        .assert_violations("");
    }
}

#[test]
fn a_partial_outcome_needs_the_last_draft_but_no_verdict() {
    for (critic_config, tools, script, keeps_draft, expected) in [
        ("", &["verdict"][..], "", true, ""),
        ("output: {approved: [true, false]}", &[], "", true, ""),
        ("", &["verdict"], "{behaves: objects}", false, "lost-work/left-out"),
    ] {
        let yaml = format!(
            "
            plan: {{review: {{producer: writer, critic: critic}}}}
            agents: {{writer: {{}}, critic: {{{critic_config}}}}}
            promises: [partial-results]
            script: [{script}]"
        );
        run_scenario(&yaml, move |app| async move {
            let draft = app.start_chat("writer", &[]).run_to_answer().await;
            let mut critic = app.start_chat_about(&draft, "critic", tools);
            critic.request.format = tools.is_empty().then(|| control::Verdict::definition().parameters);
            critic.request_calls().await;
            Outcome::new(Status::Partial, if keeps_draft { &draft } else { "" })
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_partial_outcome_needs_the_answer_in_a_finishing_call() {
    run_scenario("{tools: {submit: {finishes: true}}, promises: [partial-results]}", |app| async move {
        app.start_chat("writer", &["submit"]).request_call().await;
        build_outcome(Status::Partial)
    })
    .assert_violations("lost-work/left-out");
}
