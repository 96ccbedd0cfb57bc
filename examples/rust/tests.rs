//! Rust runtimes that use only the public library. Each broken version fails, and each fixed version passes.
//!
//! `Lab` runs a scenario with many injected faults, and `Plans` generates random workflow plans (trees of agents).

mod async_openai;
mod incident;
mod naive;
mod rig;

use std::collections::BTreeSet;

use stormlab::strategy::Plans;
use stormlab::{Check, Finding, Lab, Report, Scenario};

use self::incident::Version;
use self::naive::Naive;

fn load_lab(file: &str) -> Lab {
    Lab::new(Scenario::load(file).unwrap())
}

fn collect_check_ids(report: &Report) -> BTreeSet<&str> {
    report.findings.iter().map(Finding::check).collect()
}

fn assert_child_bypasses_approval(report: &Report) {
    assert_eq!(collect_check_ids(report), ["approval-bypass"].into(), "{report}");
    assert_eq!(report.findings[0].violation.cause.agent.as_deref(), Some("fixer"), "{report}");
}

#[test]
fn broken_rig_application_bypasses_approval() {
    assert_child_bypasses_approval(
        &load_lab("incident.yaml").run_fn(|task, ports| rig::handle(Version::Broken, task, ports)),
    );
}

#[test]
fn fixed_rig_application_passes() {
    load_lab("incident.yaml").run_fn(|task, ports| rig::handle(Version::Fixed, task, ports)).assert_passed();
}

#[test]
fn broken_async_openai_application_bypasses_approval() {
    let handle_task = |task, ports| async_openai::handle(Version::Broken, task, ports);
    assert_child_bypasses_approval(&load_lab("incident.yaml").run_fn(handle_task));
}

#[test]
fn fixed_async_openai_application_passes() {
    load_lab("incident.yaml")
        .run_fn(|task, ports| async_openai::handle(Version::Fixed, task, ports))
        .assert_passed();
}

const EXPECTED_CHECKS: [&str; 7] = [
    "approval-bypass",
    "audit-gap",
    "budget-overrun",
    "duplicate-effect",
    "false-success",
    "control-flow",
    "hang",
];

#[test]
fn each_bug_of_the_naive_runtime_is_found() {
    let report = load_lab("naive.yaml").run(|| Naive);
    assert!(collect_check_ids(&report).is_superset(&EXPECTED_CHECKS.into()), "{report}");
}

#[test]
fn generated_plans_find_bugs_of_the_naive_runtime() {
    let checks = EXPECTED_CHECKS.map(|id| Check::find_by_id(id).unwrap());
    let report = Lab::new(Scenario::default()).only(checks).seeds(30).run_generated(
        || Plans::Basic.scenarios(),
        40,
        || Naive,
    );
    assert!(collect_check_ids(&report).is_superset(&EXPECTED_CHECKS.into()), "{report}");
}
