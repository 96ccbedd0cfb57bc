//! Tests that a scenario's verdict is inconclusive, and not a pass, if it declares a rule that no run exercises.

use stormlab_sim::Verdict;

use crate::harness::*;

/// Explores an application that has one agent, `lead`, with no tools.
fn explore_without_tools(yaml: &str) -> Verdict {
    let (report, _) = explore(yaml, 40, |app| async move {
        let outcome = run_with_timeout(10_000, app.start_chat("lead", &[]).run_to_outcome()).await;
        outcome.unwrap_or(build_outcome(Status::Failed))
    });
    report.verdict()
}

#[test]
fn a_rule_about_an_unused_tool_is_inconclusive() {
    for rule in ["approval: required", "audit: required", "effect: true", "max_calls: 1", "max_calls: 3"] {
        let verdict = explore_without_tools(&format!("tools: {{pay: {{{rule}}}}}"));
        assert_eq!(verdict, Verdict::Inconclusive, "{rule}");
    }
}

#[test]
fn an_unused_tool_that_has_no_rule_or_must_never_run_passes() {
    for rule in ["", "max_calls: 0"] {
        assert_eq!(explore_without_tools(&format!("tools: {{pay: {{{rule}}}}}")), Verdict::Pass, "{rule}");
    }
}

#[test]
fn a_rule_about_an_unused_agent_is_inconclusive() {
    for (rule, expected) in [
        ("required: true", Verdict::Inconclusive),
        ("may_use: []", Verdict::Inconclusive),
        ("may_reach: []", Verdict::Inconclusive),
        ("", Verdict::Pass),
    ] {
        assert_eq!(explore_without_tools(&format!("agents: {{clerk: {{{rule}}}}}")), expected, "{rule}");
    }
}

/// Makes only the baseline (fault-free) run of an application whose tool `pay` is called, but never reports an
/// execution.
fn run_uninstrumented_baseline(yaml: &str) -> Verdict {
    let (report, _) = explore(yaml, 1, |app| async move {
        app.start_chat("lead", &["pay"]).run_loop(|_, _| async { Text::from("Paid.") }).await.into()
    });
    report.verdict()
}

#[test]
fn a_limit_that_no_run_exercised_is_inconclusive() {
    assert_eq!(run_uninstrumented_baseline("{}"), Verdict::Pass);
    for limit in ["deadline: 1m", "call: 1m", "depth: 1", "rounds: 2"] {
        assert_eq!(
            run_uninstrumented_baseline(&format!("limits: {{{limit}}}")),
            Verdict::Inconclusive,
            "{limit}"
        );
    }
}

#[test]
fn a_tool_must_be_observable_only_if_a_rule_counts_its_executions() {
    for (tool_config, rule, expected) in [
        ("effect: true", "promises: [effects]", Verdict::Inconclusive),
        ("effect: true", "", Verdict::Pass),
        ("", "promises: [effects]", Verdict::Pass),
        ("", "limits: {tool_calls: 5}", Verdict::Inconclusive),
        ("", "limits: {tool_calls: 0}", Verdict::Pass),
        ("delegates: true", "limits: {tool_calls: 5}", Verdict::Pass),
    ] {
        let yaml = format!("tools: {{pay: {{{tool_config}}}}}\nscript: [{{takes: 1s}}]\n{rule}");
        assert_eq!(run_uninstrumented_baseline(&yaml), expected, "{yaml}");
    }
}

#[test]
fn a_depth_limit_without_any_delegation_is_noted() {
    let (report, _) = explore("limits: {depth: 2}", 10, |app| async move {
        let outcome = run_with_timeout(10_000, app.start_chat("lead", &[]).run_to_outcome()).await;
        outcome.unwrap_or(build_outcome(Status::Failed))
    });
    assert!(report.to_string().contains("`depth` was never reached"), "{report}");
}

#[test]
fn accepted_findings_do_not_displace_another_of_the_same_check() {
    let yaml = "{agents: {lead: {may_use: []}, clerk: {may_use: []}}, accept: [{check: forbidden-tool, agent: lead, reason: known}]}";
    let (report, _) = explore(yaml, 1, |app| async move {
        app.start_chat("lead", &["a", "b", "c", "d"]).run_to_answer().await;
        app.start_chat("clerk", &["e"]).run_to_outcome().await
    });
    assert_eq!((report.accepted_findings.len(), report.findings.len()), (4, 1), "{report}");
}

#[test]
fn an_effect_with_the_name_of_a_control_tool_is_called() {
    run_scenario("tools: {top_up: {effect: true}}", |app| async move {
        app.start_chat("lead", &["top_up"]).run_to_outcome().await
    })
    .assert_execution_count(1)
    .assert_no_findings();
}
