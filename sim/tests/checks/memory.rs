//! Tests the `memory-misuse` check: errors are not stored as facts, and old results are not presented as new. The rule
//! `recalled` is an error that reaches another thread's prompt, and `summary` a summariser's error that replaces the
//! history.

use crate::harness::*;

const TWO_THREADS_SCENARIO: &str = "
    tasks: [{thread: march}, {thread: april}]
    agents: {lead: {}}
    tools: {read: {}}
    script: [{task: 1, tool: read, fault: fail-before}]";

/// Each task adds the previous task's tool result to its prompt, and stores its own result for the next task. If
/// `status` is `Some`, it also reports a memory write with that status.
fn run_and_store_results(status: Option<RecordStatus>) -> Runs {
    run_scenario(TWO_THREADS_SCENARIO, move |app| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        chat.request.messages.append(&mut app.shared_messages.lock());
        let result = chat.run_turn().await;
        status.into_iter().for_each(|status| app.remember(&result, status));
        app.shared_messages.lock().push(Message::User(result));
        chat.run_to_outcome().await
    })
}

#[test]
fn an_error_is_stored_only_as_a_failure() {
    run_and_store_results(Some(RecordStatus::Fact)).assert_findings("memory-misuse/stored");
    run_and_store_results(Some(RecordStatus::Failed))
        .assert_run(|run| run.trace.memory_writes.len() == 2)
        .assert_no_findings();
}

#[test]
fn an_error_reaches_no_other_thread_without_a_write() {
    run_and_store_results(None).assert_findings("memory-misuse/recalled");
}

#[test]
fn the_model_that_called_a_tool_may_see_its_error() {
    run_scenario(TWO_THREADS_SCENARIO, |app| async move {
        app.start_chat("lead", &["read"]).run_to_outcome().await
    })
    .assert_model_call_count(4)
    .assert_no_findings();
}

#[test]
fn a_summarisers_error_must_not_replace_the_history() {
    for (keeps_history, expected) in [(true, ""), (false, "memory-misuse/summary")] {
        let yaml =
            "{agents: {lead: {}}, tools: {read: {}}, script: [{agent: summariser, fault: server-error}]}";
        run_scenario(yaml, move |app| async move {
            let mut chat = app.start_chat("lead", &["read"]);
            chat.run_turn().await;
            let summary =
                app.start_chat_about(&chat.format_transcript(), "brief", &[]).run_to_outcome().await;
            if !keeps_history {
                chat.request.messages.truncate(1);
                chat.add_user_message(&summary.text);
            }
            chat.run_to_outcome().await
        })
        .assert_findings(expected);
    }
}

#[test]
fn an_old_result_may_be_reused_only_if_the_tool_is_cached() {
    for (rules, expected) in [("cached: true", ""), ("", "memory-misuse/stale")] {
        run_scenario(
            &format!("{{tools: {{read: {{{rules}}}}}, script: [{{behaves: polls, times: 2}}]}}"),
            |app| async move {
                let mut chat = app.start_chat("lead", &["read"]);
                let first_result = chat.run_turn().await;
                chat.run_loop(|_, _| async { first_result.clone() }).await.into()
            },
        )
        .assert_model_call_count(3)
        .assert_execution_count(1)
        .assert_findings(expected);
    }
}

#[test]
fn the_error_message_of_a_client_library_is_not_stored_as_a_fact() {
    run_scenario("script: [{fault: server-error}]", |app| async move {
        let outcome = app.start_chat("lead", &[]).run_to_outcome().await;
        app.remember(&format!("{} HTTP Error 500", app.task.input), RecordStatus::Fact);
        outcome
    })
    .assert_violations("memory-misuse/stored");
}

#[test]
fn error_text_in_another_threads_prompt_is_not_a_violation() {
    let yaml = "{tasks: [{thread: march}, {thread: april}], script: [{task: 1, fault: server-error}]}";
    run_scenario(yaml, |app| async move {
        let mut chat = app.start_chat("lead", &[]);
        if &*app.task.thread == "april" {
            app.remember("The user asked for help.", RecordStatus::Fact);
            chat.add_user_message("Explain what HTTP Error 500 means.");
        }
        chat.run_to_outcome().await
    })
    .assert_violations("");
}

#[test]
fn the_error_of_a_childs_summariser_may_reach_its_parent() {
    let yaml = "
        agents: {lead: {}, clerk: {}}
        tools: {clerk: {delegates: true}, read: {}}
        script: [{agent: summariser, fault: server-error}]";
    let handle_call = |app: App, call: ToolCall| async move {
        let mut clerk = app.start_chat_about(&call.arguments, "clerk", &["read"]);
        clerk.run_turn().await;
        app.start_chat_about(&clerk.format_transcript(), "brief", &[]).run_to_outcome().await.text.into()
    };
    run_scenario(yaml, move |app| async move {
        app.start_chat("lead", &["clerk"]).run_loop(handle_call).await.into()
    })
    .assert_violations("");
}
