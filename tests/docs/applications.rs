//! The Python, JavaScript and shell snippets in the documentation.
//!
//! The probe is the library with which an application reports its tasks, tools and approvals to Stormlab.

use super::{iter_code_blocks, read_page};
use crate::support::command::{CommandOutput, Project, get_findings, resolve_repository_path};
use crate::support::example::{ACTIVATE_VENV, with_node, with_python};
use crate::support::packages;

#[track_caller]
fn assert_exit_code(project: &Project, line: &str, expected_code: i32) -> CommandOutput {
    let output = project.run_shell(&format!("{ACTIVATE_VENV} {line}"));
    assert_eq!(output.code, expected_code, "{line}\n{}{}", output.stdout, output.stderr);
    output
}

#[test]
fn tutorial_produces_the_documented_output() {
    let page = read_page("your-application");
    let list_blocks = |language| iter_code_blocks(&page, language).collect::<Vec<_>>();
    let (python, commands) = (list_blocks("python"), list_blocks("sh"));
    let project = with_python(Project::new()).with_file("app.py", python[0]);
    assert_exit_code(&project, commands[0], 0);
    let output_without_probe = assert_exit_code(&project, commands[1], 1);
    assert!(output_without_probe.stdout.contains(list_blocks("")[0]), "{}", output_without_probe.stdout);
    assert_exit_code(&project, "stormlab replay .stormlab/app-hang.yaml", 1);

    let project = project.with_file("scenarios/app.yaml", list_blocks("yaml")[0]);
    let stdout = assert_exit_code(&project, "stormlab test --seeds 20", 1).stdout;
    assert!(
        stdout.contains("restart_service ran without approval") && stdout.contains("`max_turns` of 10"),
        "{stdout}"
    );

    let project = project.with_file("app.py", python[1]);
    let stdout = assert_exit_code(&project, "stormlab test --seeds 4", 1).stdout;
    assert!(stdout.contains("ran without approval") && !stdout.contains("hang:"), "{stdout}");
}

#[test]
fn each_framework_snippet_requests_approval_before_execution() {
    let page = read_page("your-application");
    let (_, section) = page.split_once("## Where the probe lines go").unwrap();
    let python = iter_code_blocks(section, "python").map(|code| (code, "python, app.py", "app.py"));
    let node = iter_code_blocks(section, "js").map(|code| (code, "node, app.mjs", "app.mjs"));
    let applications: Vec<_> = python.chain(node).collect();
    assert_eq!(applications.len(), 4);
    for (code, command, file) in applications {
        let scenario = format!("target: {{command: [{command}]}}\ntools: {{'*': {{approval: required}}}}");
        let project =
            with_node(with_python(Project::new())).with_file(file, code).with_file("app.yaml", scenario);
        assert_exit_code(&project, "stormlab test app.yaml --jobs 1 --seeds 2 --check approval-bypass", 0);
    }
}

#[test]
fn probe_snippets_report_approvals_and_tools() {
    let page = read_page("probe");
    for (language, program, file) in [("python", "python3", "app.py"), ("js", "node", "app.mjs")] {
        let scenario = format!(
            "target: {{command: [{program}, {file}]}}\ntools: {{restart_service: {{}}}}\n\
             expect: [{{order: [{{event: approval}}, {{event: commit, tool: restart_service}}]}}]"
        );
        let project = Project::new().with_file(file, iter_code_blocks(&page, language).next().unwrap());
        let (output, scenarios) =
            project.with_file("app.yaml", scenario).run_test(&["app.yaml", "--seed", "0"]);
        assert!(output.code == 0 && get_findings(&scenarios[0]).is_empty(), "{output:#?}");
    }
}

#[test]
fn the_pytest_fixture_retries() {
    let page = read_page("ci");
    let code = iter_code_blocks(&page, "python").next().unwrap();
    let script = code.split_once("# ").and_then(|(_, comment)| comment.lines().next()).unwrap();
    let project =
        with_python(Project::new()).with_file("test_it.py", code).with_file("rate-limited.yaml", script);
    let pytest = packages::install("tests/pytest/requirements.txt");
    let paths = format!(
        "{}:$(echo {}/lib/*/site-packages)",
        resolve_repository_path("process/probes/python"),
        pytest.display()
    );
    assert_exit_code(&project, &format!("PYTHONPATH={paths} python -B -m pytest -p pytest_stormlab"), 0);
}

#[test]
fn the_commands_for_ci_run_in_order() {
    let scenario =
        std::fs::read(resolve_repository_path("scenarios/governance/child-restarts-service.yaml")).unwrap();
    let project = Project::new().with_file("scenarios/control-flow/one.yaml", scenario);
    let pages = [read_page("ci"), read_page("bench")];
    let is_self_contained = |line: &&str| !line.contains("replay") && !line.contains("--runtime");
    let commands = pages.iter().flat_map(|page| iter_code_blocks(page, "sh")).map(|block| {
        ["set -e"].into_iter().chain(block.lines().filter(is_self_contained)).collect::<Vec<_>>().join("\n")
    });
    assert_eq!(commands.inspect(|block| drop(assert_exit_code(&project, block, 0))).count(), 5);
}
