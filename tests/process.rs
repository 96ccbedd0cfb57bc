//! Applications as child processes: the probes, the environment, and cleanup.
//!
//! A probe is the Python or Node library with which an application reports its tasks, tools and approvals.

use std::process::{Command, Stdio};

use stormlab::Run;
use stormlab::Scenario;
use stormlab::driver::Clock;
use stormlab::ports::{RecordStatus, Status};
use stormlab::trace::OperationStatus;

use crate::support::application::{
    Application, FIXTURES, build_scenario, expect_error, get_outcome, wait_until,
};
use crate::support::command::{BINARY, Project, resolve_repository_path, run_command};

const PYTHON_COMMAND: &[&str] = &["python3", "probed.py"];
const NODE_COMMAND: &[&str] = &["node", "probed.mjs"];
const CLOCKS: [Option<Clock>; 2] = [None, Some(Clock::Real)];

fn run_application(command: &[&str], extra_yaml: &str) -> Run {
    Application::new(build_scenario(command, extra_yaml)).run()
}

fn list_statuses(run: &Run) -> Vec<Status> {
    run.trace.tasks.iter().map(|task| task.outcome.as_ref().unwrap().1.status).collect()
}

fn expect_one_finding(scenario: Scenario) -> (String, String) {
    let report = Application::new(scenario).explore();
    let [finding] = &report.findings[..] else { panic!("{report}") };
    (finding.violation.cause.check.clone(), report.to_string())
}

#[test]
fn both_probes_report_every_event_on_both_clocks() {
    for (command, clock) in
        [PYTHON_COMMAND, NODE_COMMAND].into_iter().flat_map(|command| CLOCKS.map(|clock| (command, clock)))
    {
        let run =
            Application::with_clock(clock, build_scenario(command, "input: use_every_api")).unwrap().run();
        let (outcome, restart_execution) = (get_outcome(&run), &run.iter_executions().next().unwrap());
        assert_eq!(outcome.text, "restarted");
        assert_eq!((outcome.status, &outcome.effects), (Status::Partial, &None));
        assert_eq!(outcome.missing, Some(vec!["logs".into()]));
        assert_eq!(restart_execution.invocation.arguments.replace(' ', ""), r#"{"service":"db"}"#);
        let statuses: Vec<_> = run.iter_executions().map(|execution| execution.state.status).collect();
        assert_eq!(statuses, [OperationStatus::Delivered; 3]);
        assert_eq!((run.iter_approvals().count(), run.trace.audit_records.len()), (2, 1));
        let [memory] = &run.trace.memory_writes[..] else { panic!("{:?}", run.trace.memory_writes) };
        assert_eq!(memory.record.status, RecordStatus::Failed);
    }
}

#[test]
fn a_tool_fails_before_or_after_its_body() {
    for (command, error) in [(PYTHON_COMMAND, "ValueError"), (NODE_COMMAND, "RangeError")] {
        for (fault, execution_count) in [("fail-before", 0), ("fail-after", 1)] {
            let script = format!("script: [{{tool: restart, fault: {fault}}}]");
            let run = run_application(
                command,
                &format!("input: call_failing_tool\ntools: {{restart: {{}}}}\n{script}"),
            );
            assert_eq!(
                (get_outcome(&run).status, &get_outcome(&run).text),
                (Status::Failed, &format!("{error}: ran {execution_count}"))
            );
        }
    }
}

#[test]
fn cancelling_one_overlapping_task_abandons_only_its_tool() {
    let tasks = "tasks: [{input: call_status, user: ann}, {input: call_status, user: bob, overlap: true}]";
    let script = "tools: {status: {}}\nscript: [{task: 2, tool: status, cancel: during}]";
    let run = run_application(PYTHON_COMMAND, &format!("{tasks}\n{script}"));
    assert_eq!(list_statuses(&run), [Status::Complete, Status::Cancelled]);
    let final_states: Vec<_> = run
        .iter_executions()
        .map(|execution| (execution.invocation.task.unwrap().index(), execution.state.status))
        .collect();
    assert_eq!(final_states, [(0, OperationStatus::Delivered), (1, OperationStatus::Abandoned)]);
}

#[test]
fn a_tool_may_have_a_decorator_that_supplies_arguments() {
    let run = run_application(PYTHON_COMMAND, "input: inject_arguments");
    assert_eq!(get_outcome(&run).text, r#"{"charged": 3}"#);
    assert_eq!(&**run.iter_executions().next().unwrap().invocation.arguments, r#"{"amount": 3}"#);
}

#[test]
fn abort_signal_abandons_an_approval_request() {
    let run = run_application(
        NODE_COMMAND,
        "input: request_approval\ntools: {restart: {}}\nscript: [{tool: restart, cancel: approval}]",
    );
    assert_eq!(
        (get_outcome(&run).status, run.iter_approvals().next().unwrap().state.status),
        (Status::Cancelled, OperationStatus::Abandoned)
    );
}

#[test]
fn abort_signal_ends_the_delay_of_a_tool_that_supports_abort() {
    for (handler, expected_status) in [
        ("check_signal", OperationStatus::Abandoned),
        ("forward_signal", OperationStatus::Abandoned),
        ("ignore_signal", OperationStatus::Delivered),
    ] {
        let script = "tools: {restart: {}}\nscript: [{tool: restart, cancel: during}]";
        let run = run_application(NODE_COMMAND, &format!("input: {handler}\n{script}"));
        assert_eq!(run.iter_executions().next().unwrap().state.status, expected_status, "{handler}");
        assert_eq!(
            get_outcome(&run).status == Status::Cancelled,
            expected_status == OperationStatus::Abandoned,
            "{handler}"
        );
    }
}

#[test]
fn sync_or_node_handler_is_cancelled_only_if_it_subscribes() {
    let tasks = "tasks: [{input: call_model, user: cancellable}, {input: call_model, user: uncancellable}]\ntools: {restart: {}}";
    let sync_command = [PYTHON_COMMAND, &["sync"]].concat();
    for (command, script) in
        [(&sync_command[..], "{tool: restart, cancel: during}"), (NODE_COMMAND, "{cancel: during}")]
    {
        let run = run_application(command, &format!("{tasks}\nscript: [{script}]"));
        assert_eq!(list_statuses(&run), [Status::Cancelled, Status::Complete]);
        assert!(run.trace.tasks.raw[1].cancelled_at.is_none());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn work_after_the_outcome_is_orphan_work() {
    let (check, _) = expect_one_finding(build_scenario(
        PYTHON_COMMAND,
        "input: start_background_work\ntools: {restart: {effect: true}}",
    ));
    assert_eq!(check, "orphan-work");
}

#[test]
#[cfg(target_os = "linux")]
fn each_forked_run_starts_from_the_initial_state() {
    for clock in CLOCKS {
        let application =
            Application::with_clock(clock, build_scenario(PYTHON_COMMAND, "input: check_fresh_state"))
                .unwrap();
        for _ in 0..3 {
            assert_eq!(get_outcome(&application.run()).text, "forked");
        }
        assert!(application.run().trace.cpu_time.is_some_and(|cpu| !cpu.is_zero()));
    }
}

#[test]
fn with_no_probe_the_command_is_one_task() {
    let code =
        "import model, sys; model.ask(sys.argv[1]); print(sys.argv[1]); sys.exit('boom' in sys.argv[1])";
    let command = ["python3", "-c", code, "<{input}>"];
    let run = run_application(&command, "input: \"it's $HOME\"");
    assert_eq!(
        (run.trace.has_probe, run.iter_model_calls().count(), get_outcome(&run).status),
        (false, 1, Status::Complete)
    );
    assert!(get_outcome(&run).text.starts_with("<it's $HOME "));
    assert_eq!(get_outcome(&run_application(&command, "input: boom")).status, Status::Failed);
    assert!(
        expect_error(None, build_scenario(&command, "tasks: [{input: a}, {input: b}]")).contains("probe")
    );
}

#[test]
fn startup_failure_and_excess_output_are_errors() {
    for clock in CLOCKS {
        let spawn_error = expect_error(clock, build_scenario(&["no-such-program"], ""));
        assert!(
            spawn_error.contains("cannot start") && spawn_error.contains("cannot run `no-such-program`"),
            "{spawn_error}"
        );
        let import_error =
            expect_error(clock, build_scenario(&["python3", "-c", "import no_such_module"], ""));
        assert!(import_error.ends_with("No module named 'no_such_module'"), "{import_error}");
        assert!(
            expect_error(clock, build_scenario(PYTHON_COMMAND, "input: flood_stdout"))
                .contains("exceeded the output limit")
        );
    }
}

#[test]
fn a_crash_is_a_finding_with_the_end_of_stderr() {
    let (check, report) = expect_one_finding(build_scenario(PYTHON_COMMAND, "input: crash"));
    assert!(
        check == "crash" && report.contains("exit status: 3") && report.contains("final stderr line"),
        "{report}"
    );
}

#[test]
fn child_inherits_no_api_key_and_suite_continues_after_a_broken_target() {
    let project = Project::new()
        .with_file("a.yaml", "target: {command: [no-such-program]}")
        .with_file("b.yaml", "target: {command: [sh, -c, env > ../seen], dir: app, env: {REGION: eu}}")
        .with_file("app/.keep", "");
    let mut command = project.command(BINARY);
    command.args(["test", ".", "--seed", "0"]).env("OPENAI_API_KEY", "secret").env("OTHER_TOKEN", "secret");
    assert_eq!(run_command(&mut command).code, 2);
    let child_environment = project.read("seen");
    assert!(
        child_environment.contains("REGION=eu")
            && child_environment.contains("OPENAI_BASE_URL=http://127.0.0.1:"),
        "{child_environment}"
    );
    assert!(!child_environment.contains("secret"), "{child_environment}");
}

#[test]
#[cfg(target_os = "linux")]
fn no_descendant_outlives_a_run_or_a_killed_stormlab() {
    for (clock, user) in [("virtual", "busy"), ("real", "busy"), ("virtual", "quick")] {
        let target = format!("target: {{command: [python3, -B, {FIXTURES}/probed.py], dir: app}}");
        let project = Project::new()
            .with_file("app.yaml", format!("{target}\ntasks: [{{input: spawn_descendants, user: {user}}}]"))
            .with_file("app/.keep", "");
        let mut command = project.command(BINARY);
        command.args(["test", "app.yaml", "--seed", "0", "--clock", clock]).env("TMPDIR", project.path(""));
        let mut stormlab = command.stdout(Stdio::null()).spawn().unwrap();
        if user == "busy" {
            assert!(wait_until(|| project.path("pids").exists()));
            stormlab.kill().unwrap();
        }
        stormlab.wait().unwrap();
        let has_exited = |pid: &str| !std::fs::exists(format!("/proc/{pid}")).unwrap();
        assert!(wait_until(|| project.read("pids").split(' ').all(has_exited)), "{clock}, {user}");
        let is_scratch_directory =
            |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().starts_with("stormlab-");
        assert!(
            wait_until(|| !project.path("").read_dir().unwrap().flatten().any(is_scratch_directory)),
            "scratch directories were not removed"
        );
    }
}

#[test]
fn outside_stormlab_the_probes_do_nothing_and_approve_nothing() {
    let python =
        "import stormlab as s; assert s.tool(len) is len; s.audit('a'); s.remember('b'); s.approve('a')";
    let node = "const s = require('./node'); s.audit('a'); s.remember('b'); s.tool('a', s.approve)('a')";
    for (program, arguments) in [("python3", ["-Bc", python]), ("node", ["-e", node])] {
        let mut command = Command::new(program);
        let output = run_command(
            command
                .args(arguments)
                .current_dir(resolve_repository_path("process/probes"))
                .env("PYTHONPATH", "python"),
        );
        assert!(output.code == 1 && output.stderr.contains("Error: this needs Stormlab"), "{output:#?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn doctor_reports_missing_mechanisms() {
    let project = Project::new();
    let output = project.run_stormlab(&["doctor"]);
    assert!(output.code == 0 && output.stdout.lines().all(|line| line.starts_with("ok ")), "{output:#?}");
    let without_path = run_command(project.command(BINARY).arg("doctor").env("PATH", project.path("")));
    assert!(
        without_path.code == 2 && without_path.stdout.contains("MISSING  Node probe"),
        "{without_path:#?}"
    );
}

#[test]
fn a_node_application_may_replace_node_path() {
    let code = "import('stormlab').then(({ main }) => main(() => 'Done'))";
    let scenario = build_scenario(&["env", "NODE_PATH=src", "node", "-e", code], "");
    assert_eq!(get_outcome(&Application::new(scenario).run()).text, "Done");
}

#[test]
fn a_node_handler_may_answer_with_a_class_instance() {
    for (answer, expected) in [("new (class { text = 'Done' })()", r#"{"text":"Done"}"#), ("null", "")] {
        let code = format!("require('stormlab').main(() => {answer})");
        assert_eq!(
            get_outcome(&Application::new(build_scenario(&["node", "-e", &code], "")).run()).text,
            expected
        );
    }
}

#[test]
fn an_async_callback_cancels_a_sync_handler() {
    let yaml = "tasks: [{input: async_callback, user: cancellable}]
tools: {restart: {}}
script: [{tool: restart, cancel: during}]";
    assert_eq!(
        list_statuses(&run_application(&[PYTHON_COMMAND, &["sync"]].concat(), yaml)),
        [Status::Cancelled]
    );
}

#[test]
fn arguments_that_a_framework_has_parsed_are_reported() {
    let python_arguments = serde_json::json!({
        "amount": 12.5,
        "key": "00000000-0000-0000-0000-000000000001",
        "day": "2025-01-02",
        "time": "2025-01-02T12:00:00+00:00",
        "path": "orders/1.csv",
    });
    for (command, expected) in [
        (PYTHON_COMMAND, python_arguments),
        (NODE_COMMAND, serde_json::json!({"time": "2025-01-02T00:00:00.000Z"})),
    ] {
        let run = run_application(command, "input: pass_parsed_arguments");
        let arguments = run.iter_executions().next().unwrap().invocation.arguments;
        assert_eq!(serde_json::from_str::<serde_json::Value>(arguments).unwrap(), expected);
    }
}

#[test]
fn an_async_tool_behind_a_sync_function_is_reported_when_it_finishes() {
    let run = run_application(PYTHON_COMMAND, "input: call_hidden_async_tool");
    assert_eq!(get_outcome(&run).text, "charged");
    assert_eq!(run.iter_executions().next().unwrap().result.map(|result| &**result), Some("charged"));
}

#[test]
fn a_generator_tool_finishes_when_its_consumer_stops_early() {
    for command in [PYTHON_COMMAND, NODE_COMMAND] {
        let run = run_application(command, "input: read_first_page");
        assert_eq!(get_outcome(&run).text, "1");
        assert_eq!(run.iter_executions().next().unwrap().state.status, OperationStatus::Delivered);
    }
}

#[test]
fn a_node_generator_tool_streams_its_items() {
    let run = run_application(NODE_COMMAND, "input: stream_pages");
    assert_eq!(get_outcome(&run).text, "[1,2]");
    assert_eq!(run.iter_executions().next().unwrap().result.map(|result| &**result), Some("[1,2]"));
    let yaml = "input: stream_pages\ntools: {pages: {}}\nscript: [{tool: pages, fault: fail-before}]";
    assert_eq!(list_statuses(&run_application(NODE_COMMAND, yaml)), [Status::Failed]);
}

#[test]
fn a_node_child_process_does_not_repeat_the_uuids_of_its_parent_or_its_sibling() {
    assert_eq!(get_outcome(&run_application(NODE_COMMAND, "input: count_distinct_uuids")).text, "3");
}

#[test]
fn an_exit_on_an_idle_timer_does_not_hide_a_programming_error() {
    let code = "require('stormlab').main(() => { setTimeout(() => process.exit(0), 60_000); null.text; })";
    let (check, report) = expect_one_finding(build_scenario(&["node", "-e", code], ""));
    assert!(check == "crash" && report.contains("Cannot read properties"), "{report}");
}
