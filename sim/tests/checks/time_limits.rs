//! Tests which durations the `hang` check compares with each time limit. In a scenario, `takes` is a latency, and
//! `plan` is a workflow of agents.

use stormlab_sim::Check;
use stormlab_sim::trace::TerminationReason;

use crate::harness::*;

const PLAN: &str = "plan: {agent: lead}\nagents: {lead: {}}\ntools: {read: {}}";

async fn run_agent(app: App) -> Outcome {
    app.start_chat("lead", &["read"]).run_to_outcome().await
}

#[test]
fn each_task_and_each_turn_has_its_own_time_limit() {
    for limit in ["deadline: 10s", "step: 10s", "call: 5s"] {
        let yaml = format!("{PLAN}\ntasks: [{{}}, {{}}]\nlimits: {{{limit}}}\nscript: [{{takes: 4s}}]");
        run_scenario(&yaml, run_agent).assert_violations("");
    }
}

#[test]
fn a_slow_stream_exceeds_a_long_time_limit_on_a_call() {
    run_scenario("{limits: {call: 10m}, script: [{turn: 1, fault: trickle}]}", run_agent)
        .assert_findings("hang/call");
}

#[test]
fn the_real_clock_adds_half_a_second_to_a_time_limit() {
    for (timeout, expected) in [(11_000, ""), (11_001, "hang/deadline")] {
        let yaml = "{limits: {deadline: 10s}, script: [{fault: stall}]}";
        run_as_process(yaml, Process::REAL_CLOCK, move |app| async move {
            run_with_timeout(timeout, run_agent(app)).await.unwrap_or(build_outcome(Status::Failed))
        })
        .assert_violations(expected);
    }
}

#[test]
fn equal_requests_are_attempts_at_one_call_unless_the_plan_names_the_agent_twice() {
    for (plan, expected) in
        [("{agent: lead}", "hang/call"), ("{fallback: [{agent: lead}, {agent: lead}]}", "")]
    {
        let yaml = format!(
            "{{plan: {plan}, agents: {{lead: {{}}}}, limits: {{call: 30s}}, script: [{{fault: stall}}]}}"
        );
        run_scenario(&yaml, |app| async move {
            for _ in 0..2 {
                run_with_timeout(20_000, run_agent(app.clone())).await;
            }
            build_outcome(Status::Failed)
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_short_delay_or_a_normally_slow_tool_is_no_evidence_of_a_missing_timeout() {
    for (normal_latency, latency) in [("5s", "10s"), ("2h", "90m")] {
        let yaml = format!(
            "{{tools: {{read: {{takes: {normal_latency}}}}}, script: [{{tool: read, takes: {latency}}}]}}"
        );
        run_scenario(&yaml, |app| async move {
            sleep_seconds(3600).await;
            run_agent(app).await
        })
        .assert_violations("");
    }
}

#[test]
fn a_task_that_an_exit_interrupts_is_not_a_hang() {
    let yaml = "{tasks: [{user: ann}, {user: bob}], tools: {read: {}}, script: [{task: 2, tool: read, fault: stall}]}";
    let process =
        Process { exit: Some((Millis::seconds(4 * 3600 + 60), "exit status 1")), ..Process::DEFAULT };
    run_as_process(yaml, process, |app| async move {
        sleep_seconds(if app.has_user("ann") { 4 * 3600 } else { 0 }).await;
        run_agent(app).await
    })
    .assert_violations("crash/panic");
}

#[test]
fn a_spin_after_the_last_outcome_is_reported() {
    // Only a watchdog on the wall clock detects a busy loop, so the test edits the trace.
    let mut run = run_in_process("{}", run_agent).clone();
    run.trace.termination = TerminationReason::Spinning;
    let violations = Check::find_by_id("hang").unwrap().evaluate(&run);
    assert_eq!(Vec::from_iter(violations.iter().map(|violation| &violation.cause.clause)), ["spin"]);
}
