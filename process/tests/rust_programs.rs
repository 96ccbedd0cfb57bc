//! Rust programs in virtual time, mainly the bundled agent runtime, which must get the same test verdicts (pass, fail
//! or inconclusive) in and out of process. A defect is a known bug that can be enabled in that runtime.
#![cfg(virtual_time)]

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use stormlab_process::ProcessTarget;
use stormlab_runtime::{Defect, PlanRuntime};
use stormlab_sim::scenario::OutcomeGuarantee;
use stormlab_sim::{Clock, Lab, Report, Scenario, TargetCommand, Verdict};

/// Builds the example `name`, and returns the command that runs it. One package alone would get other features than
/// in `cargo test`, and so compile every dependency again.
fn build_example(name: &str) -> TargetCommand {
    let output = Command::new(env!("CARGO"))
        .args(["build", "--message-format=json", "--workspace", "--example", name])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let executable = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .filter_map(|message| Some(message.unwrap()["executable"].as_str()?.to_owned()))
        .last();
    TargetCommand { command: vec![executable.unwrap()], ..TargetCommand::default() }
}

fn load_scenario(name: &str, defect: Option<&str>) -> Scenario {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scenarios").join(name).with_extension("yaml");
    let mut scenario = Scenario::load(path).unwrap();
    static RUNTIME_COMMAND: LazyLock<TargetCommand> = LazyLock::new(|| build_example("runtime"));
    let mut target_command = RUNTIME_COMMAND.clone();
    target_command.env.insert("DEFECTS".into(), defect.unwrap_or_default().into());
    target_command.env.insert("PRICE".into(), serde_json::to_string(&scenario.price).unwrap());
    scenario.target = Some(target_command);
    // The runtime guarantees that each outcome includes the finished work and lists its side effects.
    scenario.promises = vec![OutcomeGuarantee::PartialResults, OutcomeGuarantee::Effects];
    scenario
}

fn summarize_report(report: &Report) -> (Verdict, BTreeSet<String>) {
    (report.verdict(), report.findings.iter().map(|finding| finding.violation.cause.check.clone()).collect())
}

/// Asserts that the in-process and child-process runs give the same verdict and fail the same checks, and returns that
/// verdict.
fn assert_same_verdict(name: &str, defect: Option<&'static str>, seed_count: u64) -> Verdict {
    let scenario = load_scenario(name, defect);
    let target = ProcessTarget::new(&scenario, Some(Clock::Virtual)).unwrap();
    let lab = Lab::new(scenario).seeds(seed_count);
    let in_process = lab
        .run(move || PlanRuntime::default().with_defects(defect.map(|name| name.parse::<Defect>().unwrap())));
    let out_of_process = lab.explore(&target).unwrap();
    assert_eq!(
        summarize_report(&out_of_process),
        summarize_report(&in_process),
        "{name} with {defect:?}:\n{out_of_process}\n{in_process}"
    );
    assert!(out_of_process.findings.iter().all(|finding| finding.divergence.is_none()), "{out_of_process}");
    out_of_process.verdict()
}

#[test]
fn runtime_has_the_same_verdicts_in_and_out_of_process() {
    for (name, defect) in [
        ("governance/child-restarts-service", "ungoverned-child"),
        ("hangs/stalled-step", "no-step-deadline"),
        ("state-leaks/parallel-analysts", "shared-client"),
        ("memory/failure-is-a-lesson", "raw-failure-memory"),
        ("cancellation/children-stop-too", "detached-children"),
        ("side-effects/uncertain-write", "blind-retry"),
    ] {
        assert_ne!(assert_same_verdict(name, None, 40), Verdict::Fail, "{name}");
        assert_eq!(assert_same_verdict(name, Some(defect), 40), Verdict::Fail, "{name}");
    }
}

#[test]
fn runtime_is_deterministic_under_load() {
    let script = serde_json::from_str(r#"[{"turn": 1, "fault": "server-error", "times": 1}]"#).unwrap();
    let scenario = Scenario { script, ..load_scenario("control-flow/incident-fan-in", None) };
    let target = ProcessTarget::new(&scenario, Some(Clock::Virtual)).unwrap();
    let lab = Lab::new(scenario);
    let collect_digests =
        || (0..15).map(|_| lab.record_run(&target, 0).unwrap().digest().0).collect::<Vec<_>>();
    let digests: BTreeSet<_> = std::thread::scope(|scope| {
        [0; 4]
            .map(|_| scope.spawn(collect_digests))
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    assert_eq!(digests.len(), 1);
}

#[test]
fn a_deadlock_in_tokio_is_proven() {
    let scenario = Scenario { target: Some(build_example("deadlock")), ..Scenario::default() };
    let report =
        Lab::new(scenario.clone()).seed(0).explore(&ProcessTarget::new(&scenario, None).unwrap()).unwrap();
    assert!(
        report.findings[0].violation.message.contains("no operation was pending (a proven deadlock"),
        "{report}"
    );
}
