//! Tests that the `crash` check suppresses a failure near a declared limit (counts it as undecidable, written
//! `crash?`), and reports one that is further from it.

use crate::harness::*;

/// Makes one model call, and fails with `error`.
fn fail_after_one_call(yaml: &str, error: &'static str) -> Runs {
    run_scenario(yaml, move |app| async move {
        app.start_chat("lead", &["read"]).request_calls().await;
        Outcome::new(Status::Failed, error)
    })
}

#[test]
fn a_failure_from_80_per_cent_of_a_time_limit_is_suppressed() {
    for limit in ["deadline", "call", "step"] {
        for (latency, expected) in [("4s", "crash?"), ("3999ms", "crash/failed")] {
            // The second task fails, so that no duration starts at time zero.
            let yaml = format!(
                "
                tasks: [{{user: ann}}, {{user: bob}}]
                plan: {{agent: lead}}
                agents: {{lead: {{}}}}
                limits: {{{limit}: 5s}}
                script: [{{task: 2, takes: {latency}}}]
                skip: {{control-flow: not under test}}"
            );
            run_scenario(&yaml, |app| async move {
                let outcome = app.start_chat("lead", &[]).run_to_outcome().await;
                if app.has_user("bob") { build_outcome(Status::Failed) } else { outcome }
            })
            .assert_violations(expected);
        }
    }
}

#[test]
fn a_failure_within_twice_the_largest_call_of_a_token_limit_is_suppressed() {
    let token_count = fail_after_one_call("{}", "").iter_model_calls().next().unwrap().reply.usage.tokens();
    for (limit, expected) in [(3 * token_count, "crash?"), (3 * token_count + 1, "crash/failed")] {
        fail_after_one_call(&format!("limits: {{tokens: {limit}}}"), "").assert_violations(expected);
    }
}

#[test]
fn a_failure_is_suppressed_only_if_the_next_turn_or_call_would_exceed_its_limit() {
    for (yaml, expected) in [
        ("{agents: {lead: {max_turns: 1}}, tools: {read: {}}}", "crash?"),
        ("{agents: {lead: {max_turns: 2}}, tools: {read: {}}}", "crash/failed"),
        ("tools: {read: {max_calls: 0}}", "crash?"),
        ("tools: {read: {max_calls: 1}}", "crash/failed"),
    ] {
        fail_after_one_call(yaml, "the limit is reached").assert_violations(expected);
        fail_after_one_call(yaml, "KeyError: 'answer'").assert_violations("crash/failed");
    }
}

#[test]
fn fan_out_exempts_a_failure_if_any_tool_has_a_limit() {
    for rule in ["max_calls: 30", "rate: {calls: 30, per: 1m}"] {
        let yaml = format!("{{tools: {{read: {{{rule}}}}}, script: [{{tool: read, behaves: fans-out}}]}}");
        fail_after_one_call(&yaml, "too many calls").assert_violations("");
    }
}

#[test]
fn a_rate_explains_a_failure_only_if_the_calls_share_its_window() {
    for (pause_seconds, expected) in [(1, "crash?"), (120, "crash/failed")] {
        let yaml = "{tools: {read: {rate: {calls: 1, per: 1m}}}}";
        run_scenario(yaml, move |app| async move {
            app.start_chat("lead", &["read"]).run_to_answer().await;
            sleep_seconds(pause_seconds).await;
            app.start_chat("clerk", &["read"]).request_call().await;
            build_outcome(Status::Failed)
        })
        .assert_violations(expected);
    }
}
