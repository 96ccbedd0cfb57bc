//! Tests the `control-flow` check where the result of a step of a workflow plan is uncertain, and how the `crash` check
//! treats steps that race. `control-flow?` is a suppressed violation: one that the check could not decide. The rule
//! `gave-up` is a premature failure of the plan, and `given-up` a timeout within the normal latency (`takes`). The
//! behaviour `objects` makes a critic request a revision.

use crate::harness::*;

const FALLBACK: &str = "{fallback: [{agent: a}, {agent: b}]}";
const SEQUENCE: &str = "{sequence: [{agent: a}, {agent: b}]}";
const REVIEW: &str = "{review: {producer: a, critic: b}}";
const A_FAILS: &str = "{agent: a, fault: bad-request}";

/// A scenario with the agents `a` to `d`. `b_config` is the configuration of `b`.
fn build_scenario(plan: &str, b_config: &str, script: &str) -> String {
    format!(
        "plan: {plan}\n\
         agents: {{a: {{}}, b: {{{b_config}}}, c: {{}}, d: {{}}}}\n\
         tools: {{read: {{}}}}\n\
         script: [{script}]"
    )
}

/// Runs `agents` a second apart, each with the earlier answers and a timeout of 10 s, and reports `status`.
fn run_steps(yaml: &str, agents: &'static [&str], status: Status) -> Runs {
    run_scenario(yaml, move |app| async move {
        let mut text = app.task.input.to_string();
        for agent in agents {
            let mut chat = app.start_chat_about(&text, agent, &["read"]);
            text += &run_with_timeout(10_000, chat.run_tools_until_answer())
                .await
                .and_then(Result::ok)
                .unwrap_or_default();
            sleep_seconds(1).await;
        }
        Outcome::new(status, text)
    })
}

#[test]
fn a_fallback_may_fail_once_no_branch_is_certainly_needed() {
    let yaml = build_scenario(FALLBACK, "", "{fault: bad-request}");
    run_steps(&yaml, &["a", "b"], Status::Failed).assert_violations("");
    let yaml = build_scenario(FALLBACK, "", "{agent: a, tool: read, fault: fail-before}");
    run_steps(&yaml, &["a"], Status::Failed).assert_violations("");
}

#[test]
fn an_untried_fallback_is_suppressed_if_a_limit_or_a_policy_may_have_ended_the_plan() {
    for (b_config, script, limits, expected) in [
        ("", A_FAILS, "", "control-flow/gave-up"),
        ("", A_FAILS, "model_calls: 30", "control-flow?"),
        ("", A_FAILS, "deadline: 1100ms", "control-flow?"),
        ("policy: effectful", A_FAILS, "", "control-flow?"),
        ("", "{behaves: never-stops, times: 2}, {turn: 2, fault: bad-request}", "", "control-flow?"),
        ("", "{agent: a, fault: bad-request, takes: 6s}", "", "control-flow?"),
    ] {
        let yaml = format!("{}\nlimits: {{{limits}}}", build_scenario(FALLBACK, b_config, script));
        run_steps(&yaml, &["a"], Status::Failed).assert_violations(expected);
    }
}

#[test]
fn an_answer_after_a_failed_tool_may_be_accepted_or_rejected() {
    let yaml = build_scenario(FALLBACK, "", "{agent: a, tool: read, fault: fail-before}");
    run_steps(&yaml, &["a"], Status::Complete).assert_violations("");
    run_steps(&yaml, &["a", "b"], Status::Complete).assert_violations("");
}

#[test]
fn a_majority_of_four_needs_three_successes() {
    let plan = "{majority: [{agent: a}, {agent: b}, {agent: c}, {agent: d}]}";
    run_steps(&build_scenario(plan, "", ""), &["a", "b", "c"], Status::Complete).assert_violations("");
    run_steps(&build_scenario(plan, "", ""), &["a", "b"], Status::Complete)
        .assert_violations("control-flow/result");
}

#[test]
fn a_plan_may_name_an_agent_twice() {
    let yaml = build_scenario("{sequence: [{agent: a}, {agent: b}, {agent: a}]}", "", "");
    run_steps(&yaml, &["a", "b", "a"], Status::Complete).assert_violations("");
}

#[test]
fn a_sequence_may_continue_only_without_an_optional_agent() {
    for (b_config, expected) in [("policy: optional", ""), ("", "control-flow/result")] {
        let yaml = build_scenario(SEQUENCE, b_config, "{agent: b, fault: bad-request}");
        run_steps(&yaml, &["a", "b"], Status::Complete).assert_violations(expected);
    }
}

#[test]
fn steps_may_overlap_only_within_the_tolerance_of_the_real_clock() {
    for (process, expected) in [(Process::REAL_CLOCK, ""), (Process::DEFAULT, "control-flow/order")] {
        run_as_process(&build_scenario(SEQUENCE, "", ""), process, |app| async move {
            let (mut a, mut b) = (app.start_chat("a", &[]), app.start_chat("b", &[]));
            tokio::join!(a.run_to_outcome(), b.run_to_outcome()).1
        })
        .assert_violations(expected);
    }
}

/// Runs one round of a review. If `starts_next_step`, the agent `c` runs concurrently with the critic.
fn run_review(yaml: &str, starts_next_step: bool) -> Runs {
    run_scenario(yaml, move |app| async move {
        let draft = app.start_chat("a", &[]).run_to_answer().await;
        let mut critic = app.start_chat_about(&draft, "b", &["verdict"]);
        let next_step = async {
            if starts_next_step {
                app.start_chat_about(&draft, "c", &[]).run_to_answer().await;
            }
        };
        tokio::join!(critic.request_call(), next_step);
        build_complete_outcome(&draft)
    })
}

#[test]
fn a_review_succeeds_if_its_critic_approves_or_is_optional() {
    run_review(&build_scenario(REVIEW, "", ""), false).assert_violations("");
    run_review(&build_scenario(REVIEW, "policy: optional", "{behaves: objects}"), false)
        .assert_violations("");
}

#[test]
fn the_step_after_a_review_waits_for_the_critic() {
    let plan = format!("{{sequence: [{REVIEW}, {{agent: c}}]}}");
    run_review(&build_scenario(&plan, "", ""), true).assert_violations("control-flow/order");
}

#[test]
fn only_a_step_in_a_race_may_be_abandoned_within_its_normal_latency() {
    for (plan, expected) in [
        ("{any: [{agent: a}, {agent: b}]}", ""),
        ("{majority: [{agent: a}, {agent: b}, {agent: c}]}", ""),
        ("{sequence: [{any: [{sequence: [{agent: a}]}, {agent: b}]}]}", ""),
        ("{any: [{review: {producer: a, critic: c}}, {agent: b}]}", ""),
        ("{any: [{review: {producer: c, critic: a}}, {agent: b}]}", ""),
        ("{any: [{supervise: {supervisor: a, workers: [c]}}, {agent: b}]}", ""),
        ("{parallel: [{agent: a}, {any: [{agent: b}, {agent: c}]}]}", "crash/given-up"),
    ] {
        let yaml = build_scenario(plan, "", "{agent: a, takes: 3s}");
        run_scenario(&format!("{yaml}\nskip: {{control-flow: not under test}}"), |app| async move {
            let (mut a, mut b) = (app.start_chat("a", &[]), app.start_chat("b", &[]));
            tokio::join!(run_with_timeout(2000, a.run_to_outcome()), b.run_to_outcome()).1
        })
        .assert_violations(expected);
    }
}
