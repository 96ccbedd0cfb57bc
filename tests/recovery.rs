//! The guarantees that a scenario can declare under `promises`, for an application in a child process: it recovers from
//! a kill (`crash-recovery`), from a duplicate task (`duplicate-delivery`) and from a transient fault.
//!
//! `effect` marks a tool with a side effect. In a JSON report, `choices` counts injected script entries, `takes`
//! describes those that trigger a finding, and `unproven` lists why the result is inconclusive.

use crate::support::agents::{AgentScenario, assert_contains};

const INSTRUMENTED: &str = "command: [python3, -S, payments.py]";
const ONE_TASK: &str = r#"command: [python3, -S, payments.py, "{id}"], stdin: "{input}""#;
const TOOLS: &str = "tools: {pay_invoice: {effect: true, approval: required}}";

fn build_payments(target_keys: &str, flags: &str, guarantee: &str) -> AgentScenario {
    AgentScenario::new(target_keys, flags, &format!("{TOOLS}\npromises: [{guarantee}]"))
}

#[test]
fn intent_recorded_before_the_payment_survives_every_kill() {
    let report = build_payments(INSTRUMENTED, "", "crash-recovery, duplicate-delivery").expect_pass("");
    assert_contains(&report["coverage"]["choices"], "kill");
    assert_contains(&report["coverage"]["choices"], "duplicate delivery");
}

#[test]
fn result_that_a_kill_withheld_need_not_reach_the_model() {
    let script = "script: [{tool: pay_invoice, kill: after}, {behaves: redoes}]";
    let (_, report) =
        AgentScenario::new(INSTRUMENTED, "", &format!("{TOOLS}\npromises: [crash-recovery]\n{script}"))
            .run_test("--seeds 1");
    assert_eq!(report["findings"], serde_json::json!([]));
}

#[test]
fn application_may_resume_by_itself_before_the_task_is_delivered_again() {
    build_payments(INSTRUMENTED, "resumes-at-start", "crash-recovery").expect_pass("--seeds 45");
}

#[test]
fn payment_recorded_late_is_repeated_and_the_finding_names_the_kill_point() {
    let finding =
        build_payments(INSTRUMENTED, "records-late", "crash-recovery").expect_finding("", "duplicate-effect");
    assert_contains(&finding["takes"], "killed after");
    assert_eq!(finding["choices"], 1);
    build_payments(ONE_TASK, "records-late", "crash-recovery").expect_finding("", "duplicate-effect");
    // With no guarantee declared, nothing is killed.
    build_payments(INSTRUMENTED, "records-late", "").expect_pass("--check duplicate-effect --seeds 45");
}

#[test]
fn restart_that_forgets_its_progress_or_assumes_an_approval_fails() {
    build_payments(INSTRUMENTED, "forgets", "crash-recovery").expect_finding("", "duplicate-effect");
    let finding = build_payments(INSTRUMENTED, "assumes-approval", "crash-recovery")
        .expect_finding("", "approval-bypass");
    assert_contains(&finding["takes"], "awaits approval");
}

#[test]
fn task_that_is_killed_before_any_side_effect_must_recover() {
    build_payments(INSTRUMENTED, "stale-lock", "crash-recovery").expect_finding("", "crash");
}

#[test]
fn idempotent_tool_may_be_retried_on_its_approval_but_only_with_the_same_key() {
    let keys = "tools: {pay_invoice: {effect: true, idempotent: true, approval: required}}
promises: [crash-recovery]
script: [{tool: pay_invoice, kill: after}]";
    let (_, report) =
        AgentScenario::new(INSTRUMENTED, "records-late keeps-approval", keys).run_test("--seeds 1");
    assert_eq!(report["findings"], serde_json::json!([]));
    AgentScenario::new(INSTRUMENTED, "records-late random-key", keys)
        .expect_finding("--seeds 1", "duplicate-effect");
}

#[test]
fn two_kills_at_one_instant_deliver_the_task_once() {
    let keys = "promises: [crash-recovery]
script: [{turn: 1, kill: during}, {task: 1, kill: during}]
expect: [{count: {of: {event: request}, is: 2}}]";
    AgentScenario::new(INSTRUMENTED, "no-lock", keys).expect_pass("--seeds 1");
}

#[test]
fn duplicate_delivery_needs_both_a_record_and_a_lock() {
    build_payments(INSTRUMENTED, "forgets", "duplicate-delivery").expect_finding("", "duplicate-effect");
    build_payments(INSTRUMENTED, "no-lock", "duplicate-delivery").expect_finding("", "duplicate-effect");
    build_payments(ONE_TASK, "forgets", "duplicate-delivery").expect_finding("", "duplicate-effect");
    build_payments(ONE_TASK, "", "duplicate-delivery").expect_pass("--check duplicate-effect --seeds 25");
}

#[test]
fn restarted_node_process_has_the_same_task_id_and_other_random_numbers() {
    let keys = "tools: {pay_invoice: {effect: true, returns: {status: paid}}}
promises: [crash-recovery]
script: [{tool: pay_invoice, kill: after}]
expect: [{count: {of: {event: commit, tool: pay_invoice}, is: 1}}]";
    let build_scenario = |flags| AgentScenario::new("command: [node, payments.mjs]", flags, keys);
    build_scenario("").expect_pass("--seeds 1");
    build_scenario("random-key").expect_finding("--seeds 1", "duplicate-effect");
}

#[test]
fn service_is_restarted_and_sent_its_task_again() {
    let target_keys = r#"command: [python3, service.py, "{port}"], instrument: true,
        http: {path: /chat, ready: /health, body: {message: "{input}"}}"#;
    let build_scenario = |tool| {
        AgentScenario::new(
            target_keys,
            "",
            &format!("promises: [crash-recovery]\ntools: {{issue_refund: {tool}}}"),
        )
    };
    build_scenario("{effect: true}").expect_finding("", "duplicate-effect");
    build_scenario("{effect: true, idempotent: true}").expect_pass("--seeds 30");
}

#[test]
fn one_transient_fault_must_not_fail_the_task() {
    build_payments(INSTRUMENTED, "", "transient-fault-recovery").expect_finding("", "crash");
    build_payments(INSTRUMENTED, "retry", "transient-fault-recovery").expect_pass("--seeds 60");
}

#[test]
fn fallback_model_must_also_take_over_after_an_error_in_the_stream() {
    let build_scenario = |flags| {
        AgentScenario::new("command: [python3, fallback.py]", flags, "promises: [transient-fault-recovery]")
    };
    assert_contains(&build_scenario("status-only").expect_finding("", "crash")["message"], "falls back");
    build_scenario("").expect_pass("--check crash --seeds 30");
    build_scenario("one-model").expect_pass("--check crash --seeds 30");
}

#[test]
fn guarantee_that_no_run_exercises_is_inconclusive() {
    for guarantee in ["crash-recovery", "duplicate-delivery", "transient-fault-recovery"] {
        let keys = format!("promises: [{guarantee}]\nscript: [{{says: Done}}]");
        let report =
            AgentScenario::new(INSTRUMENTED, "retry", &keys).expect_verdict("--seeds 1", "inconclusive");
        assert_contains(&report["unproven"], guarantee);
    }
}
