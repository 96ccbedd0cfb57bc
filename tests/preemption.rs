//! Races between an application's threads are found, and their replay files reproduce them.
//!
//! The script entry `preempt` enables thread preemption, and its number selects the order of the threads.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use stormlab::{Check, Lab, Verdict};

use crate::support::application::{Application, build_scenario};

const OVERLAPPING_USERS: &str =
    "tasks: [{input: Secret of ann, user: ann}, {input: Secret of bob, user: bob, overlap: true}]";

#[test]
fn a_race_between_handlers_is_found_unscripted_and_a_lock_removes_it() {
    let explore_handler = |arguments: &[&str]| {
        let scenario = build_scenario(&[&["python3", "races.py"], arguments].concat(), OVERLAPPING_USERS);
        let lab = Lab::new(scenario.clone()).only([Check::find_by_id("state-leak").unwrap()]).seeds(40);
        lab.explore(&Application::new(scenario).target).unwrap()
    };
    let report = explore_handler(&["share_question"]);
    let [finding] = &report.findings[..] else { panic!("{report}") };
    assert_eq!((finding.describe_trigger().as_str(), &finding.divergence), ("threads are preempted", &None));
    assert_eq!(Application::new(finding.replay.clone()).explore().findings.len(), 1);
    assert_eq!(explore_handler(&["share_question", "locked"]).verdict(), Verdict::Pass);
}

#[test]
fn check_then_act_races_only_under_preemption() {
    let count_refunds = |variant, script| {
        let scenario = build_scenario(&["python3", "races.py", "check_then_act", variant], script);
        Application::new(scenario).run().iter_executions().count()
    };
    assert_eq!(count_refunds("unlocked", ""), 1);
    assert_eq!(count_refunds("unlocked", "script: [{preempt: 0}]"), 2);
    assert_eq!(count_refunds("locked", "script: [{preempt: 0}]"), 1);
}

#[test]
fn a_seeded_thread_order_is_deterministic_and_takes_no_virtual_time() {
    let measure_duration = |script: &str| {
        let command = ["python3", "races.py", "share_question", "locked"];
        let application =
            Application::new(build_scenario(&command, &format!("{OVERLAPPING_USERS}\n{script}")));
        let runs: Vec<_> = (0..10).map(|_| application.run()).collect();
        assert!(runs.iter().all(|run| run.digest() == runs[0].digest()), "{script}");
        runs[0].trace.last_position().time
    };
    assert_eq!(measure_duration("script: [{preempt: 7}]"), measure_duration(""));
}
