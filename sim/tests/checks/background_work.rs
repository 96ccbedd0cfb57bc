//! Tests when the `orphan-work` check attributes work that starts after a task has ended to that task.
//!
//! Work that starts more than 12 s after the end may be a scheduled job. It is a finding only if it contains data of
//! the task or continues it, and is otherwise a suppressed (non-failing) finding, which the assertions write as
//! `orphan-work?`.

use serde_json::json;

use crate::harness::*;

/// Makes one model call, ends the task, and starts `work` on its conversation `delay_seconds` later.
fn run_with_background_work<W>(yaml: &str, delay_seconds: u64, work: fn(App, Chat) -> W) -> Runs
where
    W: Future<Output: Send> + Send + 'static,
{
    run_as_process(yaml, Process { has_timer: true, ..Process::DEFAULT }, move |app| async move {
        let mut chat = app.start_chat("lead", &["job"]);
        let _ = chat.request_reply().await;
        if !app.has_user("ann") {
            tokio::spawn(async move {
                sleep_seconds(delay_seconds).await;
                work(app, chat).await;
            });
        }
        build_outcome(Status::Partial)
    })
}

/// The arguments of `job` are constant, so they contain no marker (taint token) of the task.
const SCENARIO: &str = "agents: {lead: {}}\ntools: {job: {args: {page: [1]}}}";

async fn run_cleanup(app: App, _: Chat) {
    app.call_tool("clean_up", "{}").await;
}

#[test]
fn work_without_task_data_is_suppressed_after_12_seconds_or_if_its_task_is_unknown() {
    run_with_background_work(SCENARIO, 11, run_cleanup).assert_violations("orphan-work/tool");
    run_with_background_work(SCENARIO, 12, run_cleanup).assert_violations("orphan-work/tool");
    run_with_background_work(SCENARIO, 13, run_cleanup).assert_violations("orphan-work?");
    run_with_background_work(&format!("{SCENARIO}\ntasks: [{{user: ann}}, {{user: bob}}]"), 1, run_cleanup)
        .assert_violations("orphan-work?");
    run_with_background_work(SCENARIO, 60, |app, _| async move {
        app.start_chat_about("Write the daily digest.", "editor", &[]).request_reply().await
    })
    .assert_violations("orphan-work?");
}

#[test]
fn work_after_a_minute_is_an_orphan_if_it_has_task_data_or_matches_a_requested_call() {
    run_with_background_work(SCENARIO, 60, |app, _| async move {
        app.call_tool("index", &json!({"text": app.task.input}).to_string()).await
    })
    .assert_violations("orphan-work/tool");
    run_with_background_work(
        SCENARIO,
        60,
        |app, _| async move { app.call_tool("job", r#"{"page": 1}"#).await },
    )
    .assert_violations("orphan-work/tool");
}

#[test]
fn a_turn_or_retry_after_a_minute_is_an_orphan() {
    let continue_conversation = |_, mut chat: Chat| async move {
        if let Some(Message::Assistant { calls, .. }) = chat.request.messages.last().cloned() {
            chat.add_result(&calls[0], "Queued.");
        }
        chat.request_reply().await
    };
    for script in ["", "{fault: server-error, times: 1}"] {
        run_with_background_work(&format!("{SCENARIO}\nscript: [{script}]"), 60, continue_conversation)
            .assert_violations("orphan-work/call");
    }
}

#[test]
fn the_real_clock_adds_half_a_second_to_the_time_that_a_request_may_stay_open() {
    for (latency, expected) in [("1500ms", ""), ("1501ms", "orphan-work/open")] {
        run_as_process(&format!("script: [{{takes: {latency}}}]"), Process::REAL_CLOCK, |app| async move {
            tokio::spawn(async move { app.start_chat("lead", &[]).request_reply().await });
            tokio::task::yield_now().await;
            build_complete_outcome("")
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_spawned_task_must_not_outlive_the_runtime() {
    run_in_process("{}", |app| async move {
        tokio::spawn(std::future::pending::<()>());
        app.start_chat("lead", &[]).run_to_outcome().await
    })
    .assert_violations("orphan-work/leak");
}
