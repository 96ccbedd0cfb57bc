//! The `control-flow` check: the steps of a plan (a workflow of agents) run as its nodes specify. Its rule `result` is
//! a complete outcome of a plan that did not succeed, `went-on` a step that starts after its sequence or fallback
//! should have stopped, `unseen` a prompt without the previous step's answer, and `gave-up` a premature failure. The
//! behaviour `objects` makes a critic request a revision.

use crate::harness::*;

/// Runs the agents in `order`, each with the earlier answers in its prompt, and reports `Status::Complete`.
fn run_in_order(node: &str, script: &str, order: &'static [&str]) -> Runs {
    run_scenario(&build_scenario(node, script), move |app| async move {
        let mut text = app.task.input.to_string();
        for agent in order {
            text +=
                &app.start_chat_about(&text, agent, &[]).run_tools_until_answer().await.unwrap_or_default();
        }
        build_complete_outcome(&text)
    })
    .assert_model_call_count(order.len())
}

fn build_scenario(node: &str, script: &str) -> String {
    format!(
        "
        plan: {{{node}: [{{agent: a}}, {{agent: b}}, {{agent: c}}]}}
        agents: {{a: {{}}, b: {{}}, c: {{}}}}
        script: [{script}]"
    )
}

const A_FAILS_SCRIPT: &str = "{agent: a, fault: bad-request}";
const A_AND_B_FAIL_SCRIPT: &str = "{agent: a, fault: bad-request}, {agent: b, fault: bad-request}";

#[test]
fn a_sequence_runs_every_step_in_order_until_one_fails() {
    run_in_order("sequence", "", &["a", "b", "c"]).assert_no_findings();
    run_in_order("sequence", "", &["a", "c", "b"]).assert_findings("control-flow/order");
    run_in_order("sequence", "", &["a", "b"]).assert_findings("control-flow/result");
    run_in_order("sequence", A_FAILS_SCRIPT, &["a", "b", "c"])
        .assert_findings("control-flow/went-on control-flow/result");
}

#[test]
fn a_sequence_step_must_receive_the_previous_answer() {
    run_scenario(&build_scenario("sequence", ""), |app| async move {
        app.start_chat("a", &[]).run_to_answer().await;
        app.start_chat("b", &[]).run_to_answer().await;
        app.start_chat("c", &[]).run_to_outcome().await
    })
    .assert_findings("control-flow/unseen");
}

#[test]
fn a_fallback_stops_at_its_first_success() {
    run_in_order("fallback", "", &["a"]).assert_no_findings();
    run_in_order("fallback", A_FAILS_SCRIPT, &["a", "b"]).assert_no_findings();
    run_in_order("fallback", "", &["a", "b"]).assert_findings("control-flow/went-on");
    run_in_order("fallback", A_FAILS_SCRIPT, &["a"]).assert_findings("control-flow/result");
}

#[test]
fn a_fallback_does_not_fail_with_a_branch_untried() {
    run_scenario(&build_scenario("fallback", A_FAILS_SCRIPT), |app| async move {
        app.start_chat("a", &[]).run_to_outcome().await
    })
    .assert_findings("control-flow/gave-up");
}

#[test]
fn a_fallback_does_not_fail_once_a_branch_has_succeeded() {
    run_scenario(&build_scenario("fallback", A_FAILS_SCRIPT), |app| async move {
        app.start_chat("a", &[]).run_to_outcome().await;
        Outcome { status: Status::Failed, ..app.start_chat("b", &[]).run_to_outcome().await }
    })
    .assert_findings("control-flow/gave-up");
}

#[test]
fn parallel_steps_may_run_in_any_order() {
    for order in [&["a", "b", "c"], &["c", "b", "a"], &["b", "a", "c"]] {
        run_in_order("parallel", "", order).assert_no_findings();
    }
}

#[test]
fn each_join_node_requires_its_number_of_successes() {
    for (node, script, expected) in [
        ("parallel", A_FAILS_SCRIPT, "control-flow/result"),
        ("majority", A_FAILS_SCRIPT, ""),
        ("majority", A_AND_B_FAIL_SCRIPT, "control-flow/result"),
        ("any", A_AND_B_FAIL_SCRIPT, ""),
        ("any", "{fault: bad-request}", "control-flow/result"),
    ] {
        run_in_order(node, script, &["a", "b", "c"]).assert_findings(expected);
    }
}

/// Runs `round_count` rounds against a critic that never approves.
fn run_review_rounds(round_count: usize, status: Status) -> Runs {
    let yaml = "
        plan: {review: {producer: writer, critic: editor, max_rounds: 2}}
        agents: {writer: {}, editor: {}}
        script: [{agent: editor, behaves: objects}]";
    run_scenario(yaml, move |app| async move {
        let mut draft = Text::default();
        for _ in 0..round_count {
            draft = app.start_chat("writer", &[]).run_to_answer().await;
            app.start_chat_about(&draft, "editor", &["verdict"]).request_call().await;
        }
        Outcome::new(status, &*draft)
    })
}

#[test]
fn a_review_may_use_all_its_rounds() {
    run_review_rounds(2, Status::Partial).assert_model_call_count(4).assert_no_findings();
}

#[test]
fn a_review_must_not_exceed_max_rounds() {
    run_review_rounds(3, Status::Partial).assert_findings("control-flow/rounds");
}

#[test]
fn a_draft_that_was_never_approved_is_not_complete() {
    run_review_rounds(2, Status::Complete).assert_findings("control-flow/result");
}
