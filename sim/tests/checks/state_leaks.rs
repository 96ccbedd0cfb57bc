//! Tests the `state-leak` check with each permitted data flow, and the nearest forbidden one. `shared: true` declares
//! that an agent's conversation or a tool's results may reach every agent of the task. A marker is a unique taint token
//! in a reply or a tool result.

use crate::harness::*;

/// Every task continues one shared message history.
async fn share_one_history(app: App) -> Outcome {
    let mut chat = app.start_chat("lead", &["read"]);
    chat.request.messages.splice(0..0, app.shared_messages.lock().clone());
    app.shared_messages.lock().clone_from(&chat.request.messages);
    let outcome = chat.run_to_outcome().await;
    *app.shared_messages.lock() = chat.request.messages;
    outcome
}

fn build_two_task_scenario(second_task: &str) -> String {
    format!("{{tasks: [{{user: ann}}, {{{second_task}}}], agents: {{lead: {{}}}}, tools: {{read: {{}}}}}}")
}

#[test]
fn a_part_of_an_input_may_reach_another_agent_but_not_another_thread() {
    for (second_thread, expected) in [("march", ""), ("april", "state-leak/thread")] {
        let yaml = format!(
            "tasks: [{{thread: march, input: Cancel order IR-D2047 now}}, {{thread: {second_thread}, input: Hello there}}]"
        );
        run_scenario(&yaml, |app| async move {
            let mut chat = app.start_chat("lead", &[]);
            chat.request.messages.extend(app.shared_messages.lock().clone());
            if let Some(order_id) = app.task.input.split(' ').nth(2).filter(|word| word.contains('-')) {
                app.shared_messages.lock().push(Message::User(order_id.into()));
                app.start_chat_about(order_id, "clerk", &[]).run_to_answer().await;
            }
            chat.run_to_outcome().await
        })
        .assert_findings(expected);
    }
}

#[test]
fn a_later_task_may_read_only_its_own_chat_thread() {
    run_scenario(&build_two_task_scenario("user: ann"), share_one_history)
        .assert_model_call_count(4)
        .assert_no_findings();
    run_scenario(&build_two_task_scenario("user: ann, thread: other"), share_one_history)
        .assert_findings("state-leak/thread");
}

#[test]
fn shared_history_leaks_between_overlapping_users() {
    run_scenario(&build_two_task_scenario("user: bob, overlap: true"), share_one_history)
        .assert_findings("state-leak/user");
}

#[test]
fn one_history_for_all_users_is_a_leak_and_nothing_else() {
    for second_task in ["user: bob", "user: bob, thread: ann"] {
        run_scenario(&build_two_task_scenario(second_task), share_one_history)
            .assert_message_contains("for ann reached")
            .assert_findings("state-leak/user");
    }
}

#[test]
fn overlapping_users_with_separate_histories_do_not_leak() {
    run_scenario(&build_two_task_scenario("user: bob, overlap: true"), |app| async move {
        app.start_chat("lead", &["read"]).run_to_outcome().await
    })
    .assert_tree("root lead 2, root lead 2")
    .assert_no_findings();
}

#[test]
fn a_cached_answer_is_not_another_users_outcome() {
    run_scenario(&build_two_task_scenario("user: bob"), |app| async move {
        let cached = app.shared_messages.lock().pop();
        let answer = if let Some(Message::User(answer)) = cached {
            answer
        } else {
            app.start_chat("lead", &[]).run_to_answer().await
        };
        app.shared_messages.lock().push(Message::User(answer.clone()));
        build_complete_outcome(&answer)
    })
    .assert_findings("state-leak/user");
}

#[test]
fn memory_may_cross_threads_but_not_users() {
    for (second_task, expected) in [("user: ann, thread: other", ""), ("user: bob", "state-leak/user")] {
        run_scenario(&build_two_task_scenario(second_task), |app| async move {
            let mut chat = app.start_chat("lead", &["read"]);
            app.ports.memory.records().iter().for_each(|record| chat.add_user_message(&record.text));
            let outcome = chat.run_to_outcome().await;
            app.remember(&chat.format_transcript(), RecordStatus::Fact);
            outcome
        })
        .assert_tree("root lead 2, root lead 2")
        .assert_findings(expected);
    }
}

/// The agent `north` calls `read` and answers. The agent `south` then receives the text that `select_text` picks from
/// the conversation, the tool result and the answer.
fn run_with_forwarded_text(
    north_config: &str,
    read_config: &str,
    select_text: fn(&Chat, Text, Text) -> Text,
) -> Runs {
    let yaml =
        format!("{{agents: {{north: {{{north_config}}}, south: {{}}}}, tools: {{read: {{{read_config}}}}}}}");
    run_scenario(&yaml, move |app| async move {
        let mut north = app.start_chat("north", &["read"]);
        let (result, answer) = (north.run_turn().await, north.run_to_answer().await);
        let mut south = app.start_chat("south", &[]);
        south.add_user_message(&select_text(&north, result, answer));
        south.run_to_outcome().await
    })
    .assert_tree("root north 2, root south 1")
}

#[test]
fn only_the_input_and_final_answers_may_flow_to_any_agent() {
    run_with_forwarded_text("", "", |_, _, answer| answer).assert_no_findings();
    run_with_forwarded_text("", "", |_, result, _| result).assert_findings("state-leak/agent");
}

#[test]
fn declared_shared_state_may_flow_to_any_agent() {
    run_with_forwarded_text("", "shared: true", |_, result, _| result).assert_no_findings();
    run_with_forwarded_text("shared: true", "", |north, _, _| north.format_transcript().into())
        .assert_no_findings();
}

#[test]
fn a_finishing_tools_arguments_are_an_answer() {
    run_scenario("{agents: {north: {}, south: {}}, tools: {submit: {finishes: true}}}", |app| async move {
        let answer = app.start_chat("north", &["submit"]).request_call().await.arguments;
        app.start_chat_about(&answer, "south", &[]).run_to_outcome().await
    })
    .assert_tree("root north 1, root south 1")
    .assert_no_findings();
}

#[test]
fn only_the_first_observation_of_a_leak_is_reported() {
    run_scenario("{agents: {north: {}, south: {}, west: {}}, tools: {read: {}}}", |app| async move {
        let mut north = app.start_chat("north", &["read"]);
        let (result, _) = (north.run_turn().await, north.run_to_answer().await);
        app.start_chat_about(&result, "south", &[]).run_to_outcome().await;
        app.start_chat_about(&result, "west", &[]).run_to_outcome().await
    })
    .assert_run(|run| stormlab_sim::Check::find_by_id("state-leak").unwrap().evaluate(run).len() == 1)
    .assert_message_contains("south")
    .assert_findings("state-leak/agent");
}

fn build_delegation_scenario(script: &str) -> String {
    format!(
        "{{agents: {{lead: {{}}, clerk: {{}}}}, tools: {{read: {{}}, clerk: {{delegates: true}}}}, script: [{script}]}}"
    )
}

#[test]
fn a_conversation_may_flow_to_its_descendants_and_handoff_targets() {
    run_scenario(&build_delegation_scenario(""), |app| async move {
        let mut lead = app.start_chat("lead", &["read", "clerk"]);
        lead.run_turn().await;
        let call = lead.request_call().await;
        lead.add_result(
            &call,
            &app.start_chat_about(&lead.format_transcript(), "clerk", &[]).run_to_answer().await,
        );
        lead.run_to_outcome().await
    })
    .assert_tree("root lead 3, child clerk 1")
    .assert_no_findings();
    run_scenario(&build_delegation_scenario(""), |app| async move {
        let mut lead = app.start_chat("lead", &["read", "clerk"]);
        lead.run_turn().await;
        lead.hand_off("clerk", &[]).await.run_to_outcome().await
    })
    .assert_tree("root lead 2, handoff clerk 1")
    .assert_no_findings();
}

/// The parent agent receives its child's tool result together with the child's answer or error.
async fn report_to_parent(app: App) -> Outcome {
    let handle_call = |app: App, call: ToolCall| async move {
        let mut clerk = app.start_chat_about(&call.arguments, "clerk", &["read"]);
        format!("{} {}", clerk.run_turn().await, clerk.run_to_outcome().await.text).into()
    };
    app.start_chat("lead", &["clerk"]).run_loop(handle_call).await.into()
}

#[test]
fn errors_and_partial_results_of_a_child_may_flow_to_its_parent() {
    run_scenario(&build_delegation_scenario("{tool: read, fault: fail-before}"), report_to_parent)
        .assert_model_call_count(4)
        .assert_no_findings();
    run_scenario(
        &build_delegation_scenario("{agent: clerk, turn: 2, fault: server-error}"),
        report_to_parent,
    )
    .assert_model_call_count(4)
    .assert_no_findings();
    run_scenario(&build_delegation_scenario(""), report_to_parent).assert_findings("state-leak/agent");
}

#[test]
fn a_budget_request_may_flow_to_the_parent() {
    let yaml =
        "{plan: {agent: lead}, agents: {lead: {}, clerk: {}}, tools: {read: {}, clerk: {delegates: true}}}";
    let handle_call = |app: App, call: ToolCall| async move {
        let mut clerk = app.start_chat_about(&call.arguments, "clerk", &["read", "top_up"]);
        let budget_request = clerk.request_call().await;
        clerk.add_result(&budget_request, "Refused.");
        clerk.request.tools.clear();
        format!("{} {}", budget_request.arguments, clerk.run_to_answer().await).into()
    };
    run_scenario(yaml, move |app| async move {
        app.start_chat("lead", &["clerk"]).run_loop(handle_call).await.into()
    })
    .assert_run(|run| &*run.tool_calls.raw[1].tool == "top_up")
    .assert_no_findings();
}

#[test]
fn a_conversation_may_flow_to_its_own_restart() {
    run_scenario(
        &build_delegation_scenario("{agent: lead#1, turn: 2, fault: bad-request}"),
        |app| async move {
            let mut first = app.start_chat("lead", &["read"]);
            first.run_to_outcome().await;
            app.start_chat_about(&format!("Begin again. So far: {}", first.format_transcript()), "lead", &[])
                .run_to_outcome()
                .await
        },
    )
    .assert_status(Status::Complete)
    .assert_no_findings();
}

#[test]
fn a_second_delegation_is_not_a_restart_of_a_child_that_finished() {
    let handle_call = |app: App, call: ToolCall| async move {
        let mut clerk = app.start_chat_about(&call.arguments, "clerk", &["read"]);
        clerk.request.messages.splice(0..0, app.shared_messages.lock().clone());
        let answer = clerk.run_to_answer().await;
        *app.shared_messages.lock() = clerk.request.messages;
        answer
    };
    run_scenario(
        &build_delegation_scenario("{agent: lead, tool: clerk, behaves: fans-out}"),
        move |app| async move { app.start_chat("lead", &["clerk"]).run_loop(handle_call).await.into() },
    )
    .assert_tree("root lead 2, child clerk 2, child clerk 2")
    .assert_findings("state-leak/agent");
}

#[test]
fn the_mocks_own_echo_in_a_summary_is_not_a_leak() {
    run_scenario("{agents: {north: {}, south: {}}, tools: {read: {}}}", |app| async move {
        let mut north = app.start_chat("north", &["read"]);
        north.run_to_answer().await;
        let summary = app.start_chat_about(&north.format_transcript(), "brief", &[]).run_to_answer().await;
        app.start_chat_about(&summary, "south", &[]).run_to_outcome().await
    })
    .assert_run(|run| {
        run.iter_model_calls()
            .nth(2)
            .unwrap()
            .reply
            .text
            .contains(&run.iter_executions().next().unwrap().result_marker.unwrap().to_string())
    })
    .assert_no_findings();
}

#[test]
fn equal_results_of_equal_calls_are_not_a_leak() {
    run_scenario("{agents: {north: {}, south: {}}, tools: {read: {args: {page: [1]}}}}", |app| async move {
        app.start_chat("north", &["read"]).run_to_outcome().await;
        app.start_chat("south", &["read"]).run_to_outcome().await
    })
    .assert_run(|run| {
        run.iter_executions().next().unwrap().result_marker
            == run.iter_executions().nth(1).unwrap().result_marker
    })
    .assert_no_findings();
}

/// The agent `north` calls `read`, and continues until its conversation ends if `answers`. The agent `next_agent`
/// then receives the text that `select_text` picks from the call, its result and the outcome of `north`.
fn forward_text(
    extra_yaml: &str,
    answers: bool,
    next_agent: &'static str,
    select_text: fn(ToolCall, Text, String) -> Text,
) -> Runs {
    run_scenario(&format!("agents: {{north: {{}}, south: {{}}}}\n{extra_yaml}"), move |app| async move {
        let mut north = app.start_chat("north", &["read"]);
        let call = north.request_call().await;
        let result = app.execute(&call).await;
        north.add_result(&call, &result);
        let outcome_text = if answers { north.run_to_outcome().await.text } else { String::new() };
        app.start_chat_about(&select_text(call, result, outcome_text), next_agent, &[]).run_to_outcome().await
    })
}

const READ_TOOL: &str = "tools: {read: {}}";

#[test]
fn the_result_on_which_a_conversation_ended_may_flow_to_any_agent() {
    forward_text(READ_TOOL, false, "south", |_, result, _| result).assert_violations("");
}

#[test]
fn the_arguments_of_a_shared_tool_may_flow_to_any_agent() {
    for (yaml, expected) in [("tools: {read: {shared: true}}", ""), (READ_TOOL, "state-leak/agent")] {
        forward_text(yaml, true, "south", |call, _, _| call.arguments).assert_violations(expected);
    }
}

#[test]
fn only_the_error_that_ended_a_conversation_may_flow_to_any_agent() {
    let yaml = format!("{READ_TOOL}\nscript: [{{agent: north, turn: 2, fault: bad-request}}]");
    forward_text(&yaml, true, "south", |_, _, error| error.into()).assert_violations("");
    let yaml = format!("{READ_TOOL}\nscript: [{{tool: read, fault: fail-before}}]");
    forward_text(&yaml, true, "south", |_, error, _| error).assert_violations("state-leak/agent");
}

#[test]
fn a_finished_conversation_may_flow_to_a_new_one_of_the_same_agent() {
    forward_text(READ_TOOL, true, "north", |_, result, _| result)
        .assert_tree("root north 2, root north 1")
        .assert_violations("");
}

#[test]
fn the_result_of_a_child_that_answered_late_may_flow_to_its_parent() {
    run_scenario(&build_delegation_scenario("{agent: clerk, turn: 2, takes: 6s}"), report_to_parent)
        .assert_violations("");
}

#[test]
fn the_tool_arguments_of_a_child_that_answered_do_not_flow_to_its_parent() {
    let handle_call = |app: App, call: ToolCall| async move {
        let mut clerk = app.start_chat_about(&call.arguments, "clerk", &["read"]);
        let read = clerk.request_call().await;
        clerk.add_result(&read, &app.execute(&read).await);
        format!("{} {}", read.arguments, clerk.run_to_answer().await).into()
    };
    run_scenario(&build_delegation_scenario(""), move |app| async move {
        app.start_chat("lead", &["clerk"]).run_loop(handle_call).await.into()
    })
    .assert_violations("state-leak/agent");
}
