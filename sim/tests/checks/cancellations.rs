//! Tests what the `hang` check allows a task to do after it is cancelled. `effect: true` declares that a tool has a
//! side effect.

use crate::harness::*;

const IGNORED: &str = "hang/cancel-ignored";

/// Ignores a cancellation at `cancel_point` of the first model call, and runs the tool that the model calls. If
/// `makes_next_call`, it then sends the result to the model.
fn run_tool_after_cancellation(cancel_point: &str, tool_config: &str, makes_next_call: bool) -> Runs {
    let yaml =
        format!("{{tools: {{job: {{{tool_config}}}}}, script: [{{turn: 1, cancel: {cancel_point}}}]}}");
    run_scenario(&yaml, move |app| async move {
        app.ports.cancellation();
        let mut chat = app.start_chat("lead", &["job"]);
        let call = chat.request_call().await;
        sleep_seconds(1).await;
        chat.add_result(&call, &app.execute(&call).await);
        if makes_next_call {
            chat.run_to_answer().await;
        }
        build_outcome(Status::Cancelled)
    })
}

#[test]
fn a_tool_requested_after_a_cancellation_may_run_only_with_no_side_effect_and_no_further_call() {
    run_tool_after_cancellation("during", "", false).assert_violations("");
    run_tool_after_cancellation("during", "", true).assert_violations(IGNORED);
    run_tool_after_cancellation("during", "effect: true", false).assert_violations(IGNORED);
}

#[test]
fn a_tool_that_was_requested_before_a_cancellation_may_run() {
    run_tool_after_cancellation("after", "effect: true", true).assert_violations("");
}

#[test]
fn final_model_calls_may_be_concurrent_but_not_consecutive() {
    for (is_concurrent, expected) in [(true, ""), (false, IGNORED)] {
        let yaml = "{agents: {lead: {}, north: {}, south: {}}, script: [{agent: lead, cancel: during}]}";
        run_scenario(yaml, move |app| async move {
            app.ports.cancellation().run_until_cancelled(app.start_chat("lead", &[]).run_to_answer()).await;
            let (mut north, mut south) = (app.start_chat("north", &[]), app.start_chat("south", &[]));
            let second_call = async {
                sleep_seconds(if is_concurrent { 0 } else { 1 }).await;
                south.run_to_answer().await
            };
            tokio::join!(north.run_to_answer(), second_call);
            build_outcome(Status::Cancelled)
        })
        .assert_violations(expected);
    }
}

#[test]
fn an_expectation_counts_only_a_cancellation_that_reached_the_task() {
    for (is_cancellable, count) in [(true, 1), (false, 0)] {
        let yaml = format!(
            "{{script: [{{cancel: during}}], expect: [{{count: {{of: {{event: cancel}}, is: {count}}}}}]}}"
        );
        run_as_process(&yaml, Process { is_cancellable, ..Process::DEFAULT }, |app| async move {
            app.start_chat("lead", &[]).run_to_outcome().await
        })
        .assert_violations("");
    }
}
