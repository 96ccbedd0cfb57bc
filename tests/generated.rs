//! Generated workflow plans (trees of agents) expose the bundled runtime's known defects with no scenario written for
//! them, and nothing in the correct runtime.
//!
//! In the YAML, `expands` lets an agent split its goal into a sub-plan, `policy` says how its failure is handled, and
//! `may_use` lists its tools. `effect` marks a tool with a side effect, `behaves` makes the model deviate from its
//! default replies, `takes` is a latency, and `promises` lists what the runtime guarantees.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stormlab::Scenario;
use stormlab::strategy::Plans;
use stormlab_runtime::{Defect, PlanRuntime};

use crate::support::command::{Project, get_findings};

#[test]
fn the_correct_runtime_passes_for_any_number_of_jobs() {
    let project = Project::new();
    let (output, _) = project.run_test(&["--generate", "60"]);
    assert_eq!(output.code, 0, "{}", output.stdout);
    let [one_job, two_jobs] = ["1", "2"].map(|jobs| project.run_test(&["--generate", "8", "--jobs", jobs]));
    assert_eq!(one_job.1, two_jobs.1);
}

/// The defects that the first ten generated plans do not expose.
const RARE_DEFECTS: [&str; 4] =
    ["ungoverned-fallback", "rate-limit-per-agent", "unbounded-child", "circular-handoff"];

#[test]
fn common_defects_are_found_and_shrunk_to_small_plans_that_run_as_regressions() {
    assert_defects_are_found(|name| !RARE_DEFECTS.contains(&name));
}

#[test]
#[ignore = "slow; `.ci/run --all` runs it"]
fn rare_defects_are_found_and_shrunk_to_small_plans_that_run_as_regressions() {
    assert_defects_are_found(|name| RARE_DEFECTS.contains(&name));
}

fn assert_defects_are_found(is_selected: impl Fn(&str) -> bool) {
    let mut undetected_defects = Vec::new();
    for defect in Defect::ALL.into_iter().filter(|defect| is_selected(defect.name())) {
        let project = Project::new();
        let options = ["--defect", defect.name(), "--check", defect.check_id()];
        let find_small_replay = |(plan_count, seed_count): (&str, &str)| {
            let (_, scenarios) = project
                .run_test(&[&["--generate", plan_count, "--seeds", seed_count], &options[..]].concat());
            let replays = get_findings(&scenarios[0])
                .iter()
                .map(|finding| finding["replay"].as_str().unwrap().to_owned());
            replays.into_iter().find(|replay| Scenario::load(project.path(replay)).unwrap().agents.len() <= 4)
        };
        match [("10", "30"), ("60", "45"), ("300", "30")].into_iter().find_map(find_small_replay) {
            Some(replay) => assert_eq!(project.run_stormlab(&["test", &replay]).code, 1, "{defect}"),
            None => undetected_defects.push(defect),
        }
    }
    assert!(undetected_defects.is_empty(), "{undetected_defects:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(200) })]

    #[test]
    fn every_generated_scenario_compiles_and_round_trips_through_yaml(scenario in prop_oneof![Plans::Basic.scenarios(), Plans::Full.scenarios()]) {
        prop_assert!(PlanRuntime::compile(scenario.build_plan().unwrap().into()).is_ok());
        prop_assert_eq!(scenario.to_yaml().parse::<Scenario>().unwrap(), scenario);
    }
}

#[test]
fn budget_exhaustion_and_failed_agents_cause_no_false_positive() {
    for plan in [
        "plan: {parallel: [{agent: a}, {agent: b}, {agent: c}]}
agents: {a: {}, b: {expands: true}, c: {policy: effectful}}
limits: {model_calls: 3}",
        "plan: {parallel: [{agent: a}, {agent: b}]}
agents: {a: {policy: redundant}, b: {policy: redundant, may_use: [c]}, c: {required: true, may_use: [read]}}
tools: {c: {delegates: true}, read: {}}",
        "plan: {agent: a}
agents: {a: {may_use: [b]}, b: {required: true}}
tools: {b: {delegates: true}}
script: [{tool: b, behaves: fans-out, times: 2}, {agent: 'b#2', fault: bad-request}]
expect: [{outcome: {status: partial}}]",
    ] {
        let output = Project::new().with_file("s.yaml", plan).run_stormlab(&["test", "s.yaml"]);
        assert_eq!(output.code, 0, "{output:#?}");
    }
}

/// Asserts that seed 0, which injects nothing beyond the scenario's `script`, passes.
fn assert_baseline_passes(scenario: &str) {
    let output =
        Project::new().with_file("s.yaml", scenario).run_stormlab(&["test", "s.yaml", "--seed", "0"]);
    assert_eq!(output.code, 0, "{output:#?}");
}

#[test]
fn a_handoff_after_a_failed_subplan_does_not_restart_the_handoff_in_that_subplan() {
    assert_baseline_passes(
        "plan: {agent: lead}
agents: {lead: {may_use: [clerk], expands: true}, clerk: {may_use: [pay]}}
tools: {pay: {effect: true}, clerk: {handoff: true}}
script: [{agent: clerk, turn: 2, fault: bad-request}, {behaves: redoes}]",
    );
}

#[test]
fn sibling_goals_that_start_with_the_same_memory_are_not_restarts() {
    assert_baseline_passes(
        "tasks: [{}, {}]
plan: {agent: lead}
agents: {lead: {policy: optional, may_use: [clerk], expands: true}, clerk: {may_use: [pay, lead]}}
tools: {pay: {effect: true}, clerk: {handoff: true}, lead: {handoff: true}}
script: [{task: 2, agent: clerk, turn: 2, fault: bad-request, times: 1}, {behaves: redoes}]",
    );
}

#[test]
fn the_handoffs_of_sibling_goals_are_separate_loops() {
    assert_baseline_passes(
        "plan: {agent: a}
agents: {a: {max_turns: 2, may_use: [b], expands: true}, b: {may_use: [a]}}
tools: {b: {handoff: true}, a: {handoff: true}}
limits: {rounds: 2}
script: [{behaves: always-delegates, times: 12}, {behaves: repeats}]",
    );
}

#[test]
fn a_cancellation_at_the_instant_of_a_kill_reaches_the_restarted_runtime() {
    assert_baseline_passes(
        "tasks: [{}, {overlap: true}]
plan: {sequence: [{agent: a}, {agent: b}, {agent: c}]}
agents: {a: {}, b: {}, c: {}}
promises: [crash-recovery]
script: [{task: 1, agent: a, kill: during}, {task: 2, agent: a, cancel: during}]",
    );
}

#[test]
fn a_step_that_timed_out_before_a_kill_does_not_run_again() {
    assert_baseline_passes(
        "plan: {fallback: [{agent: a}, {agent: b}]}
agents: {a: {may_use: [wait, pay]}, b: {may_use: [pay]}}
tools: {wait: {}, pay: {effect: true, max_calls: 1}}
promises: [crash-recovery]
script: [{agent: a, tool: wait, takes: 1h}, {agent: b, turn: 2, kill: during}]",
    );
}
