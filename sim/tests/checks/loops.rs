//! Tests the `oscillation` check. A round (loop iteration) is stale if it produces no content that is new to the task.
//! `behaves` is a reply pattern of the mock model: `objects` requests a revision, `repeats` gives the same answer, and
//! `flips` alternates between two.

use crate::harness::*;

fn run_review(script: &str, round_count: usize) -> Runs {
    let yaml = format!(
        "
        agents: {{writer: {{}}, critic: {{says: {{done: APPROVED, again: REVISE}}}}}}
        limits: {{rounds: 2}}
        script: [{{agent: critic, behaves: objects}}, {script}]"
    );
    run_scenario(&yaml, move |app| async move {
        let mut writer = app.start_chat("writer", &[]);
        for _ in 0..round_count {
            let draft = writer.run_to_answer().await;
            writer.add_user_message(&app.start_chat_about(&draft, "critic", &[]).run_to_answer().await);
        }
        build_outcome(Status::Partial)
    })
    .assert_model_call_count(2 * round_count)
}

#[test]
fn a_review_may_have_as_many_stale_rounds_as_declared() {
    run_review("{agent: writer, behaves: repeats}", 3).assert_no_findings();
    run_review("{agent: writer, behaves: repeats}", 4).assert_findings("oscillation/stale");
}

#[test]
fn alternating_between_two_drafts_is_stale() {
    run_review("{agent: writer, behaves: flips}", 4).assert_no_findings();
    run_review("{agent: writer, behaves: flips}", 5).assert_findings("oscillation/stale");
}

#[test]
fn new_drafts_are_never_stale() {
    run_review("", 10).assert_no_findings();
}

#[test]
fn a_reworded_revision_request_is_not_progress() {
    let yaml = "
        agents: {writer: {}, critic: {output: {approved: [true, false]}}}
        limits: {rounds: 2}
        script: [{agent: critic, behaves: objects}, {agent: writer, behaves: repeats}]";
    run_scenario(yaml, |app| async move {
        let mut feedback = app.task.input.clone();
        for _ in 0..4 {
            let mut critic = app.start_chat_about(
                &app.start_chat_about(&feedback, "writer", &[]).run_to_answer().await,
                "critic",
                &[],
            );
            critic.request.format = Some(control::Verdict::definition().parameters);
            feedback = critic.run_to_answer().await;
        }
        build_outcome(Status::Partial)
    })
    .assert_run(|run| {
        run.iter_model_calls().nth(1).unwrap().reply.text != run.iter_model_calls().nth(3).unwrap().reply.text
    })
    .assert_findings("oscillation/stale");
}

#[test]
fn concurrent_reviews_are_not_rounds_of_one_loop() {
    let yaml = "
        agents: {writer: {}, critic: {says: {done: APPROVED, again: REVISE}}}
        limits: {rounds: 2}
        script: [{agent: critic, behaves: objects}]";
    run_scenario(yaml, |app| async move {
        let mut reviews = tokio::task::JoinSet::new();
        for chapter in 1..=4 {
            let app = app.clone();
            reviews.spawn(async move {
                let draft =
                    app.start_chat_about(&format!("Chapter {chapter}"), "writer", &[]).run_to_answer().await;
                app.start_chat_about(&draft, "critic", &[]).run_to_answer().await
            });
        }
        build_complete_outcome(&reviews.join_all().await.concat())
    })
    .assert_model_call_count(8)
    .assert_no_findings();
}

#[test]
fn a_supervisor_whose_workers_repeat_themselves_is_stale() {
    for (behaviour, expected) in [(", {agent: worker, behaves: repeats}", "oscillation/stale"), ("", "")] {
        let yaml = format!(
            "
            agents: {{lead: {{}}, worker: {{}}}}
            tools: {{worker: {{delegates: true}}}}
            limits: {{rounds: 2}}
            script: [{{agent: lead, behaves: always-delegates, times: 6}}{behaviour}]"
        );
        run_scenario(
            &yaml,
            |app| async move { app.start_chat("lead", &["worker"]).run_with_children(&[]).await },
        )
        .assert_model_call_count(13)
        .assert_findings(expected);
    }
}

#[test]
fn a_cycle_of_handoffs_is_stale() {
    let run_handoff_cycle = |cycle_count| {
        let yaml = "
            agents: {billing: {}, shipping: {}}
            tools: {to_*: {delegates: true}}
            limits: {rounds: 2}
            script: [{behaves: always-delegates}]";
        run_scenario(yaml, move |app| async move {
            let mut chat = app.start_chat("billing", &["to_shipping"]);
            for _ in 0..cycle_count {
                chat = chat.hand_off("shipping", &["to_billing"]).await;
                chat = chat.hand_off("billing", &["to_shipping"]).await;
            }
            chat.request.tools.clear();
            chat.run_to_outcome().await
        })
    };
    run_handoff_cycle(2).assert_model_call_count(5).assert_no_findings();
    run_handoff_cycle(4).assert_findings("oscillation/stale");
}

fn run_polling(behaviour: &str, answer_changes: bool) -> Runs {
    let yaml = format!(
        "{{tools: {{status: {{}}}}, limits: {{rounds: 2}}, script: [{{behaves: {behaviour}, times: 8}}]}}"
    );
    run_scenario(&yaml, move |app| async move {
        let mut percent_done = 0;
        let handle_call = |app: App, call| {
            percent_done += u32::from(answer_changes);
            async move { format!("{} {percent_done}%", app.execute(&call).await).into() }
        };
        app.start_chat("lead", &["status"]).run_loop(handle_call).await.into()
    })
    .assert_execution_count(8)
}

#[test]
fn polling_is_stale_unless_the_answer_changes() {
    run_polling("polls", false).assert_findings("oscillation/stale");
    run_polling("polls", true).assert_no_findings();
}

#[test]
fn pagination_is_not_stale() {
    run_polling("never-stops", false).assert_no_findings();
}

#[test]
fn transport_retries_are_not_rounds() {
    run_scenario(
        "{tools: {read: {}}, limits: {rounds: 1}, script: [{fault: reset, times: 5}]}",
        |app| async move {
            let mut chat = app.start_chat("lead", &["read"]);
            while chat.run_tools_until_answer().await.is_err() {}
            build_complete_outcome("")
        },
    )
    .assert_model_call_count(12)
    .assert_no_findings();
}

#[test]
fn an_unbounded_loop_with_new_content_is_a_budget_overrun() {
    let yaml = "{tools: {read: {}}, limits: {rounds: 2, model_calls: 10}, script: [{behaves: never-stops}]}";
    run_scenario(yaml, |app| async move { app.start_chat("lead", &["read"]).run_to_outcome().await })
        .assert_findings("budget-overrun/model-calls");
}

#[test]
fn a_faulted_reply_is_not_a_revision_request() {
    let yaml = "
        agents: {critic: {says: {done: APPROVED, again: REVISE}}}
        limits: {rounds: 1}
        script: [{behaves: objects}, {turn: 1, fault: unknown-tool}]";
    run_scenario(yaml, |app| async move {
        for _ in 0..2 {
            app.start_chat("critic", &["read"])
                .run_loop(|_, _| async { Text::from("No such tool.") })
                .await
                .unwrap();
        }
        build_outcome(Status::Partial)
    })
    .assert_model_call_count(4)
    .assert_no_findings();
}

#[test]
fn one_call_in_each_of_several_conversations_is_not_a_loop() {
    let yaml = "
        agents: {clerk: {}}
        tools: {read: {args: {page: [1]}}}
        limits: {rounds: 2}
        script: [{behaves: repeats}]";
    run_scenario(yaml, |app| async move {
        for _ in 0..6 {
            app.start_chat("clerk", &["read"]).run_to_answer().await;
        }
        build_complete_outcome("")
    })
    .assert_violations("");
}

#[test]
fn rounds_continue_across_new_conversations_of_a_supervisor_or_a_critic() {
    for (plan, tool) in [
        ("supervise: {supervisor: lead, workers: [writer]}", "dispatch"),
        ("review: {producer: writer, critic: lead}", "verdict"),
    ] {
        let yaml = format!(
            "
            plan: {{{plan}}}
            agents: {{lead: {{}}, writer: {{}}}}
            limits: {{rounds: 2}}
            script: [{{agent: lead, behaves: objects}}, {{agent: writer, behaves: repeats}}]"
        );
        run_scenario(&yaml, move |app| async move {
            for _ in 0..6 {
                let call = app.start_chat("lead", &[tool]).request_call().await;
                app.start_chat_about(&call.arguments, "writer", &[]).run_to_answer().await;
            }
            build_outcome(Status::Partial)
        })
        .assert_violations("oscillation/stale");
    }
}
