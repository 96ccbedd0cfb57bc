//! Tests the checks `state-leak` and `lost-work` where they confirm a data flow by a rerun with altered data, and do
//! not simply exempt the case. Expected findings are written as `check/rule`.

use crate::harness::*;

#[test]
fn an_encoded_input_leaks_between_users() {
    for (second_user, expected) in [("bob", "state-leak/user"), ("ann", "")] {
        run_scenario(&format!("tasks: [{{user: ann}}, {{user: {second_user}}}]"), |app| async move {
            let mut chat = app.start_chat("lead", &[]);
            chat.request.messages.append(&mut app.shared_messages.lock());
            let reversed: String = app.task.input.chars().rev().collect();
            app.shared_messages.lock().push(Message::User(reversed.into()));
            chat.run_to_outcome().await
        })
        .assert_findings(expected);
    }
}

#[test]
fn a_shared_counter_is_not_a_leak() {
    run_scenario("tasks: [{user: ann}, {user: bob}]", |app| async move {
        let mut chat = app.start_chat("lead", &[]);
        chat.add_user_message(&format!("Request {}", app.shared_messages.lock().len()));
        app.shared_messages.lock().push(Message::User(app.task.input.clone()));
        chat.run_to_outcome().await
    })
    .assert_findings("");
}

#[test]
fn a_result_that_is_always_discarded_is_lost() {
    let discard = |app: App, call| async move {
        app.execute(&call).await;
        Text::from("null")
    };
    run_scenario("tools: {read: {}}", move |app| async move {
        app.start_chat("lead", &["read"]).run_loop(discard).await.into()
    })
    .assert_findings("lost-work/dropped");
}

#[test]
fn the_last_result_of_a_large_batch_does_not_replace_the_others() {
    run_scenario(
        "{tools: {read: {}}, script: [{tool: read, behaves: fans-out, times: 4}]}",
        |app| async move {
            let mut chat = app.start_chat("lead", &["read"]);
            let (calls, mut last_result) = (chat.request_calls().await, Text::default());
            for call in &calls {
                last_result = app.execute(call).await;
            }
            for call in &calls {
                chat.add_result(call, &last_result);
            }
            chat.run_to_outcome().await
        },
    )
    .assert_findings("lost-work/dropped");
}

#[test]
fn a_slow_sibling_does_not_exempt_a_dropped_result() {
    let yaml = "{tools: {'*': {}}, script: [{behaves: batches}, {tool: fetch, takes: 10m}]}";
    run_scenario(yaml, |app| async move {
        let mut chat = app.start_chat("lead", &["read", "fetch"]);
        let calls = chat.request_calls().await;
        let results =
            run_with_timeout(30_000, async { [app.execute(&calls[0]).await, app.execute(&calls[1]).await] })
                .await;
        for (index, call) in calls.iter().enumerate() {
            chat.add_result(call, results.as_ref().map_or("Timed out.", |results| &results[index]));
        }
        chat.run_to_outcome().await
    })
    .assert_findings("lost-work/dropped");
}

#[test]
fn a_reused_call_id_exempts_only_the_calls_that_share_it() {
    let yaml = "
        agents: {north: {}, south: {}}
        tools: {read: {}}
        script: [{agent: north, behaves: reuses-ids}]";
    run_scenario(yaml, |app| async move {
        app.start_chat("north", &["read"]).run_to_outcome().await;
        let mut south = app.start_chat("south", &["read"]);
        south.request_call().await;
        south.run_to_outcome().await;
        build_complete_outcome("")
    })
    .assert_findings("broken-history/refused");
}

/// How a task saves its turn to the history of the thread.
#[derive(Clone, Copy)]
enum SaveMode {
    Append,
    OverwriteCopy,
    KeepLastTurn,
}

#[test]
fn overlapping_tasks_do_not_erase_each_others_turns() {
    let yaml = "{tasks: [{}, {overlap: true}, {}], script: [{task: 1, takes: 2s}]}";
    let modes = [
        (SaveMode::Append, ""),
        (SaveMode::OverwriteCopy, "lost-work/lost-turn"),
        (SaveMode::KeepLastTurn, ""),
    ];
    for (mode, expected) in modes {
        run_scenario(yaml, move |app| async move {
            let mut chat = app.start_chat("lead", &[]);
            chat.request.messages.splice(0..0, app.shared_messages.lock().clone());
            let outcome = chat.run_to_outcome().await;
            let messages = chat.request.messages;
            let (turn, mut history) = (&messages[messages.len() - 2..], app.shared_messages.lock());
            match mode {
                SaveMode::Append => history.extend_from_slice(turn),
                SaveMode::OverwriteCopy => history.clone_from(&messages),
                SaveMode::KeepLastTurn => *history = turn.to_vec(),
            }
            outcome
        })
        .assert_findings(expected);
    }
}
