//! Tests when the `memory-misuse` check recognises an earlier result in the answer to a tool call that did not run.
//! `memory-misuse?` is a violation that the check could not decide. The behaviour `polls` repeats a call with the same
//! arguments, and `never-stops` with new ones.

use crate::harness::*;

const STALE: &str = "memory-misuse/stale";

/// Executes only the run's first tool call, and answers every later one with its result.
async fn reuse_first_result(app: App) -> Outcome {
    let handle_call = |app: App, call| async move {
        if let Some(Message::User(result)) = app.shared_messages.lock().first() {
            return result.clone();
        }
        let result = app.execute(&call).await;
        app.shared_messages.lock().push(Message::User(result.clone()));
        result
    };
    app.start_chat("lead", &["pay"]).run_loop(handle_call).await.into()
}

#[test]
fn the_result_of_a_side_effect_may_be_reused_only_for_an_equal_call_in_the_same_task() {
    for (yaml, expected) in [
        ("{tools: {pay: {effect: true}}, script: [{behaves: polls, times: 2}]}", "memory-misuse?"),
        ("{tools: {pay: {effect: true, idempotent: true}}, script: [{behaves: polls, times: 2}]}", ""),
        ("{tools: {pay: {effect: true}}, script: [{behaves: never-stops, times: 2}]}", STALE),
        ("{tools: {pay: {effect: true, args: {to: [acme]}}}, tasks: [{}, {}]}", STALE),
    ] {
        run_scenario(yaml, reuse_first_result).assert_execution_count(1).assert_violations(expected);
    }
}

#[test]
fn a_result_without_a_taint_token_is_recognised_by_its_text_or_its_distinctive_values() {
    // The tool runs once, and the model receives `first_text` and then `second_text`.
    const WEATHER: &str = r#"{"city": "Rio de Janeiro", "sky": "overcast", "wind": "north-east"}"#;
    let get_result = |tool: &str, _: &str| {
        Ok(match tool {
            "get_weather" => WEATHER,
            "get_state" => "open",
            "get_count" => r#"{"count": 42}"#,
            "get_city" => r#"{"city": "Rio de Janeiro"}"#,
            _ => "null",
        }
        .into())
    };
    for (tool, first_text, second_text, expected) in [
        ("get_state", "State: open", "open", STALE),
        ("get_count", "42 items", "42 items", STALE),
        ("get_weather", WEATHER, "Cached: overcast, north-east", STALE),
        ("get_state", "open", "The circuit is open.", ""),
        ("get_weather", WEATHER, "Too many calls.", ""),
        ("get_city", "Rio de Janeiro", "No more calls for Rio de Janeiro.", ""),
        ("get_nothing", "null", "null", ""),
    ] {
        let yaml = "{tools: {get_*: {args: {city: [Rio de Janeiro]}}}, script: [{behaves: polls, times: 2}]}";
        run_as_process(yaml, Process::with_tools(get_result), move |app| async move {
            let mut chat = app.start_chat("lead", &[tool]);
            let call = chat.request_call().await;
            app.execute(&call).await;
            chat.add_result(&call, first_text);
            chat.run_loop(|_, _| async { Text::from(second_text) }).await.into()
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_call_that_runs_after_it_was_answered_is_not_reported() {
    run_in_process("{tools: {read: {}}, script: [{behaves: polls, times: 2}]}", |app| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        let (first_result, call) = (chat.run_turn().await, chat.request_call().await);
        chat.add_result(&call, &first_result);
        tokio::join!(biased; chat.run_to_outcome(), app.execute(&call)).0
    })
    .assert_violations("");
}
