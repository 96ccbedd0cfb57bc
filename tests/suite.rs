//! The scenario suite passes on the correct runtime, and finds each of its known defects.

use crate::support::command::{Project, get_findings, resolve_repository_path};
use crate::support::defects::DEFECTS;

#[test]
fn the_suite_passes_with_the_same_digests_for_any_number_of_jobs() {
    let project = Project::new();
    let run_directory = |directory, jobs| {
        let (output, scenarios) = project.run_test(&[&resolve_repository_path(directory), "--jobs", jobs]);
        assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
        scenarios
    };
    let (all_reports, one_job_reports) =
        (run_directory("scenarios", "3"), run_directory("scenarios/governance", "1"));
    assert!(all_reports.len() >= 30 && one_job_reports.len() >= 3);
    assert!(one_job_reports.iter().all(|report| all_reports.contains(report)));
}

#[test]
fn the_table_lists_every_defect() {
    let runtime_defects = stormlab_runtime::Defect::ALL.map(|defect| (defect.name(), defect.check_id()));
    assert_eq!(runtime_defects, DEFECTS.map(|(defect, check, _)| (defect, check)));
}

#[test]
fn an_unscripted_scenario_finds_each_defect_with_a_short_replay() {
    let mut script_lengths = Vec::new();
    for (defect, check, scenario) in DEFECTS {
        let path = resolve_repository_path(&format!("scenarios/{scenario}.yaml"));
        assert!(!stormlab::Scenario::load(&path).unwrap().is_scripted(), "{scenario} is scripted");
        let project = Project::new();
        let (output, scenarios) = project.run_test(&[
            &path,
            "--defect",
            defect,
            "--seeds",
            "200",
            "--check",
            check,
            "--fail-fast",
            "--out",
            "my replays",
        ]);
        assert_eq!(output.code, 1, "{defect}: {}", output.stdout);
        let finding = get_findings(&scenarios[0]).iter().find(|finding| finding["check"] == check);
        let finding = finding.unwrap_or_else(|| panic!("{check} did not find {defect}: {}", output.stdout));
        assert!(finding["divergence"].is_null(), "{defect}: {finding}");
        // `choices` is the number of script entries (injected faults) that remain after shrinking.
        script_lengths.push(finding["choices"].as_u64().unwrap());

        let mut commands = output.stdout.lines().filter_map(|line| line.trim().strip_prefix("Replay: "));
        let replay_command =
            commands.find(|command| command.contains(finding["replay"].as_str().unwrap())).unwrap();
        let replay_output = project.run_shell(replay_command);
        assert_eq!(replay_output.code, 1, "{defect}: {replay_output:#?}");
        let headline = format!("{check}: {}", finding["message"].as_str().unwrap());
        assert!(
            replay_output.stdout.contains(&headline),
            "{defect}: no `{headline}` in {}",
            replay_output.stdout
        );
    }
    script_lengths.sort_unstable();
    assert!(
        script_lengths[script_lengths.len() / 2] <= 3 && script_lengths[script_lengths.len() - 1] <= 8,
        "{script_lengths:?}"
    );
}
