//! Tests when the `lost-work` check reports a tool's or child agent's result that the conversation never received. A
//! violation is suppressed (`lost-work?`) if the check cannot decide it, for example by an experiment: a rerun with the
//! result changed.

use crate::harness::*;

const DROPPED: &str = "lost-work/dropped";
const SUPPRESSED: &str = "lost-work?";

/// Runs each tool call, and sends the text that `build_text` returns for the call and its result.
fn run_with_wrapper(yaml: &str, process: Process, build_text: fn(&ToolCall, Text) -> Text) -> Runs {
    run_as_process(yaml, process, move |app| async move {
        app.ports.cancellation();
        let handle_call = |app: App, call| async move { build_text(&call, app.execute(&call).await) };
        app.start_chat("lead", &["job"]).run_loop(handle_call).await.into()
    })
}

#[test]
fn a_result_may_be_dropped_after_a_cancellation_or_injected_latency() {
    for (entry, expected) in [
        ("tool: job, cancel: during", ""),
        ("turn: 2, cancel: during", DROPPED),
        ("tool: job, takes: 10s", SUPPRESSED),
    ] {
        let yaml = format!("{{tools: {{job: {{}}}}, script: [{{{entry}}}]}}");
        run_with_wrapper(&yaml, Process::DEFAULT, |_, _| "Stopped.".into()).assert_violations(expected);
    }
}

#[test]
fn a_conversation_may_continue_before_a_result_is_ready() {
    run_scenario("tools: {job: {}}", |app| async move {
        let mut chat = app.start_chat("lead", &["job"]);
        let call = chat.request_call().await;
        chat.add_result(&call, "Started.");
        tokio::join!(biased; app.execute(&call), chat.run_to_outcome()).1
    })
    .assert_violations("");
}

#[test]
fn a_wrapper_may_replace_an_acknowledgement_but_not_with_null() {
    let acknowledge = |call: &ToolCall, _| format!("Accepted {}", call.arguments).into();
    let effect = "tools: {job: {effect: true}}";
    run_with_wrapper(effect, Process::DEFAULT, acknowledge).assert_violations(SUPPRESSED);
    run_with_wrapper(effect, Process::DEFAULT, |_, _| "None".into()).assert_violations(DROPPED);
    let read = "tools: {job: {}}";
    run_with_wrapper(read, Process::with_tools(|_, _| Ok("ok".into())), acknowledge)
        .assert_violations(SUPPRESSED);
    run_with_wrapper(read, Process::with_tools(get_order), acknowledge).assert_violations(DROPPED);
}

fn get_order(_: &str, arguments: &str) -> Result<String, String> {
    let number: u32 = arguments.bytes().map(u32::from).sum();
    Ok(serde_json::json!({"carrier": "Parcel Post", "number": number}).to_string())
}

#[test]
fn a_dropped_result_that_no_experiment_can_change_is_suppressed() {
    let process = Process { has_replaceable_results: false, ..Process::with_tools(get_order) };
    let yaml = "tools: {job: {}}";
    run_with_wrapper(yaml, process, |_, _| "Found.".into()).assert_violations(SUPPRESSED);
    run_with_wrapper(yaml, process, |_, result| format!("Found {result}").into()).assert_violations("");
}

/// Runs every call of the model's first batch, and sends the text that `select_text` picks from the results for each
/// index.
fn run_batch(script: &str, process: Process, select_text: fn(&[Text], usize) -> Text) -> Runs {
    let yaml = format!("{{tools: {{job: {{}}, fetch: {{}}}}, script: [{script}]}}");
    run_as_process(&yaml, process, move |app| async move {
        app.call_tool("fetch", "{}").await;
        let mut chat = app.start_chat("lead", &["job"]);
        let (calls, mut results) = (chat.request_calls().await, Vec::new());
        for call in &calls {
            results.push(app.execute(call).await);
        }
        for (index, call) in calls.iter().enumerate() {
            chat.add_result(call, &select_text(&results, index));
        }
        chat.run_to_outcome().await
    })
}

#[test]
fn a_placeholder_is_suppressed_only_in_a_batch_of_more_than_two_with_no_failure() {
    for (batch_size, extra_entry, expected) in [
        (2, "", DROPPED),
        (3, "", SUPPRESSED),
        (3, "{tool: job, call: 3, fault: fail-before}", DROPPED),
        (3, "{tool: fetch, fault: fail-before}", SUPPRESSED),
    ] {
        let script = format!("{{tool: job, behaves: fans-out, times: {batch_size}}}, {extra_entry}");
        run_batch(&script, Process::DEFAULT, |results, index| {
            if index == 0 { "Cleared.".into() } else { results[index].clone() }
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_value_that_siblings_share_does_not_hide_an_overwritten_result() {
    run_batch("{tool: job, behaves: fans-out}", Process::with_tools(get_order), |results, _| {
        results[1].clone()
    })
    .assert_violations(DROPPED);
}

#[test]
fn the_placeholder_of_a_call_that_never_ran_overwrites_no_result() {
    run_scenario(
        "{tools: {job: {}}, script: [{tool: job, behaves: fans-out, times: 3}]}",
        |app| async move {
            let mut chat = app.start_chat("lead", &["job"]);
            let calls = chat.request_calls().await;
            app.execute(&calls[0]).await;
            calls.iter().for_each(|call| chat.add_result(call, "Cleared."));
            chat.run_to_outcome().await
        },
    )
    .assert_violations(SUPPRESSED);
}

#[test]
fn a_childs_answer_may_be_replaced_unless_it_is_required_or_becomes_null() {
    for (clerk_config, text, expected) in [
        ("", "ok", SUPPRESSED),
        ("", "None", DROPPED),
        ("required: true, max_turns: 2", "ok", DROPPED),
        ("required: true, max_turns: 1", "ok", ""),
    ] {
        let yaml = format!(
            "{{agents: {{lead: {{}}, clerk: {{{clerk_config}}}}}, tools: {{clerk: {{delegates: true}}}}}}"
        );
        let handle_call = move |app: App, call| async move {
            app.delegate(&call, &[]).await;
            Text::from(text)
        };
        run_scenario(&yaml, move |app| async move {
            app.start_chat("lead", &["clerk"]).run_loop(handle_call).await.into()
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_completed_turn_must_stay_in_its_thread_after_a_fault() {
    const TOOL_FAILS: &str = "{task: 1, tool: job, fault: fail-before}";
    // The application does not save a turn that had an error. `build_result` gives that turn's outcome.
    type OutcomeBuilder = fn(&App, &str) -> Outcome;
    let rows: [(_, OutcomeBuilder, _); _] = [
        ("", |_, answer| build_complete_outcome(answer), "lost-work/lost-turn"),
        ("{behaves: never-stops, times: 2}", |_, answer| build_complete_outcome(answer), ""),
        ("", |_, answer| Outcome::new(Status::Partial, answer), ""),
        ("", |app, _| build_complete_outcome(&format!("Please repeat: {}", app.task.input)), ""),
    ];
    for (extra_entry, build_result, expected) in rows {
        let yaml =
            format!("{{tasks: [{{}}, {{}}], tools: {{job: {{}}}}, script: [{TOOL_FAILS}, {extra_entry}]}}");
        run_scenario(&yaml, move |app| async move {
            let mut chat = app.start_chat("lead", &["job"]);
            chat.request.messages.splice(0..0, app.shared_messages.lock().clone());
            let answer = chat.run_to_answer().await;
            if chat.format_transcript().contains("did not respond") {
                return build_result(&app, &answer);
            }
            *app.shared_messages.lock() = chat.request.messages;
            build_complete_outcome(&answer)
        })
        .assert_violations(expected);
    }
}

#[test]
fn the_answer_to_a_cleanup_request_after_a_failure_may_be_discarded() {
    let yaml = "
        agents: {lead: {}, clerk: {}}
        tools: {clerk: {delegates: true}, job: {}}
        script: [{agent: clerk, turn: 2, fault: server-error, times: 1}]";
    for (forbids_tools, expected) in [(true, ""), (false, DROPPED)] {
        run_scenario(yaml, move |app| async move {
            let handle_call = move |app: App, call: ToolCall| async move {
                let mut clerk = app.start_chat_about(&call.arguments, "clerk", &["job"]);
                clerk.run_turn().await;
                if let Ok(reply) = clerk.request_reply().await {
                    return reply.text;
                }
                if forbids_tools {
                    clerk.request.tool_choice = ToolChoice::None;
                }
                clerk.request_reply().await.unwrap();
                "The clerk failed.".into()
            };
            app.start_chat("lead", &["clerk"]).run_loop(handle_call).await.into()
        })
        .assert_findings(expected);
    }
}
