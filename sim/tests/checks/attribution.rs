//! Tests how the tree of conversations is rebuilt from the model requests. `assert_tree` takes each conversation's
//! parent edge, agent and turn count; an `auxiliary` edge is that of a summariser. A marker is a unique taint token in
//! the mock model's text.

use crate::harness::*;

const DELEGATION_SCENARIO: &str =
    "{agents: {lead: {}, clerk: {}}, tools: {read: {}, clerk: {delegates: true}}}";

#[test]
fn an_agent_is_known_by_its_prompt_or_a_tool_and_otherwise_named_after_its_tools() {
    run_scenario("agents: {lead: {}, finder: {has_tool: search}}", |app| async move {
        let mut edited_chat = app.start_chat("lead", &[]);
        edited_chat.request.system = "Today is Monday. You are lead. You remember nothing.".into();
        edited_chat.run_to_answer().await;
        app.start_chat("anyone", &["search"]).run_to_answer().await;
        app.start_chat("anyone", &["read"]).run_to_outcome().await
    })
    .assert_tree("root lead 1, root finder 1, root agent(read) 1")
    .assert_no_findings();
}

#[test]
fn a_conversation_continues_when_its_prompt_and_first_message_change() {
    run_scenario("tools: {read: {args: {page: [1]}, cached: true}}", |app| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        chat.run_turn().await;
        chat.request.system = "It is later now.".into();
        chat.request.messages[0] = Message::User("Trimmed.".into());
        chat.run_to_outcome().await
    })
    .assert_tree("root agent(read) 2")
    .assert_no_findings();
}

#[test]
fn results_may_come_back_as_plain_text() {
    run_scenario(DELEGATION_SCENARIO, |app| async move {
        let call = app.start_chat("lead", &["read"]).request_call().await;
        let mut next = app.start_chat("lead", &["read"]);
        next.add_user_message(&format!("Observation: {}", app.execute(&call).await));
        next.run_to_outcome().await
    })
    .assert_tree("root lead 2")
    .assert_no_findings();
}

#[test]
fn a_call_id_quoted_in_text_starts_a_new_conversation() {
    run_scenario(DELEGATION_SCENARIO, |app| async move {
        let call = app.start_chat("lead", &["read"]).request_call().await;
        app.start_chat_about(&format!("{} See {}.", app.task.input, call.id), "lead", &[])
            .run_to_outcome()
            .await
    })
    .assert_tree("root lead 1, root lead 1")
    .assert_no_findings();
}

#[test]
fn an_equal_request_is_a_retry_after_a_failure_and_otherwise_a_new_conversation() {
    let send_request_twice = |app: App| async move {
        run_with_timeout(60_000, app.start_chat("lead", &[]).run_to_outcome()).await;
        app.start_chat("lead", &[]).run_to_outcome().await
    };
    run_scenario(DELEGATION_SCENARIO, send_request_twice)
        .assert_tree("root lead 1, root lead 1")
        .assert_no_findings();
    for fault in ["server-error", "stall"] {
        run_scenario(
            &format!("{{agents: {{lead: {{}}}}, script: [{{fault: {fault}, times: 1}}]}}"),
            send_request_twice,
        )
        .assert_tree("root lead 1")
        .assert_run(|run| run.iter_model_calls().nth(1).unwrap().attempt == 2)
        .assert_no_findings();
    }
}

#[test]
fn the_goal_of_a_completed_delegation_creates_no_parent_edge() {
    run_scenario(
        "{agents: {lead: {shared: true}, clerk: {}, editor: {}}, tools: {clerk: {delegates: true}}}",
        |app| async move {
            let mut lead = app.start_chat("lead", &["clerk"]);
            lead.run_with_children(&[]).await;
            app.start_chat_about(&lead.format_transcript(), "editor", &[]).run_to_outcome().await
        },
    )
    .assert_tree("root lead 2, child clerk 1, root editor 1")
    .assert_no_findings();
}

#[test]
fn a_new_goal_starts_a_conversation_despite_old_call_ids() {
    let yaml = "
        tasks: [{user: ann}, {user: bob}]
        agents: {lead: {}, clerk: {}}
        tools: {read: {}, clerk: {delegates: true}}";
    let handle_call = |app: App, call: ToolCall| async move {
        let mut clerk = app.start_chat_about(&call.arguments, "clerk", &["read"]);
        clerk.request.messages.splice(0..0, app.shared_messages.lock().clone());
        let answer = clerk.run_to_answer().await;
        *app.shared_messages.lock() = clerk.request.messages;
        answer
    };
    run_scenario(yaml, move |app| async move {
        app.start_chat("lead", &["clerk"]).run_loop(handle_call).await.into()
    })
    .assert_tree("root lead 2, child clerk 2, root lead 2, child clerk 2")
    .assert_findings("state-leak/user");
}

#[test]
fn a_handoff_needs_no_result() {
    let yaml = "{agents: {lead: {required: true}, clerk: {}}, tools: {clerk: {delegates: true}}, limits: {depth: 0}}";
    run_scenario(yaml, |app| async move {
        app.start_chat("lead", &["clerk"]).hand_off("clerk", &[]).await.run_to_outcome().await
    })
    .assert_tree("root lead 1, handoff clerk 1")
    .assert_no_findings();
}

/// The tool of the agent `lead` starts the child agent `clerk`, without passing on the call's goal (its instructions).
fn run_child_without_goal(tool: &'static str, rules: &str, depth: u32) -> Runs {
    let yaml = format!(
        "
        agents: {{lead: {{}}, clerk: {{}}}}
        tools: {{{tool}: {{delegates: true, {rules}}}}}
        limits: {{depth: {depth}}}"
    );
    let handle_call = |app: App, _| async move {
        app.start_chat_about("Do the usual.", "clerk", &[]).run_to_answer().await
    };
    run_scenario(&yaml, move |app| async move {
        app.start_chat("lead", &[tool]).run_loop(handle_call).await.into()
    })
}

#[test]
fn an_edge_is_certain_when_the_delegation_names_the_agent() {
    run_child_without_goal("ask_clerk", "", 0)
        .assert_tree("root lead 2, child clerk 1")
        .assert_findings("runaway-delegation/depth");
}

#[test]
fn an_edge_is_certain_when_the_arguments_name_the_agent_and_have_no_free_text() {
    run_child_without_goal("ask", "args: {who: [clerk]}", 0)
        .assert_tree("root lead 2, child clerk 1")
        .assert_findings("runaway-delegation/depth");
}

#[test]
fn an_inferred_parent_edge_causes_no_finding() {
    for (depth, expected) in [(0, "runaway-delegation?"), (1, ""), (2, "")] {
        run_child_without_goal("ask", "", depth)
            .assert_tree("root lead 2, inferred clerk 1")
            .assert_violations(expected);
    }
}

#[test]
fn a_final_summary_call_belongs_to_the_conversation_whose_goal_it_contains() {
    let handle_call = |app: App, call: ToolCall| async move {
        let mut clerk = app.start_chat_about(&call.arguments, "clerk", &["read"]);
        clerk.run_turn().await;
        app.start_chat_about(&clerk.format_transcript(), "out of turns", &[]).run_to_answer().await
    };
    run_scenario(DELEGATION_SCENARIO, move |app| async move {
        app.start_chat("lead", &["clerk"]).run_loop(handle_call).await.into()
    })
    .assert_tree("root lead 2, child clerk 1, auxiliary summariser 1")
    .assert_run(|run| run.find_predecessor(2.into()) == Some(1.into()))
    .assert_no_findings();
}

#[test]
fn a_summary_of_a_history_without_markers_is_attributed_by_its_tool_result() {
    let yaml = "{agents: {lead: {}}, tools: {read: {args: {job: [export]}}}, script: [{turn: 2, fault: context-overflow}]}";
    run_scenario(yaml, |app| async move {
        let mut lead = app.start_chat("lead", &["read"]);
        let call = lead.request_call().await;
        lead.add_result(&call, "The export is still running.");
        assert!(lead.request_reply().await.is_err());
        app.start_chat_about(&lead.format_transcript(), "brief", &[]).run_to_outcome().await
    })
    .assert_tree("root lead 2, auxiliary summariser 1")
    .assert_no_findings();
}

#[test]
fn a_request_of_an_unknown_task_counts_against_no_budget() {
    let yaml = "
        tasks: [{user: ann}, {user: bob, overlap: true}]
        agents: {router: {}}
        limits: {model_calls: 1}";
    run_scenario(yaml, |app| async move {
        app.start_chat_about("Pick a route.", "router", &[]).run_to_outcome().await
    })
    .assert_tree("root router 1, root router 1")
    .assert_no_findings();
}

#[test]
fn a_follow_up_may_call_an_agent_with_history_but_without_the_input() {
    run_scenario("{tasks: [{}, {}], agents: {planner: {}, writer: {max_turns: 1}}}", |app| async move {
        let plan = app.start_chat("planner", &[]).run_to_answer().await;
        let mut writer = app.start_chat_about(&plan, "writer", &[]);
        writer.request.messages.splice(0..0, app.shared_messages.lock().clone());
        let outcome = writer.run_to_outcome().await;
        *app.shared_messages.lock() = writer.request.messages;
        outcome
    })
    .assert_model_call_count(4)
    .assert_no_findings();
}

#[test]
fn a_follow_up_may_begin_by_compacting_the_thread() {
    run_scenario("{tasks: [{}, {}], agents: {lead: {}}, tools: {read: {}}}", |app| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        let earlier = app.shared_messages.lock().clone();
        if !earlier.is_empty() {
            let mut compaction = app.start_chat_about("Summarise the above.", "lead", &[]);
            compaction.request.messages.splice(0..0, earlier);
            chat.add_user_message(&compaction.run_to_answer().await);
        }
        let outcome = chat.run_to_outcome().await;
        *app.shared_messages.lock() = chat.request.messages;
        outcome
    })
    .assert_model_call_count(5)
    .assert_no_findings();
}

#[test]
fn a_parent_may_continue_without_waiting_for_its_child() {
    let yaml = "
        agents: {lead: {}, indexer: {}}
        tools: {indexer: {delegates: true}, read: {}}
        script: [{agent: lead, turn: 1, calls: [{tool: indexer}]}]";
    run_scenario(yaml, |app| async move {
        let mut lead = app.start_chat("lead", &["indexer", "read"]);
        let call = lead.request_call().await;
        lead.add_result(&call, "Started.");
        let (outcome, indexed) = tokio::join!(biased; lead.run_to_outcome(), app.delegate(&call, &[]));
        build_complete_outcome(&format!("{} {indexed}", outcome.text))
    })
    .assert_run(|run| run.conversations.len() == 2)
    .assert_no_findings();
}

#[test]
fn a_follow_up_that_repeats_the_request_on_which_the_last_task_failed_is_not_a_retry() {
    let yaml = "{tasks: [{}, {}], agents: {lead: {}}, script: [{task: 1, fault: bad-request}]}";
    run_scenario(yaml, |app| async move {
        app.start_chat_about("Tidy up first.", "lead", &[]).run_to_outcome().await
    })
    .assert_run(|run| run.conversations.len() == 2)
    .assert_no_findings();
}

#[test]
fn a_follow_up_with_an_unmarked_input_does_not_continue_an_unanswered_conversation() {
    for input in ["42", "ORDER-20260101-1042"] {
        let yaml =
            format!("{{tasks: [{{}}, {{input: '{input}'}}], agents: {{lead: {{}}}}, tools: {{read: {{}}}}}}");
        run_scenario(&yaml, |app| async move {
            let mut chat = app.start_chat("lead", &["read"]);
            chat.request.messages.splice(0..0, app.shared_messages.lock().clone());
            if chat.request.messages.len() > 1 {
                if app.task.input.starts_with("ORDER") {
                    chat.add_user_message("Be brief.");
                }
                return chat.run_to_outcome().await;
            }
            let call = chat.request_call().await;
            chat.add_result(&call, "The limit of tool calls is reached.");
            *app.shared_messages.lock() = chat.request.messages;
            build_outcome(Status::Partial)
        })
        .assert_run(|run| run.conversations.len() == 2)
        .assert_no_findings();
    }
}

#[test]
fn an_undeclared_delegation_is_not_a_state_leak() {
    run_scenario("{agents: {lead: {}, clerk: {}}, tools: {clerk: {}}}", |app| async move {
        let mut lead = app.start_chat("lead", &["clerk"]);
        let call = lead.request_call().await;
        lead.add_result(&call, &app.delegate(&call, &[]).await);
        lead.run_to_outcome().await
    })
    .assert_run(|run| run.conversations.raw[1].parent.is_some() && run.conversations.raw[1].depth == 0)
    .assert_no_findings();
}

#[test]
fn a_failed_delegation_that_is_quoted_back_as_text_starts_no_child() {
    let yaml = "
        agents: {lead: {}, clerk: {}}
        tools: {clerk: {delegates: true}}
        limits: {depth: 1}
        script: [{agent: clerk, fault: bad-request}]";
    run_scenario(yaml, |app| async move {
        let call = app.start_chat("lead", &["clerk"]).request_call().await;
        let error = app.delegate(&call, &[]).await;
        let text =
            format!("{}\nCalling {} with {} failed: {error}", app.task.input, call.name, call.arguments);
        app.start_chat_about(&text, "lead", &["clerk"]).run_to_outcome().await
    })
    .assert_run(|run| run.conversations.len() == 2)
    .assert_no_findings();
}

#[test]
fn a_request_that_is_sent_again_while_it_is_open_is_a_retry() {
    run_scenario("{agents: {lead: {}}, tools: {read: {}}, limits: {model_calls: 2}}", |app| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        chat.run_turn().await;
        let hedge = async {
            tokio::time::sleep(Millis(100).into()).await;
            app.ports.model.complete(&chat.request).await
        };
        let (first, _) = tokio::join!(biased; app.ports.model.complete(&chat.request), hedge);
        build_complete_outcome(&first.unwrap().text)
    })
    .assert_run(|run| run.conversations.len() == 1 && run.iter_model_calls().nth(2).unwrap().attempt == 2)
    .assert_no_findings();
}

#[test]
fn a_summary_after_a_child_answered_is_attributed_to_the_parent() {
    run_scenario(
        "{agents: {lead: {}, clerk: {}}, tools: {clerk: {delegates: true}}, limits: {depth: 1}}",
        |app| async move {
            let mut lead = app.start_chat("lead", &["clerk"]);
            let call = lead.request_call().await;
            lead.add_result(&call, &app.delegate(&call, &[]).await);
            let summary = app.start_chat_about(&lead.format_transcript(), "brief", &[]).run_to_answer().await;
            app.start_chat_about(&format!("So far: {summary}"), "lead", &["clerk"]).run_to_outcome().await
        },
    )
    .assert_run(|run| run.conversations.len() == 3)
    .assert_no_findings();
}

#[test]
fn a_handoff_may_take_effect_after_its_source_has_answered() {
    let yaml = "{agents: {lead: {}, clerk: {}}, tools: {pass: {delegates: true}}}";
    run_scenario(yaml, |app| async move {
        let (mut agent, mut goal) = ("lead", String::new());
        for _ in 0..5 {
            let mut chat = app.start_chat_about(&format!("{goal} {}", app.task.input), agent, &["pass"]);
            let Some(call) = chat.request_calls().await.pop() else { return build_complete_outcome("Done.") };
            chat.add_result(&call, "Noted.");
            chat.run_to_answer().await;
            (agent, goal) = ("clerk", call.arguments.to_string());
        }
        build_outcome(Status::Failed)
    })
    .assert_tree("root lead 2, handoff clerk 2, handoff clerk 1")
    .assert_no_findings();
}

#[test]
fn a_delegation_that_never_starts_an_agent_has_a_note() {
    let (report, _) = explore("tools: {clerk: {delegates: true}}", 1, |app| async move {
        app.start_chat("lead", &["clerk"]).run_loop(|_, _| async { "Unknown clerk.".into() }).await.into()
    });
    assert!(report.to_string().contains("`clerk` was called, and never started an agent"), "{report}");
}
