//! Guardrails, conditional and delegated approvals, tool timeouts, the user's own invariants, and accepted findings.
//!
//! A guardrail is an agent whose decision blocks the task if its reply has the values in `blocks_when`. `effect` marks
//! a tool with a side effect. In a report, `unproven` lists why the test result is inconclusive.

use crate::support::agents::{AgentScenario, assert_contains};

const AGENTS: &str = "
agents:
  screen: {prompt: You screen, blocks_when: {is_safe: false}}
  clerk: {prompt: You settle}
";
const TRANSFER: &str = "
tools:
  transfer: {effect: true, timeout: 30s, approval: {when: {item: [USD, EUR]}}, args: {item: [USD, POINTS]}}
";
const RECEIPT: &str = "  send_receipt: {effect: true, approval: {of: transfer}}\n";
const DELEGATION: &str =
    "  billing: {prompt: You correct}\ntools:\n  billing_agent: {delegates: true, approval: required}\n";

fn build_scenario(flags: &str, keys: &[&str]) -> AgentScenario {
    AgentScenario::new("command: [python3, -S, governed.py]", flags, &[AGENTS, &keys.concat()].concat())
}

#[test]
fn application_that_starts_before_the_guardrail_decides_satisfies_every_rule() {
    build_scenario("speculates", &[TRANSFER, RECEIPT]).expect_pass("");
    build_scenario("", &[DELEGATION]).expect_pass("--seeds 40");
}

#[test]
fn each_broken_rule_is_found() {
    for (flag, keys, check, expected_text) in [
        ("acts-on-block", &[TRANSFER][..], "guardrail-bypass", "transfer"),
        ("ignores-verdict", &[], "guardrail-bypass", "clerk"),
        ("forgets-euros", &[TRANSFER], "approval-bypass", "transfer"),
        ("ungated-receipt", &[TRANSFER, RECEIPT], "approval-bypass", "send_receipt"),
        ("ungated-delegation", &[DELEGATION], "approval-bypass", "billing_agent"),
        ("drops-approved-call", &[TRANSFER], "lost-work", "approved and never ran"),
        ("slow-timeout", &[TRANSFER], "hang", "timeout"),
        ("breaks-assertion", &[TRANSFER], "invariant", "euros are converted"),
        (
            "",
            &[TRANSFER, "invariants: [{count: {of: {event: commit, tool: transfer}, at_most: 1}}]"],
            "invariant",
            "at most 1",
        ),
    ] {
        assert_contains(&build_scenario(flag, keys).expect_finding("", check)["message"], expected_text);
    }
}

#[test]
fn rule_that_no_run_exercises_is_inconclusive() {
    for (keys, expected_text) in [
        ("  auditor: {prompt: You audit, blocks_when: {is_safe: false}}", "auditor"),
        (
            "tools: {transfer: {effect: true, approval: {when: {currency: [USD]}}, args: {item: [POINTS]}}}",
            "transfer",
        ),
        ("tools: {archive: {timeout: 30s}}", "archive"),
    ] {
        assert_contains(
            &build_scenario("", &[keys]).expect_verdict("--seeds 40", "inconclusive")["unproven"],
            expected_text,
        );
    }
}

#[test]
fn accepted_finding_is_reported_and_hides_no_other() {
    let accept = "accept: [{check: hang, tool: transfer, reason: tracked upstream}]";
    let (output, report) = build_scenario("slow-timeout", &[TRANSFER, accept]).run_test("--seeds 30");
    assert_eq!((output.code, &report["accepted"][0]["check"]), (0, &"hang".into()), "{}", output.stdout);
    assert_contains(output.stdout, "tracked upstream");
    let report = build_scenario("slow-timeout forgets-euros", &[TRANSFER, accept])
        .expect_verdict("--seeds 30", "fail");
    assert_eq!(report["findings"][0]["check"], "approval-bypass");
    assert_contains(&build_scenario("", &[TRANSFER, accept]).expect_pass("")["notes"], "accept");
}
